"""Which calls may be replaced by their bodies.

Compiling operations together changes bits: a product and a sum fuse into one rounding, and division
by a constant becomes multiplication. So a ``jit`` boundary stays unless there is nothing to fuse.
"""

from collections.abc import Sequence
from typing import Any

from numlens._decompile.simplify.builder import Builder, uniform_value
from numlens._decompile.simplify.layout import stretched
from numlens._ir import Atom, Graph, Operation, subgraphs

# These move or choose floats, and never round them.
_EXACT = frozenset(
    """abs argmax argmin bitcast_convert_type broadcast_in_dim ceil clamp concatenate copy cummax
    cummin dynamic_slice dynamic_update_slice eq floor gather ge gt iota is_finite le lt max min ne
    neg pad reduce_max reduce_min reshape rev round scatter select_n sign slice sort split
    stop_gradient tile top_k transpose unstack""".split()  # noqa: SIM905
)
# The compiler rewrites these when it can see their operands.
_REWRITTEN = frozenset({"div", "pow"})
_LONGEST = 24  # Operations. A longer function of JAX reads better as its call.


def should_inline(primitive: str, params: dict[str, Any]) -> bool:
    if primitive == "closed_call":
        return True
    if primitive != "jit" or len(params) > 1:
        return False
    graph: Graph = params["graph"]
    if not graph.library or len(graph.operations) > _LONGEST:
        return False
    if any(any(subgraphs(operation)) for operation in graph.operations):
        return False
    rounding = [operation.primitive for operation in graph.operations if _rounds(operation)]
    return len(graph.operations) == 1 or (len(rounding) <= 1 and _REWRITTEN.isdisjoint(rounding))


def _rounds(operation: Operation) -> bool:
    if operation.primitive in _EXACT:
        return False
    if operation.primitive == "convert_element_type":
        source, target = operation.inputs[0].type, operation.type
        return source.inexact and target.inexact and target.dtype.itemsize < source.dtype.itemsize
    return any(value.type.inexact for value in operation.outputs)


def forwarded(
    builder: Builder, body: Graph, operands: Sequence[Atom], results: Sequence[Atom]
) -> list[Atom]:
    """A call's results, taking from outside the call those that it does not really compute.

    Differentiation makes functions return their own arguments, repeats and arrays of zeros.
    """
    known: dict[Atom, Atom] = dict(zip(body.inputs, operands, strict=True))
    for inner, result in zip(body.outputs, results, strict=True):
        if inner not in known:
            fill = uniform_value(inner) if not result.type.placement else None
            known[inner] = stretched(builder, fill, result.type.shape) if fill else result
    return [known[inner] for inner in body.outputs]
