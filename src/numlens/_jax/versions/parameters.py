"""The one form of an operation's parameters, whichever JAX version traced or printed them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from numlens._ir import Atom, Graph, Value
from numlens._jax import internals
from numlens._jax.versions.interface import partitions

Params = dict[str, Any]

_PRIMITIVES = {
    "pjit": "jit",
    "xla_call": "jit",
    "checkpoint": "remat2",
    "custom_jvp_call_jaxpr": "custom_jvp_call",
    "custom_vjp_call_jaxpr": "custom_vjp_call",
    "core_call": "closed_call",
    "call": "closed_call",
    "eval_jaxpr": "closed_call",
    "linear_call": "custom_vjp_call",
    "remat_opt": "closed_call",
}
_RENAMED = {
    "jaxpr": "graph",
    "call_jaxpr": "graph",
    "fun_jaxpr": "graph",
    "fwd_jaxpr": "graph",
    "callee": "graph",
    "cond_jaxpr": "cond",
    "body_jaxpr": "body",
    "manual_axes": "newly_manual_axes",
}
_RULE_PARTS = "jvp_jaxpr_fun jvp_jaxpr_thunk jvp fwd_jaxpr_thunk fwd bwd out_trees symbolic_zeros"
# Parameters that say nothing which the types, the graphs or other parameters do not say.
_REDUNDANT = {
    "closed_call": "name num_consts num_res fun_jaxpr_thunk",
    "cond": "linear",
    "conj": "input_dtype _input_dtype",
    "conv_general_dilated": "lhs_shape rhs_shape",
    "custom_jvp_call": _RULE_PARTS,
    "custom_vjp_call": f"{_RULE_PARTS} transpose_thunk num_callee_consts num_res",
    "jit": "donated_invars keep_unused inline ctx_mesh resource_env",
    "reduce": "computation",
    "scan": "linear ft_in ft_out _split_transpose",
}
# Values at which a parameter, absent from some versions, changes nothing.
_NEUTRAL = {
    "compiler_options_kvs": (),
    "consts": (),
    "enable_eigvec_derivs": False,
    "num_streams": 1,
    "perturb_singular": False,
    "update_consts": (),
}
_PER_OPERAND = ("in_shardings", "out_shardings", "in_layouts", "out_layouts")


def normalise(
    primitive: str, params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]
) -> tuple[str, Params]:
    """The primitive's name and parameters as the IR has them. Nested jaxprs are graphs already."""
    primitive = _PRIMITIVES.get(primitive, primitive)
    redundant = _REDUNDANT[primitive].split() if primitive in _REDUNDANT else ()
    kept = {
        _RENAMED.get(key, key): plain(value)
        for key, value in params.items()
        if value is not None and key not in redundant and not _is_neutral(key, value)
    }
    for key in sharding_keys(primitive, kept):
        if _is_implied(kept[key], inputs):
            del kept[key]
    if primitive in _ADJUSTMENTS:
        _ADJUSTMENTS[primitive](kept, inputs, outputs)
    return primitive, kept


def is_inlined_late(equation: object) -> bool:
    """Whether it calls a ``jit(inline=True)``, which JAX before 0.12.2 inlined while tracing."""
    setting = getattr(equation, "params", {}).get("inline")
    return getattr(setting, "name", "") == "JAX_LATE"


def sharding_keys(primitive: str, params: Params) -> list[str]:
    """The parameters by which an ordinary operation is told the explicit sharding of its result."""
    if "sharding" not in params and "out_sharding" not in params:
        return []
    own_purpose = primitive == "sharding_constraint" or primitive.endswith("callback")
    return [key for key in ("sharding", "out_sharding") if key in params and not own_purpose]


def is_spread(sharding: object) -> bool:
    """Whether a type's sharding says more than that each device has all of the value."""
    spec = getattr(sharding, "spec", None)
    return spec is not None and bool(any(partitions(spec)) or spec.unreduced or spec.reduced)


def _is_implied(sharding: object, inputs: Sequence[Atom]) -> bool:
    given = (dict(atom.type.placement).get("sharding") for atom in inputs)
    return not any(map(is_spread, (sharding, *given)))


def plain(value: object) -> object:
    """``value`` with tuples for lists and Python integers for NumPy's."""
    if type(value) is tuple or type(value) is list:
        return tuple([item if type(item) is int else plain(item) for item in value])
    if isinstance(value, np.integer):
        return int(value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(plain, value))
    return value


def _is_neutral(key: str, value: Any) -> bool:
    if key in _NEUTRAL:
        return bool(plain(value) == _NEUTRAL[key])
    if key in _PER_OPERAND:
        return all(item is None or internals.is_unset(item) for item in value)
    if key in ("sharding", "out_sharding"):
        return isinstance(value, jax.sharding.NamedSharding) and value.mesh.empty
    return False


def _name_graph(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
    graph: Graph = params["graph"]
    graph.name = params.pop("name", None) or graph.name


def _custom_call(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
    _name_graph(params, inputs, outputs)
    params.setdefault("num_consts", 0)


def _count_scan_operands(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
    """Tell constants, carries and slices apart by rank, as not every version counts them."""
    body: Graph = params["graph"]

    def unsliced(outer: Sequence[Atom], inner: Sequence[Atom]) -> int:
        pairs = zip(outer, inner, strict=True)
        return sum(len(a.type.shape) == len(b.type.shape) for a, b in pairs)

    params["num_carry"] = unsliced(outputs, body.outputs)
    params["num_consts"] = unsliced(inputs, body.inputs) - params["num_carry"]
    params["unroll"] = params.get("unroll", 1)


def _shape_from_result(key: str) -> Callable[[Params, Sequence[Atom], Sequence[Value]], None]:
    def adjust(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
        params[key] = outputs[0].type.shape

    return adjust


def _broadcast(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
    params["shape"] = outputs[0].type.shape
    params.setdefault("broadcast_dimensions", ())


def _convert(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
    params.update(new_dtype=outputs[0].type.dtype, weak_type=outputs[0].type.weak)
    source = dict(inputs[0].type.placement).get("sharding")
    if source is not None and source == dict(outputs[0].type.placement).get("sharding"):
        params.pop("sharding", None)


def _scatter(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
    params.pop("update_jaxpr", None)  # The primitive's name says how updates combine.


def _slice(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
    if all(stride == 1 for stride in params.get("strides", ())):
        params.pop("strides", None)


def _top_k(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
    params.setdefault("axis", len(inputs[0].type.shape) - 1)


def _pure_callback(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
    """Equinox's ``error_if`` makes a new function at each use, only to raise one of these."""
    function = internals.callback_parts(params.get("callback"))[0]
    if (messages := internals.equinox_messages(function)) is not None:
        del params["callback"]
        params["raises"] = tuple(messages)


def _ref_access(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
    if "tree" in params and (views := internals.ref_views(params.pop("tree"))) is not None:
        params["views"] = views


def _masked_access(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
    if isinstance(params.get("args_tree"), jax.tree_util.PyTreeDef):
        params.update(internals.masked_access(params.pop("args_tree")))


def _new_ref(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
    """From 0.12.2 on, ``kind`` is a record of two of the arguments of ``jax.new_ref``."""
    if hasattr(params.get("kind"), "reread"):
        kind = params.pop("kind")
        params.update({} if kind.grad else {"grad": False})
        params.update({"reread": True} if kind.reread else {})


def _pallas_call(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
    """JAX 0.8 keeps the compiler's settings by backend, though nearly always for one at most."""
    settings = params.get("compiler_params")
    if isinstance(settings, Mapping):
        del params["compiler_params"]
        if settings:
            params["compiler_params"] = (
                dict(settings) if len(settings) > 1 else [*settings.values()][0]
            )


def _by_name(key: str) -> Callable[[Params, Sequence[Atom], Sequence[Value]], None]:
    def adjust(params: Params, inputs: Sequence[Atom], outputs: Sequence[Value]) -> None:
        params[key] = getattr(params[key], "name", params[key])

    return adjust


_ADJUSTMENTS: dict[str, Callable[[Params, Sequence[Atom], Sequence[Value]], None]] = {
    **dict.fromkeys(("addupdate", "get", "swap"), _ref_access),
    **dict.fromkeys(("atomic_rmw", "masked_load", "masked_swap"), _masked_access),
    "broadcast_in_dim": _broadcast,
    "convert_element_type": _convert,
    "custom_jvp_call": _custom_call,
    "custom_vjp_call": _custom_call,
    "jit": _name_graph,
    "new_ref": _new_ref,
    "pallas_call": _pallas_call,
    "pure_callback": _pure_callback,
    "random_seed": _by_name("impl"),
    "random_wrap": _by_name("impl"),
    "reshape": _shape_from_result("new_sizes"),
    "scan": _count_scan_operands,
    "scatter-add": _scatter,
    "scatter-max": _scatter,
    "scatter-min": _scatter,
    "scatter-mul": _scatter,
    "scatter-sub": _scatter,
    "select_and_gather_add": _by_name("select_prim"),
    "select_and_scatter_add": _by_name("select_prim"),
    "slice": _slice,
    "top_k": _top_k,
}


def is_observable(effect: object) -> bool:
    """JAX also records as an effect the mere use of a mesh axis."""
    return type(effect).__name__ != "NamedAxisEffect"
