"""The ``numlens`` command. Each subcommand is the ``command`` of the module with its name."""

import io
import sys
from importlib import import_module
from typing import NoReturn

import click

from numlens import __version__
from numlens._cli.failures import failures_reported, open_closed_streams

_COMMANDS = (
    "decompile",
    "explain",
    "stabilize",
    "lint",
    "server",
    "rule",
    "run",
    "trace",
    "replay",
    "compare",
    "measure",
)


class _Commands(click.Group):
    """Imports a command's module only when that command is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with failures_reported():  # --help and --version write their text here.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> NoReturn:
        """Run the command, which returns its exit status, and leave with that."""
        with failures_reported():
            ctx.exit(super().invoke(ctx) or 0)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "--version", prog_name="numlens", message="%(prog)s %(version)s")
def cli() -> None:
    """Why a number is wrong (JAX, PyTorch), and why it is not the same twice (PyTorch).

    \b
    Examples:
      numlens decompile 'lambda x: jnp.log(1 + jnp.exp(x))' 100.0 --grad
      numlens explain train.py --epochs 1
      numlens explain model.py:loss params.npz x.npy --grad
      numlens stabilize 'lambda x: jnp.log(1 + jnp.exp(x))' 100.0 --grad
      numlens lint src/
      numlens rule scatter_add
      numlens run train.py --epochs 1
      numlens trace train.py --epochs 1
      numlens replay train.py --epochs 1
      numlens compare train.py 'train.py --resume last.pt'
      numlens measure index_add

    Exit status: 0 nothing found, 1 findings, 2 could not do all of the job.
    """


def main() -> None:
    open_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    cli(prog_name="numlens")
