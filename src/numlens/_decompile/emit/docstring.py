"""The main function's docstring: where it came from, and what it was traced with."""

import math
import textwrap
from collections.abc import Sequence

from numlens._decompile.emit.comments import COLUMNS, GLUE
from numlens._decompile.emit.signature import InputLeaf, MainSignature
from numlens._phrases import listed
from numlens._terminal import printable

_WIDTH = COLUMNS - 4
_MOST_LEAVES = 6  # Of one parameter. More than this are only counted.


def docstring(title: str, signature: MainSignature, notes: Sequence[str]) -> list[str]:
    """The lines, not yet indented."""
    head = (
        title[0].upper() + title[1:]
        if " " in title and not title.startswith("a ")
        else f"Decompiled from {title}"
    )
    types = ", ".join(_escaped(item).replace(" ", GLUE) for item in _traced_with(signature))
    head, paragraphs = _escaped(head), [_escaped(note) for note in notes]
    summary = f'"""{head}, traced with {types}.' if types else f'"""{head}.'
    if types and len(summary) + len('"""') > _WIDTH:
        summary, paragraphs = f'"""{head}.', [f"Traced with {types}.", *paragraphs]
    if not paragraphs and len(summary) + len('"""') <= _WIDTH:
        return [summary.replace(GLUE, " ") + '"""']
    lines = [line for text in (summary, *paragraphs) for line in ("", *_wrapped(text))]
    return [*lines[1:], '"""']


def _traced_with(signature: MainSignature) -> list[str]:
    groups: dict[str, list[InputLeaf]] = {}
    for leaf in signature.leaves:
        groups.setdefault(leaf.parameter, []).append(leaf)
    items = [item for name, group in groups.items() for item in _summary(name, group)]
    fixed = [
        f"{leaf.text}={leaf.literal}" if leaf.literal else f"{leaf.text} fixed"
        for leaf in signature.static_leaves
    ]
    return items + fixed[:_MOST_LEAVES]


def _summary(name: str, leaves: Sequence[InputLeaf]) -> list[str]:
    """The type of each leaf or, for a large tree, how many numbers it holds of each dtype."""
    types = [leaf.value.type for leaf in leaves]
    if len(leaves) <= _MOST_LEAVES:
        return [f"{leaf.text}: {type_}" for leaf, type_ in zip(leaves, types, strict=True)]
    counts: dict[str, int] = {}
    for type_ in types:
        dtype = str(type_).partition("[")[0]
        counts[dtype] = counts.get(dtype, 0) + math.prod(type_.shape)
    numbers = listed(
        [f"{n:,} {dtype}" if type(n) is int else f"{n} {dtype}" for dtype, n in counts.items()]
    )
    return [f"{name}: {len(leaves)} arrays of {numbers}"]


def _escaped(text: str) -> str:
    safe = printable(" ".join(text.split())).replace("\\", "\\\\")
    return safe.replace('""', '\\"\\"')


def _wrapped(text: str) -> list[str]:
    """Breaking a long word may split an escape, which would leave a lone backslash."""
    lines = textwrap.wrap(
        text, _WIDTH - 1, break_on_hyphens=False, break_long_words="\\" not in text
    )
    return [line.replace(GLUE, " ") for line in lines]
