"""From what each JAX version prints to what today's JAX traces, and dropping what was lost."""

from collections.abc import Callable

import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from numlens._ir import Atom, Graph, Operation, Type, Value
from numlens._jax.printed.hijax import EXPANSIONS
from numlens._jax.printed.pending_equation import PendingEquation
from numlens._jax.printed.retired import modernise_retired
from numlens._jax.printed.types import MAX_RANK
from numlens._jax.printed.values import Unreadable, mesh
from numlens._jax.trace.live import DRAWING

_RENAMED = {"named_call": "closed_call", "psum2": "psum", "remat_call": "remat2"}
# Parameters that earlier versions did not have, with the values that they acted on.
_IMPLIED: dict[str, dict[str, bool]] = {
    "all_to_all": {"tiled": False},
    "eigh": {"sort_eigenvalues": True},
    "qr": {"pivoting": False},
    "remat2": {"differentiated": False, "prevent_cse": True},
}
_JIT_LEFTOVERS = "backend device in_positional_semantics out_positional_semantics"
# Parameters that no longer exist, that the types repeat, or that no spelling needs.
_OBSOLETE = {
    "composite": "attributes",
    "convert_element_type": "old_dtype",
    "custom_vmap_call": "rule in_tree out_tree",
    "io_callback": "result_avals",
    "pjit": _JIT_LEFTOVERS,
    "pure_callback": "result_avals vectorized",
    "remat2": "concrete name",
    "select_and_scatter": "select_consts scatter_consts",
    "xla_call": _JIT_LEFTOVERS,
}
_CALLBACKS = ("debug_callback", "io_callback", "pure_callback")
# Parameters whose loss changes no value, or only its last bits, by the note that each gets.
_DISPENSABLE = {
    "accuracy": "accuracy",
    "policy": "policy",
    **dict.fromkeys(("in_layouts", "out_layouts", "in_shardings", "out_shardings"), "devices"),
}


def modernise(pending: PendingEquation) -> None:
    pending.primitive = _RENAMED.get(pending.primitive, pending.primitive)
    modernise_retired(pending)
    primitive = pending.primitive
    pending.drop(*_OBSOLETE.get(primitive, "").split())
    for key, value in _IMPLIED.get(primitive, {}).items():
        pending.params.setdefault(key, value)
    for key, value in list(pending.params.items()):
        if key in _DISPENSABLE and isinstance(value, Unreadable):
            pending.drop(key)
            pending.losses.add(_DISPENSABLE[key])
        elif key in ("sharding", "out_sharding") and primitive != "sharding_constraint":
            pending.drop(key)  # It goes with the shardings in the types.
    if primitive.startswith(("custom_jvp_call", "custom_vjp_call", "linear_call")):
        pending.losses.add("rules")
    elif primitive in DRAWING and str(pending.inputs[0].type.dtype) == "key<fry>":
        pending.losses.add("random")
    elif primitive in _CALLBACKS:
        pending.drop("callback")
        pending.losses.add("callbacks")
    elif primitive == "check":
        pending.losses.add("messages")
    if primitive in _REWRITES:
        _REWRITES[primitive](pending)


def _select(pending: PendingEquation) -> None:
    test, chosen, otherwise = pending.inputs
    pending.primitive, pending.inputs = "select_n", [test, otherwise, chosen]


def _tie_in(pending: PendingEquation) -> None:
    pending.inputs = pending.inputs[1:]
    pending.become_identity()


def _random_split(pending: PendingEquation) -> None:
    if "count" in pending.params:
        pending.params["shape"] = (pending.params.pop("count"),)


def _convert(pending: PendingEquation) -> None:
    if pending.params.get("new_dtype") != pending.outputs[0].type.dtype:
        raise ValueError("new_dtype is not the dtype of the result")


def _stated_shape(key: str) -> Callable[[PendingEquation], None]:
    def check(pending: PendingEquation) -> None:
        if pending.params.get(key, pending.outputs[0].type.shape) != pending.outputs[0].type.shape:
            raise ValueError(f"{key} is not the shape of the result")

    return check


def _pbroadcast(pending: PendingEquation) -> None:
    """Without a source, this is the old name of a cast that only a type checker sees."""
    if "source" not in pending.params:
        pending.become_identity()


def _unplaced(pending: PendingEquation) -> None:
    pending.losses.add("devices")
    pending.become_identity()


def _device_put(pending: PendingEquation) -> None:
    targets = pending.params.get("devices", [pending.params.get("device")])
    if all(target is None for target in targets):
        pending.become_identity()
    elif all(isinstance(target, NamedSharding) for target in targets):
        pending.params = {"devices": targets}
    else:
        _unplaced(pending)


def _sharding_constraint(pending: PendingEquation) -> None:
    if isinstance(pending.params.get("sharding"), NamedSharding):
        pending.params = {"sharding": pending.params["sharding"]}
    else:
        _unplaced(pending)


def _spec(axes: dict[int, tuple[str, ...]]) -> PartitionSpec:
    if not all(0 <= axis < MAX_RANK for axis in axes):
        raise ValueError("a sharded axis is out of range")
    return PartitionSpec(*map(axes.get, range(max(axes, default=-1) + 1)))


def _shard_map(pending: PendingEquation) -> None:
    params = pending.params
    for side in ("in", "out"):
        if f"{side}_names" in params:
            params[f"{side}_specs"] = tuple(map(_spec, params.pop(f"{side}_names")))
    everything = frozenset(params["mesh"].axis_names) - params.pop("auto", frozenset())
    params.setdefault("newly_manual_axes", params.pop("manual_axes", everything))
    params.setdefault("check_vma", False)  # The old checker's casts are dropped.
    pending.drop("check_rep", "rewrite")


def _pmap(pending: PendingEquation) -> None:
    """Today's ``pmap``: a ``shard_map`` whose blocks lose their mapped axis and regain it."""
    params = pending.params
    body: Graph = params["call_jaxpr"]
    name = params["axis_name"]
    inputs, operands, operations, outputs = [], [], [], []

    def step(primitive: str, operand: Atom, type_: Type, **options: object) -> Value:
        operations.append(Operation(primitive, [operand], [Value(type_)], options))
        return operations[-1].outputs[0]

    def block(type_: Type, axis: int) -> Type:
        return type_._replace(shape=(*type_.shape[:axis], 1, *type_.shape[axis:]))

    for value, axis in zip(body.inputs, params["in_axes"], strict=True):
        inputs.append(Value(value.type if axis is None else block(value.type, axis)))
        mapped = axis is not None
        operands.append(
            step("squeeze", inputs[-1], value.type, dimensions=(axis,)) if mapped else inputs[-1]
        )
    results = [Value(atom.type) for atom in body.outputs]
    operations.append(Operation("closed_call", list(operands), results, {"graph": body}))
    operations[-1].effectful = any(operation.effectful for operation in body.operations)
    for value, axis in zip(results, params["out_axes"], strict=True):
        if axis is not None:
            type_ = block(value.type, axis)
            kept = tuple(int(n) for n in np.delete(np.arange(len(type_.shape)), axis))
            value = step(
                "broadcast_in_dim", value, type_, shape=type_.shape, broadcast_dimensions=kept
            )
        outputs.append(value)
    pending.primitive = "shard_map"
    pending.params = {
        "graph": Graph(inputs, operations, list(outputs), params.get("name")),
        "mesh": mesh({name: params["axis_size"]}),
        "newly_manual_axes": frozenset({name}),
        "check_vma": False,
    }
    for side in ("in", "out"):
        specs = [_spec({} if axis is None else {axis: (name,)}) for axis in params[f"{side}_axes"]]
        pending.params[f"{side}_specs"] = tuple(specs)


def _debug_print(pending: PendingEquation) -> None:
    pending.drop("np_printoptions", "logging_record")


_REWRITES: dict[str, Callable[[PendingEquation], None]] = {
    "broadcast_in_dim": _stated_shape("shape"),
    "convert_element_type": _convert,
    "debug_print": _debug_print,
    "device_put": _device_put,
    "layout_constraint": _unplaced,
    "pbroadcast": _pbroadcast,
    "random_split": _random_split,
    "reshape": _stated_shape("new_sizes"),
    "reshard": _unplaced,
    "select": _select,
    "shard_map": _shard_map,
    "sharding_constraint": _sharding_constraint,
    "tie_in": _tie_in,
    "xla_pmap": _pmap,
    **EXPANSIONS,
}
