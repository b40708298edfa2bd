"""The Python functions behind an equation's custom rules."""

import inspect
import sys
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn

from numlens._jax.internals.functions import closure, qualified_name


class RuleFunction(NamedTuple):
    """The Python function behind a custom rule, and all else that decides what it traces to."""

    function: object
    static: list[object]  # The values of its ``nondiff_argnums``.
    transforms: list[object]  # What JAX has applied to it, such as the axes of a ``vmap``.


# The parameters of a custom_jvp call or a custom_vjp call that hold its rule.
_RULE_PARAMETERS = ("jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd")
# JAX's wrappers that change nothing about a rule, with the variable that holds what each wraps.
_RULE_WRAPPERS = {
    "_memoize.<locals>.memoized": "fn",
    "_memoize_with_stores.<locals>.memoized": "fn",
    "DynamicJaxprTrace.process_custom_jvp_call.<locals>.jvp_jaxpr_thunk": "jvp",
    "DynamicJaxprTrace.process_custom_vjp_call.<locals>.fwd_jaxpr_from_zeros": "fwd",
    "lift_jvp.<locals>.jvp": "jvp_jaxpr_fun",
    "lift_fwd.<locals>.fwd": "fwd_jaxpr_thunk",
    "batch_custom_vjp_bwd.<locals>.new_bwd": "bwd",  # The forward half records the axes.
    "_custom_jvp_call_dce.<locals>.dce_jvp_jaxpr_thunk": "jvp_jaxpr_fun",
    "_custom_vjp_call_dce.<locals>.dce_fwd_jaxpr_thunk": "fwd_jaxpr_thunk",
    "_custom_vjp_call_dce.<locals>.dce_bwd": "bwd",
}


def rule_functions(equation: JaxprEqn) -> list[RuleFunction]:
    """The functions that make up an equation's derivative rule, out of JAX's wrappers.

    An unknown wrapper is given as the function. No two calls share one, so their rules are then
    compared by tracing. A high-level primitive is given as its class and parameters.
    """
    params = equation.params
    if equation.primitive.name.startswith("call_hi_primitive"):
        high = next(iter(params.values()))
        return [RuleFunction(type(high), [getattr(high, "params", high)], [])]
    found = [_unwrapped_rule(params[key]) for key in _RULE_PARAMETERS if key in params]
    return found or [RuleFunction(equation.primitive, [params], [])]


def _unwrapped_rule(function: Any) -> RuleFunction:
    static: list[object] = []
    transforms: list[object] = []
    while True:
        wrapped = _RULE_WRAPPERS.get(qualified_name(function))
        if wrapped and wrapped in (held := closure(function)):
            if not all(held.get("used_outs", ())):
                transforms.append(tuple(held["used_outs"]))
            function = held[wrapped]
        elif type(function).__name__ == "WrappedFun" and hasattr(function, "transforms"):
            for transform, args in function.transforms:
                name = transform.__name__
                if name in ("_prepend_static_args", "_argnums_partial"):
                    static += [getattr(box, "val", box) for box in args[-1]]
                    transforms += args[:-1]
                elif name.startswith("_flatten_"):
                    transforms += [a for a in args if isinstance(a, jax.tree_util.PyTreeDef)]
                elif name.startswith("batch_"):
                    transforms.append((name, str(getattr(args[1], "name", "")), *args[2:]))
                elif name not in ("_handle_consts_in_bwd", "_prepend_input_cts"):
                    transforms.append((name, args))
            function = function.f
        else:
            return RuleFunction(function, static, transforms)


@lru_cache(maxsize=256)
def rule_owner(rule: FunctionType) -> str | None:
    """The name of the function that JAX itself defines with this rule, if there is one."""
    if qualified_name(rule) == "custom_jvp.defjvps.<locals>.jvp":
        home = getattr(closure(rule).get("self"), "__module__", "")
    else:
        home = rule.__module__
    if not str(home).startswith("jax.") or home not in sys.modules:
        return None
    custom = jax.custom_jvp, jax.custom_vjp
    for value in filter(callable, list(vars(sys.modules[home]).values())):
        owner = inspect.unwrap(value, stop=lambda inner: isinstance(inner, custom))
        if isinstance(owner, custom) and any(rule is part for part in vars(owner).values()):
            return str(getattr(owner, "__name__", ""))
    return None


def is_sequential_vmap(rule: object) -> bool:
    """Whether the rule of a ``custom_vmap`` call is the one that ``sequential_vmap`` gives."""
    return qualified_name(getattr(rule, "rule", None)) == "sequential_vmap.<locals>.rule"
