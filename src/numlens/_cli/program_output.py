"""Handing over the program that ``decompile`` or ``stabilize`` has written."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numlens._cli.output import deliver, in_colour, note
from numlens._cli.output_file import OutputFile
from numlens._files import is_stream
from numlens._terminal import highlighted

if TYPE_CHECKING:
    from numlens._decompile import Program


def deliver_program(program: "Program", output: OutputFile | None, inputs: Sequence[str]) -> None:
    """Save the program with its constants, or print its source. ``inputs`` are the ARGs."""
    if output is None or is_stream(output.path()):
        deliver(highlighted(program.source) if in_colour(output) else program.source, output)
        if program.constants:
            note(
                "this source loads its large constants from a .npz file. "
                "Use --output FILE.py to write both."
            )
    elif program.constants:
        constants = OutputFile(output.path().with_suffix(".npz"), output.flag).path(inputs)
        program.save(output.path())
        note(f"the large constants are in {constants}. Keep the two together.")
    else:
        program.save(output.path())
