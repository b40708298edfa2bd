"""Choosing identifiers that hide no name which is still needed."""

import ast
import re
import symtable
import unicodedata
from collections.abc import Container, Hashable, Iterable, Sequence

from numlens._decompile.syntax import RESERVED

FOREVER = 1 << 62  # Later than any statement.
_LONGEST = 48  # Leaves room on a line for the name, and for a short expression after it.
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
        words = name.split("_")
        while len(words) > 2 and len("_".join(words)) > _LONGEST:
            del words[len(words) // 2 - (len(words) % 2 == 0)]  # The ends say most.
        name = "_".join(words) if len("_".join(words)) <= 2 * _LONGEST else "value"
    return f"{name}_" if name in RESERVED or name in _AMBIGUOUS else name


def names_read_by(expression: str) -> set[str]:
    """The variables in the source of an expression, as Python's own parser finds them."""
    if expression.isidentifier():
        return {expression}
    nodes = ast.walk(ast.parse(expression, mode="eval"))
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def anonymous(lines: Sequence[str]) -> Hashable:
    """Equal for definitions that differ only in comments, their own names and their variables'."""
    source = re.sub(r"^def \w*\(", "def _(", "\n".join(lines), count=1, flags=re.MULTILINE)
    (definition,) = ast.parse(source).body
    nodes = list(ast.walk(definition))
    own = {node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store}
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    # A name that an inner function binds may also be read from around the whole definition.
    if any(isinstance(node, (ast.Lambda, ast.ListComp, ast.FunctionDef)) for node in nodes[1:]):
        own -= _outer_names(symtable.symtable(source, "", "exec"))
    numbers: dict[str, str] = {}
    for node in nodes:
        field = {ast.Name: "id", ast.arg: "arg"}.get(type(node))
        if field and (name := getattr(node, field)) in own:
            setattr(node, field, numbers.setdefault(name, str(len(numbers))))
    return ast.dump(definition)


def _outer_names(table: symtable.SymbolTable) -> set[str]:
    own = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()}
    return own.union(*map(_outer_names, table.get_children()))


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
        if not self.is_free(name, now):
            if now >= 0 and (len(base) <= _SHORT or base in self._parameters):
                name = sanitised(f"next_{base[4:]}" if base.startswith("new_") else f"new_{base}")
            elif len(base) <= _SHORT:
                name = f"other_{base}"
        while not self.is_free(name, now):
            self._counts[base] = self._counts.get(base, 1) + 1
            name = f"{base.rstrip('_')}_{self._counts[base]}"
        self.hold(name, until)
        if now < 0:
            self._parameters.add(name)
        return name

    def held_at(self, now: int, but: Container[str]) -> "Names":
        """The names of a block within statement ``now``. It may take only those in ``but`` over."""
        live = {
            name for name, until in self._held_until.items() if until >= now and name not in but
        }
        return Names(*self._outer, live, record=self._record)

    def unused(self, candidates: Iterable[str]) -> str:
        """The first of the names that nothing has had here, or has further out."""
        return next(name for name in candidates if name not in self and self.is_free(name, FOREVER))

    def hold(self, name: str, until: int = FOREVER) -> None:
        """Take a name that is already settled."""
        self._held_until[name] = until
        self._record.add(name)

    def is_free(self, name: str, now: int) -> bool:
        held = self._held_until.get(name)
        if held is not None:
            return held <= now
        return not any(name in names for names in self._outer)
