"""The operations that ``rolling`` makes: Python's own loops and containers, and tree maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.naming import label
from numlens._decompile.emit.primitives.calls import call_of
from numlens._decompile.emit.primitives.registry import spells
from numlens._decompile.emit.steps import ACCESS, ForLoop, Parameter, Step
from numlens._decompile.idioms.operands import number, trimmed
from numlens._decompile.syntax import (
    ITEM,
    Code,
    Slot,
    as_array,
    attribute,
    binary,
    call,
    comprehension,
    conditional,
    expression,
    index,
)
from numlens._ir import TREE, Atom, Graph, Operation, Value

_WIDEST_LAMBDA = 80  # It gets a line of its own within the call.


@dataclass(frozen=True, eq=False)
class CodeTemplate:
    """Code whose slots stand for the operands of an operation, in the order of ``operands``."""

    code: Code
    operands: tuple[Atom, ...]


class LeafChoice(NamedTuple):
    """For a map that changes only some leaves. The others are those of its ``kept`` operand."""

    kept: int
    chosen: tuple[bool, ...]
    ranks: tuple[int, ...]


def python_operation(
    code: Code, result: Value | None, model: Operation, is_access: bool = False
) -> Operation:
    """An operation that runs ``code``: for a result, or else for its effect.

    An access only looks into a container, and is written out wherever its result is used.
    """
    operands = tuple(dict.fromkeys(part.atom for part in code.parts if type(part) is Slot))
    return Operation(
        ACCESS if is_access else "python",
        list(operands),
        [result] if result else [],
        {"template": CodeTemplate(code, operands)},
        model.origin,
        backward=model.backward,
        effectful=result is None,
    )


@spells("python", ACCESS)
def _python(module: Module, op: Operation, template: CodeTemplate) -> Code:
    now = dict(zip(template.operands, op.inputs, strict=True))
    parts = [
        each
        for part in template.code.parts
        for each in (
            as_array(now[part.atom]).within(part.precedence) if type(part) is Slot else [part]
        )
    ]
    return template.code._replace(parts=tuple(parts))


@spells("function_call")
def _function_call(module: Module, op: Operation, graph: Graph) -> Step:
    return call_of(module, op, graph)


@spells("for")
def _for(module: Module, op: Operation, graph: Graph, items: int) -> list[Step]:
    """The operands are the sequence, what the iterations share, and the carries' first values.

    Each carry is one variable: before the loop, within it and after it.
    """
    sequence, *operands = op.inputs
    shared = len(operands) - len(op.outputs)
    captured = dict(zip(graph.inputs[items:], [*operands[:shared], *op.outputs], strict=True))
    carries = graph.inputs[items + shared :]
    for carry, atom in zip(carries, graph.outputs, strict=True):
        if isinstance(atom, Value) and atom.producer:
            atom.name = atom.name or label(carry, {})  # So that it has a statement of its own.
    targets = [Parameter("", value) for value in graph.inputs[:items]]
    function = module.laid_out(graph, "", targets, tuple(graph.outputs))
    function.captured = {k: v for k, v in captured.items() if k in function.used or k in carries}
    loop = ForLoop(function, list(zip(carries, graph.outputs, strict=True)))
    starts = [Step(x, as_array(y)) for x, y in zip(op.outputs, operands[shared:], strict=True)]
    return [*starts, Step(tuple(op.outputs), Code((loop, *expression(sequence).parts)))]


def _split(op: Operation, graph: Graph, shared: int) -> tuple[list[Atom], dict[Value, Atom]]:
    """The operands that are the operation's own, and what its function takes from around it."""
    own = len(op.inputs) - shared
    inputs = graph.inputs[len(graph.inputs) - shared :]
    return op.inputs[:own], dict(zip(inputs, op.inputs[own:], strict=True))


@spells("tree_map")
def _tree_map(
    module: Module, op: Operation, graph: Graph, shared: int, choice: LeafChoice | None
) -> Code:
    trees, captured = _split(op, graph, shared)
    leaves, result = graph.inputs[: len(trees)], as_array(graph.outputs[0])
    arguments: list[Atom | Code] = list(trees)
    if choice:
        kept = leaves[choice.kept]
        test = _by_rank(kept, choice)
        if test is None:
            leaves.append(flag := Value(TREE, "is_chosen"))
            digits = "".join(str(int(chosen)) for chosen in choice.chosen)
            flags = comprehension(binary(ITEM, "==", "1"), expression(digits))
            structure = call("jax.tree.structure", trees[0])
            arguments.append(call("jax.tree.unflatten", structure, flags))
            test = expression(flag)
        result = conditional(result, test, kept)
    name = f"{label(op.outputs[0], {})}_leaf"
    parameters = [Parameter("", value) for value in leaves]
    function = module.nested(graph, name, parameters, result, captured, widest=_WIDEST_LAMBDA)
    return call("jax.tree.map", function, *arguments)


def _by_rank(leaf: Value, choice: LeafChoice) -> Code | None:
    """A test of the number of axes that picks the chosen leaves, if one does."""
    pairs = list(zip(choice.ranks, choice.chosen, strict=True))
    ours, others = ([rank for rank, chosen in pairs if chosen is side] for side in (True, False))
    if min(ours) > max(others):
        return binary(attribute(leaf, "ndim"), ">", max(others))
    return binary(attribute(leaf, "ndim"), "<", min(others)) if max(ours) < min(others) else None


@spells("tree_reduce")
def _tree_reduce(module: Module, op: Operation, graph: Graph, shared: int) -> Code:
    (tree, *start), captured = _split(op, graph, shared)
    own = graph.inputs[:2]
    if start and [(step.primitive, step.inputs) for step in graph.operations] == [("add", own)]:
        return call("sum", call("jax.tree.leaves", tree), as_array(start[0]))
    parameters = [Parameter("", value) for value in own]
    result = as_array(graph.outputs[0])
    function = module.nested(graph, "add_leaf", parameters, result, captured, widest=_WIDEST_LAMBDA)
    return call("jax.tree.reduce", function, tree, *map(as_array, start))


@spells("broadcast_like")
def _broadcast_like(module: Module, op: Operation) -> Code:
    fill, like = op.inputs
    is_zero = number(fill) is not None and not any(fill.data.tobytes())  # type: ignore[union-attr]
    if is_zero and like.type.dtype_shape_weak == op.type.dtype_shape_weak:
        return call("jnp.zeros_like", like)
    return call("jnp.broadcast_to", fill, attribute(like, "shape"))


@spells("moving_slice")
def _moving_slice(
    module: Module, op: Operation, axis: int, model: Mapping[str, Sequence[int]]
) -> Code:
    """``model`` has the parameters of one iteration's slice."""
    (x, position), sizes = op.inputs, op.inputs[0].type.shape
    strides = model.get("strides", (1,) * len(sizes))
    bounds = zip(model["start_indices"], model["limit_indices"], strides, sizes, strict=True)
    ranges = [
        slice(a or None, None if b == n else b, None if c == 1 else c) for a, b, c, n in bounds
    ]
    length = model["limit_indices"][axis] - model["start_indices"][axis]
    window = slice(position, binary(position, "+", length), ranges[axis].step)
    keys = [
        *ranges[:axis],
        window if len(op.type.shape) == len(sizes) else position,
        *ranges[axis + 1 :],
    ]
    return index(x, *trimmed(keys))


@spells("moving_pad")
def _moving_pad(
    module: Module, op: Operation, axis: int, model: Mapping[str, Sequence[tuple[int, int, int]]]
) -> Code:
    x, fill, position = op.inputs
    config: list[object] = list(model["padding_config"])
    low, high, inner = model["padding_config"][axis]
    config[axis] = position, binary(low + high, "-", position), inner
    return call("lax.pad", x, fill, tuple(config))
