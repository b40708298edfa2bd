"""Checking the types that a printed jaxpr declares, which may have been edited or mangled.

Simplifying trusts types, so a wrong one could change a result. Each distinct operation is written
in its plain spelling and traced, and what JAX then infers must be what the text says.
"""

import math
import operator
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Literal

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from numlens._decompile.emit.primitives.registry import SPELLINGS
from numlens._decompile.plain import alone, as_function
from numlens._ir import (
    Atom,
    Call,
    Cond,
    Graph,
    Operation,
    Scan,
    Type,
    Value,
    While,
    frozen,
    subgraphs,
)
from numlens._jax.dtypes import needs_x64
from numlens._jax.open_calls import OPEN_CALL
from numlens._jax.printed.builder import reported_at
from numlens._jax.printed.extract import Malformed, Position
from numlens._jax.types import abstract, type_of

Axes = tuple[tuple[str, int], ...]  # The mesh axes in scope, with their sizes.
# Their grids and accesses print as objects that cannot be built again.
_ONLY_LIVE = frozenset({"pallas_call", "masked_load", "masked_swap", "atomic_rmw"})
_TYPES_SHOWN = 8  # In one message.


class SpeltDefinitions:
    """What the plain spellings say of the primitives."""

    def knows(self, primitive: str) -> bool:
        return primitive in SPELLINGS and primitive not in _ONLY_LIVE

    def result_types(self, operation: Operation) -> list[Type]:
        return [type_of(aval)._replace(weak=False) for aval in _traced(operation, ()).out_avals]

    def check(self, graph: Graph) -> None:
        """Raise ``Malformed`` at the first operation whose types do not fit, or ``Unsupported``."""
        _TypeChecker().visit(graph, ())


class _TypeChecker:
    def __init__(self) -> None:
        self._seen: set[Hashable] = set()

    def visit(self, graph: Graph, axes: Axes) -> None:
        if (graph, axes) in self._seen:
            return
        self._seen.add((graph, axes))
        for op in graph.operations:
            inner = axes + op.params["mesh"].shape_tuple if op.primitive == "shard_map" else axes
            for body in subgraphs(op):
                self.visit(body, tuple(dict(inner).items()))
            if op.origin is None:  # It was made here, not read.
                continue
            with reported_at(
                Position(op.origin.line, (op.origin.span.offset or 0) + 1), op.primitive
            ):
                key = op.primitive, _types(op.inputs), _types(op.outputs), frozen(op.params), axes
                if key not in self._seen:
                    self._seen.add(key)
                    _RULES.get(op.primitive, _retrace)(op, axes)


def _types(atoms: Iterable[Atom]) -> tuple[Type, ...]:
    return tuple([atom.type for atom in atoms])


def _agree(what: str, found: Iterable[Type], wanted: Iterable[Type]) -> None:
    """Raise ``Malformed`` unless the types are equal but for weakness and placement."""
    first, second = ([(t.dtype, t.shape, t.kind) for t in types] for types in (found, wanted))
    if first != second:
        shown = [
            ", ".join(
                str(Type(dtype, shape, kind=kind)) for dtype, shape, kind in types[:_TYPES_SHOWN]
            )
            or "none"
            for types in (first, second)
        ]
        raise Malformed(f"{what} should be {shown[1]}, not {shown[0]}.")


def _passes(op: Operation, graph: Graph, inputs: Iterable[Type], outputs: Iterable[Type]) -> None:
    """Check that an operation passes and receives what its graph takes and gives."""
    _agree(f"the operands of {op.primitive}", inputs, _types(graph.inputs))
    _agree(f"the results of {op.primitive}", outputs, _types(graph.outputs))


def _call(op: Operation, axes: Axes) -> None:
    _passes(op, Call(op).body, _types(op.inputs), _types(op.outputs))


def _jit(op: Operation, axes: Axes) -> None:
    _call(op, axes)
    if len(op.params) > 1:
        _retrace_placed(op, axes)


def _checkpoint(op: Operation, axes: Axes) -> None:
    _call(op, axes)
    flags = op.params["prevent_cse"]
    flags = flags if isinstance(flags, tuple) else (flags,) * len(op.inputs)
    if [type(flag) for flag in flags] != [bool] * len(op.inputs):
        raise ValueError("prevent_cse must be True or False")


def _cond(op: Operation, axes: Axes) -> None:
    cond = Cond(op)
    if cond.by_platform:
        platforms = op.params["branches_platforms"]
        if len(platforms) != len(cond.branches):
            raise ValueError("there must be platforms for each branch")
        index_type = Type(np.dtype("int32"), ())
        _retrace(Operation("platform_index", [], [Value(index_type)], {"platforms": platforms}), ())
    index, operands = cond.split_operands(_types(op.inputs))
    if index.shape or index.family != "int" or not cond.branches:
        raise Malformed(f"cond needs branches, and an index of type i32[], not {index}.")
    for branch in cond.branches:
        _passes(op, branch, operands, _types(op.outputs))


def _while(op: Operation, axes: Axes) -> None:
    loop = While(op)
    if min(op.params["cond_nconsts"], op.params["body_nconsts"]) < 0:
        raise ValueError("a count is negative")
    test_consts, consts, carries = loop.split_operands(_types(op.inputs))
    _agree("the results of while", _types(op.outputs), carries)
    _passes(op, loop.body, consts + carries, carries)
    _agree("the operands of its test", test_consts + carries, _types(loop.test.inputs))
    shape = loop.test.outputs[0].type.shape
    if [atom.type.family for atom in loop.test.outputs] != ["bool"] or any(
        carry.shape[: len(shape)] != shape for carry in carries
    ):
        raise Malformed("the test of while should give one bool[].")


def _scan(op: Operation, axes: Axes) -> None:
    scan = Scan(op)
    counts = op.params["num_consts"], operator.index(op.params["unroll"]), scan.length
    if any(number < 0 for number in counts) or not isinstance(op.params["reverse"], bool):
        raise ValueError("its parameters do not fit its body")

    def stacked(types: list[Type]) -> list[Type]:
        return [type_._replace(shape=(scan.length, *type_.shape)) for type_ in types]

    consts, carries, xs = scan.split_operands(_types(scan.body.inputs))
    _agree("the operands of scan", _types(op.inputs), consts + carries + stacked(xs))
    final, ys = scan.split_results(_types(scan.body.outputs))
    _agree("the results of scan", _types(op.outputs), final + stacked(ys))
    _agree("the carries", final, carries)


def _shard_map(op: Operation, axes: Axes) -> None:
    mesh = op.params["mesh"]

    def blocks(
        atoms: Sequence[Atom], specs: Sequence[jax.sharding.PartitionSpec]
    ) -> Iterable[Type]:
        for atom, spec in zip(atoms, specs, strict=True):
            shape = list(atom.type.shape)
            for axis, names in enumerate(spec):
                if names is None:
                    continue
                listed = names if isinstance(names, tuple) else [names]
                shape[axis], left = divmod(shape[axis], math.prod(mesh.shape[n] for n in listed))
                if left != 0:
                    raise ValueError(f"{atom.type} does not divide as {spec}")
            yield atom.type._replace(shape=tuple(shape))

    given = blocks(op.inputs, op.params["in_specs"]), blocks(op.outputs, op.params["out_specs"])
    _passes(op, op.params["graph"], *given)
    _retrace_placed(op, axes)  # Only JAX can tell whether the values vary as the casts say.


def _placing(op: Operation, axes: Axes) -> None:
    _identity(op, axes)
    _retrace_placed(op, axes)


def _retrace_placed(op: Operation, axes: Axes) -> None:
    """Retrace an operation that names meshes, if this machine has enough devices for them."""
    holders = jax.tree.leaves([v for v in op.params.values() if not isinstance(v, Graph)])
    meshes = [getattr(holder, "mesh", holder) for holder in holders]
    sizes = [mesh.size for mesh in meshes if isinstance(mesh, jax.sharding.AbstractMesh)]
    if not axes and max(sizes, default=1) <= jax.device_count():
        _retrace(op, axes)


def _identity(op: Operation, axes: Axes) -> None:
    _agree(f"the results of {op.primitive}", _types(op.outputs), _types(op.inputs))


def _with_kind(kind: Literal["array", "ref"]) -> Callable[[Operation, Axes], None]:
    def rule(op: Operation, axes: Axes) -> None:
        (operand,) = _types(op.inputs)
        if operand.kind == kind:
            raise Malformed(f"{op.primitive} cannot take {operand}.")
        _agree(f"the result of {op.primitive}", _types(op.outputs), [operand._replace(kind=kind)])

    return rule


def _retrace(op: Operation, axes: Axes) -> None:
    """Check the results' types against those that JAX infers for the plain spelling."""
    used = op.params.get("axis_name", op.params.get("axes", ()))
    names = {name for name in (used if isinstance(used, tuple) else [used]) if type(name) is str}
    if not names <= dict(axes).keys() and ("axis_name" in op.params or op.primitive[0] == "p"):
        return  # The text is the body of a pmap, whose size it does not give.
    traced = _traced(op, axes)
    _agree(f"the results of {op.primitive}", _types(op.outputs), map(type_of, traced.out_avals))
    # JAX's functions take a number for a tuple of one, and the rest of numlens does not.
    for equation in (each for each in traced.eqns if each.primitive.name == op.primitive):
        for key, value in op.params.items():
            if type(value) in (int, bool) and isinstance(equation.params.get(key), tuple):
                raise Malformed(f"{key} should be a tuple, such as ({value},).")


def _traced(op: Operation, axes: Axes) -> ClosedJaxpr:
    graph = alone(op)
    with (
        jax.enable_x64(needs_x64(graph) or jax.config.read("jax_enable_x64")),
        warnings.catch_warnings(action="ignore"),
    ):
        operands = map(abstract, _types(op.inputs))
        return jax.make_jaxpr(as_function(graph), axis_env=axes)(*operands)


_RULES: dict[str, Callable[[Operation, Axes], None]] = {
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), _call),
    **dict.fromkeys(("device_put", "sharding_constraint"), _placing),
    "cond": _cond,
    "empty_ref": lambda op, axes: _agree(
        "its result", _types(op.outputs), [op.type._replace(kind="ref")]
    ),
    "freeze": _with_kind("array"),
    "jit": _jit,
    # These cannot be traced alone.
    **dict.fromkeys((OPEN_CALL, "num_programs", "program_id"), lambda op, axes: None),
    "pvary": _identity,
    "remat2": _checkpoint,
    "new_ref": _with_kind("ref"),
    "scan": _scan,
    "shard_map": _shard_map,
    "while": _while,
}
