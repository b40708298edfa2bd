"""Reading a printed jaxpr: ``extract`` finds it, ``parser`` parses it, ``builder`` makes a graph.

The text is untrusted. None of it is evaluated, and none of it becomes code.
"""

import os
from collections.abc import Sequence

from numlens._errors import NumlensError
from numlens._jax import open_calls
from numlens._jax.printed.builder import ADD_TYPES, GraphBuilder
from numlens._jax.printed.definitions import PrintedDefinitions
from numlens._jax.printed.elided_constants import Nesting, given_constant
from numlens._jax.printed.extract import (
    Malformed,
    Paste,
    Position,
    find_jaxpr,
    has_another,
    is_inner_part,
)
from numlens._jax.printed.parser import parse
from numlens._jax.printed.pending_equation import LOSSES
from numlens._jax.printed.tree import Word
from numlens._jax.trace.traced import Traced
from numlens._phrases import listed

_TYPES_SHOWN = 8  # In one message.


def read_text(
    text: str, consts: Sequence[object] | None, definitions: PrintedDefinitions
) -> Traced:
    """The program that ``text`` prints. Constants that have no value become its first inputs."""
    paste = find_jaxpr(text)
    try:
        return _read(paste, () if consts is None else list(consts), definitions)
    except Malformed as error:
        raise paste.error(str(error), error.place or Position(1, 1)) from None


def _read(paste: Paste, consts: Sequence[object], definitions: PrintedDefinitions) -> Traced:
    document = parse(paste.text)
    if is_inner_part(document.rest):
        problem = "this is a part of a jaxpr whose beginning is missing. Paste all, or this alone."
        raise Malformed(problem, document.main.place)
    nesting = Nesting(document)
    builder = GraphBuilder(document, paste.path, nesting, definitions)
    elided = nesting.elided
    # A live jaxpr's ``consts`` are those of its own constvars, so that many are accepted too.
    if len(consts) not in (0, len(document.main.constants), len(elided)):
        raise _miscount(elided, len(consts))
    for number, (word, value) in enumerate(zip(elided, consts, strict=False), 1):
        builder.known[word] = given_constant(value, builder.declared(word), number)
    graph = builder.main()
    graph.name = "f"
    missing = len(elided) - len(consts)
    inputs = _summary([str(value.type) for value in graph.inputs[missing:] or graph.inputs])
    try:
        definitions.check(graph)
    except Malformed as error:
        if "types" not in builder.losses:
            raise
        advice = f"Its inputs were taken to be {inputs}. {ADD_TYPES}"
        raise Malformed(f"{error} {advice}", error.place) from None

    for value in graph.inputs[:missing]:
        value.hint, value.elided = "constant", True
    losses = set(builder.losses)
    if missing:
        losses.add("constants")
    if has_another(document.rest):
        losses.add("more")
    notes = [note for loss, note in LOSSES.items() if loss in losses]
    notes = [note.format(inputs=inputs, **_plural(missing)) for note in notes]
    if builder.left_open:
        notes.append(open_calls.NOTE.format(names=listed(list(builder.left_open))))
    where = "" if paste.path.startswith("<") else f" in {os.path.basename(paste.path)}"
    return Traced(
        graph, "f", f"the jaxpr printed{where}" if where else "a printed jaxpr", notes=notes
    )


def _summary(types: Sequence[str]) -> str:
    """One type if all are the same, or else all in their order."""
    return types[0] if len(set(types)) == 1 else listed(types)


def _plural(count: int) -> dict[str, str]:
    if count == 1:
        return {"constants": "one constant", "parameters": "it is the first parameter"}
    return {
        "constants": f"{count} constants",
        "parameters": f"they are the first {count} parameters",
    }


def _miscount(elided: Sequence[Word], given: int) -> NumlensError:
    types = ", ".join(word.type for word in elided[:_TYPES_SHOWN])
    if len(elided) > _TYPES_SHOWN:
        types += ", ..."
    if not elided:
        return NumlensError("the jaxpr leaves out no constants, so it takes no values. Give none.")
    return NumlensError(
        f"the jaxpr leaves out {_plural(len(elided))['constants']} ({types}), but the values given "
        f"number {given}. Give all of them in this order, or none."
    )
