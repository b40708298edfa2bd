"""Which PyTorch releases a project's files of requirements allow. They are read, and never run."""

import ast
import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from numlens._catalog import Version
from numlens._source import reading
from numlens._source.text import decode_text

T = TypeVar("T")

LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")

# A lock file runs to megabytes, which tomllib would take a second to parse.
_LOCKED = re.compile(rb'name = "torch"\s+version = "([0-9]{1,3})\.([0-9]{1,3})')
_REQUIREMENT = re.compile(
    r"(?<![\w./-])(?:pytorch(?:-[cg]pu)?|torch)(?:\[[\w, -]*\])?\s*\(?"
    r"""(?P<versions>[=<>~!]+\s*v?[0-9][^;"')\]]*)\)?\s*(?:;(?P<marker>.*))?""",
    re.IGNORECASE,
)
_CONDA_WITH_A_SPACE = re.compile(r"(pytorch(?:-[cg]pu)?) +(?=[0-9])")
_WHEEL = re.compile(
    r"(?<![\w.-])torch-(?P<version>[0-9]+\.[0-9]+)\S*\.whl\S*\s*(?:;(?P<marker>.*))?"
)
_INCLUDE = re.compile(r"(?m)^[ \t]*(?:- +)?(?:-[rc]|--requirement|--constraint)[ =]*([^\s#]+)")
_BUILD_BLOCK = re.compile(r"(?m)^setup_requires\s*=.*(\n[ \t].*)*")
_NAMES = ("torch", "pytorch", "pytorch-gpu", "pytorch-cpu")
# Keys and keywords that say nothing of what the project runs with, and those that say it last.
_SKIPPED = frozenset(
    ["build-system", "setup_requires", "build-dependencies", "host-dependencies", "cibuildwheel"]
    + ["extra-build-dependencies", "build-constraint-dependencies", "description"]
)
_OPTIONAL = re.compile(r"optional-.*|dependency-groups|extras.*|group|feature|dev.*")
_COMMENT_OR_OPTION = re.compile(r"(?<!\.whl)#.*|\s--?[a-z].*")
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


def included_by(path: str, data: bytes) -> list[str]:
    """The files that a list of requirements takes in with ``-r`` or ``-c``."""
    letters = data.replace(b"\0", b"")  # Decoding is slow to start, and most files include none.
    may_include = b"-r" in letters or b"-c" in letters
    names = _INCLUDE.findall(decode_text(data) or "") if may_include else []
    return [os.path.normpath(os.path.join(os.path.dirname(path), name)) for name in names]


def _requirements(path: str, data: bytes) -> Iterator[_Requirement]:
    if path.endswith((".toml", "Pipfile")):
        yield from _in_toml(tomllib.loads(data.decode("utf-8-sig")))
    elif path.endswith("Pipfile.lock"):
        yield from _in_toml(json.loads(data))
    elif path.endswith(".py"):
        yield from _in_setup(reading.parse(reading.decode(path, data)))
    elif (text := decode_text(data)) is not None:
        yield from _in_text(_BUILD_BLOCK.sub("", text))
    else:
        raise ValueError("it is not text")


def _in_setup(node: ast.AST) -> Iterator[_Requirement]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield from _in_text(node.value)
    children = [(_name_of(child), child) for child in ast.iter_child_nodes(node)]
    for child in _in_order(children):
        yield from _in_setup(child)


def _name_of(node: ast.AST) -> str:
    match node:
        case ast.keyword(arg=str(name)) | ast.Assign(targets=[ast.Name(id=name)]):
            return name.lower()
    return ""


def _in_order(named: Iterable[tuple[str, T]]) -> list[T]:
    """What the project always needs, then what is optional, and nothing that only builds it."""
    kept = [(name, item) for name, item in named if name not in _SKIPPED]
    return [item for _, item in sorted(kept, key=lambda pair: bool(_OPTIONAL.fullmatch(pair[0])))]


def _in_text(text: str) -> Iterator[_Requirement]:
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        line = _CONDA_WITH_A_SPACE.sub(r"\1=", _COMMENT_OR_OPTION.sub("", line))
        if match := _WHEEL.search(line):
            yield _Requirement(f"=={match['version']}.*", match["marker"] or "")
        elif match := _REQUIREMENT.search(line):
            yield _Requirement(match["versions"], match["marker"] or "")


def _in_toml(value: object, key: str = "") -> Iterator[_Requirement]:
    """Requirements in strings, and in tables by name, as Poetry, Pipenv and Pixi write them."""
    is_torch = key.lower() in _NAMES
    match value:
        case str(versions) if is_torch and re.match(r"[=<>~!^\s]*[0-9]", versions):
            yield _Requirement(versions)
        case str(text):
            yield from _in_text(text)
        case {"version": str(versions), **rest} if is_torch and versions != "*":
            markers = [str(rest.get("markers", "")), _python_marker(str(rest.get("python", "")))]
            yield _Requirement(versions, " and ".join(f"({each})" for each in markers if each))
        case dict():
            for name, item in _in_order((name, (name, item)) for name, item in value.items()):
                yield from _in_toml(item, name)
        case list():
            for item in value:
                yield from _in_toml(item, key)


def _python_marker(versions: str) -> str:
    """Poetry's ``python = "<3.9"`` as a marker."""
    bounds = re.findall(r"([<>]=?|\^)\s*([0-9.]+)", versions)
    return " and ".join(f'python_version {sign.replace("^", ">=")} "{n}"' for sign, n in bounds)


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
