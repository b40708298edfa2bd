"""What ``trace`` and ``replay`` share: naming a script as ``python`` does, and the report."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from numlens._cli.output import CLEAN, note
from numlens._cli.reporting import hand_over
from numlens._errors import NumlensError

if TYPE_CHECKING:
    from numlens._report import Report
    from numlens._runtime.launch.ranks import Ranks
    from numlens._runtime.launch.script import Script

# Whatever follows the script's name is the script's.
SETTINGS = {"allow_interspersed_args": False}


def script_arguments(command: Callable[..., Any]) -> Callable[..., Any]:
    for decorate in (
        click.argument("arguments", nargs=-1, type=click.Path(readable=False), metavar="[ARG]..."),
        click.argument("name", type=click.Path(readable=False), metavar="SCRIPT"),
        click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as for python -m."),
    ):
        command = decorate(command)
    return command


def script_of(
    name: str, arguments: tuple[str, ...], is_module: bool, output: Path | None
) -> "Script":
    """The script. An output that could not be written is refused now, not after a long run."""
    from numlens._runtime.launch.script import Script

    if output is not None and not output.exists() and not os.access(output.parent, os.W_OK):
        raise NumlensError(f"cannot write {output}: its folder is missing or read-only.")
    if output is not None and output.suffix == ".py":
        raise NumlensError(f"will not write a report to {output}. Put a FILE after --output.")
    return Script(name, arguments, is_module)


def spares_stdout(format: str, output: Path | None) -> bool:
    """Whether a program will read standard output, so that the script must not write there."""
    return output is None and format not in ("text", "concise", "github")


def progress(ranks: "Ranks") -> Callable[[str], None]:
    return note if ranks.rank == 0 else lambda _: None


def conclude(report: "Report", ranks: "Ranks", format: str, output: Path | None) -> int:
    """Hand over the report. A rank that exited with another status would have torchrun end all."""
    return hand_over(report, format, ranks.output(output)) if ranks.reports else CLEAN
