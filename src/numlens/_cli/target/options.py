"""What ``decompile``, ``explain`` and ``stabilize`` share: TARGET, ARG and their options.

A command is made with ``context_settings=SETTINGS`` and ``@target_options``, receives a
``Request`` as ``request``, and calls ``resolve``. It runs the user's code inside ``quiet()``.
"""

import functools
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import click

from numlens._cli.output import note
from numlens._phrases import closest

if TYPE_CHECKING:
    from numlens._jax.invocation import Invocation

# Lets -3.0 through as an ARG. Misspelt options are caught by _NotAnOption.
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


class _NotAnOption(click.Path):
    """Any text but an option, completed as a file name."""

    def convert(
        self,
        value: str | os.PathLike[str],
        param: click.Parameter | None,
        ctx: click.Context | None,
    ) -> str:
        word = os.fspath(value)
        is_scripts = ctx and not ctx.allow_interspersed_args and param and param.name == "words"
        if ctx and word.startswith("--") and not is_scripts:
            flag = word.partition("=")[0]
            close = closest(flag, (name for option in ctx.command.params for name in option.opts))
            raise click.NoSuchOption(flag, possibilities=[close] if close else [], ctx=ctx)
        return word


def _listed(
    ctx: click.Context, param: click.Parameter, given: tuple[str, ...]
) -> tuple[int | str, ...]:
    """The positions and names in ``0,1``, ``(0, 1)`` or ``x y``."""
    words = ",".join(given).strip("()[]").replace(",", " ").split()
    return tuple(int(word) if re.fullmatch(r"-?\d{1,9}", word) else word for word in words)


_PARAMETERS = (
    click.argument("target", type=_NotAnOption()),
    click.argument("words", nargs=-1, type=_NotAnOption(), metavar="[ARG]..."),
    click.option(
        "--args-from",
        type=_NotAnOption(),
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


def resolve(request: Request) -> "Invocation":
    """The call that a command line asks for, of a Python function or of a printed jaxpr."""
    from numlens._cli.target.printed import PrintedTarget, printed_text

    with quiet():
        text = printed_text(request.target)
        return python_call(request) if text is None else PrintedTarget(text, request).invocation()


def python_call(request: Request, *, types: bool = False) -> "Invocation":
    """Import the function, and read its arguments. ``types`` allows ARGs such as ``f32[8,4]``."""
    from numlens._cli.target.call import find_function, make_call, read_arguments
    from numlens._cli.target.values import ArgumentReader

    if request.x64:
        use_x64()
    primal = find_function(request.target)
    args, kwargs = read_arguments(
        primal, request.words, request.args_from, request.static, ArgumentReader(types, note)
    )
    title = "the function" if "lambda" in request.target else request.target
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
