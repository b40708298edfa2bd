"""Reading and updating at computed positions, with every mode and flag spelt out."""

from jax.lax import GatherDimensionNumbers, ScatterDimensionNumbers

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.registry import call_with, refusal, spells
from numlens._decompile.emit.steps import Parameter
from numlens._decompile.idioms.indexing import mode_name
from numlens._decompile.syntax import Code, call
from numlens._ir import Graph, Operation, Shape
from numlens._ir.rewrite import prune


@spells("gather")
def _gather(
    module: Module,
    op: Operation,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Shape,
    **params: object,
) -> Code:
    params["mode"] = mode_name(op) or params.get("mode")
    return call_with(op, "lax.gather", *op.inputs, dimension_numbers, slice_sizes, **params)


@spells("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")
def _scatter(
    module: Module,
    op: Operation,
    dimension_numbers: ScatterDimensionNumbers,
    update_jaxpr: Graph | None = None,
    **params: object,
) -> Code:
    params["mode"] = mode_name(op) or params.get("mode")
    graph = update_jaxpr
    if graph is None or graph.outputs == graph.inputs[1:]:
        function = f"lax.{op.primitive.replace('-', '_')}"
        return call_with(op, function, *op.inputs, dimension_numbers, **params)
    operand, indices, updates = op.inputs
    old, new = graph.inputs
    if new in graph.outputs or any(
        new in each.inputs for each in prune(graph.operations, graph.outputs)
    ):
        raise refusal(op, "it combines values by a rule that no public function takes.")
    change = module.nested(graph, "change", [Parameter("old", old)], graph.outputs[0])
    params["update_shape"] = updates.type.shape
    return call_with(op, "lax.scatter_apply", operand, indices, change, dimension_numbers, **params)


@spells("dynamic_slice")
def _dynamic_slice(module: Module, op: Operation, slice_sizes: Shape) -> Code:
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
