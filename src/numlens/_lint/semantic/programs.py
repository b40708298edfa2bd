"""The programs in a project, and which of them may run a piece of code.

A program is a script with all that it imports, or a worker that a script spawns. Code that no
script reaches belongs to a library: its package, or else the file that imports it. A seed or a
setting covers only the programs that run it.

Functions are followed by their names alone, since to resolve every call would take too long.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from numlens._lint import conventions
from numlens._lint.semantic.model import Model
from numlens._lint.semantic.project import LexicalScope, SourceModule
from numlens._lint.semantic.values import Definition
from numlens._lint.semantic.views import CallSite, Occurrence
from numlens._lint.summary.terms import CALLS, EXTENDS, MENTIONS

ProgramSet = int
"""One bit for each program."""

_MOST_SCOPES = 60  # That one search visits. Beyond them, every importer may run the code.
# Each function that starts a fresh interpreter, with the position and name of what that runs.
_SPAWNERS = {
    "torch.multiprocessing.spawn": (0, "fn"),
    "torch.multiprocessing.spawn.spawn": (0, "fn"),
    "torch.multiprocessing.start_processes": (0, "fn"),
}
_START_METHOD_SETTERS = ("set_start_method", "get_context")


class EntryPoint(NamedTuple):
    """Where a program that is run starts: a script's top level, or a worker's function."""

    scope: LexicalScope
    spawned_at: CallSite | None = None


class Programs:
    """Finds the programs as it is made, and follows calls when asked."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._project = model.project
        self._count = 0
        self._entries: dict[ProgramSet, EntryPoint] = {}
        self._own: dict[LexicalScope, ProgramSet] = {}
        self._starting_in: dict[SourceModule, ProgramSet] = {}
        self._imported = {
            other for m in self._project.modules for other in self._project.imports(m)
        }
        self._importing = dict.fromkeys(self._project.modules, 0)
        self._running: dict[LexicalScope, ProgramSet] = {}
        self._users: dict[LexicalScope, tuple[list[LexicalScope], ProgramSet]] = {}
        self.libraries = self.tests = 0
        self._find_roots()
        self._find_workers()

    def entry_points(self, programs: ProgramSet | None = None) -> dict[ProgramSet, EntryPoint]:
        """Of all the scripts and workers, or of those among ``programs``."""
        if programs is None:
            return self._entries
        return {bit: self._entries[bit] for bit in members(programs & ~self.libraries)}

    def is_entry_point(self, scope: LexicalScope) -> bool:
        return scope in self._own

    def starting_in(self, module: SourceModule) -> ProgramSet:
        """The script that ``module`` is, and the workers that it defines."""
        return self._starting_in.get(module, 0)

    def started_by(self, module: SourceModule) -> ProgramSet:
        """The program that runs ``module`` as its script, if there is one."""
        return self._own.get(module.scope(), 0)

    def importing(self, module: SourceModule) -> ProgramSet:
        return self._importing[module]

    def running(self, code: Occurrence) -> ProgramSet:
        """The programs that may run it. None runs a function that nothing uses."""
        if code.in_main_guard and code.scope.parent is None:
            return self.started_by(code.scope.module)
        return self.running_scope(code.scope)

    def running_any(self, places: Iterable[Occurrence]) -> ProgramSet:
        programs = 0
        for code in places:
            if self._importing[code.scope.module] & ~programs:
                programs |= self.running(code)
        return programs

    @cached_property
    def training(self) -> ProgramSet:
        """Those that train a model."""
        return self.running_any(self._project.calls_of(conventions.TRAINING_CALLS))

    @cached_property
    def differentiating_inputs(self) -> ProgramSet:
        """Those that may take gradients of data, as for forces."""
        named = self._project.calls_of(["grad", "requires_grad_", "jacobian"])
        calls = [call for call in named if not any(t.function for t in self._model.targets(call))]
        stores = self._project.stores_of("requires_grad")
        wanted = [store for store in stores if store.value.is_written_as(True)]
        programs = 0
        for code in (*calls, *wanted):
            is_of_weights = code.in_loop and code.scope.calls_of("parameters")
            programs |= 0 if is_of_weights else self._importing[code.scope.module]
        return programs

    def responsible(self, code: Occurrence) -> ProgramSet:
        """The programs that must each seed or set what it needs: scripts, or else its library."""
        module = code.scope.module
        importing, own = self._importing[module], self.started_by(module)
        if module.scope().is_test:
            return own or importing
        run = self.running(code) & ~self.libraries & ~self.tests
        return run or own or importing & self.libraries or importing & ~self.tests or importing

    def running_scope(self, start: LexicalScope) -> ProgramSet:
        if start not in self._running:
            self._running[start] = self._search(start) & self._importing[start.module]
        return self._running[start]

    def _search(self, start: LexicalScope) -> ProgramSet:
        wanted, found = self._importing[start.module], 0
        waiting, seen = [start], {start}
        while waiting and wanted & ~found:
            if len(seen) > _MOST_SCOPES:
                return wanted
            scope = waiting.pop()
            if scope not in self._users:
                self._users[scope] = self._find_users(scope)
            users, programs = self._users[scope]
            found |= programs
            if scope is not start and not scope.is_test:  # A library's user may call it.
                found |= self._importing[scope.module] & self.libraries
            waiting += (user for user in users if user not in seen)
            seen.update(users)
        return found

    def _find_users(self, scope: LexicalScope) -> tuple[list[LexicalScope], ProgramSet]:
        """The scopes that may run it, and the programs that do so directly."""
        module, parent = scope.module, scope.parent
        if parent is None:
            return [], self._importing[module]
        if scope.is_test:
            return [], self._importing[module] & self.tests
        programs = self._own.get(scope, 0)
        if not programs and (parent.kind != "module" or scope.name == "<lambda>"):
            return [parent], 0
        users: list[LexicalScope] = []
        searched = self._project if module in self._imported else module
        for key in (CALLS,) if programs else (CALLS, MENTIONS, EXTENDS):
            for user in searched.scopes_with(key.format(scope.name)):
                if len(users) > _MOST_SCOPES:
                    return [], self._importing[module]
                if not self._may_mean(user, scope):
                    continue
                if user.parent is None and _only_as_a_script(user, scope.name):
                    programs |= self.started_by(user.module)
                else:
                    users.append(user)
        is_unused = not users and not programs
        if is_unused and (scope.is_decorated or conventions.is_entry_point(scope.name)):
            return [], self._importing[module]  # A registry or an installed command runs it.
        return users, programs

    def _may_mean(self, user: LexicalScope, scope: LexicalScope) -> bool:
        """Whether the name of ``scope``, where ``user`` has it, may stand for ``scope``."""
        if user.module is scope.module:
            return True
        if not self._importing[user.module] & self._importing[scope.module]:
            return False
        if scope.name not in user.module.definitions:
            return True
        return any(call.calls_an_import for call in user.calls_of(scope.name))

    def _add(self, entry: EntryPoint | None) -> ProgramSet:
        bit, self._count = 1 << self._count, self._count + 1
        if entry is None:
            self.libraries |= bit
        else:
            self._entries[bit] = entry
            self._own[entry.scope] = bit
            self._starting_in[entry.scope.module] = self.starting_in(entry.scope.module) | bit
        return bit

    def _find_roots(self) -> None:
        project = self._project
        packages: dict[str, ProgramSet] = {}
        for module in project.modules:
            package, top = project.package_of(module), module.scope()
            is_root = module not in self._imported
            if top.is_test or module.is_script or (is_root and _acts(module, bool(package))):
                self._importing[module] = bit = self._add(EntryPoint(top))
                self.tests |= bit if top.is_test else 0
            elif package:
                packages[package] = packages.get(package) or self._add(None)
                self._importing[module] = packages[package]
            elif is_root:
                self._importing[module] = self._add(None)
        self._spread([module for module, programs in self._importing.items() if programs])
        for module in project.modules:
            if not self._importing[module] & ~self.tests and not module.scope().is_test:
                self._importing[module] |= self._add(None)
                self._spread([module])

    def _spread(self, modules: list[SourceModule]) -> None:
        """Give each module the programs of those that import it."""
        importing, waiting = self._importing, dict.fromkeys(modules)
        while waiting:
            current, waiting = waiting, {}
            for module in current:
                programs = importing[module]
                for other in self._project.imports(module):
                    if programs & ~importing[other]:
                        importing[other] |= programs
                        waiting[other] = None

    def _find_workers(self) -> None:
        """A worker imports what its script does, but runs nothing under the main guard."""
        for call, function in list(self._spawned()):
            scripts = self._importing[call.scope.module] & ~self.libraries & ~self.tests
            if scripts and function not in self._own:
                bit = self._add(EntryPoint(function, call))
                for module, programs in self._importing.items():
                    self._importing[module] |= bit if programs & scripts else 0

    def _spawned(self) -> Iterator[tuple[CallSite, LexicalScope]]:
        words = {name.rpartition(".")[2] for name in _SPAWNERS}
        for call in self._project.calls_of({*words, "Process"}):
            arguments = self._model.arguments(call)
            places = [_SPAWNERS[t.name] for t in self._model.targets(call) if t.name in _SPAWNERS]
            if call.word == "Process" and self._chooses_to_spawn(call.scope.module):
                places = [(1, "target")]
            if places and arguments.at(None, "start_method").literal != "fork":
                for option in arguments.at(*places[0]).options:
                    if isinstance(option, Definition) and option.scope.kind == "function":
                        yield call, option.scope

    def _chooses_to_spawn(self, module: SourceModule) -> bool:
        calls = [call for word in _START_METHOD_SETTERS for call in module.calls_of(word)]
        methods = [self._model.arguments(call).at(0, "method").literal for call in calls]
        return "spawn" in methods or "forkserver" in methods


def members(programs: ProgramSet) -> Iterator[ProgramSet]:
    """Each program of a set."""
    while programs:
        yield (lowest := programs & -programs)
        programs ^= lowest


def _acts(module: SourceModule, is_packaged: bool) -> bool:
    """Whether a file without a main guard shows that it is a script."""
    words = module.scope().body.calls
    return any(conventions.belongs_in_a_script(word, is_packaged) for word in words)


def _only_as_a_script(top: LexicalScope, name: str) -> bool:
    """Whether a file's top level uses ``name`` only under its main guard."""
    if not top.module.is_script:
        return False
    calls = top.calls_of(name)
    return all(call.in_main_guard for call in calls) if calls else conventions.is_entry_point(name)
