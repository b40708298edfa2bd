"""The files of one run as modules and scopes, and the imports that join them."""

import gc
import marshal
import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple

from numlens._linter.source import locate
from numlens._linter.summary.terms import CALLS, Body, Context, Header, Span, Summary, Term
from numlens._report import Note

# Known by their public names, even while their own source is being linted.
_LIBRARIES = frozenset(["torch", "numpy", "jax", *sys.stdlib_module_names])
_MOST_UNPACKED = 32 << 20  # Unpacked, they take about eight times as much.
_TEST_FILE = re.compile(r"(^|[/\\])(test_[^/\\]*|[^/\\]*_test\.py|conftest\.py)$")


class Module:
    """One file."""

    def __init__(self, project: "Project", path: str, summary: Summary) -> None:
        self.project = project
        self.path = path
        self.summary = summary
        stem = os.path.splitext(os.path.abspath(path))[0]
        self.folder, last = os.path.split(stem)
        self.stem = self.folder if last == "__init__" else stem
        self._scopes: dict[int, Scope] = {}
        self._by_owner: dict[str, dict[Scope | None, list[Scope]]] = {}

    def scope(self, number: int = 0) -> "Scope":
        if number not in self._scopes:
            self._scopes[number] = Scope(self, number, Header(*self.summary.scopes[number]))
        return self._scopes[number]

    def all_scopes(self) -> list["Scope"]:
        return [self.scope(number) for number in range(len(self.summary.scopes))]

    def having(self, key: str) -> list["Scope"]:
        return [self.scope(number) for number in self.summary.keys.get(key, ())]

    def having_in(self, key: str, owner: "Scope | None") -> list["Scope"]:
        """The scopes with ``key`` that stand in one class, or in none."""
        if key not in self._by_owner:
            groups = self._by_owner[key] = {}
            for scope in self.having(key):
                groups.setdefault(scope.owner, []).append(scope)
        return self._by_owner[key].get(owner, [])

    @cached_property
    def libraries(self) -> frozenset[str]:
        """The top-level packages that it imports."""
        return frozenset(name.partition(".")[0] for name in self.summary.imports)

    @cached_property
    def uses_torch(self) -> bool:
        return any("torch" in name or name in ("lightning", "e3nn") for name in self.libraries)

    def note(self, line: int, message: str) -> Note:
        cell, line = locate(self.summary.cells, line)
        return Note(message=message, path=self.path, line=line, cell=cell)


class Scope:
    """A module's top level, a class or a function. Its body is unpacked when first needed."""

    def __init__(self, module: Module, number: int, header: Header) -> None:
        self.module = module
        self.number = number
        self.kind, self.name, self._parent, self.line, self._packed = header
        self.known: dict[object, Any] = {}  # What the model has worked out so far.

    @cached_property
    def body(self) -> Body:
        self.module.project.unpacked.append(self)
        self.module.project.unpacked_bytes += len(self._packed)
        return Body(*marshal.loads(self._packed)[1:])

    @property
    def parent(self) -> "Scope | None":
        return None if self._parent < 0 else self.module.scope(self._parent)

    @cached_property
    def owner(self) -> "Scope | None":
        """The class in which it stands, at any depth."""
        parent = self.parent
        return parent if parent is None or parent.kind == "class" else parent.owner

    @property
    def is_method(self) -> bool:
        return self.kind == "function" and self.owner is not None and self.owner is self.parent

    @property
    def is_private(self) -> bool:
        """Whether all its callers are likely to be in view."""
        nested = self.parent is not None and self.parent.kind == "function"
        return nested or (self.name.startswith("_") and not self.name.endswith("__"))

    @cached_property
    def is_test(self) -> bool:
        if self.parent is None:
            return bool(_TEST_FILE.search(self.module.path))
        return self.name.startswith(("test_", "assert_")) or self.parent.is_test

    @property
    def title(self) -> str:
        return f"{self.owner.name}.{self.name}" if self.owner and self.is_method else self.name

    def calls(self) -> Iterator["Call"]:
        return (Call(self, term) for terms in self.body.calls.values() for term in terms)


class Call(NamedTuple):
    """A call in the source."""

    scope: Scope
    term: Term

    @property
    def span(self) -> Span:
        span: Span = self.term[4]
        return span

    @property
    def context(self) -> Context:
        context: Context = self.term[5]
        return context


class Project:
    """All the modules, and which scopes have each key of the summaries' indexes."""

    def __init__(self, summaries: Iterable[tuple[str, Summary]]) -> None:
        self.modules = [Module(self, path, summary) for path, summary in summaries]
        self.unpacked: list[Scope] = []
        self.unpacked_bytes = 0
        self._by_stem = {module.stem: module for module in self.modules}
        self._by_key: dict[str, list[Module]] = {}
        self._roots: dict[str, list[str]] = {}
        for module in self.modules:
            for key in module.summary.keys:
                self._by_key.setdefault(key, []).append(module)
            self._add_roots(module.stem)
        self.find = cache(self._find)
        self.imports = cache(self._imports)

    def make_room(self) -> None:
        """Between questions, forget what was unpacked and worked out, if that is much."""
        if self.unpacked_bytes > _MOST_UNPACKED:
            for scope in self.unpacked:
                del scope.body
                scope.known = {}
            for module in self.modules:
                module.scope().known = {}
            self.unpacked, self.unpacked_bytes = [], 0
            gc.collect(0)

    def _add_roots(self, stem: str) -> None:
        """Any folder that is not a package may be on ``sys.path``."""
        folder, name = os.path.split(stem)
        while name and folder not in self._roots.setdefault(name, []):
            self._roots[name].append(folder)
            folder, name = os.path.split(folder)

    def is_packaged(self, module: Module) -> bool:
        return module.folder in self._by_stem

    def modules_having(self, key: str) -> list[Module]:
        return self._by_key.get(key, [])

    def having(self, key: str) -> Iterator[Scope]:
        return (scope for module in self.modules_having(key) for scope in module.having(key))

    def all_keys(self) -> Iterable[str]:
        return self._by_key.keys()

    def calls_of(self, words: Iterable[str]) -> Iterator[Call]:
        """Every call whose callee ends in one of ``words``."""
        for word in sorted(words):
            for scope in self.having(CALLS.format(word)):
                yield from (Call(scope, term) for term in scope.body.calls[word])

    def _find(self, folder: str, dotted: str) -> tuple[Module, list[str]] | None:
        """The module that an import in ``folder`` reaches, and the attributes after it."""
        parts = dotted.lstrip(".").split(".")
        if dotted.startswith("."):
            for _ in range(len(dotted) - len(dotted.lstrip(".")) - 1):
                folder = os.path.dirname(folder)
            return self._below(folder, parts if parts[0] else [], 0)
        if parts[0] in _LIBRARIES:
            return None
        roots = self._roots.get(parts[0], ())
        usable = [root for root in roots if root not in self._by_stem]
        near = [
            root for root in usable if (folder + os.sep).startswith(root.rstrip(os.sep) + os.sep)
        ]
        for root in sorted(near, key=len, reverse=True) or (usable if len(usable) == 1 else ()):
            if found := self._below(root, parts, 1):
                return found
        return self._below(folder, parts, 1) if folder in roots else None

    def _below(self, root: str, parts: list[str], least: int) -> tuple[Module, list[str]] | None:
        for length in range(len(parts), least - 1, -1):
            if module := self._by_stem.get(os.sep.join([root, *parts[:length]])):
                return module, parts[length:]
        return None

    def _imports(self, module: Module) -> list[Module]:
        """The project's modules that ``module`` imports itself."""
        found = (self.find(module.folder, name) for name in module.summary.imports)
        return list(dict.fromkeys(pair[0] for pair in found if pair))

    def reached_from(self, modules: Iterable[Module]) -> set[Module]:
        """The modules, and all that importing them imports."""
        reached = set(modules)
        waiting = list(reached)
        while waiting:
            fresh = set(self.imports(waiting.pop())) - reached
            reached |= fresh
            waiting += fresh
        return reached
