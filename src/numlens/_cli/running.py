"""What the commands that run a script share: naming a script as ``python`` does, and the report."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from numlens._cli.output import CLEAN, note
from numlens._cli.output_file import OutputFile
from numlens._cli.reporting import hand_over
from numlens._errors import NumlensError
from numlens._files import is_stream

if TYPE_CHECKING:
    from numlens._launch.ranks import Ranks
    from numlens._launch.script import Script
    from numlens._report import Report

# Whatever follows the script's name is the script's.
SETTINGS = {"allow_interspersed_args": False}
_NOTEBOOK_ADVICE = "In a cell, use `with numlens.trace()` or numlens.assert_reproducible."

module_option = click.option(
    "-m", "is_module", is_flag=True, help="Run a module, as python -m does."
)


def script_arguments(command: Callable[..., int]) -> Callable[..., int]:
    """Add SCRIPT, its ARGs and ``-m`` to a command."""
    for decorate in (
        click.argument("arguments", nargs=-1, type=click.Path(readable=False), metavar="[ARG]..."),
        click.argument("name", type=click.Path(readable=False), metavar="SCRIPT"),
        module_option,
    ):
        command = decorate(command)
    return command


def script_of(
    name: str,
    arguments: tuple[str, ...],
    is_module: bool,
    output: OutputFile | None,
    notebook_advice: str = _NOTEBOOK_ADVICE,
) -> "Script":
    """The script. An output that could not be written is refused now, not after a long run."""
    from numlens._launch.script import Script

    script = Script.named(name, arguments, is_module)
    if output is not None:
        refuse_input(output, script, "a report")
    script.check(notebook_advice)
    return script


def refuse_input(file: OutputFile, script: "Script", content: str) -> None:
    """Raise ``NumlensError`` if writing ``content`` to ``file`` could replace a script's input."""
    if file.suffix == ".py":  # Any such file may be a module that the script imports.
        raise NumlensError(f"will not write {content} to {file}. Put a FILE after {file.flag}.")
    # The script reads its files in another process, so they are known only by their names.
    file.path(script.named_files())


def output_of_rank(
    output: OutputFile | None, scripts: Sequence["Script"], ranks: "Ranks"
) -> OutputFile | None:
    """Where this process's report goes: a file of its own, if each rank reports for itself."""
    if output is None or is_stream(path := output.path()) or ranks.output(path) == path:
        return output
    own = OutputFile(ranks.output(path), output.flag)
    for script in scripts:
        refuse_input(own, script, "a report")
    return own


def spares_stdout(format: str, output: OutputFile | None) -> bool:
    """Whether a program will read standard output, so that the script must not write there."""
    return output is None and format not in ("text", "concise", "github")


def progress(ranks: "Ranks") -> Callable[[str], None]:
    return note if ranks.rank == 0 else lambda _: None


def conclude(report: "Report", ranks: "Ranks", format: str, output: OutputFile | None) -> int:
    """Hand over the report. A rank that exited with another status would have torchrun end all."""
    return hand_over(report, format, output) if ranks.reports else CLEAN
