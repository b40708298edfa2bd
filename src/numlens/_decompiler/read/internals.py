"""Every use of a JAX name that is not public, with what happens when the name is gone."""

import re
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import jax

from numlens._errors import NumlensError


def _changed(what: str) -> NumlensError:
    return NumlensError(
        f"JAX {jax.__version__} no longer offers {what}, which numlens needs here. "
        "Upgrade numlens, or use an earlier JAX."
    )


def frames(traceback: Any) -> tuple[Sequence[CodeType], Sequence[int]]:
    """The code objects and instruction offsets, innermost first. Without them, names are lost."""
    try:
        codes, offsets = traceback.raw_frames()
    except AttributeError:
        return (), ()
    return codes, offsets


def is_transposed(equation: Any) -> bool:
    """Whether reverse-mode differentiation made the equation."""
    for entry in getattr(equation.source_info.name_stack, "stack", ()):
        if entry.name == "transpose" and type(entry).__name__ == "Transform":
            return True
    return False


def bind(equation: Any, *args: Any) -> list[Any]:
    """Apply an equation's primitive to ``args``, as JAX's own evaluator does."""
    primitive = equation.primitive
    try:
        params = primitive.get_bind_params(equation.params)
        context = equation.ctx.manager
    except AttributeError:
        raise _changed("a way to evaluate one equation") from None
    with context:
        results = primitive.bind(*args, **params)
    return list(results) if primitive.multiple_results else [results]


def lowered(function: Callable[..., Any], *args: Any) -> Any:
    """The jaxpr of ``function`` with its high-level ("hijax") primitives expanded."""
    traced = jax.jit(function).trace(*args)
    try:
        return traced.lojax.jaxpr
    except AttributeError:
        raise _changed("a way to expand high-level primitives") from None


def placement(aval: Any) -> tuple[tuple[str, Any], ...]:
    """How a value is spread over a mesh, as arguments of ``jax.ShapeDtypeStruct``."""
    sharding = getattr(aval, "sharding", None)
    if sharding is None or sharding.mesh.empty:
        return ()
    return ("sharding", sharding), ("manual_axis_type", getattr(aval, "manual_axis_type", None))


def is_unset(value: Any) -> bool:
    """Whether a parameter holds JAX's marker for a sharding that was not given."""
    return type(value).__name__ == "UnspecifiedValue"


def code_name(function: Any) -> str:
    """The qualified name of a function's own code, looking through JAX's traceback filter."""
    code = getattr(function, "__code__", None)
    if code is None:
        return ""
    if code.co_name == "reraise_with_filtered_traceback" and "fun" in code.co_freevars:
        return code_name(function.__closure__[code.co_freevars.index("fun")].cell_contents)
    return str(code.co_qualname)


def policy_recipe(policy: Any) -> tuple[str | None, list[Any] | None]:
    """The name of one of JAX's checkpoint policies, with the arguments that made it, if any."""
    stock = vars(jax.checkpoint_policies)
    if found := next((name for name, other in stock.items() if other is policy), None):
        return found, None
    maker = getattr(policy, "__qualname__", type(policy).__name__).partition(".")[0]
    maker = re.sub(r"(?<=.)([A-Z])", r"_\1", maker).lower()
    if not getattr(policy, "__module__", "").startswith("jax.") or maker not in stock:
        return None, None
    cells = getattr(policy, "__closure__", None) or ()
    held = [cell.cell_contents for cell in cells] or list(vars(policy).values())
    if len(held) == 1 and isinstance(held[0], (set, frozenset, tuple)):
        return maker, sorted(held[0])
    return (maker, held) if maker == "save_from_both_policies" else (None, None)


def made_like(equation: Any) -> Any:
    """A context in which new equations get this one's Python stack, and so the user's line."""
    from jax.extend import source_info_util

    try:
        return source_info_util.user_context(equation.source_info.traceback)
    except AttributeError:
        raise _changed("a way to keep an equation's place in the source") from None


def closure(function: Any) -> dict[str, Any]:
    """The variables that one of JAX's transformed functions closes over, such as ``argnums``."""
    code = getattr(function, "__code__", None)
    if code is None:
        return {}
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    found = {name: cell.cell_contents for name, cell in cells}
    return closure(found["fun"]) if code.co_name == "reraise_with_filtered_traceback" else found
