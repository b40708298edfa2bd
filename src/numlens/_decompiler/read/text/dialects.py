"""From what each JAX version prints to what today's JAX traces, and dropping what was lost."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from numlens._decompiler.read.text.draft import Draft
from numlens._decompiler.read.text.hijax import EXPANSIONS
from numlens._decompiler.read.text.values import Unreadable, mesh
from numlens._ir import Atom, Graph, Operation, Type, Value

_RENAMED = {"named_call": "closed_call", "psum2": "psum", "remat_call": "remat2"}
# Parameters that earlier versions did not have, with the values that they acted on.
_IMPLIED: dict[str, dict[str, Any]] = {
    "all_to_all": {"tiled": False},
    "eigh": {"sort_eigenvalues": True},
    "qr": {"pivoting": False},
    "remat2": {"differentiated": False, "prevent_cse": True},
}
_JIT_LEFTOVERS = "backend device in_positional_semantics out_positional_semantics"
# Parameters that no longer exist, that the types repeat, or that no spelling needs.
_OBSOLETE = {
    "composite": "attributes",
    "custom_vmap_call": "rule in_tree out_tree",
    "io_callback": "result_avals",
    "pjit": _JIT_LEFTOVERS,
    "pure_callback": "result_avals vectorized",
    "reduce_window_sum": "input_shape",
    "reduce_sum": "input_shape",
    "remat2": "concrete name",
    "select_and_scatter": "select_consts scatter_consts",
    "xla_call": _JIT_LEFTOVERS,
}
_RANDOM = ("random_bits", "random_split", "random_gamma", "random_poisson")
_CALLBACKS = ("debug_callback", "io_callback", "pure_callback")
# Parameters whose loss changes no value, or only its last bits, by the note that each gets.
_DISPENSABLE = {
    "accuracy": "accuracy",
    "policy": "policy",
    **dict.fromkeys(("in_layouts", "out_layouts", "in_shardings", "out_shardings"), "devices"),
}


def modernise(draft: Draft) -> None:
    draft.primitive = _RENAMED.get(draft.primitive, draft.primitive)
    primitive = draft.primitive
    draft.drop(*_OBSOLETE.get(primitive, "").split())
    for key, value in _IMPLIED.get(primitive, {}).items():
        draft.params.setdefault(key, value)
    for key, value in list(draft.params.items()):
        if key in _DISPENSABLE and isinstance(value, Unreadable):
            draft.drop(key)
            draft.losses.add(_DISPENSABLE[key])
        elif key in ("sharding", "out_sharding") and primitive != "sharding_constraint":
            draft.drop(key)  # It goes with the shardings in the types.
    if primitive.startswith(("custom_jvp_call", "custom_vjp_call", "linear_call")):
        draft.losses.add("rules")
    elif primitive in _RANDOM and str(draft.inputs[0].type.dtype) == "key<fry>":
        draft.losses.add("random")
    elif primitive in _CALLBACKS:
        draft.drop("callback")
        draft.losses.add("callbacks")
    elif primitive == "check":
        draft.losses.add("messages")
    if primitive in _REWRITES:
        _REWRITES[primitive](draft)


def _select(draft: Draft) -> None:
    test, chosen, otherwise = draft.inputs
    draft.primitive, draft.inputs = "select_n", [test, otherwise, chosen]


def _tie_in(draft: Draft) -> None:
    draft.inputs = draft.inputs[1:]
    draft.become_identity()


def _random_split(draft: Draft) -> None:
    if "count" in draft.params:
        draft.params["shape"] = (draft.params.pop("count"),)


def _convert(draft: Draft) -> None:
    if draft.params.get("new_dtype") != draft.outputs[0].type.dtype:
        raise ValueError("new_dtype is not the dtype of the result")


def _stated_shape(key: str) -> Callable[[Draft], None]:
    def check(draft: Draft) -> None:
        if draft.params.get(key, draft.outputs[0].type.shape) != draft.outputs[0].type.shape:
            raise ValueError(f"{key} is not the shape of the result")

    return check


def _pbroadcast(draft: Draft) -> None:
    """Without a source, this is the old name of a cast that only a type checker sees."""
    if "source" not in draft.params:
        draft.become_identity()


def _unplaced(draft: Draft) -> None:
    draft.losses.add("devices")
    draft.become_identity()


def _device_put(draft: Draft) -> None:
    targets = draft.params.get("devices", [draft.params.get("device")])
    if all(target is None for target in targets):
        draft.become_identity()
    elif all(isinstance(target, NamedSharding) for target in targets):
        draft.params = {"devices": targets}
    else:
        _unplaced(draft)


def _sharding_constraint(draft: Draft) -> None:
    if isinstance(draft.params.get("sharding"), NamedSharding):
        draft.params = {"sharding": draft.params["sharding"]}
    else:
        _unplaced(draft)


def _spec(axes: dict[int, tuple[str, ...]]) -> PartitionSpec:
    if not all(0 <= axis < 32 for axis in axes):
        raise ValueError("a sharded axis is out of range")
    return PartitionSpec(*map(axes.get, range(max(axes, default=-1) + 1)))


def _shard_map(draft: Draft) -> None:
    params = draft.params
    for side in ("in", "out"):
        if f"{side}_names" in params:
            params[f"{side}_specs"] = tuple(map(_spec, params.pop(f"{side}_names")))
    everything = frozenset(params["mesh"].axis_names) - params.pop("auto", frozenset())
    params.setdefault("newly_manual_axes", params.pop("manual_axes", everything))
    params.setdefault("check_vma", False)  # The old checker's casts are dropped.
    draft.drop("check_rep", "rewrite")


def _pmap(draft: Draft) -> None:
    """Today's ``pmap``: a ``shard_map`` whose blocks lose their mapped axis and regain it."""
    params = draft.params
    body: Graph = params["call_jaxpr"]
    name = params["axis_name"]
    inputs, operands, operations, outputs = [], [], [], []

    def step(primitive: str, operand: Atom, type_: Type, **options: Any) -> Value:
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
    draft.primitive = "shard_map"
    draft.params = {
        "graph": Graph(inputs, operations, list(outputs), params.get("name")),
        "mesh": mesh({name: params["axis_size"]}),
        "newly_manual_axes": frozenset({name}),
        "check_vma": False,
    }
    for side in ("in", "out"):
        specs = [_spec({} if axis is None else {axis: (name,)}) for axis in params[f"{side}_axes"]]
        draft.params[f"{side}_specs"] = tuple(specs)


def _debug_print(draft: Draft) -> None:
    draft.drop("np_printoptions", "logging_record")


_REWRITES: dict[str, Callable[[Draft], None]] = {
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
