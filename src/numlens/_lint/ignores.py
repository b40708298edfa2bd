"""Patterns as in ``.gitignore``, and the files that git tracks in spite of them."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from numlens._lint.config import shown_path


class Patterns(NamedTuple):
    """``verdict`` is None for a path that none of them names. A folder's path ends in a slash."""

    base: str
    verdict: Callable[[str], bool | None]
    reason: str


class _IgnoreLine(NamedTuple):
    ignores: bool
    is_for_folders: bool
    slashes: int | None  # In the paths that it can name; None with ``**``.
    is_anchored: bool
    matches: Callable[[str], object]


def reason_to_skip(patterns: list[Patterns], path: str) -> str | None:
    for base, verdict, reason in reversed(patterns):
        is_inside = path.startswith(base) and path != base
        if is_inside and (ignored := verdict(path[len(base) :])) is not None:
            return reason if ignored else None
    return None


def excluding(base: str, lines: list[str]) -> Patterns:
    """The ``exclude`` setting, in which a folder also stands for all that is in it."""
    compiled = [(line, matches) for line in lines for matches in _compiled(line.removeprefix("!"))]

    def verdict(path: str) -> bool | None:
        return next((line[0] != "!" for line, matches in compiled[::-1] if matches(path)), None)

    return Patterns(os.path.join(base, ""), verdict, "exclude")


def read_ignore_file(folder: str, name: str) -> list[Patterns]:
    """As in git, a line speaks of a file or a folder itself, and the last one that does wins."""
    path, lines = os.path.join(folder, name), []
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                lines = [each for line in file.read().split("\n") for each in _ignore_line(line)]

    def verdict(path: str) -> bool | None:
        path = path.replace(os.sep, "/")
        return next((line.ignores for line in reversed(lines) if _names(line, path)), None)

    return [Patterns(os.path.join(folder, ""), verdict, shown_path(path))] if lines else []


def tracked_files(folder: str) -> list[str] | None:
    """The files in git's index below a folder; None without git, or outside a repository."""
    import subprocess  # Slow to import, and most runs do not ask.

    # A repository's settings may name a monitor, which git would run.
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z"]
    try:
        listed = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    names = filter(None, os.fsdecode(listed).split("\0"))
    return [os.path.normpath(os.path.join(folder, name)) for name in names]


def _ignore_line(line: str) -> Iterator[_IgnoreLine]:
    line = line if line.endswith("\\ ") else line.rstrip()
    pattern = line.removeprefix("!").removesuffix("/")
    slashes = None if "**" in pattern else pattern.removeprefix("/").count("/")
    for matches in _compiled(pattern):
        yield _IgnoreLine(line[0] != "!", line.endswith("/"), slashes, "/" in pattern, matches)


def _names(line: _IgnoreLine, path: str) -> bool:
    if line.is_for_folders and not path.endswith("/"):
        return False
    path = path.removesuffix("/") if line.is_anchored else os.path.basename(path.removesuffix("/"))
    return line.slashes in (None, path.count("/")) and bool(line.matches(path))


def _compiled(pattern: str) -> list[Callable[[str], object]]:
    """The test for one pattern; none for a comment or a broken pattern, which git passes over."""
    if not pattern or pattern.startswith("#"):
        return []
    from pathspec import GitIgnoreSpec  # Slow to import, and many projects have no patterns.

    with suppress(ValueError, re.error), warnings.catch_warnings(action="ignore"):
        return [GitIgnoreSpec.from_lines([pattern.replace("[:digit:]", "0-9")]).match_file]
    return []
