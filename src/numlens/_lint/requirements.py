"""Which PyTorch releases a project's files of requirements allow. They are read, and never run."""

import ast
import os
import re
import tomllib
from collections.abc import Iterator
from typing import NamedTuple

from numlens._catalog import Version
from numlens._source import reading
from numlens._source.text import decode_text

LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")

# A lock file runs to megabytes, which tomllib would take a second to parse.
_LOCKED = re.compile(rb'name = "torch"\s+version = "([0-9]{1,3})\.([0-9]{1,3})')
_REQUIREMENT = re.compile(
    r"(?<![\w./-])(?:py)?torch(?:\[[\w, -]*\])?\s*\(?"
    r"""(?P<versions>[=<>~!]+\s*v?[0-9][^;"')\]]*)\)?\s*(?:;(?P<marker>.*))?""",
    re.IGNORECASE,
)
_COMMENT_OR_OPTION = re.compile(r"#.*|\s--?[a-z].*")
# The spellings of conda and Poetry, each with that of PEP 440.
_DIALECTS = (
    (r"\+[\w.]+|(?<=[0-9*])=.*|^\*$", ""),  # A build, or any version.
    (r"\^\s*([0-9]+)([0-9.]*)", r">=\1\2,==\1.*"),
    (r"^[~=]?\s*([0-9]+(\.[0-9]+)?)[\w.*]*$", r"==\1.*"),
    (r"(?<=[0-9*])\s+(?=[<>!=])", ","),
    (r"([<>]=?\s*[0-9.]+)\.\*", r"\1"),
)
_RELEASES = [(1, minor) for minor in range(14)] + [(2, minor) for minor in range(100)]
_PATCHES = range(3)  # No release of PyTorch has had more.


class _Requirement(NamedTuple):
    versions: str
    marker: str = ""


def allowed_releases(path: str, data: bytes) -> list[Version]:
    """What the first requirement of torch that applies to this machine allows; none if none does.

    Raises ``ValueError`` if the file, or that requirement, makes no sense.
    """
    if os.path.basename(path) in LOCKS:
        return sorted((int(major), int(minor)) for major, minor in _LOCKED.findall(data))[-1:]
    for versions, marker in _requirements(path, data):
        if not marker.strip() or _applies(marker):
            alternatives = re.split(r"\|+", versions)
            return sorted({release for each in alternatives for release in _allowed(each)})
    return []


def _requirements(path: str, data: bytes) -> Iterator[_Requirement]:
    if path.endswith((".toml", "Pipfile")):
        yield from _in_toml(tomllib.loads(data.decode("utf-8-sig")))
    elif path.endswith(".py"):
        nodes = ast.walk(reading.parse(reading.decode(path, data)))
        constants = [node for node in nodes if isinstance(node, ast.Constant)]
        for node in sorted(constants, key=lambda node: (node.lineno, node.col_offset)):
            yield from _in_text(node.value) if isinstance(node.value, str) else ()
    elif (text := decode_text(data)) is not None:
        yield from _in_text(text)
    else:
        raise ValueError("it is not text")


def _in_text(text: str) -> Iterator[_Requirement]:
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        if match := _REQUIREMENT.search(_COMMENT_OR_OPTION.sub("", line)):
            yield _Requirement(match["versions"], match["marker"] or "")


def _in_toml(value: object, key: str = "") -> Iterator[_Requirement]:
    """Requirements in strings, and in tables by name, as Poetry, Pipenv and Pixi write them."""
    is_torch = key.lower() in ("torch", "pytorch")
    match value:
        case str(versions) if is_torch and re.match(r"[=<>~!^\s]*[0-9]", versions):
            yield _Requirement(versions)
        case str(text):
            yield from _in_text(text)
        case {"version": str(versions), **rest} if is_torch and versions != "*":
            yield _Requirement(versions, str(rest.get("markers", "")))
        case dict():
            for name, item in value.items():
                yield from _in_toml(item, name)
        case list():
            for item in value:
                yield from _in_toml(item, key)


def _applies(marker: str) -> bool:
    from packaging.markers import Marker  # Slow to import, and seldom needed.

    return Marker(marker).evaluate()


def _allowed(versions: str) -> Iterator[Version]:
    """The minor releases of which some patch is allowed."""
    from packaging.specifiers import SpecifierSet  # Slow to import.

    for dialect, standard in _DIALECTS:
        versions = re.sub(dialect, standard, versions.strip())
    specifiers = SpecifierSet(versions, prereleases=True)
    named = [specifier.version.removesuffix(".*") for specifier in specifiers]
    for major, minor in _RELEASES:
        series = f"{major}.{minor}."
        candidates = [f"{series}{patch}" for patch in _PATCHES]
        candidates += [version for version in named if version.startswith(series)]
        if any(map(specifiers.contains, candidates)):
            yield major, minor
