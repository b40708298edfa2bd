"""Which files to lint. A file that is named is always taken; a folder is searched."""

import os
from collections.abc import Iterator, Sequence
from functools import cache

from numlens._errors import NumlensError
from numlens._lint.config import Settings, shown_path, upwards
from numlens._lint.ignores import (
    Patterns,
    excluding,
    read_ignore_file,
    reason_to_skip,
    tracked_files,
)
from numlens._report import Failure

_SUFFIXES = (".py", ".ipynb")
_NEVER = frozenset(
    [".git", ".hg", ".svn", ".tox", ".nox", ".eggs", ".venv", ".ipynb_checkpoints", "__pycache__"]
    + ["__pypackages__", "node_modules", "site-packages", "dist-packages"]
)
_ENVIRONMENT_MARKS = frozenset(["pyvenv.cfg", "conda-meta"])


class Discovery:
    """The files in ``paths``, the unreadable folders, and what was skipped and why."""

    def __init__(self, paths: Sequence[str], settings: Settings) -> None:
        self.files: list[str] = []
        self.failures: list[Failure] = []
        self.skipped: list[tuple[str, str]] = []
        self._root = settings.root
        self._is_tracked_only = settings.tracked
        self._tracked = cache(tracked_files)
        self._excludes = [
            excluding(base, [_anchored(p, base) for b, p in settings.exclude if b == base])
            for base in dict.fromkeys(base for base, _ in settings.exclude)
        ]
        found: dict[str, str] = {}
        for path in map(os.path.abspath, paths):
            for file, identity in self._within(path):
                if identity not in found or file == identity:  # The file, rather than a link to it.
                    found[identity] = file
        self.files = sorted(map(shown_path, found.values()))
        taken = set(self.files)
        self.skipped = [(name, reason) for name, reason in self.skipped if name not in taken]

    def _within(self, path: str) -> Iterator[tuple[str, str]]:
        """Each file, with its real path."""
        if not os.path.isdir(path):
            yield path, os.path.realpath(path)
            return
        before = len(self.skipped)
        if not self._is_tracked_only:
            yield from self._not_ignored(path)
        elif self._tracked(path) is None:
            raise NumlensError(
                f"cannot tell which files in {shown_path(path)} are tracked: git is missing, or "
                "it is not in a repository. Leave out --tracked."
            )
        if self._is_tracked_only or any(why != "exclude" for _, why in self.skipped[before:]):
            yield from self._in_the_index(path)

    def _in_the_index(self, folder: str) -> Iterator[tuple[str, str]]:
        """Git never ignores a file that it tracks."""
        for file in self._tracked(folder) or ():
            is_source = file.lower().endswith(_SUFFIXES) and os.path.isfile(file)
            is_own = _NEVER.isdisjoint(file.removeprefix(folder).split(os.sep))
            if is_source and is_own and not reason_to_skip(self._excludes, file):
                yield file, os.path.realpath(file)

    def _not_ignored(self, path: str) -> Iterator[tuple[str, str]]:
        inherited = self._inherited(path)
        # To name a folder is to want it, even if something above it says to pass it over.
        is_ignored = any(reason_to_skip(inherited, each + os.sep) for each in upwards(path))
        waiting = [(path, [] if is_ignored else inherited)]
        while waiting:
            folder, ignores = waiting.pop()
            entries = self._entries(folder)
            names = {entry.name for entry in entries}
            if folder != path and names & _ENVIRONMENT_MARKS:
                self.skipped.append((shown_path(folder), "a virtual environment"))
                continue
            if ".gitignore" in names:
                ignores = ignores + read_ignore_file(folder, ".gitignore")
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

    def _wanted(self, path: str, ignores: list[Patterns]) -> bool:
        reason = reason_to_skip(self._excludes, path) or reason_to_skip(ignores, path)
        if reason:
            self.skipped.append((shown_path(path), reason))
        return not reason

    def _inherited(self, path: str) -> list[Patterns]:
        """The ignore files above a folder, up to its repository or else its project."""
        above = list(upwards(path))
        tops = [folder for folder in above if os.path.exists(os.path.join(folder, ".git"))]
        top = tops[0] if tops else self._root if self._root in above else path
        found = read_ignore_file(top, os.path.join(".git", "info", "exclude"))
        for folder in reversed(above[1 : above.index(top) + 1]):
            found += read_ignore_file(folder, ".gitignore")
        return found


def _anchored(pattern: str, base: str) -> str:
    """A pattern that a shell has completed, as ``./old`` or an absolute path, in Git's form."""
    for start in (base.rstrip(os.sep) + os.sep, "./"):
        if pattern.startswith(start):
            return "/" + pattern.removeprefix(start)
    return pattern
