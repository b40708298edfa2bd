"""Which PyTorch release to judge by: the one asked for, the project's pin, or the installed one."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from numlens._catalog import NEWEST, OLDEST, VERIFIED_FROM, Version, nearest, show_version
from numlens._errors import NumlensError
from numlens._lint import requirements
from numlens._lint.cache import Cache, digest
from numlens._lint.config import Settings, shown_path
from numlens._phrases import first_line

_LISTS = re.compile(r"(requirements|constraints).*\.(txt|in)")
_OTHER_FILES = ("setup.cfg", "setup.py", "Pipfile.lock", "Pipfile", "pixi.toml")
_CONDA_FILES = re.compile(r"(env|environment|conda)([-_.].*)?\.ya?ml")
_MOST_BYTES = 8 << 20  # Of one file. The largest lock files have a few megabytes.
_INSTALLED = re.compile(r"torch-([0-9]+)\.([0-9]+).*\.(dist|egg)-info")


class Release(NamedTuple):
    """A release that the catalog covers, why it was chosen, and what the user should know."""

    version: Version
    origin: str
    remarks: tuple[str, ...]

    def __str__(self) -> str:
        return f"{show_version(self.version)} ({self.origin})"


def choose(settings: Settings) -> Release:
    wanted, origin, remarks = _wanted(settings)
    version = nearest(wanted)
    if version != wanted:
        remarks.append(
            f"torch {show_version(wanted)} ({origin}) is outside the releases that numlens knows, "
            f"{show_version(OLDEST)} to {show_version(NEWEST)}, so it uses {show_version(version)}."
        )
        origin = f"the nearest to {show_version(wanted)}"
    if version < VERIFIED_FROM:
        remarks.append(
            f"for releases before {show_version(VERIFIED_FROM)}, numlens knows only the operations "
            "that PyTorch's documentation lists, and has not verified them."
        )
    return Release(version, origin, tuple(remarks))


def _wanted(settings: Settings) -> tuple[Version, str, list[str]]:
    """The release, where it comes from, and remarks on the files that could not be read."""
    if settings.torch_version is not None:
        return settings.torch_version, settings.torch_version_from, []
    cache = Cache[list[Version] | str]("requirements", enabled=not settings.no_cache)
    ranges, remarks = {}, []
    for path in _files_of_requirements(settings.root):
        allowed = _allowed_by(path, cache)
        if isinstance(allowed, str):
            remarks.append(f"cannot tell which torch {shown_path(path)} requires: {allowed}.")
        elif len(allowed) == 1:
            return allowed[0], f"pinned in {shown_path(path)}", remarks
        elif allowed:
            ranges[path] = allowed
    installed = next(_installed(settings.root), None)
    for path, allowed in ranges.items():
        if installed not in allowed:
            newest = max((version for version in allowed if version <= NEWEST), default=allowed[0])
            return newest, f"the newest that {shown_path(path)} allows", remarks
    return (installed, "installed", remarks) if installed else (NEWEST, "the newest known", remarks)


def _files_of_requirements(root: str) -> list[str]:
    """Those that exist, the most binding first."""
    lists = sorted(filter(_LISTS.fullmatch, _names(root)), key=len)
    folder = os.path.join(root, "requirements")
    lists += [os.path.join(folder, name) for name in _names(folder)]
    conda = sorted(filter(_CONDA_FILES.fullmatch, _names(root)), key=len)
    names = (*requirements.LOCKS, "pyproject.toml", *lists, *_OTHER_FILES, *conda)
    found: dict[str, None] = {}
    waiting = [os.path.join(root, name) for name in reversed(names)]
    while waiting:
        if (path := waiting.pop()) not in found and os.path.isfile(path):
            found[path] = None
            if path.endswith((".txt", ".in", ".yml", ".yaml")):
                with suppress(OSError), open(path, "rb") as file:
                    waiting += reversed(requirements.included_by(path, file.read(_MOST_BYTES)))
    return list(found)


def _allowed_by(path: str, cache: Cache[list[Version] | str]) -> list[Version] | str:
    """The releases that a file allows, or why that is not known.

    This is cached because the libraries that read such files take longer to load than a small
    project takes to lint. Markers depend on the interpreter, so that is part of the key.
    """
    try:
        with open(path, "rb") as file:
            data = file.read(_MOST_BYTES)
    except OSError as error:
        return error.strerror or str(error)
    key = digest(os.fsencode(sys.executable) + data)
    if (allowed := cache.get(path, key)) is None:
        try:
            allowed = requirements.allowed_releases(path, data)
        except (ValueError, KeyError, RecursionError, NumlensError) as error:
            allowed = first_line(error)
        cache.put(path, key, allowed)
    return allowed


def _installed(root: str) -> Iterator[Version]:
    """From the metadata of the active environment, the project's own, or numlens's."""
    folders = []
    active = map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX"))
    own = (os.path.join(root, ".venv"), os.path.join(root, ".pixi", "envs", "default"))
    for prefix in (*active, *own):
        if prefix:
            library = os.path.join(prefix, "lib")
            folders += [os.path.join(library, name, "site-packages") for name in _names(library)]
            folders.append(os.path.join(prefix, "Lib", "site-packages"))
    for folder in (*folders, *sys.path):
        for name in _names(folder):
            if match := _INSTALLED.fullmatch(name):
                yield int(match[1]), int(match[2])


def _names(folder: str) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(folder))
    return []
