"""Handing out identifiers that hide nothing which is still needed."""

import re
import unicodedata
from collections.abc import Container

from numlens._decompiler.syntax import RESERVED

FOREVER = 1 << 62
_LONGEST = 40
_AMBIGUOUS = ("l", "I", "O")  # Ruff rejects these, as they look like digits.


def sanitised(text: str) -> str:
    """``text`` as an identifier that is no keyword, builtin or import."""
    name = unicodedata.normalize("NFKC", text)  # As Python itself reads names.
    if not name.isidentifier():
        name = "_".join(re.findall(r"[A-Za-z0-9]+", name)) or "value"
        name = name if name.isidentifier() else f"item_{name}"
    name = name[:_LONGEST]
    if name.startswith("__") or not name.strip("_"):
        name = name.strip("_") or "unused"
    return f"{name}_" if name in RESERVED or name in _AMBIGUOUS else name


class Names:
    """The names of one function. A name is free again after the last use of its holder."""

    def __init__(self, *outer: Container[str], record: set[str] | None = None) -> None:
        """No name in ``outer`` is handed out. Those that are go into ``record`` too."""
        self._outer = outer
        self._record = set() if record is None else record
        self._held_until: dict[str, int] = {}
        self._counts: dict[str, int] = {}
        self._parameters: set[str] = set()

    def __contains__(self, name: object) -> bool:
        return name in self._held_until

    def claim(self, wanted: str, now: int = -1, until: int = FOREVER) -> str:
        """A name like ``wanted``, held from statement ``now`` to statement ``until``."""
        base = name = sanitised(wanted)
        if not self._is_free(name, now) and (len(base) <= 2 or base in self._parameters):
            name = f"new_{base}" if now >= 0 else f"other_{base}" if len(base) <= 2 else base
        while not self._is_free(name, now):
            self._counts[base] = self._counts.get(base, 1) + 1
            name = f"{base.rstrip('_')}_{self._counts[base]}"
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
