"""One name for several arrays, from the words that their own names have in common."""

import re
from collections.abc import Sequence
from itertools import takewhile

from numlens._decompile.emit.layers import WEIGHT
from numlens._ir import Atom, Value


def shared_name(atoms: Sequence[Atom | None]) -> str | None:
    """The words that all these atoms' names end with, as ``kernel`` for ``block_0_kernel``, ..."""
    names = [atom.name if atom else None for atom in atoms]
    if not all(names):
        return None
    words = [re.sub(r"(?<=[a-z])\d+\Z", "", str(name)).split("_")[::-1] for name in names]
    common = []
    for alike in zip(*words, strict=False):
        if len(set(alike)) > 1:
            break
        common.append(alike[0])
    return "_".join(reversed(common)).lstrip("0123456789_") or None


def collective_name(atoms: Sequence[Atom]) -> str | None:
    """A name for all these arrays: the words that their names begin with, or what they are."""
    names = [atom.name or (atom.hint if isinstance(atom, Value) else None) or "" for atom in atoms]
    words = [name.split("_")[:-1] for name in names]
    common = takewhile(lambda alike: len(set(alike)) == 1, zip(*words, strict=False))
    start = "_".join(alike[0] for alike in common)
    if start in ("", "new", "d") and all(map(WEIGHT.fullmatch, names)):
        return f"{start}_weights".lstrip("_")
    return start if start not in ("", "new", "d") else None
