"""Recovering a custom derivative rule as graphs, by differentiating the call that carries it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from numlens._decompiler.read import internals
from numlens._decompiler.read.types import type_of
from numlens._ir import Graph, Type


class Derivative(NamedTuple):
    """A rule's graphs or, when it could not be traced, none and the reason.

    For ``custom_jvp`` there is one: from the inputs and the tangents of the ``active`` ones, to the
    results and the tangents of the inexact ones. For ``custom_vjp`` there are two: from the inputs
    to the results and the residuals, and from the residuals and the cotangents of the inexact
    results to the cotangents of the ``active`` inputs.
    """

    graphs: tuple[Graph, ...] = ()
    active: tuple[int, ...] = ()
    failure: str = ""
    refused: tuple[int, ...] = ()  # The inputs by which the rule refuses to differentiate.


@dataclass(eq=False)
class Rule:
    """The rule of one call. It is traced on demand, as it often calls its own function again."""

    equation: Any
    primitive: str
    num_consts: int
    trace: Callable[[Callable[..., Any], Sequence[Type]], Graph]
    _derivative: Derivative | None = field(default=None, init=False)

    def __call__(self) -> Derivative:
        if self._derivative is None:
            types = [type_of(var.aval) for var in self.equation.invars]
            active = tuple(n for n in range(self.num_consts, len(types)) if types[n].inexact)
            self._derivative = self._recover(types, active)
            if self._derivative.failure and (allowed := self._allowed(types, active)):
                refused = tuple(place for place in active if place not in allowed)
                self._derivative = self._recover(types, allowed)._replace(refused=refused)
        return self._derivative

    def _recover(self, types: list[Type], active: tuple[int, ...]) -> Derivative:
        recover = self._jvp if self.primitive == "custom_jvp_call" else self._vjp
        try:
            return Derivative(recover(types, active), active)
        except Exception as error:  # noqa: BLE001 - the rule is the user's code
            reason = str(error).strip().partition("\n")[0]
            return Derivative(failure=f"{type(error).__name__}: {reason}".removesuffix(": "))

    def _allowed(self, types: list[Type], failing: tuple[int, ...]) -> tuple[int, ...]:
        """The inputs that a rule does differentiate by. Diffrax's loops refuse some."""
        middle = len(failing) // 2
        return tuple(
            place
            for half in ((failing[:middle], failing[middle:]) if middle else ())
            for place in (
                self._allowed(types, half) if self._recover(types, half).failure else half
            )
        )

    def _varying(self, inputs: Sequence[Any], active: Sequence[int]) -> Callable[..., list[Any]]:
        """The call, as a function of its active inputs alone."""

        def call(*values: Any) -> list[Any]:
            given = dict(zip(active, values, strict=True))
            return internals.bind(self.equation, *(given.get(*pair) for pair in enumerate(inputs)))

        return call

    def _jvp(self, types: list[Type], active: Sequence[int]) -> tuple[Graph, ...]:
        def rule(*args: Any) -> list[Any]:
            inputs, tangents = args[: len(types)], args[len(types) :]
            primals = tuple(inputs[n] for n in active)
            results, changes = jax.jvp(self._varying(inputs, active), primals, tangents)
            return [*results, *(change for change in changes if change.dtype != jax.dtypes.float0)]

        return (self.trace(rule, [*types, *(types[n] for n in active)]),)

    def _vjp(self, types: list[Type], active: Sequence[int]) -> tuple[Graph, ...]:
        results = [type_of(var.aval) for var in self.equation.outvars]
        structures: list[Any] = []

        def forward(*inputs: Any) -> list[Any]:
            outputs, pull = jax.vjp(self._varying(inputs, active), *(inputs[n] for n in active))
            residuals, structure = jax.tree.flatten(pull)
            structures.append(structure)
            return [*outputs, *residuals]

        def backward(*args: Any) -> Any:
            count = structures[0].num_leaves
            given = iter(args[count:])
            cotangents = [
                next(given) if result.inexact else np.zeros(result.shape, jax.dtypes.float0)
                for result in results
            ]
            return structures[0].unflatten(args[:count])(cotangents)

        first = self.trace(forward, types)
        residuals = [atom.type for atom in first.outputs[len(results) :]]
        return first, self.trace(backward, residuals + [t for t in results if t.inexact])
