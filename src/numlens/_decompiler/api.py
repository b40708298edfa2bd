"""The public functions of the decompiler."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numlens._decompiler.emit.options import Options
from numlens._decompiler.emit.page import write_page
from numlens._decompiler.program import Program
from numlens._decompiler.read.function import Traced, trace_function
from numlens._decompiler.read.live import read_jaxpr
from numlens._errors import NumlensError


def decompile(
    fn: Callable[..., Any],
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    name: str | None = None,
    shapes: bool = False,
    lines: bool = False,
    literal: bool = False,
) -> Callable[..., Program]:
    """Give a function that takes example arguments and returns ``fn`` as readable source.

    As with ``jax.make_jaxpr``, only the arguments' types matter, except for static ones.

    Args:
        fn: Any function that JAX can trace.
        static_argnums: The positions of arguments whose values are fixed in the program.
        static_argnames: The names of such arguments.
        name: What to call the main function.
        shapes: Comment each statement with the type of its result.
        lines: Comment each statement with the line of source that it came from.
        literal: Write one statement for each equation, with no simplifying and no idioms.
    """

    def decompiled(*args: Any, **kwargs: Any) -> Program:
        with _collector_paused():
            traced = trace_function(fn, args, kwargs, static_argnums, static_argnames)
            return write(traced, name=name, shapes=shapes, lines=lines, literal=literal)

    return decompiled


def decompile_jaxpr(
    jaxpr: Any,
    consts: Sequence[Any] | None = None,
    *,
    name: str | None = None,
    shapes: bool = False,
    lines: bool = False,
    literal: bool = False,
) -> Program:
    """Write a jaxpr, live or printed, as a function of flat arguments.

    ``consts`` gives the values that the jaxpr leaves out: its constvars, then ``[...]`` literals.
    Without it they become the first parameters. The options are those of ``decompile``.
    """
    with _collector_paused():
        traced = _read(jaxpr, consts)
        return write(traced, name=name, shapes=shapes, lines=lines, literal=literal)


def write(traced: Traced, **options: Any) -> Program:
    try:
        return Program(write_page(traced, Options(**options)))
    except RecursionError:
        raise NumlensError(
            "the program's calls, loops and branches nest too deeply to write. "
            "Decompile an inner function."
        ) from None


def _read(jaxpr: Any, consts: Sequence[Any] | None) -> Traced:
    if isinstance(jaxpr, str):
        from numlens._decompiler.read.text import read_text  # Building its parser takes time.
        from numlens._decompiler.type_check import check_types

        return read_text(jaxpr, consts, check_types)
    if not hasattr(jaxpr, "eqns"):
        raise NumlensError(
            f"expected a jaxpr or its printed text, but got a {type(jaxpr).__name__}. "
            "For a function, use numlens.decompile(fn)(*args)."
        )
    graph = read_jaxpr(jaxpr, consts)
    return Traced(graph, graph.name or "f", f"a jaxpr of {graph.name}" if graph.name else "a jaxpr")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """All that is made here lives until the end, so collecting garbage meanwhile is wasted work."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
