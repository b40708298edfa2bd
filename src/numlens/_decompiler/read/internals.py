"""Every use of a JAX name that is not public, with what happens when the name is gone."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive

from numlens._errors import NumlensError

# By the code of the function that each returns.
_TRANSFORMATIONS = {
    "grad.<locals>.grad_f": "grad",
    "grad.<locals>.grad_f_aux": "grad",
    "value_and_grad.<locals>.value_and_grad_f": "value_and_grad",
    "jacfwd.<locals>.jacfun": "jacfwd",
    "jacrev.<locals>.jacfun": "jacrev",
    "vmap.<locals>.vmap_f": "vmap",
    "_vmap.<locals>.vmap_f": "vmap",
}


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


def derivative_order(equation: Any) -> int:
    """How many times the equation's function was differentiated."""
    stack = getattr(equation.source_info.name_stack, "stack", ())
    return sum(entry.name == "jvp" and type(entry).__name__ == "Transform" for entry in stack)


def scope_names(equation: Any) -> list[str]:
    """The named scopes around an equation, innermost first. ``einsum`` adds its subscripts."""
    stack = getattr(equation.source_info.name_stack, "stack", ()) if equation else ()
    return [entry.name for entry in reversed(stack)]


def context(equation: Any) -> Any:
    """A context manager that restores the settings under which an equation was traced."""
    try:
        return equation.ctx.manager
    except AttributeError:
        raise _changed("the settings of an equation") from None


def bind(equation: Any, *args: Any) -> list[Any]:
    """Apply an equation's primitive to ``args``, as JAX's own evaluator does."""
    primitive = equation.primitive
    try:
        params = primitive.get_bind_params(equation.params)
    except AttributeError:
        raise _changed("a way to evaluate one equation") from None
    with context(equation):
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


def transformation(function: Any) -> str | None:
    """Which of JAX's transformations returned ``function``. If unseen, it is a plain function."""
    code = getattr(function, "__code__", None)
    if code is None:
        return None
    if code.co_name == "reraise_with_filtered_traceback" and "fun" in code.co_freevars:
        return transformation(function.__closure__[code.co_freevars.index("fun")].cell_contents)
    return _TRANSFORMATIONS.get(code.co_qualname)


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


_OWNERS: dict[int, tuple[str, Any]] = {}  # Keyed by id. The values keep the primitives alive.


def owner_of(primitive: Any) -> str:
    """The package that has a primitive among its globals, or nothing. A name proves nothing."""
    for own in (True, False):
        if id(primitive) in _OWNERS:
            break
        for name, module in list(sys.modules.items()):
            package = name.partition(".")[0]
            if (package == "jax") == own and type(module) is ModuleType:
                for value in list(vars(module).values()):
                    if Primitive in type(value).__mro__:
                        _OWNERS.setdefault(id(value), (_defining(value, package), value))
    return _OWNERS.get(id(primitive), ("",))[0]


def _defining(primitive: Any, holder: str) -> str:
    """A library may import another's primitive, but the implementation tells whose it is."""
    written_in = str(getattr(primitive.impl, "__module__", "")).partition(".")[0]
    return holder if holder == "jax" or written_in in ("", "jax", "functools") else written_in


def implementation(equation: Any) -> Callable[..., list[Any]]:
    """What an equation's primitive does outside every transformation."""
    primitive = equation.primitive

    def run(*args: Any) -> list[Any]:
        results = primitive.impl(*args, **equation.params)
        return list(results) if primitive.multiple_results else [results]

    return run


def ref_views(tree: Any) -> tuple[tuple[tuple[Any, ...], ...], ...] | None:
    """For each indexing of a Ref, the start, size and stride on each axis. None is traced.

    None for a view that is no plain indexing, or has a traced size.
    """
    traced = object()
    views = []
    for transform in tree.unflatten([traced] * tree.num_leaves):
        if not hasattr(transform, "indices"):
            return None
        parts = []
        for index in transform.indices:
            if index is traced:
                parts.append((None, None, 1))
            elif index.size is traced:
                return None
            else:
                start = None if index.start is traced else index.start
                parts.append((start, index.size, index.stride))
        views.append(tuple(parts))
    return tuple(views)


def callback_parts(flat: Any) -> tuple[Any, Any, dict[int, Any]]:
    """The user's function in a flat callback, its arguments' structure, and the static leaves.

    Without them there is no structure, and the flat callback is used as it is.
    """
    if hasattr(flat, "callback_func") and hasattr(flat, "in_tree"):
        return flat.callback_func, flat.in_tree, {}
    held = closure(flat)
    if {"callback", "in_tree", "static_args"} <= held.keys():
        return held["callback"], held["in_tree"], dict(held["static_args"])
    return flat, None, {}


class CheckedError(NamedTuple):
    """One error that a ``check`` may raise: when ``failed`` holds, and ``which`` is ``code``."""

    code: int
    failed: Any
    which: Any
    message: str
    args: Any
    kwargs: Any


def checked_errors(tree: Any, operands: Sequence[Any]) -> list[CheckedError]:
    """The errors of a ``check`` equation, first first."""
    try:
        error = tree.unflatten(operands)
        found = []
        for code, structure in sorted(error._metadata.items()):
            kind = structure.node_data()[0]
            for effect, payload in error._payload.items():
                if effect.error_type is kind and len(payload) == structure.num_leaves:
                    message = _error_message(structure.unflatten(payload))
                    found.append(
                        CheckedError(code, error._pred[effect], error._code[effect], *message)
                    )
    except AttributeError:
        raise _changed("a way to read the message of a check") from None
    return found


def _error_message(error: Any) -> tuple[str, Any, Any]:
    if hasattr(error, "fmt_string"):
        return error.fmt_string, error.args, error.kwargs
    if hasattr(error, "operand_shape"):
        text = f"out-of-bounds indexing for array of shape {error.operand_shape}"
        return text + ": (index, axis, size) = {}", (error._payload,), {}
    return str(error), (), {}


def current_mesh() -> Any:
    """The mesh of an enclosing ``jax.set_mesh``, or None. JAX refuses to say under ``jit``."""
    try:
        mesh = jax.sharding.get_mesh()
    except ValueError:
        return None
    return None if mesh.empty else mesh


def ffi_attribute(value: Any) -> Any:
    """An attribute of a foreign call, out of the wrapper that made it hashable."""
    return dict(value) if isinstance(value, Mapping) else getattr(value, "val", value)


def equinox_messages(callback: Any) -> Sequence[str] | None:
    """The messages, if a callback is one by which Equinox's ``error_if`` raises."""
    ours = getattr(callback, "__module__", "") == "equinox._errors"
    raising = ours and callback.__name__ in ("raises", "tpu_msg")
    return closure(callback).get("msgs") if raising else None


def mpi_object(value: Any) -> Any:
    """A communicator, operation or status, out of the wrapper that mpi4jax puts around it."""
    return getattr(value, "wrapped", value)


def mpi_default() -> Any:
    """The communicator that mpi4jax uses when given none. Without it, that is a parameter too."""
    return getattr(sys.modules.get("mpi4jax._src.utils"), "_default_comm", None)


@contextmanager
def inside_shard_map(placements: Iterable[dict[str, Any]]) -> Iterator[None]:
    """Trace as the ``shard_map`` would that values with these placements belong to, if any."""
    manual = [each for each in placements if each and each["sharding"].mesh.manual_axes]
    if not manual:
        yield
        return
    mesh = manual[0]["sharding"].mesh
    try:
        from jax._src import config, core

        varies = any(each["manual_axis_type"].varying for each in manual)
        checking = config._check_vma(varies or config._check_vma.value)
        axes = core.extend_axis_env_nd([(name, mesh.shape[name]) for name in mesh.manual_axes])
    except (ImportError, AttributeError):
        raise _changed("a way to trace a part of a shard_map") from None
    with checking, axes, jax.sharding.use_abstract_mesh(mesh):
        yield
