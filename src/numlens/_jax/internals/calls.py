"""Seeing every compiled call that JAX makes, also of functions that were jitted earlier.

Each eager operation is such a call too. The first call with some types passes through Python, and
JAX reports the later ones to the hook that it has for ``jax_debug_nans``.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache, partial
from itertools import compress
from types import SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import jax
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from numlens._jax.internals.equations import is_transposed
from numlens._jax.internals.missing import no_longer_offered
from numlens._jax.versions.interface import inner_jaxprs
from numlens._patching import replaced

# Gives a call's results from its leaves. It can be traced.
FlatFunction = Callable[[Sequence[object]], Sequence[object]]


class CompiledCall(NamedTuple):
    """One call that has been dispatched. Its ``leaves`` may include static arguments."""

    source: str
    """The function's name and where it is defined, as ``step at train.py:9``, if that is known."""
    run: FlatFunction
    leaves: Sequence[object]
    results: Sequence[object]
    jaxpr: ClosedJaxpr | None = None
    """Known for the first call with these types, and not for all later ones."""
    arguments: tuple[Sequence[object], dict[str, object]] | None = None
    """The positional and keyword arguments, where they can be had."""
    copies: Mapping[int, jax.Array] = {}
    """By the id of each leaf that a function's first call has donated, a copy made before."""


class CallPlace(NamedTuple):
    """The stack that JAX would store for an equation made now, and the transformations around it.

    In an eager backward pass, the stack is that of the forward operation.
    """

    traceback: object
    name_stack: Any

    @classmethod
    def current(cls, record_stack: Callable[[], object]) -> "CallPlace":
        from jax._src.source_info_util import _source_info_context

        context = _source_info_context.context
        return cls(context.traceback or record_stack(), context.name_stack)

    def is_under(self, transformation: str) -> bool:
        """Whether it is within ``jvp`` or ``transpose``."""
        entries = self.name_stack.stack
        return any(e.name == transformation and type(e).__name__ == "Transform" for e in entries)

    def restored(self) -> AbstractContextManager[None]:
        """A context in which new equations are made at this place."""
        return source_info_util.user_context(self.traceback, name_stack=self.name_stack)


@contextmanager
def seeing_calls(observe: Callable[[CompiledCall], None]) -> Iterator[Callable[[], None]]:
    """Give ``observe`` each call of the block. Calling what this yields ends all donation."""
    with ExitStack() as stack:
        try:
            from jax._src import api, pjit

            hooks = _Hooks(observe, pjit.jit_p.bind)
            for owner, name, wrapper in (
                (pjit, "_pjit_call_impl_python", hooks.first_call),
                (pjit.jit_p, "impl", hooks.call_by_primitive),
                (pjit, "_resolve_and_lower", hooks.lower_call),
                (jax.stages.Traced, "lower", hooks.lower),
                (jax.stages.Lowered, "compile", hooks.compile),
                (jax.stages.Compiled, "__call__", hooks.call_ahead_of_time),
            ):
                stack.enter_context(replaced(owner, name, wrapper))
            stack.enter_context(_post_hook(api, hooks.later_call))
            forget_executables = sys.modules["jaxlib._jax"].PjitFunctionCache.clear_all
        except (ImportError, KeyError, AttributeError):
            raise no_longer_offered("a way to see each compiled call") from None

        def end_donation() -> None:
            hooks.may_donate = False
            forget_executables()
            stack.callback(forget_executables)

        forget_executables()  # So that each function's next call passes through Python.
        yield end_donation


@contextmanager
def _post_hook(api: Any, hook: Callable[..., None]) -> Iterator[None]:
    """Set the hook, and keep JAX from clearing it, which ``with jax.debug_nans(False)`` does."""
    setting = api._post_hook_state
    for_all, for_this_thread = setting.get_global(), setting.swap_local(hook)
    setting.set_global(hook)
    api._post_hook_state = SimpleNamespace(set_global=lambda _: None, set_local=lambda _: None)
    try:
        yield
    finally:
        api._post_hook_state = setting
        setting.set_global(for_all)
        setting.set_local(for_this_thread)


class _Hooks:
    """What stands in for JAX's functions. Each takes the original first."""

    def __init__(self, observe: Callable[[CompiledCall], None], bind: Callable[..., Any]) -> None:
        self._observer, self._bind = observe, bind
        self._jaxprs: WeakKeyDictionary[object, ClosedJaxpr] = WeakKeyDictionary()
        self._thread = threading.local()
        self._called: WeakSet[ClosedJaxpr] = WeakSet()
        self.may_donate = True

    def lower_call(self, original: Callable[..., object], *args: object, **params: Any) -> object:
        if not self.may_donate and "donated_invars" in params:
            params["donated_invars"] = (False,) * len(params["donated_invars"])
        return original(*args, **params)

    def _copies(
        self,
        jaxpr: ClosedJaxpr,
        leaves: Sequence[object],
        donated: Iterable[bool],
        always: bool = False,
    ) -> dict[int, jax.Array]:
        """Copies of the arrays that are about to be donated, unless the call is a later one."""
        chosen = list(compress(leaves, donated))
        if not chosen or jaxpr in self._called and not always:
            return {}
        self._called.add(jaxpr)
        with self._inside_a_call():
            return {id(leaf): leaf.copy() for leaf in chosen if isinstance(leaf, jax.Array)}

    def first_call(self, original: Callable[..., Any], *leaves: object, **params: Any) -> object:
        copies = self._copies(params["jaxpr"], leaves, params["donated_invars"])
        returned = original(*leaves, **params)
        self._observe_bound(leaves, params, returned[0], copies)
        return returned

    def call_by_primitive(
        self, original: Callable[..., Any], *leaves: object, **params: Any
    ) -> object:
        """A call that a transformation makes, as an eager ``grad`` does for each part."""
        copies = self._copies(params["jaxpr"], leaves, params["donated_invars"])
        with self._inside_a_call():
            results = original(*leaves, **params)
        self._observe_bound(leaves, params, results, copies)
        return results

    def _observe_bound(
        self,
        leaves: Sequence[object],
        params: dict[str, Any],
        results: Sequence[object],
        copies: dict[int, jax.Array],
    ) -> None:
        jaxpr = params["jaxpr"]
        run = lambda given: self._bind(*given, **params)  # noqa: E731
        self._observe(CompiledCall(_source_of(jaxpr), run, leaves, results, jaxpr, None, copies))

    def _observe(self, call: CompiledCall) -> None:
        if not getattr(self._thread, "is_inside", False):
            self._observer(call)

    @contextmanager
    def _inside_a_call(self) -> Iterator[None]:
        """A block that makes a call which is observed already."""
        before, self._thread.is_inside = getattr(self._thread, "is_inside", False), True
        try:
            yield
        finally:
            self._thread.is_inside = before

    def later_call(
        self, function: Any, args: Sequence[object], kwargs: dict[str, object], result: object
    ) -> None:
        leaves, structure = jax.tree.flatten((args, kwargs))
        source = getattr(getattr(function, "_jit_info", None), "fun_sourceinfo", "")
        run = partial(_call_flat, function, structure)
        results = jax.tree.leaves(result)
        self._observe(CompiledCall(source, run, leaves, results, None, (args, kwargs)))

    def lower(self, original: Callable[..., object], traced: Any, **options: object) -> object:
        lowered = original(traced, **options)
        self._jaxprs[lowered] = traced.jaxpr
        return lowered

    def compile(
        self, original: Callable[..., object], lowered: object, *args: object, **options: object
    ) -> object:
        compiled = original(lowered, *args, **options)
        if lowered in self._jaxprs:
            self._jaxprs[compiled] = self._jaxprs[lowered]
        return compiled

    def call_ahead_of_time(
        self, original: Callable[..., object], compiled: Any, /, *args: object, **kwargs: object
    ) -> object:
        if (jaxpr := self._jaxprs.get(compiled)) is None:
            return original(compiled, *args, **kwargs)
        leaves = jax.tree.leaves((args, kwargs))
        donated = (each.donated for each in jax.tree.leaves(compiled.args_info))
        copies = self._copies(jaxpr, leaves, donated, always=not self.may_donate)
        with self._inside_a_call():
            result = original(compiled, *args, **kwargs)
        run = lambda given: _jitted(jaxpr)(*given)  # noqa: E731
        source, results = _source_of(jaxpr), jax.tree.leaves(result)
        self._observe(CompiledCall(source, run, leaves, results, jaxpr, (args, kwargs), copies))
        return result


@lru_cache(maxsize=8)
def _jitted(jaxpr: ClosedJaxpr) -> Callable[..., Sequence[object]]:
    return jax.jit(jaxpr_as_fun(jaxpr))


def _source_of(jaxpr: ClosedJaxpr) -> str:
    return str(jaxpr.jaxpr.debug_info.func_src_info or "")


def _call_flat(
    function: Callable[..., object], structure: jax.tree_util.PyTreeDef, leaves: Sequence[object]
) -> list[object]:
    args, kwargs = structure.unflatten(leaves)
    return jax.tree.leaves(function(*args, **kwargs))


def differentiates(jaxpr: Any) -> bool:
    """Whether a jaxpr holds a backward pass, at any depth."""
    inner = getattr(jaxpr, "jaxpr", jaxpr)
    return any(map(is_transposed, inner.eqns)) or any(map(differentiates, inner_jaxprs(inner)))
