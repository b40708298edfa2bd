"""Branches and loops. What a body does not change, it takes from the enclosing function."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.naming import element_of, label
from numlens._decompile.emit.primitives.pallas import as_when
from numlens._decompile.emit.primitives.registry import SPELLINGS, forwarding, spells
from numlens._decompile.emit.steps import Parameter, Step, packed
from numlens._decompile.idioms.operands import number
from numlens._decompile.simplify.builder import uniform_value
from numlens._decompile.simplify.loops import unbatched_loop
from numlens._decompile.syntax import Code, call
from numlens._ir import Atom, Constant, Graph, Operation, Scan, Value, While
from numlens._ir.rewrite import made_by
from numlens._jax.types import can_be_weak

# For each branch, the platforms that take it. None stands for all the others.
Platforms = Sequence[Sequence[str] | None]


def _pairs(inner: Sequence[Value], outer: Sequence[Atom]) -> dict[Value, Atom]:
    return dict(zip(inner, outer, strict=True))


@spells("cond")
def _cond(
    module: Module,
    op: Operation,
    branches: Sequence[Graph],
    branches_platforms: Platforms | None = None,
) -> Step:
    if when := as_when(module, op, branches):
        return when
    used = [module.is_used(value) for value in op.outputs]
    trimmed = [replace(graph, outputs=list(compress(graph.outputs, used))) for graph in branches]
    target = packed(list(compress(op.outputs, used)))
    return Step(target, _choice(module, op, trimmed, branches_platforms))


def _choice(
    module: Module, op: Operation, branches: Sequence[Graph], branches_platforms: Platforms | None
) -> Code:
    which, *operands = op.inputs
    # A constant stays an operand, since the compiler treats one that it can see differently.
    passed = [n for n, atom in enumerate(operands) if isinstance(atom, Constant) and atom.is_scalar]

    def branch(graph: Graph, name: str) -> Code:
        inputs = _pairs(graph.inputs, operands)
        parameters = [Parameter("", graph.inputs[place]) for place in passed]
        for place in passed:
            del inputs[graph.inputs[place]]
        return module.nested(graph, name, parameters, packed(graph.outputs), inputs)

    args = [operands[place] for place in passed]
    if branches_platforms is not None:
        cases = {
            platform: branch(graph, f"on_{platform}")
            for graph, platforms in zip(branches, branches_platforms, strict=True)
            for platform in platforms or ["default"]
        }
        return call("lax.platform_dependent", *args, **cases)
    test = made_by(which, "convert_element_type")
    if len(branches) == 2 and test and test.inputs[0].type.family == "bool":
        either = branch(branches[1], "if_true"), branch(branches[0], "if_false")
        return call("lax.cond", test.inputs[0], *either, *args)
    if clamp := made_by(which, "clamp"):
        low, inner, high = clamp.inputs
        which = inner if (number(low), number(high)) == (0, len(branches) - 1) else which
    functions = [branch(graph, f"case_{place}") for place, graph in enumerate(branches)]
    return call("lax.switch", which, functions, *args)


# Tokens put effects in order.
SPELLINGS.update(after_all=forwarding("lax.after_all"), create_token=forwarding("lax.create_token"))


@spells("platform_index")
def _platform_index(module: Module, op: Operation, platforms: Platforms) -> Code:
    nothing = Graph([], [], [])
    cases = {
        platform: module.nested(nothing, "", [], Constant.scalar(place, op.type.dtype))
        for place, names in enumerate(platforms)
        for platform in names or ["default"]
    }
    return call("lax.platform_dependent", **cases)


@spells("scan")
def _scan(
    module: Module,
    op: Operation,
    graph: Graph,
    num_consts: int,
    num_carry: int,
    length: int,
    reverse: bool,
    unroll: int,
) -> Step:
    scan = Scan(op)
    inner_consts, carry, items = scan.split_operands(graph.inputs)
    captured, start, sliced = _pairs(inner_consts, scan.consts), scan.carries, scan.xs
    finals, all_stacked = scan.split_results(op.outputs)
    updates, all_rows = scan.split_results(graph.outputs)
    used = [module.is_used(value) for value in all_stacked]
    stacked, rows = list(compress(all_stacked, used)), list(compress(all_rows, used))
    graph = replace(graph, outputs=[*updates, *rows])
    name = "backward_step" if op.backward else "step"
    options = {"unroll": None if unroll == 1 else unroll or True}

    # Text has lost its weak types, so there any int32 may be the counter of a `fori_loop`.
    countable = start and (start[0].type.weak or (op.printed and can_be_weak(start[0].type)))
    first = number(start[0]) if countable else None
    if (
        type(first) is int
        and not (sliced or stacked or reverse)
        and _counts(module, op, graph, carry)
    ):
        body = _fori_body(module, graph, carry, 1, captured, start)
        loop = call("lax.fori_loop", first, first + length, body, packed(start[1:]), **options)
        return Step(packed(finals[1:]), loop)

    operands = _pairs(carry, _namesakes(start, finals))
    _name_updates(operands, graph.outputs)
    for inner, outer in zip(items, sliced, strict=True):
        inner.hint = element_of(label(outer, {}))
    item = Parameter("items", packed(items))
    if sliced and not (start or reverse or options["unroll"]):
        body = module.nested(graph, name, [item], packed(graph.outputs), captured, operands)
        return Step(packed(stacked), call("lax.map", body, packed(sliced)))
    result = packed(updates), packed(rows)
    parameters = [Parameter("carry", packed(carry)), item]
    body = module.nested(graph, name, parameters, result, captured, operands)
    args = [body, packed(start), *([packed(sliced)] if sliced else [])]
    loop = call(
        "lax.scan", *args, length=None if sliced else length, reverse=reverse or None, **options
    )
    return Step((packed(finals), packed(stacked)), loop)


def _name_updates(carries: dict[Value, Atom], updates: Sequence[Atom]) -> None:
    """A carry's next value takes its name. What starts as zeros is not called that for long."""
    for (carry, outer), update in zip(carries.items(), updates, strict=False):
        if not (carry.name or carry.primal or outer.name) and uniform_value(outer):
            step = made_by(update, "add")
            carry.hint = "running_total" if step and step.inputs[0] is carry else "state"
        if isinstance(update, Value) and update.producer:
            named = carry.name or carry.primal or (carry.hint and not outer.name)
            update.hint = label(carry if named else outer, {})


def _namesakes(start: Sequence[Atom], finals: Sequence[Value]) -> list[Atom]:
    """For each carry, the value outside the loop whose name suits it best."""
    return [
        final if final.primal or (final.name and not first.name) else first
        for first, final in zip(start, finals, strict=True)
    ]


def _counts(module: Module, op: Operation, body: Graph, carry: Sequence[Value]) -> bool:
    """Whether the first carry only counts the steps, as in a loop that ``fori_loop`` made."""
    step = made_by(body.outputs[0], "add")
    adds_one = step is not None and step.inputs[0] is carry[0] and number(step.inputs[1]) == 1
    return adds_one and carry[0].type.family == "int" and not module.is_used(op.outputs[0])


def _fori_body(
    module: Module,
    body: Graph,
    carry: Sequence[Value],
    counters: int,
    captured: dict[Value, Atom],
    start: Sequence[Atom],
) -> Code:
    parameters = [Parameter("i", carry[0]), Parameter("carry", packed(carry[counters:]))]
    operands = _pairs(carry[counters:], start[counters:])
    return module.nested(
        body, "step", parameters, packed(body.outputs[counters:]), captured, operands
    )


@spells("while")
def _while(
    module: Module, op: Operation, cond: Graph, body: Graph, cond_nconsts: int, body_nconsts: int
) -> Step:
    cond_consts, body_consts, start = While(op).split_operands(op.inputs)
    if While(op).is_batched:
        cond, body = map(module.prepared, unbatched_loop(While(op)))
        body_consts = cond_consts + body_consts
    tested, carry = cond.inputs[len(cond_consts) :], body.inputs[len(body_consts) :]
    captured = _pairs(body.inputs[: len(body_consts)], body_consts)

    below = made_by(cond.outputs[0], "lt")
    bounded = below and below.inputs == tested[:2] and body.outputs[1] is carry[1]
    bounded = bounded and op.callee in ("fori_loop", None) and len(cond.operations) == 1
    if bounded and _counts(module, op, body, carry) and not module.is_used(op.outputs[1]):
        step = _fori_body(module, body, carry, 2, captured | {carry[1]: start[1]}, start)
        loop = call("lax.fori_loop", start[0], start[1], step, packed(start[2:]))
        return Step(packed(op.outputs[2:]), loop)

    for outer, inner in zip(tested, carry, strict=True):
        outer.name = inner.name or outer.name  # The body is where a carry is unpacked by name.
    test = module.nested(
        cond,
        "keep_going",
        [Parameter("carry", packed(tested))],
        cond.outputs[0],
        _pairs(cond.inputs[: len(cond_consts)], cond_consts),
        _pairs(tested, start),
    )
    parameters = [Parameter("carry", packed(carry))]
    _name_updates(_pairs(carry, start), body.outputs)
    step = module.nested(
        body, "step", parameters, packed(body.outputs), captured, _pairs(carry, start)
    )
    return Step(packed(op.outputs), call("lax.while_loop", test, step, packed(start)))
