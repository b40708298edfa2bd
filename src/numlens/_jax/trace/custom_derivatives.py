"""Recovering a custom derivative rule as graphs, by differentiating the call that carries it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import FunctionType

import jax
import numpy as np
from jax.extend.core import JaxprEqn
from jax.tree_util import PyTreeDef
from jax.typing import ArrayLike

from numlens._ir import Graph, Type, fingerprint
from numlens._jax import internals
from numlens._jax.trace.identity import identity
from numlens._jax.types import type_of
from numlens._phrases import first_line

# Traces a function of flat arguments that have the given types.
Trace = Callable[[Callable[..., object], Sequence[Type]], Graph]

CUSTOM_CALLS = ("custom_jvp_call", "custom_vjp_call")


@dataclass(frozen=True, eq=False)
class Derivative:
    """A rule's graphs or, when it could not be traced, no graphs and the reason.

    For ``custom_jvp`` there is one: from the inputs and the tangents of the ``active`` ones, to the
    results and the tangents of the inexact ones. For ``custom_vjp`` there are two: from the inputs
    to the results and the residuals, and from the residuals and the cotangents of the inexact
    results to the cotangents of the ``active`` inputs.
    """

    graphs: tuple[Graph, ...] = ()
    active: tuple[int, ...] = ()
    failure: str = ""
    refused: tuple[int, ...] = ()  # The inputs by which the rule refuses to differentiate.

    @cached_property
    def first_order(self) -> Hashable:
        """Equal for rules that give the same first derivative. Rules inside them may differ."""
        return self.active, self.failure, self.refused, *map(fingerprint, self.graphs)


@dataclass(eq=False)
class DerivativeRule:
    """The rule of one call. It is traced on demand, as it often calls its own function again."""

    equation: JaxprEqn
    primitive: str  # One of ``CUSTOM_CALLS``, which says whether it is a forward or reverse rule.
    num_consts: int
    trace: Trace

    @cached_property
    def derivative(self) -> Derivative:
        """The rule, traced for all inexact inputs or, failing that, for those that it allows."""
        types = self._input_types
        active = tuple(n for n in range(self.num_consts, len(types)) if types[n].inexact)
        derivative = self._recover(active)
        if derivative.failure and (allowed := self._allowed(active)):
            refused = tuple(place for place in active if place not in allowed)
            return replace(self._recover(allowed), refused=refused)
        return derivative

    @cached_property
    def source(self) -> Hashable:
        """Equal for rules that run the same Python code on the same closures, options and types.

        Such rules agree at every order of derivative, with no need to trace them.
        """
        types = tuple(type_.dtype_shape for type_ in self._input_types)
        return self.primitive, self.num_consts, types, identity(self._functions)

    def is_jax_own(self, name: str | None) -> bool:
        """Whether this is the rule that JAX gives its function ``name``, with no user code."""
        return name is not None and all(
            not any(map(_is_code, jax.tree.leaves(part.static)))
            and (
                isinstance(part.function, type)
                or (
                    isinstance(part.function, FunctionType)
                    and internals.rule_owner(part.function) == name
                )
            )
            for part in self._functions
        )

    @cached_property
    def _functions(self) -> list[internals.RuleFunction]:
        return internals.rule_functions(self.equation)

    @cached_property
    def _input_types(self) -> list[Type]:
        return [type_of(var.aval) for var in self.equation.invars]

    def _recover(self, active: tuple[int, ...]) -> Derivative:
        recover = self._jvp if self.primitive == "custom_jvp_call" else self._vjp
        try:
            return Derivative(recover(active), active)
        except Exception as error:  # noqa: BLE001 - the rule is the user's code
            failure = f"{type(error).__name__}: {first_line(error)}"
            return Derivative(failure=failure.removesuffix(": "))

    def _allowed(self, failing: tuple[int, ...]) -> tuple[int, ...]:
        """Those inputs that the rule accepts, found by bisection. Diffrax's loops refuse some."""
        middle = len(failing) // 2
        allowed: list[int] = []
        for half in (failing[:middle], failing[middle:]) if middle else ():
            allowed += self._allowed(half) if self._recover(half).failure else half
        return tuple(allowed)

    def _varying(
        self, inputs: Sequence[jax.Array], active: Sequence[int]
    ) -> Callable[..., list[jax.Array]]:
        """The call, as a function of its active inputs alone."""

        def call(*values: jax.Array) -> list[jax.Array]:
            given = dict(zip(active, values, strict=True))
            return internals.bind(self.equation, *(given.get(*pair) for pair in enumerate(inputs)))

        return call

    def _jvp(self, active: Sequence[int]) -> tuple[Graph, ...]:
        types = self._input_types

        def rule(*args: jax.Array) -> list[jax.Array]:
            inputs, tangents = args[: len(types)], args[len(types) :]
            primals = tuple(inputs[n] for n in active)
            results, changes = jax.jvp(self._varying(inputs, active), primals, tangents)
            return [*results, *(change for change in changes if change.dtype != jax.dtypes.float0)]

        return (self.trace(rule, [*types, *(types[n] for n in active)]),)

    def _vjp(self, active: Sequence[int]) -> tuple[Graph, ...]:
        results = [type_of(var.aval) for var in self.equation.outvars]
        structures: list[PyTreeDef] = []

        def forward(*inputs: jax.Array) -> list[jax.Array]:
            outputs, pull = jax.vjp(self._varying(inputs, active), *(inputs[n] for n in active))
            residuals, structure = jax.tree.flatten(pull)
            structures.append(structure)
            return [*outputs, *residuals]

        def backward(*args: jax.Array) -> object:
            count = structures[0].num_leaves
            given = iter(args[count:])
            cotangents: list[ArrayLike] = [
                next(given) if result.inexact else np.zeros(result.shape, jax.dtypes.float0)
                for result in results
            ]
            return structures[0].unflatten(args[:count])(cotangents)

        first = self.trace(forward, self._input_types)
        residuals = [atom.type for atom in first.outputs[len(results) :]]
        return first, self.trace(backward, residuals + [t for t in results if t.inexact])


def _is_code(value: object) -> bool:
    """Whether a static argument is a function or a jaxpr. A dtype is callable, but is neither."""
    return hasattr(value, "eqns") or (callable(value) and not isinstance(value, type))
