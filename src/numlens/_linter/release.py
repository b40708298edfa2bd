"""Which PyTorch release to judge by: the one asked for, the project's pin, or the installed one."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from numlens._catalog import NEWEST, OLDEST, VERIFIED_FROM, Version, nearest, show_version
from numlens._linter.settings import Settings, shown_path

_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
_LISTS = (
    "pyproject.toml",
    "setup.cfg",
    "setup.py",
    "Pipfile",
    "environment.yml",
    "environment.yaml",
)
_LOCKED = re.compile(r'name = "torch"\s+version = "([0-9]{1,3})\.([0-9]{1,3})')
_CLAUSE = r"(===?|~=|<=?|>=?|!=|[=^~]|) *([0-9]{1,3})(?:\.([0-9]{1,3}))?(\.[0-9]+)?[\w.*+]*"
_REQUIREMENT = re.compile(
    r"(?<![\w./-])(?:py)?torch(?:\[[\w, -]*\])? *"
    r"""(?:= *(?:\{ *version *= *)?["']|\(|(?=[=<>~!]))"""
    rf"((?: *{_CLAUSE} *,?)+)",
    re.IGNORECASE,
)
_INSTALLED = re.compile(r"torch-([0-9]+)\.([0-9]+).*\.(dist|egg)-info")
_RELEASES = [(1, minor) for minor in range(14)] + [(2, minor) for minor in range(100)]


class Release(NamedTuple):
    version: Version
    origin: str
    remarks: tuple[str, ...]

    def __str__(self) -> str:
        return f"{show_version(self.version)} ({self.origin})"


def choose(settings: Settings) -> Release:
    wanted, origin = _wanted(settings)
    version, remarks = nearest(wanted), []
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


def _wanted(settings: Settings) -> tuple[Version, str]:
    if settings.torch_version is not None:
        return settings.torch_version, settings.torch_version_from
    installed = next(_installed(settings.root), None)
    ranges = list(_pins(settings.root))
    for allowed, path in ranges:
        if len(allowed) == 1:
            return allowed[0], f"pinned in {shown_path(path)}"
    for allowed, path in ranges:
        if installed not in allowed:
            known = [version for version in allowed if version <= NEWEST]
            return max(known, default=allowed[0]), f"the newest that {shown_path(path)} allows"
    return (installed, "installed") if installed else (NEWEST, "the newest known")


def _pins(root: str) -> Iterator[tuple[list[Version], str]]:
    """The releases that each file of requirements allows. They are read as text, never run."""
    lists = [
        name
        for name in _names(root)
        if re.fullmatch(r"(requirements|constraints).*\.(txt|in)", name)
    ]
    lists.sort(key=len)
    lists += [
        os.path.join("requirements", name) for name in _names(os.path.join(root, "requirements"))
    ]
    for name in (*_LOCKS, _LISTS[0], *lists, *_LISTS[1:]):
        text = _text(path := os.path.join(root, name))
        if name in _LOCKS:
            found = [(int(major), int(minor)) for major, minor in _LOCKED.findall(text)]
            yield from [([max(found)], path)] if found else ()
        elif match := _REQUIREMENT.search(re.sub(r"#.*", "", text)):
            clauses = re.findall(_CLAUSE, match[1])
            allowed = [v for v in _RELEASES if all(_allows(v, *clause) for clause in clauses)]
            yield from [(allowed, path)] if allowed else ()


def _allows(version: Version, operator: str, major: str, minor: str, patch: str) -> bool:
    bound = (int(major), int(minor or 0))
    same_series = version[0] == bound[0] and version >= bound
    match operator:
        case ">" | ">=":
            return version >= bound
        case "<":
            return version < bound or (version == bound and patch not in ("", ".0"))
        case "<=":
            return version <= bound
        case "!=":
            return True
        case "^":
            return same_series
        case "~=" if not patch:
            return same_series
    return version == bound if minor else same_series


def _installed(root: str) -> Iterator[Version]:
    """From the metadata of the active environment, the project's own, or numlens's."""
    folders = []
    for prefix in (os.environ.get("VIRTUAL_ENV"), os.path.join(root, ".venv")):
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


def _text(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                data = file.read(8 << 20)
            is_wide = data.startswith(
                (b"\xff\xfe", b"\xfe\xff")
            )  # As PowerShell writes pip freeze.
            return data.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    return ""
