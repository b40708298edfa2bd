"""Reductions, running totals and sorting."""

import numpy as np

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.registry import SPELLINGS, call_with, forwarding, spells
from numlens._decompile.emit.steps import Parameter, packed
from numlens._decompile.syntax import Code, call
from numlens._ir import Graph, Operation

for _name in ("sum", "prod", "max", "min", "and", "or", "xor"):
    SPELLINGS[f"reduce_{_name}"] = forwarding(f"lax.reduce_{_name}", "axes")
for _name in ("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"):
    SPELLINGS[_name] = forwarding(f"lax.{_name}")


@spells("top_k")
def _top_k(module: Module, op: Operation, k: int, axis: int, **params: object) -> Code:
    if params.get("is_stable", True):  # As it always is in versions without the choice.
        params.pop("is_stable", None)
    last = axis == len(op.type.shape) - 1
    return call_with(op, "lax.top_k", *op.inputs, k, axis=-1 if last else axis, **params)


@spells("argmax", "argmin")
def _extreme_index(module: Module, op: Operation, axes: tuple[int], index_dtype: np.dtype) -> Code:
    return call(f"lax.{op.primitive}", op.inputs[0], axes[0], index_dtype)


@spells("sort")
def _sort(module: Module, op: Operation, dimension: int, **params: object) -> Code:
    last = dimension == len(op.type.shape) - 1
    return call_with(
        op, "lax.sort", packed(op.inputs), dimension=-1 if last else dimension, **params
    )


@spells("approx_top_k")
def _approx_top_k(module: Module, op: Operation, k: int, is_max_k: bool, **params: object) -> Code:
    function = "lax.approx_max_k" if is_max_k else "lax.approx_min_k"
    return call_with(op, function, op.inputs[0], k, **params)


@spells("reduce")
def _reduce(module: Module, op: Operation, graph: Graph, dimensions: tuple[int, ...]) -> Code:
    return call("lax.reduce", *reduction_arguments(module, op, graph), dimensions)


def reduction_arguments(module: Module, op: Operation, graph: Graph) -> tuple[object, object, Code]:
    """The operands, the initial values and the combining function of a general reduction."""
    count = len(op.outputs)
    parameters = [
        Parameter("left", packed(graph.inputs[:count])),
        Parameter("right", packed(graph.inputs[count:])),
    ]
    combine = module.nested(graph, "combine", parameters, packed(graph.outputs))
    return packed(op.inputs[:count]), packed(op.inputs[count:]), combine
