"""The body of a repeat as it is written: what is needed of it, and what to call its parts."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from numlens._decompile.rolling.repeat import Body, Column, Repeat
from numlens._ir import Origin, Value
from numlens._ir.rewrite import prune
from numlens._jax.trace.assignments import source_of


def named_body(repeat: Repeat, stand_ins: Mapping[Value, Value]) -> Body:
    """A body whose values keep only such names as are true of most iterations."""
    body = repeat.body()
    for value, originals in zip(body.slots, repeat.results, strict=True):
        value.name = _usual([each.name for each in originals])
        value.hint = _usual([each.hint for each in originals])
        primals = [stand_ins.get(each.primal, each.primal) for each in originals if each.primal]
        keys = [primal.name or primal for primal in primals]
        if primals and 2 * (usual := Counter(keys).most_common(1)[0])[1] > len(originals):
            value.primal = primals[keys.index(usual[0])]
    for column in repeat.shared:
        atom, value = column.atoms[0], body.inputs[column]
        value.name = atom.name
    return body


def _usual(names: Sequence[str | None]) -> str | None:
    """The name that most have, but for a number at its end, as ``h`` for ``h1`` and ``h2``."""
    if len(set(names)) == 1:
        return names[0]
    stems = Counter(name and (re.sub(r"_?\d+\Z", "", name) or name) for name in names)
    name, count = stems.most_common(1)[0]
    return name if 2 * count > len(names) else None


def needed_columns(repeat: Repeat, body: Body, slots: Collection[int]) -> list[Column]:
    """The columns that these slots depend on, in this iteration or through earlier ones."""
    wanted = {body.slots[slot] for slot in slots}
    while True:
        read = wanted.union(*(op.inputs for op in prune(body.operations, wanted)))
        needed = [column for column in repeat.columns if body.inputs[column] in read]
        carried = {body.value(column.source) for column in needed if column.source is not None}
        if carried <= wanted:
            return needed
        wanted |= carried


def function_name(repeat: Repeat) -> str | None:
    """The name of the function of which each iteration is one call, if there is such a one."""
    origins = [op.origin for op in repeat.iterations[repeat.model] if op.origin]
    stacks = [list(origin.outwards())[::-1] for origin in dict.fromkeys(origins)]
    levels: list[tuple[Origin, ...]] = list(zip(*stacks, strict=False))
    level = next((frames for frames in levels if len(set(frames)) > 1), None)
    if level is None or len({frame.function for frame in level}) > 1:
        return None
    name = level[0].function
    is_called = level[0].caller is not None and name.isidentifier() and not name.startswith("_")
    return name if is_called and not _holds_the_loop(level) else None


def _holds_the_loop(frames: Sequence[Origin]) -> bool:
    """Whether these places of one function are inside a ``for`` or a ``while`` of its own."""
    loops = source_of(frames[0].path).loops
    return any(all(frame.line in lines for frame in frames) for lines in loops)
