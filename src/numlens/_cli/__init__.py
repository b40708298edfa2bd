"""The ``numlens`` command. Each subcommand is the ``command`` of the module with its name."""

import io
import sys
from importlib import import_module
from typing import NoReturn

import click

from numlens import __version__
from numlens._cli.failures import failures_reported, open_closed_streams

_BY_QUESTION = {
    "Why is this number wrong? (JAX, PyTorch)": ("explain", "stabilize"),
    "Why do my runs differ? (PyTorch)": ("lint", "trace", "replay", "compare"),
    "How do I make them repeat, and what does that cost?": ("run", "rule", "measure"),
    "What does JAX compute here?": ("decompile",),
    "Can my editor show the findings?": ("server",),
}
_COMMANDS = [name for names in _BY_QUESTION.values() for name in names]


def _command(name: str) -> click.Command:
    command: click.Command = import_module(f"{__name__}.{name}").command
    return command


class _Commands(click.Group):
    """Imports a command's module only when that command is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command(cmd_name) if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for question, names in _BY_QUESTION.items():
            formatter.write_paragraph()
            formatter.write_text(question)
            with formatter.indentation():
                formatter.write_dl(
                    [(name.ljust(width), _command(name).short_help or "") for name in names]
                )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with failures_reported():  # --help and --version write their text here.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> NoReturn:
        """Run the command, which returns its exit status, and leave with that."""
        with failures_reported():
            ctx.exit(super().invoke(ctx) or 0)


_EPILOG = """\b
Examples:
  numlens explain train.py --epochs 1
  numlens stabilize --diff train.py --epochs 1
  numlens lint src/
  numlens run train.py --epochs 1
  numlens compare train.py 'train.py --resume last.pt'
  numlens decompile 'lambda x: jnp.log(1 + jnp.exp(x))' 100.0 --grad

Each command has a --help of its own, with more examples.

Exit status: 0 nothing found, 1 findings, 2 could not do all of the job.
"""


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]}, epilog=_EPILOG
)
@click.version_option(__version__, "--version", prog_name="numlens", message="%(prog)s %(version)s")
def cli() -> None:
    """Why a number is wrong, and why it is not the same twice, at the line of your source."""


def main() -> None:
    open_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    cli(prog_name="numlens")
