"""For a command that takes a function or a script: telling which it was given."""

import os

import click

from numlens._cli.target.options import Request
from numlens._launch.script import python_command

_SCRIPT_SUFFIXES = (".py", ".ipynb")


class ScriptOrTargetCommand(click.Command):
    """Options may follow a function's TARGET, but all that follows a SCRIPT is the script's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        parser = self.make_parser(ctx)
        parser.allow_interspersed_args = False
        try:
            found = parser.parse_args(list(args))[0]
        except click.UsageError:  # The real parsing will report it.
            found = {}
        first = found.get("target")
        if isinstance(first, str) and is_script(first, found.get("is_module") is True):
            ctx.allow_interspersed_args = False
        return super().parse_args(ctx, args)


def is_script(word: str, is_module: bool) -> bool:
    """Whether the first argument names a script, a module to run, or a Python command."""
    if is_module or word.endswith(_SCRIPT_SUFFIXES):
        return True
    return not os.path.exists(word) and python_command(word) is not None


def refuse_target_options(request: Request) -> None:
    """Raise a usage error if an option for functions was given with a script."""
    given = {
        "--args-from": request.args_from,
        "--grad": request.grad,
        "--argnums": request.argnums,
        "--static": request.static,
        "--x64": request.x64,
    }
    for flag in (flag for flag, value in given.items() if value):
        raise click.UsageError(f"{flag} is for a function. Write {request.target}:name.")
