"""Which files to lint. A file that is named is always taken; a folder is searched."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from numlens._lint.config import Settings, shown_path, upwards
from numlens._report import Failure

_SUFFIXES = (".py", ".ipynb")
_NEVER = frozenset(
    [".git", ".hg", ".svn", ".tox", ".nox", ".eggs", ".venv", ".ipynb_checkpoints", "__pycache__"]
    + ["__pypackages__", "node_modules", "site-packages", "dist-packages"]
)
_ENVIRONMENT_MARKS = frozenset(["pyvenv.cfg", "conda-meta"])


class _Patterns(NamedTuple):
    """Patterns as in ``.gitignore``. ``verdict`` is None for a path that none of them names."""

    base: str
    verdict: Callable[[str], bool | None]
    reason: str


class Discovery:
    """The files in ``paths``, the unreadable folders, and what was skipped and why."""

    def __init__(self, paths: Sequence[str], settings: Settings) -> None:
        self.files: list[str] = []
        self.failures: list[Failure] = []
        self.skipped: list[tuple[str, str]] = []
        self._root = settings.root
        self._excludes = [
            _patterns(
                base, [_anchored(p, base) for b, p in settings.exclude if b == base], "exclude"
            )
            for base in dict.fromkeys(base for base, _ in settings.exclude)
        ]
        found: dict[str, str] = {}
        for path in map(os.path.abspath, paths):
            for file, identity in self._within(path):
                if identity not in found or file == identity:  # The file, rather than a link to it.
                    found[identity] = file
        self.files = sorted(map(shown_path, found.values()))

    def _within(self, path: str) -> Iterator[tuple[str, str]]:
        if not os.path.isdir(path):
            yield path, os.path.realpath(path)
            return
        inherited = self._inherited(path)
        # To name a folder is to want it, even if something above it says to pass it over.
        waiting = [(path, [] if _reason(inherited, path + os.sep) else inherited)]
        while waiting:
            folder, ignores = waiting.pop()
            entries = self._entries(folder)
            names = {entry.name for entry in entries}
            if folder != path and names & _ENVIRONMENT_MARKS:
                self.skipped.append((shown_path(folder), "a virtual environment"))
                continue
            if ".gitignore" in names:
                ignores = ignores + _read(folder, ".gitignore")
            real = os.path.realpath(folder)
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in _NEVER and self._wanted(entry.path + os.sep, ignores):
                        waiting.append((entry.path, ignores))
                elif entry.name.lower().endswith(_SUFFIXES) and self._wanted(entry.path, ignores):
                    own = os.path.join(real, entry.name)
                    yield entry.path, os.path.realpath(own) if entry.is_symlink() else own

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                return sorted(entries, key=lambda entry: entry.name)
        except OSError as error:
            message = f"cannot list it: {error.strerror}."
            self.failures.append(Failure(path=shown_path(folder), message=message))
            return []

    def _wanted(self, path: str, ignores: list[_Patterns]) -> bool:
        reason = _reason(self._excludes, path) or _reason(ignores, path)
        if reason:
            self.skipped.append((shown_path(path), reason))
        return not reason

    def _inherited(self, path: str) -> list[_Patterns]:
        """The ignore files above a folder, up to its repository or else its project."""
        above = list(upwards(path))
        tops = [folder for folder in above if os.path.exists(os.path.join(folder, ".git"))]
        top = tops[0] if tops else self._root if self._root in above else path
        found = _read(top, os.path.join(".git", "info", "exclude"))
        for folder in reversed(above[1 : above.index(top) + 1]):
            found += _read(folder, ".gitignore")
        return found


def _reason(patterns: list[_Patterns], path: str) -> str | None:
    for base, verdict, reason in reversed(patterns):
        if path.startswith(base) and (ignored := verdict(path[len(base) :])) is not None:
            return reason if ignored else None
    return None


def _read(folder: str, name: str) -> list[_Patterns]:
    path = os.path.join(folder, name)
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                lines = [line for line in file.read().split("\n") if line and line[0] != "#"]
            return [_patterns(folder, lines, shown_path(path))] if lines else []
    return []


def _anchored(pattern: str, base: str) -> str:
    """A pattern that a shell has completed, as ``./old`` or an absolute path, in Git's form."""
    for start in (base.rstrip(os.sep) + os.sep, "./"):
        if pattern.startswith(start):
            return "/" + pattern.removeprefix(start)
    return pattern


def _patterns(base: str, lines: list[str], reason: str) -> _Patterns:
    from pathspec import GitIgnoreSpec  # Slow to import, and many projects have no patterns.

    compiled = list(GitIgnoreSpec.from_lines([]).patterns)
    for line in lines:
        with suppress(ValueError, re.error):  # Git, too, passes over a broken pattern.
            compiled += GitIgnoreSpec.from_lines([line]).patterns
    spec = GitIgnoreSpec(compiled)
    return _Patterns(
        base.rstrip(os.sep) + os.sep, lambda path: spec.check_file(path).include, reason
    )
