"""The state of a file and of a scope while they are summarised: names, branches and records."""

import ast
import builtins
import marshal
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property

from numlens._lint.summary.terms import UNKNOWN, CallTerm, Context, ScopeBody, Span, Term, variable
from numlens._source.location import column_of

_BUILTINS: dict[str, Term] = {name: ("name", f"builtins.{name}") for name in dir(builtins)}
_MOST_ALTERNATIVES = 32  # A value with more sources than this is as good as unknown.

Changes = dict[str, Term | None]


class FileBuilder:
    """What the scopes of one file share."""

    def __init__(self, text: str, tree: ast.Module) -> None:
        self.tree = tree
        self.scopes: list[ScopeBuilder] = []
        self.waiting: deque[Callable[[], None]] = deque()
        self.keys: dict[str, list[int]] = {}
        self.imports: dict[str, None] = {}
        self.stars: list[str] = []
        self.is_script = False
        self.mentions_sparse = "sparse" in text
        self.is_plain: dict[str, bool] = {}  # Whether an attribute has held only dicts and lists.
        self.set_attributes: set[str] = set()
        self._lines = None if text.isascii() else text.split("\n")

    @cached_property
    def uses_jax(self) -> bool:
        """Ask only once all its imports have been read."""
        return any(name.partition(".")[0] == "jax" for name in self.imports)

    def span(self, node: ast.expr) -> Span:
        """Where an expression stands, with columns in characters."""
        line, end_line = node.lineno, node.end_lineno or node.lineno
        offset, end_offset = node.col_offset, node.end_col_offset or 0
        if self._lines is None:
            return line, offset + 1, end_line, end_offset + 1
        column = column_of(self._lines[line - 1], offset)
        return line, column, end_line, column_of(self._lines[end_line - 1], end_offset)


class ScopeBuilder:
    """One scope. Its functions are read after it, so they see its names as they stand last."""

    def __init__(
        self, file: FileBuilder, node: ast.AST, kind: str, name: str, parent: "ScopeBuilder | None"
    ) -> None:
        self.file = file
        self.node = node
        self.kind = kind
        self.name = name
        self.parent = parent
        self.number = len(file.scopes)
        file.scopes.append(self)
        self.body = ScopeBody({}, [], [], [], [], {}, {}, [], [])
        self.names: dict[str, Term] = {}
        self.context: Context = (0, 0)
        self.keys: dict[str, None] = {}
        self.outer_names: set[str] = set()
        self.watched_sets: list[tuple[ast.expr, Term]] = []
        self.watched_calls: list[tuple[str, ast.Call, CallTerm]] = []
        self._trail: Changes = {}
        self._free: dict[str, Term] = {}
        self._assignments: list[Term] = []

    def look_up(self, name: str) -> Term:
        return self.names.get(name) or self._free.get(name) or self._look_outside(name)

    def _look_outside(self, name: str) -> Term:
        owner = self._owner(name)
        if owner is None:
            term: Term = _BUILTINS.get(name) or ("global", name)
        else:
            term = owner.names[name]
            if term[0] != "name" and term[0] != "def":
                owner.body.variables.setdefault(name, term)
                term = ("free", owner.number, name)
        self._free[name] = term
        return term

    def _owner(self, name: str) -> "ScopeBuilder | None":
        scope = self.parent
        while scope is not None and (scope.kind == "class" or name not in scope.names):
            scope = scope.parent
        return scope

    def bind(self, name: str, term: Term) -> None:
        if name not in self._trail:
            self._trail[name] = self.names.get(name)
        self.names[name] = term

    def assign(self, name: str, line: int, term: Term) -> None:
        assigned = variable(name, line, term)
        self._assignments.append(assigned)
        self.bind(name, assigned)
        if name in self.outer_names:
            # The value may be the owner's own, or the one that this scope ends with.
            owner = self._owner(name) or self.file.scopes[0]
            self.body.variables[name] = assigned
            before = owner.body.variables.get(name) or owner.names.get(name) or UNKNOWN
            owner.body.variables[name] = either([before, ("free", self.number, name)])

    def open_branch(self) -> Changes:
        outer, self._trail = self._trail, {}
        return outer

    def close_branch(self, outer: Changes) -> Changes:
        """Undo what was bound since ``open_branch``, and return it."""
        changes: Changes = {}
        for name, before in self._trail.items():
            changes[name] = self.names.get(name)
            if before is None:
                self.names.pop(name, None)
            else:
                self.names[name] = before
        self._trail = outer
        return changes

    def merge(self, branches: list[Changes]) -> None:
        """Continue after one of ``branches`` was taken."""
        for name in {name: None for branch in branches for name in branch}:
            before = self.names.get(name)
            terms = [term for branch in branches if (term := branch.get(name, before))]
            if terms:
                self.bind(name, either(terms))

    def pack(self) -> bytes:
        """The marshalled body, after one item that the reader skips."""
        if self.kind != "function":
            for name, term in self.names.items():
                self.body.variables.setdefault(name, term)
        try:
            return marshal.dumps((None, *self.body))
        except ValueError:  # Too deep. Written in order, each assignment refers to earlier ones.
            with suppress(ValueError):
                return marshal.dumps((self._assignments, *self.body))
        raise RecursionError("one expression is nested too deeply")


def either(terms: Iterable[Term]) -> Term:
    """Any one of ``terms``. Of alternative imports the first is taken, as it is tried first."""
    distinct = list({id(term): term for term in terms}.values())
    if len(distinct) == 1:
        return distinct[0]
    if distinct[0][0] == "name" and all(_is_fallback(term) for term in distinct[1:]):
        return distinct[0]
    return ("either", distinct) if len(distinct) <= _MOST_ALTERNATIVES else UNKNOWN


def _is_fallback(term: Term) -> bool:
    return term[0] == "name" or (term[0] == "var" and term[3] == ("const", None))
