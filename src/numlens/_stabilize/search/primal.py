"""The function to repair: the primal inside a derivative if it can be had, else the one given."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax

from numlens._decompile.execute import Runner, equations_of
from numlens._errors import NumlensError
from numlens._ir import Graph, fingerprint
from numlens._jax.invocation import Function, Invocation
from numlens._jax.trace.arguments import with_declared_static
from numlens._jax.trace.function import trace_arguments, trace_function
from numlens._jax.transforms import Transform, peel, transformed
from numlens._stabilize.search.inlined import InlinedProgram


class RepairTarget:
    """``whole``, the function that was given, is ``primal`` inside ``transforms``."""

    def __init__(self, call: Invocation) -> None:
        self.call, self.whole = with_declared_static(call), trace_function(call)
        self.whole.check_writable()
        self.primal, self.transforms = self.whole, list[Transform]()
        self._axes: list[int | None] = [None] * len(self.whole.graph.inputs)
        transforms, inner = peel(call.function)
        if transforms:
            self._recover(inner, transforms)
        owners = (a for a in self.primal.arguments or () for used in a.traced if used)
        for value, owner in zip(self.primal.graph.inputs, owners, strict=True):
            value.name = owner.name if len(owner.traced) == 1 else None
        self._equations = equations_of(self.primal.graph)

    def _recover(self, inner: Function, transforms: list[Transform]) -> None:
        """Take the primal only if transforming it again gives the very program that was given."""
        real = [transform for transform in transforms if transform.name != "jit"]
        if any(transform.name == "vmap" for transform in real[1:]):
            return
        args = list(self.call.args)
        try:
            axes = _batch_axes(real[0], args)
            rows = [
                _row(leaf, axis, 0) for leaf, axis in zip(jax.tree.leaves(args), axes, strict=True)
            ]
            row = jax.tree.unflatten(jax.tree.structure(args), rows)
            primal = trace_function(replace(self.call, function=inner, args=row))
            again = trace_function(replace(self.call, function=transformed(inner, transforms)))
        except (NumlensError, ValueError):
            return
        if not (primal.is_pure and self.whole.is_pure):
            return
        if fingerprint(InlinedProgram(again.graph).graph) == fingerprint(
            InlinedProgram(self.whole.graph).graph
        ):
            traced = [used for argument in primal.arguments or () for used in argument.traced]
            axes += [None] * (len(traced) - len(axes))
            self._axes = [axis for axis, used in zip(axes, traced, strict=True) if used]
            self.primal, self.transforms = primal, transforms

    def active(self) -> list[int]:
        """The places of the inputs that are differentiated."""
        chosen = {n % len(self.call.args) for each in self.transforms for n in each.argnums}
        owners = [
            n
            for n, argument in enumerate(self.primal.arguments or ())
            for used in argument.traced
            if used
        ]
        inputs = self.primal.graph.inputs
        return [
            place
            for place, owner in enumerate(owners)
            if owner in chosen and inputs[place].type.family == "float"
        ]

    def primal_leaves(self, leaves: Sequence[Any], element: tuple[int, ...]) -> list[Any]:
        """The primal's inputs: under ``vmap``, those of the row that gives a result's element."""
        return [
            _row(leaf, axis, element[0] if element else 0)
            for leaf, axis in zip(leaves, self._axes, strict=True)
        ]

    def runnable(self, graph: Graph) -> Callable[..., list[Any]]:
        return Runner(equations_of(graph) | self._equations).function(graph)

    def rebuilt(self, graph: Graph) -> Graph:
        """The whole function, with another graph for its primal."""
        arguments, run = self.primal.arguments or [], self.runnable(graph)

        def primal(*args: Any, **kwargs: Any) -> Any:
            values = zip(
                arguments, (*args, *(kwargs[name] for name in self.call.kwargs)), strict=True
            )
            pairs = (
                p for a, value in values for p in zip(jax.tree.leaves(value), a.traced, strict=True)
            )
            outputs = run(*(leaf for leaf, used in pairs if used))
            tree = self.primal.result
            return tree.unflatten(outputs) if self.transforms and tree is not None else outputs

        return trace_arguments(transformed(primal, self.transforms), self.whole.arguments).graph


def _batch_axes(outermost: Transform, args: list[Any]) -> list[int | None]:
    if outermost.name != "vmap":
        return [None] * len(jax.tree.leaves(args))
    axes = outermost.options.get("in_axes", 0)
    nested = jax.tree.map(
        lambda axis, tree: [axis] * len(jax.tree.leaves(tree)),
        tuple(axes) if isinstance(axes, list) else axes,
        tuple(args),
        is_leaf=lambda axis: axis is None,
    )
    return list(jax.tree.leaves(nested, is_leaf=lambda axis: axis is None))


def _row(leaf: Any, axis: int | None, row: int) -> Any:
    if axis is None:
        return leaf
    return leaf[(slice(None),) * (axis % leaf.ndim) + (min(row, leaf.shape[axis] - 1),)]
