"""Reading a printed jaxpr: ``pasted`` finds it, ``parser`` parses it, ``builder`` makes a graph.

The text is untrusted. None of it is evaluated, and none of it becomes code.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

from numlens._decompiler.read.function import Traced
from numlens._decompiler.read.text.builder import ADD_TYPES, Builder
from numlens._decompiler.read.text.draft import LOSSES
from numlens._decompiler.read.text.holes import Structure, given_constant
from numlens._decompiler.read.text.parser import parse
from numlens._decompiler.read.text.pasted import (
    Malformed,
    Paste,
    Place,
    find_jaxpr,
    has_another,
    is_inner_part,
)
from numlens._decompiler.read.text.tree import Word
from numlens._decompiler.read.text.types import Types
from numlens._errors import NumlensError
from numlens._ir import Graph


def read_text(text: str, consts: Sequence[Any] | None, check: Callable[[Graph], None]) -> Traced:
    """The program that ``text`` prints. Constants that have no value become its first inputs.

    ``check`` may refuse the graph by raising ``Malformed``.
    """
    paste = find_jaxpr(text)
    try:
        return _read(paste, () if consts is None else list(consts), check)
    except Malformed as error:
        raise paste.error(str(error), error.place or Place(1, 1)) from None


def _read(paste: Paste, consts: Sequence[Any], check: Callable[[Graph], None]) -> Traced:
    document = parse(paste.text)
    if is_inner_part(document.rest):
        problem = "this is a part of a jaxpr whose beginning is missing. Paste all, or this alone."
        raise Malformed(problem, document.main.place)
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
    try:
        check(graph)
    except Malformed as error:
        advice = f" Its inputs were taken to be f32[]. {ADD_TYPES}" * ("types" in builder.losses)
        raise Malformed(f"{error}{advice}", error.place) from None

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
