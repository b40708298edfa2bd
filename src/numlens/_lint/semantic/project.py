"""The files of one run as modules and scopes, and the imports that join them."""

import marshal
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from numlens._catalog.finding import Note
from numlens._lint import conventions
from numlens._lint.semantic.views import CallSite, Indexing, PlacedExpression, Store
from numlens._lint.summary.terms import (
    AT_UPDATES,
    CALLS,
    LIBRARY_STORES,
    MENTIONS,
    STORES,
    USES,
    ScopeBody,
    ScopeHeader,
    Span,
    Summary,
    UseRecord,
)
from numlens._source import Location
from numlens._source.reading import locate

# Known by their public names, even while their own source is being linted.
_LIBRARIES = frozenset(["torch", "numpy", "jax", *sys.stdlib_module_names])


class SourceModule:
    """One file."""

    def __init__(self, project: "Project", path: str, summary: Summary) -> None:
        self.project = project
        self.path = path
        self.summary = summary
        stem = os.path.splitext(os.path.abspath(path))[0]
        self.folder, last = os.path.split(stem)
        self.stem = self.folder if last == "__init__" else stem
        self._scopes: dict[int, LexicalScope] = {}
        self._by_owner: dict[str, dict[LexicalScope | None, list[LexicalScope]]] = {}

    def scope(self, number: int = 0) -> "LexicalScope":
        if number not in self._scopes:
            self._scopes[number] = LexicalScope(self, number, self.summary.scopes[number])
        return self._scopes[number]

    def all_scopes(self) -> list["LexicalScope"]:
        return [self.scope(number) for number in range(len(self.summary.scopes))]

    def scopes_with(self, key: str) -> list["LexicalScope"]:
        return [self.scope(number) for number in self.summary.keys.get(key, ())]

    def scopes_with_in(self, key: str, owner: "LexicalScope | None") -> list["LexicalScope"]:
        """The scopes with ``key`` that stand in one class, or in none."""
        if key not in self._by_owner:
            groups = self._by_owner[key] = {}
            for scope in self.scopes_with(key):
                groups.setdefault(scope.owner, []).append(scope)
        return self._by_owner[key].get(owner, [])

    @cached_property
    def libraries(self) -> frozenset[str]:
        """The top-level packages that it imports."""
        return frozenset(name.partition(".")[0] for name in self.summary.imports)

    @cached_property
    def uses_torch(self) -> bool:
        return any(map(conventions.is_built_on_torch, self.libraries))

    @cached_property
    def definitions(self) -> frozenset[str]:
        """The names of its top-level functions and classes."""
        return frozenset(name for _, name, parent, _, _ in self.summary.scopes if parent == 0)

    @property
    def is_script(self) -> bool:
        """Whether it shows that it is run: it is a notebook, or has a main guard or call."""
        return self.summary.is_script or self.path.endswith("__main__.py")

    def calls_of(self, word: str) -> list[CallSite]:
        """Every call in the file whose callee ends in ``word``."""
        scopes = self.scopes_with(CALLS.format(word))
        return [call for scope in scopes for call in scope.calls_of(word)]

    def location(self, span: Span) -> Location:
        first, column, last, end_column = span
        cell, line = locate(self.summary.cells, first)
        return Location(self.path, line, column, line + last - first, end_column, cell)

    def note(self, line: int, message: str) -> Note:
        cell, line = locate(self.summary.cells, line)
        return Note(message=message, path=self.path, line=line, cell=cell)


class LexicalScope:
    """A module's top level, a class or a function. Its body is unpacked when first needed."""

    def __init__(self, module: SourceModule, number: int, header: ScopeHeader) -> None:
        self.module = module
        self.number = number
        self.kind, self.name, self._parent, self.line, self._packed = header

    @cached_property
    def body(self) -> ScopeBody:
        self.module.project.unpacked.append(self)
        self.module.project.unpacked_bytes += len(self._packed)
        return ScopeBody(*marshal.loads(self._packed)[1:])

    @property
    def parent(self) -> "LexicalScope | None":
        return None if self._parent < 0 else self.module.scope(self._parent)

    @cached_property
    def owner(self) -> "LexicalScope | None":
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
        return nested or conventions.is_private(self.name)

    @cached_property
    def is_test(self) -> bool:
        if self.parent is None:
            return conventions.is_test_file(self.module.path)
        return conventions.is_test(self.name) or self.parent.is_test

    @property
    def title(self) -> str:
        return f"{self.owner.name}.{self.name}" if self.owner and self.is_method else self.name

    @property
    def is_decorated(self) -> bool:
        return bool(self.body.decorators)

    def has_decorator(self, names: Iterable[str]) -> bool:
        return any(name in self.body.decorators for name in names)

    def defines(self, name: str) -> bool:
        """Whether a module or a class binds ``name`` itself."""
        return name in self.body.variables

    def bases(self) -> list[PlacedExpression]:
        return [PlacedExpression(self, term, span) for term, span in self.body.bases]

    def calls(self) -> Iterator[CallSite]:
        return (CallSite(self, term) for terms in self.body.calls.values() for term in terms)

    def called_words(self) -> Iterable[str]:
        return self.body.calls

    def calls_of(self, word: str) -> list[CallSite]:
        return [CallSite(self, term) for term in self.body.calls.get(word, ())]

    def calls_in_class(self, word: str) -> list[CallSite]:
        """Of a class: the calls of ``word`` in its methods."""
        scopes = self.module.scopes_with_in(CALLS.format(word), self)
        return [call for scope in scopes for call in scope.calls_of(word)]

    def stores(self) -> Iterator[Store]:
        return (store for name in self.body.stores for store in self.stores_of(name))

    def stores_of(self, name: str) -> list[Store]:
        return [Store(self, name, record) for record in self.body.stores.get(name, ())]

    def indexings(self) -> Iterator[Indexing]:
        """Its subscripts, but for those that are plainly not of a tensor by a tensor."""
        return (Indexing(self, record) for record in self.body.subscripts)


class Imported(NamedTuple):
    """The module that a dotted name reaches, and the attributes after it."""

    module: SourceModule
    attributes: list[str]


class Project:
    """All the modules, and which scopes have each key of the summaries' indexes.

    Findings are wanted in the *judged* modules: all of them, or only the one at ``focus``.
    """

    def __init__(self, summaries: Iterable[tuple[str, Summary]], focus: str | None = None) -> None:
        self.modules = [SourceModule(self, path, summary) for path, summary in summaries]
        self.focus = focus
        self._in_focus = [module for module in self.modules if module.path == focus]
        self.unpacked: list[LexicalScope] = []
        self.unpacked_bytes = 0
        self._by_stem = {module.stem: module for module in self.modules}
        self._by_key: dict[str, list[SourceModule]] = {}
        self._roots: dict[str, list[str]] = {}
        for module in self.modules:
            for key in module.summary.keys:
                self._by_key.setdefault(key, []).append(module)
            self._add_roots(module.stem)
        self.find = cache(self._find)
        self.imports = cache(self._imports)

    def forget_bodies(self) -> None:
        """Drop every unpacked body. Each is unpacked again when it is next needed."""
        for scope in self.unpacked:
            del scope.body
        self.unpacked, self.unpacked_bytes = [], 0

    def _add_roots(self, stem: str) -> None:
        """Any folder that is not a package may be on ``sys.path``."""
        folder, name = os.path.split(stem)
        while name and folder not in self._roots.setdefault(name, []):
            self._roots[name].append(folder)
            folder, name = os.path.split(folder)

    @cached_property
    def libraries(self) -> frozenset[str]:
        """The top-level packages that any module imports."""
        return frozenset().union(*(module.libraries for module in self.modules))

    def package_of(self, module: SourceModule) -> str | None:
        """The folder of the outermost package that it is in."""
        packages = self._packages_around(module)
        return packages[-1].stem if packages else None

    def _packages_around(self, module: SourceModule) -> list[SourceModule]:
        folder, packages = module.folder, []
        while (package := self._by_stem.get(folder)) and package.folder == folder:
            packages.append(package)
            folder, name = os.path.split(folder)
            if not name:
                break
        return packages

    @property
    def judged_modules(self) -> list[SourceModule]:
        return self.modules if self.focus is None else self._in_focus

    def is_judged(self, module: SourceModule) -> bool:
        return self.focus is None or module.path == self.focus

    def judged_scopes_with(self, key: str) -> Iterator[LexicalScope]:
        modules = self.modules_with(key) if self.focus is None else self.judged_modules
        return (scope for module in modules for scope in module.scopes_with(key))

    def judged_scopes_calling(self, words: Iterable[str]) -> Iterator[LexicalScope]:
        return (s for word in sorted(words) for s in self.judged_scopes_with(CALLS.format(word)))

    def judged_calls_of(self, words: Iterable[str]) -> Iterator[CallSite]:
        for word in sorted(words):
            for scope in self.judged_scopes_with(CALLS.format(word)):
                yield from scope.calls_of(word)

    def shadows(self, library: str) -> bool:
        """Whether a top-level module of the project has the name of ``library``."""
        roots = (root for root in self._roots.get(library, ()) if root not in self._by_stem)
        return any(os.path.join(root, library) in self._by_stem for root in roots)

    def modules_with(self, key: str) -> list[SourceModule]:
        return self._by_key.get(key, [])

    def scopes_with(self, key: str) -> Iterator[LexicalScope]:
        return (scope for module in self.modules_with(key) for scope in module.scopes_with(key))

    def called_words(self) -> Iterator[str]:
        """The last word of every callee."""
        ending = CALLS.format("")
        return (key.removesuffix(ending) for key in self._by_key if key.endswith(ending))

    def is_mentioned(self, word: str) -> bool:
        """Whether some code uses an import or a definition of this name other than to call it."""
        return MENTIONS.format(word) in self._by_key

    def calls_of(self, words: Iterable[str]) -> Iterator[CallSite]:
        """Every call whose callee ends in one of ``words``."""
        for word in sorted(words):
            for scope in self.scopes_with(CALLS.format(word)):
                yield from scope.calls_of(word)

    def calls_near_indexed_updates(self) -> Iterator[CallSite]:
        """Every call in a scope that has JAX's ``x.at[index]``."""
        return (call for scope in self.judged_scopes_with(AT_UPDATES) for call in scope.calls())

    def stores_of(self, name: str) -> Iterator[Store]:
        """Every assignment to an attribute or an environment variable called ``name``."""
        for scope in self.scopes_with(STORES.format(name)):
            yield from scope.stores_of(name)

    def stores_on_imports(self) -> Iterator[Store]:
        for scope in self.judged_scopes_with(LIBRARY_STORES):
            yield from (store for store in scope.stores() if store.owner.is_imported)

    def ordered_listings(self) -> Iterator[tuple[CallSite, bool]]:
        """Calls named as listings whose order matters, and whether ``sorted`` can wrap each."""
        for scope, use in self._uses():
            if use[0] == "listing":
                _, call, may_wrap = use
                yield CallSite(scope, call), may_wrap

    def ordered_sets(self) -> Iterator[PlacedExpression]:
        """What may be a set, at the place where an order that matters is taken from it."""
        for scope, use in self._uses():
            if use[0] == "set":
                _, term, span = use
                yield PlacedExpression(scope, term, span)

    def unwritten_allocations(self) -> Iterator[tuple[CallSite, int]]:
        """Calls named as allocations that nothing fills, each with the line that reads it, or 0."""
        for scope, use in self._uses():
            if use[0] == "memory":
                _, call, line = use
                yield CallSite(scope, call), line

    def computed_hashes(self) -> Iterator[CallSite]:
        """The calls of ``hash`` whose values go into arithmetic."""
        return (CallSite(scope, use[1]) for scope, use in self._uses() if use[0] == "hash")

    def _uses(self) -> Iterator[tuple[LexicalScope, UseRecord]]:
        return ((scope, use) for scope in self.judged_scopes_with(USES) for use in scope.body.uses)

    def _find(self, folder: str, dotted: str) -> Imported | None:
        """What an import in ``folder`` reaches in the project."""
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

    def _below(self, root: str, parts: list[str], least: int) -> Imported | None:
        for length in range(len(parts), least - 1, -1):
            if module := self._by_stem.get(os.sep.join([root, *parts[:length]])):
                return Imported(module, parts[length:])
        return None

    def _imports(self, module: SourceModule) -> list[SourceModule]:
        """The project's modules that run as ``module`` is imported: also its own package."""
        found = (self.find(module.folder, name) for name in module.summary.imports)
        around = [package for package in self._packages_around(module)[:2] if package is not module]
        return list(dict.fromkeys([*(each.module for each in found if each), *around]))
