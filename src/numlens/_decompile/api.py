"""The public functions of the decompiler."""

from collections.abc import Callable, Iterable, Sequence

from jax.export import Exported
from jax.extend.core import ClosedJaxpr, Jaxpr

from numlens._collector import collector_paused
from numlens._decompile.emit.options import Options
from numlens._decompile.pipeline import generate_module
from numlens._decompile.program import Program
from numlens._errors import NumlensError
from numlens._jax.invocation import Function, Invocation
from numlens._jax.trace.function import trace_function
from numlens._jax.trace.live import read_jaxpr
from numlens._jax.trace.traced import Traced


def decompile(
    fn: Function,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    name: str | None = None,
    shapes: bool = False,
    lines: bool = False,
    literal: bool = False,
    derivative_rules: bool = True,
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
        literal: Write one statement for each equation, with no simplifying, loops or idioms.
        derivative_rules: Whether to write custom derivative rules. Without them, the program
            raises when it is differentiated through one.
    """

    def decompiled(*args: object, **kwargs: object) -> Program:
        with collector_paused():
            traced = trace_function(Invocation(fn, args, kwargs, static_argnums, static_argnames))
            return write(
                traced,
                name=name,
                shapes=shapes,
                lines=lines,
                literal=literal,
                derivative_rules=derivative_rules,
            )

    return decompiled


def decompile_jaxpr(
    jaxpr: object,
    consts: Sequence[object] | None = None,
    *,
    name: str | None = None,
    shapes: bool = False,
    lines: bool = False,
    literal: bool = False,
    derivative_rules: bool = True,
) -> Program:
    """Write a jaxpr, live or printed, as a function of flat arguments.

    ``consts`` gives the values that the jaxpr leaves out: its constvars, then ``[...]`` literals.
    Without it they become the first parameters. The options are those of ``decompile``.
    """
    with collector_paused():
        traced = _read(jaxpr, consts)
        return write(
            traced,
            name=name,
            shapes=shapes,
            lines=lines,
            literal=literal,
            derivative_rules=derivative_rules,
        )


def decompile_hlo(
    module: str | bytes | Exported,
    consts: Sequence[object] | None = None,
    *,
    name: str | None = None,
    shapes: bool = False,
    lines: bool = False,
    literal: bool = False,
) -> Program:
    """Write StableHLO, HLO or a ``jax.export`` artifact as a function of flat arguments.

    ``module`` is text, the bytes of a file, or an ``Exported``. ``consts`` gives the values of the
    constants that a dump leaves out. Without it they become the first parameters. The options are
    those of ``decompile``.
    """
    from numlens._jax.hlo.reader import read_module
    from numlens._jax.hlo.sources import read_source

    given = bytes(module) if isinstance(module, (bytearray, memoryview)) else module
    if not isinstance(given, (str, bytes, Exported)):
        raise NumlensError(
            f"expected the text or the bytes of a module, or an Exported, but got a "
            f"{type(module).__name__}. For a lowered function, pass its as_text()."
        )
    with collector_paused():
        traced = read_module(read_source(given, "<module>"), consts)
        return write(traced, name=name, shapes=shapes, lines=lines, literal=literal)


def write(
    traced: Traced,
    *,
    name: str | None = None,
    shapes: bool = False,
    lines: bool = False,
    literal: bool = False,
    derivative_rules: bool = True,
) -> Program:
    """The program for what has been traced or read. The options are those of ``decompile``."""
    options = Options(
        name=name, shapes=shapes, lines=lines, literal=literal, derivative_rules=derivative_rules
    )
    return Program(generate_module(traced, options))


def _read(jaxpr: object, consts: Sequence[object] | None) -> Traced:
    if isinstance(jaxpr, str):
        from numlens._decompile.type_check import SpeltDefinitions
        from numlens._jax.printed import read_text

        return read_text(jaxpr, consts, SpeltDefinitions())
    if not isinstance(jaxpr, (Jaxpr, ClosedJaxpr)):
        raise NumlensError(
            f"expected a jaxpr or its printed text, but got a {type(jaxpr).__name__}. "
            "For a function, use numlens.decompile(fn)(*args)."
        )
    graph = read_jaxpr(jaxpr, consts)
    return Traced(graph, graph.name or "f", f"a jaxpr of {graph.name}" if graph.name else "a jaxpr")
