"""Reading a printed jaxpr: ``pasted`` finds it, ``parser`` parses it, ``builder`` makes a graph.

The text is untrusted. None of it is evaluated, and none of it becomes code.
"""

import os
from collections.abc import Sequence
from typing import Any

from numlens._decompiler.read.function import Traced
from numlens._decompiler.read.text.builder import Builder
from numlens._decompiler.read.text.draft import LOSSES
from numlens._decompiler.read.text.holes import Structure, given_constant
from numlens._decompiler.read.text.parser import parse
from numlens._decompiler.read.text.pasted import Malformed, Paste, Place, find_jaxpr, has_another
from numlens._decompiler.read.text.tree import Word
from numlens._decompiler.read.text.types import Types
from numlens._errors import NumlensError


def read_text(text: str, consts: Sequence[Any] | None = None) -> Traced:
    """The program that ``text`` prints. Constants that have no value become its first inputs."""
    paste = find_jaxpr(text)
    try:
        return _read(paste, () if consts is None else list(consts))
    except Malformed as error:
        raise paste.error(str(error), error.place or Place(1, 1)) from None


def _read(paste: Paste, consts: Sequence[Any]) -> Traced:
    document = parse(paste.text)
    structure = Structure(document)
    builder = Builder(document, paste.path, Types(), structure)
    holes = structure.holes
    # A live jaxpr's ``consts`` are those of its own constvars, so that many are accepted too.
    if len(consts) not in (0, len(document.main.constants), len(holes)):
        raise _miscount(holes, len(consts))
    for number, (hole, value) in enumerate(zip(holes, consts, strict=False), 1):
        builder.known[hole] = given_constant(value, builder.declared(hole), number)
    graph = builder.main(document.main)
    graph.name = "f"

    missing = len(holes) - len(consts)
    for value in graph.inputs[:missing]:
        value.hint = "constant"
    losses = builder.losses | {"constants" * bool(missing), "more" * has_another(document.rest)}
    notes = [note for loss, note in LOSSES.items() if loss in losses]
    notes = [note.format(**_plural(missing)) for note in notes]
    where = "" if paste.path.startswith("<") else f" in {os.path.basename(paste.path)}"
    return Traced(
        graph, "f", f"the jaxpr printed{where}" if where else "a printed jaxpr", notes=notes
    )


def _plural(count: int) -> dict[str, str]:
    if count == 1:
        return {"constants": "one constant", "parameters": "it is the first parameter"}
    return {
        "constants": f"{count} constants",
        "parameters": f"they are the first {count} parameters",
    }


def _miscount(holes: Sequence[Word], given: int) -> NumlensError:
    listed = ", ".join(hole.type for hole in holes[:8]) + ", ..." * (len(holes) > 8)
    if not holes:
        return NumlensError("the jaxpr leaves out no constants, so it takes no values. Give none.")
    return NumlensError(
        f"the jaxpr leaves out {_plural(len(holes))['constants']} ({listed}), but the values given "
        f"number {given}. Give all of them in this order, or none."
    )
