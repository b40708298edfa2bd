"""Reading and updating at computed positions, with every mode and flag spelt out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numlens._decompiler.emit.primitives.registry import (
    call_with,
    refusal,
    spells,
)
from numlens._decompiler.emit.steps import Parameter
from numlens._decompiler.syntax import (
    Code,
    call,
)
from numlens._ir import Graph, Operation

if TYPE_CHECKING:
    from numlens._decompiler.emit.module import Module

_MODES = {"CLIP": "clip", "FILL_OR_DROP": "fill", "PROMISE_IN_BOUNDS": "promise_in_bounds"}


def _mode(mode: Any) -> Any:
    return _MODES.get(getattr(mode, "name", ""), mode)


@spells("gather")
def _gather(
    module: Module, op: Operation, dimension_numbers: Any, slice_sizes: Any, **params: Any
) -> Code:
    params["mode"] = _mode(params.get("mode"))
    return call_with(op, "lax.gather", *op.inputs, dimension_numbers, slice_sizes, **params)


@spells("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")
def _scatter(module: Module, op: Operation, dimension_numbers: Any, **params: Any) -> Code:
    params["mode"] = _mode(params.get("mode"))
    graph: Graph | None = params.pop("update_jaxpr", None)
    if graph is None or graph.outputs == graph.inputs[1:]:
        function = f"lax.{op.primitive.replace('-', '_')}"
        return call_with(op, function, *op.inputs, dimension_numbers, **params)
    operand, indices, updates = op.inputs
    change = module.nested(graph, "change", [Parameter("old", graph.inputs[0])], graph.outputs[0])
    if graph.inputs[1] in change.parts[0].used:
        raise refusal(op, "it combines values by a rule that no public function takes.")
    params["update_shape"] = updates.type.shape
    return call_with(op, "lax.scatter_apply", operand, indices, change, dimension_numbers, **params)


@spells("dynamic_slice")
def _dynamic_slice(module: Module, op: Operation, slice_sizes: Any) -> Code:
    operand, *starts = op.inputs
    return call(
        "lax.dynamic_slice", operand, tuple(starts), slice_sizes, allow_negative_indices=False
    )


@spells("dynamic_update_slice")
def _dynamic_update_slice(module: Module, op: Operation) -> Code:
    operand, update, *starts = op.inputs
    return call(
        "lax.dynamic_update_slice", operand, update, tuple(starts), allow_negative_indices=False
    )
