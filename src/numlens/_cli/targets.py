"""What ``decompile``, ``explain`` and ``stabilize`` share: TARGET, ARG and their options.

A command is made with ``context_settings=SETTINGS`` and ``@target_options``, receives a
``Request`` as ``request``, and calls ``resolve``. It runs the user's code inside ``quiet()``.
"""

import difflib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import click

from numlens._cli.output import note

if TYPE_CHECKING:
    from numlens._decompiler.load.call import Call

# Lets -3.0 through as an ARG. Misspelt options are caught by _Word.
SETTINGS = {"ignore_unknown_options": True}


@dataclass(frozen=True)
class Request:
    """The command line's words about what to trace."""

    target: str
    words: tuple[str, ...]
    args_from: str | None
    grad: bool
    argnums: tuple[int | str, ...]
    static: tuple[int | str, ...]
    x64: bool

    @property
    def differentiated(self) -> tuple[int | str, ...] | None:
        """The arguments to differentiate, or None for the function itself."""
        return self.argnums or ((0,) if self.grad else None)


class _Word(click.Path):
    """Any text but an option, completed as a file name."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if ctx and value.startswith("--"):
            flag = value.partition("=")[0]
            flags = [name for option in ctx.command.params for name in option.opts]
            close = difflib.get_close_matches(flag, flags, n=1)
            raise click.NoSuchOption(flag, possibilities=close, ctx=ctx)
        return value


def _listed(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> tuple[Any, ...]:
    words = ",".join(given).strip("()[]").replace(",", " ").split()
    return tuple(int(w) if w.removeprefix("-").isdecimal() and len(w) < 10 else w for w in words)


_PARAMETERS = (
    click.argument("target", type=_Word()),
    click.argument("words", nargs=-1, type=_Word(), metavar="[ARG]..."),
    click.option(
        "--args-from",
        type=_Word(),
        metavar="FILE.py:NAME",
        help="Take the arguments from a function that returns them as a tuple.",
    ),
    click.option("--grad", is_flag=True, help="Differentiate the function first."),
    click.option(
        "--argnums",
        multiple=True,
        callback=_listed,
        metavar="N,...",
        help="The arguments to differentiate, by position or name. The default is 0. "
        "Implies --grad.",
    ),
    click.option(
        "--static",
        multiple=True,
        callback=_listed,
        metavar="N,...",
        help="Arguments that stay fixed Python values, by position or name.",
    ),
    click.option("--x64", is_flag=True, help="Turn on JAX's 64-bit mode."),
)


def target_options(command: Callable[..., int]) -> Callable[..., int]:
    """Add the shared arguments and options, which reach the command as ``request``."""

    @functools.wraps(command)
    def gathered(**options: Any) -> int:
        request = Request(**{field.name: options.pop(field.name) for field in fields(Request)})
        return command(request=request, **options)

    for parameter in reversed(_PARAMETERS):
        parameter(gathered)
    return gathered


def resolve(request: Request, *, types: bool = False) -> "Call":
    """Load the function and its arguments. ``types`` allows ARGs such as ``f32[8,4]``.

    A printed jaxpr becomes its decompiled ``Program``. Its left-out constants are the first ARGs.
    """
    from numlens._decompiler.load.call import find_function, make_call, read_arguments
    from numlens._decompiler.load.printed import printed_text
    from numlens._decompiler.load.values import Values

    if request.x64:
        use_x64()
    with quiet():
        text = printed_text(request.target)
        if text is None:
            primal = find_function(request.target)
        else:
            from numlens._decompiler import decompile_jaxpr

            primal = decompile_jaxpr(text)
        args, kwargs = read_arguments(
            primal, request.words, request.args_from, request.static, Values(types, note)
        )
        title = "the function" if text or "lambda" in request.target else request.target
        return make_call(primal, title, args, kwargs, request.differentiated, request.static)


def use_x64() -> None:
    """Turn on 64-bit mode until the command ends."""
    import jax

    context = click.get_current_context()
    before = jax.config.read("jax_enable_x64")
    context.call_on_close(lambda: jax.config.update("jax_enable_x64", before))
    jax.config.update("jax_enable_x64", True)


@contextmanager
def quiet() -> Iterator[None]:
    """Send to standard error what the user's code prints, even through C or a child process."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
