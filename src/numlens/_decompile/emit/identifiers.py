"""Choosing identifiers that hide no name which is still needed."""

import ast
import re
import unicodedata
from collections.abc import Container

from numlens._decompile.syntax import RESERVED

FOREVER = 1 << 62  # Later than any statement.
_LONGEST = 40  # Leaves room on a line for the name, and for a short expression after it.
_SHORT = 2  # A name this short reads better as `new_x` than as `x_2`.
_AMBIGUOUS = ("l", "I", "O")  # Ruff rejects these, as they look like digits.
_NUMBERED = re.compile(r"_\d+\Z")


def sanitised(text: str) -> str:
    """``text`` as an identifier that Python reads unchanged, and is no keyword, builtin or import.

    Every name that ``Names`` gives is its own sanitised form.
    """
    name = unicodedata.normalize("NFKC", text)  # As Python itself reads names.
    if name.startswith("__") or not name.strip("_"):
        name = name.strip("_") or "unused"
    if not name.isidentifier():
        name = "_".join(re.findall(r"[A-Za-z0-9]+", name)) or "value"
        name = name if name.isidentifier() else f"item_{name}"
    if len(_NUMBERED.sub("", name).removeprefix("new_")) > _LONGEST:
        name = name[:_LONGEST]
    return f"{name}_" if name in RESERVED or name in _AMBIGUOUS else name


def names_read_by(expression: str) -> set[str]:
    """The variables in the source of an expression, as Python's own parser finds them."""
    if expression.isidentifier():
        return {expression}
    nodes = ast.walk(ast.parse(expression, mode="eval"))
    return {node.id for node in nodes if isinstance(node, ast.Name)}


class Names:
    """The names of one function or module. A name is free again after its holder's last use."""

    def __init__(self, *outer: Container[str], record: set[str] | None = None) -> None:
        """No name in ``outer`` is given out. Those that are given out go into ``record`` too."""
        self._outer = outer
        self._record = set() if record is None else record
        self._held_until: dict[str, int] = {}
        self._counts: dict[str, int] = {}
        self._parameters: set[str] = set()

    def __contains__(self, name: object) -> bool:
        return name in self._held_until

    def claim(self, wanted: str, now: int = -1, until: int = FOREVER) -> str:
        """A free name like ``wanted``, held from statement ``now`` to statement ``until``.

        Parameters and definitions are claimed before the first statement, at -1.
        """
        base = name = sanitised(wanted)
        if not self._is_free(name, now):
            if now >= 0 and (len(base) <= _SHORT or base in self._parameters):
                name = sanitised(f"new_{base}")
            elif len(base) <= _SHORT:
                name = f"other_{base}"
        while not self._is_free(name, now):
            self._counts[base] = self._counts.get(base, 1) + 1
            name = f"{base[:_LONGEST].rstrip('_')}_{self._counts[base]}"
        self.hold(name, until)
        if now < 0:
            self._parameters.add(name)
        return name

    def hold(self, name: str, until: int = FOREVER) -> None:
        """Take a name that is already settled."""
        self._held_until[name] = until
        self._record.add(name)

    def _is_free(self, name: str, now: int) -> bool:
        held = self._held_until.get(name)
        if held is not None:
            return held <= now
        return not any(name in names for names in self._outer)
