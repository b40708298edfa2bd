"""The forms of JAX 0.1 and 0.2 (until late 2021), as today's JAX would trace them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jax import lax

from numlens._ir import Atom, Constant, Graph, Operation, Type, Value
from numlens._jax.printed.pending_equation import PendingEquation

# Parameters that only repeat what the operands' types say.
STATED_SHAPES = {
    "input_shape": 0,
    "lhs_shape": 0,
    "old_sizes": 0,
    "operand_shape": 0,
    "rhs_shape": 1,
    "update_shape": 1,
    "updates_shape": 2,
}


def _two_way_cond(pending: PendingEquation) -> None:
    """A test, the operands of the true branch, and then those of the false one."""
    if "true_jaxpr" not in pending.params:
        return
    chosen, other = pending.params["true_jaxpr"], pending.params["false_jaxpr"]
    test, *operands = inputs = [Value(atom.type) for atom in pending.inputs]
    unread = [Value(atom.type) for atom in operands]
    count = len(chosen.inputs)
    branches = (
        replace(other, inputs=[*unread[:count], *other.inputs]),
        replace(chosen, inputs=[*chosen.inputs, *unread[count:]]),
    )
    index = Value(Type(np.dtype("int32"), ()))
    results = [Value(value.type) for value in pending.outputs]
    conversion = {"new_dtype": index.type.dtype, "weak_type": False}
    operations = [
        Operation("convert_element_type", [test], [index], conversion),
        Operation("cond", [index, *operands], results, {"branches": branches}),
    ]
    pending.become_call(Graph(inputs, operations, list(results)))


def _scan(pending: PendingEquation) -> None:
    """A ``*`` among the arrays to loop over stands for one that nothing reads."""
    params = pending.params
    if "forward" in params:
        params["reverse"] = not params.pop("forward")
    first = params.get("num_consts", len(pending.inputs)) + params.get("num_carry", 0)

    def with_rows(atom: Atom) -> Atom:
        if not isinstance(atom, Constant) or atom.type.shape:
            return atom
        rows = np.broadcast_to(atom.data, (params["length"],))
        return Constant(atom.type._replace(shape=rows.shape), rows)

    pending.inputs[first:] = map(with_rows, pending.inputs[first:])


def _pmap(pending: PendingEquation) -> None:
    pending.params.setdefault("in_axes", mapped_axes(pending.params, len(pending.inputs)))
    pending.params.setdefault("out_axes", (0,) * len(pending.outputs))


def mapped_axes(params: dict[str, object], count: int) -> tuple[int | None, ...]:
    """The axis along which a ``pmap`` maps each operand."""
    axes, flags = params.get("in_axes"), params.get("mapped_invars")
    if isinstance(axes, tuple):
        return axes
    return (
        tuple(0 if flag else None for flag in flags) if isinstance(flags, tuple) else (0,) * count
    )


def _collective(pending: PendingEquation) -> None:
    if (name := pending.params.pop("axis_name", None)) is not None:
        pending.params["axes"] = name if isinstance(name, tuple) else (name,)


def _indexing(mode: lax.GatherScatterMode) -> Callable[[PendingEquation], None]:
    """Before there was a ``mode``, an index out of bounds was treated as XLA treats it."""

    def complete(pending: PendingEquation) -> None:
        usual = {"indices_are_sorted": False, "unique_indices": False, "mode": mode}
        pending.params = usual | pending.params

    return complete


def _broadcast(pending: PendingEquation) -> None:
    shape, added = pending.outputs[0].type.shape, len(pending.params["sizes"])
    axes = tuple(range(added, len(shape)))
    pending.primitive = "broadcast_in_dim"
    pending.params = {"shape": shape, "broadcast_dimensions": axes}


def _dot(pending: PendingEquation) -> None:
    last = len(pending.inputs[0].type.shape) - 1
    pending.primitive = "dot_general"
    pending.params["dimension_numbers"] = ((last,), (0,)), ((), ())


REWRITES: dict[str, Callable[[PendingEquation], None]] = {
    "broadcast": _broadcast,
    "cond": _two_way_cond,
    "dot": _dot,
    "gather": _indexing(lax.GatherScatterMode.CLIP),
    "scan": _scan,
    "xla_pmap": _pmap,
    **dict.fromkeys(("pmax", "pmin", "psum"), _collective),
    **dict.fromkeys(
        ("scatter", "scatter-add", "scatter-max", "scatter-min", "scatter-mul"),
        _indexing(lax.GatherScatterMode.FILL_OR_DROP),
    ),
}


def modernise_retired(pending: PendingEquation) -> None:
    pending.drop(*STATED_SHAPES, "operand_shapes")
    if pending.primitive in REWRITES:
        REWRITES[pending.primitive](pending)
