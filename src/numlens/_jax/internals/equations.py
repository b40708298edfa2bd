"""What JAX keeps beside an equation: its stack, its settings, its owner, and how to run it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import CodeType, ModuleType
from typing import Any

import jax
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, JaxprEqn, Primitive

from numlens._jax.internals.missing import no_longer_offered
from numlens._jax.versions import interface


def frames(traceback: Any) -> tuple[Sequence[CodeType], Sequence[int]]:
    """The code objects and instruction offsets, innermost first. Without them, names are lost."""
    try:
        codes, offsets = traceback.raw_frames()
    except AttributeError:
        return (), ()
    return codes, offsets


def is_transposed(equation: JaxprEqn) -> bool:
    """Whether reverse-mode differentiation made the equation."""
    for entry in getattr(equation.source_info.name_stack, "stack", ()):
        if entry.name == "transpose" and type(entry).__name__ == "Transform":
            return True
    return False


def derivative_order(equation: JaxprEqn | None) -> int:
    """How many times the equation's function was differentiated."""
    stack = getattr(equation.source_info.name_stack, "stack", ()) if equation else ()
    return sum(entry.name == "jvp" and type(entry).__name__ == "Transform" for entry in stack)


def scope_names(equation: JaxprEqn | None) -> list[str]:
    """The named scopes around an equation, innermost first. ``einsum`` adds its subscripts."""
    stack = getattr(equation.source_info.name_stack, "stack", ()) if equation else ()
    return [entry.name for entry in reversed(stack)]


def context(equation: JaxprEqn) -> AbstractContextManager[None]:
    """A context manager that restores the settings under which an equation was traced."""
    try:
        manager: AbstractContextManager[None] = equation.ctx.manager
    except AttributeError:
        raise no_longer_offered("the settings of an equation") from None
    return manager


def bind(equation: JaxprEqn, *args: object) -> list[jax.Array]:
    """Apply an equation's primitive to ``args``, as JAX's own evaluator does."""
    primitive = equation.primitive
    try:
        functions, params = interface.bind_arguments(equation)
    except AttributeError:
        raise no_longer_offered("a way to evaluate one equation") from None
    with context(equation):
        results = primitive.bind(*functions, *args, **params)
    return list(results) if primitive.multiple_results else [results]


def lowered(function: Callable[..., object], *args: object) -> ClosedJaxpr:
    """The jaxpr of ``function`` with its high-level ("hijax") primitives expanded."""
    traced = jax.jit(function).trace(*args)
    try:
        jaxpr: ClosedJaxpr = traced.lojax.jaxpr
    except AttributeError:
        raise no_longer_offered("a way to expand high-level primitives") from None
    return jaxpr


def placement(aval: jax.core.ShapedArray) -> tuple[tuple[str, object], ...]:
    """How a value is spread over a mesh, as arguments of ``jax.ShapeDtypeStruct``."""
    sharding = getattr(aval, "sharding", None)
    if sharding is None or sharding.mesh.empty:
        return ()
    return ("sharding", sharding), (interface.MANUAL_AXES, getattr(aval, interface.MANUAL_AXES))


def is_being_traced(tracer: object) -> bool:
    """Whether a tracer belongs to the innermost trace, and not to one that has ended."""
    return getattr(tracer, "_trace", None) is interface.current_trace()


def made_like(equation: JaxprEqn) -> AbstractContextManager[None]:
    """A context in which new equations get this one's Python stack, and so the user's line."""
    return made_under(equation.source_info.traceback)


def made_under(stack: Any) -> AbstractContextManager[None]:
    """A context in which new equations get a stack that JAX has recorded."""
    try:
        return source_info_util.user_context(stack)
    except AttributeError:
        raise no_longer_offered("a way to keep an equation's place in the source") from None


def stack_recorder() -> Callable[[], object]:
    """The function by which JAX records the Python stack. It adds no frame of its own."""
    try:
        record: Callable[[], object] = sys.modules["jaxlib._jax"].Traceback.get_traceback
    except (KeyError, AttributeError):
        raise no_longer_offered("a way to give an equation a place in a text") from None
    return record


_OWNERS: dict[int, tuple[str, Primitive]] = {}  # Keyed by id. The values keep the primitives alive.


def owner_of(primitive: Primitive) -> str:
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


def _defining(primitive: Primitive, holder: str) -> str:
    """A library may import another's primitive, but the implementation tells whose it is."""
    written_in = str(getattr(primitive.impl, "__module__", "")).partition(".")[0]
    return holder if holder == "jax" or written_in in ("", "jax", "functools") else written_in


def implementation(equation: JaxprEqn) -> Callable[..., list[jax.Array]]:
    """What an equation's primitive does outside every transformation."""
    primitive = equation.primitive

    def run(*args: jax.Array) -> list[jax.Array]:
        results = primitive.impl(*args, **equation.params)
        return list(results) if primitive.multiple_results else [results]

    return run


def current_mesh() -> jax.sharding.Mesh | None:
    """The mesh of an enclosing ``jax.set_mesh``, or None. JAX refuses to say under ``jit``."""
    try:
        mesh = jax.sharding.get_mesh()
    except ValueError:
        return None
    return None if mesh.empty else mesh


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

        varies = any(map(interface.is_varying, manual))
        checking = config._check_vma(varies or config._check_vma.value)
        axes = core.extend_axis_env_nd([(name, mesh.shape[name]) for name in mesh.manual_axes])
    except (ImportError, AttributeError):
        raise no_longer_offered("a way to trace a part of a shard_map") from None
    with checking, axes, jax.sharding.use_abstract_mesh(mesh):
        yield
