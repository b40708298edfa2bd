"""Reading the operations from their TOML files, and looking them up."""

import ast
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from numlens._catalog.model import Behaviour, Entry, Signature
from numlens._catalog.versions import NEWEST, OLDEST, VERIFIED_FROM, parse_version

_FOLDER = os.path.join(os.path.dirname(__file__), "operations")
_PREFIXES = {"nn": "torch.nn", "F": "torch.nn.functional", "Tensor": "torch.Tensor"}
_BRACES = re.compile(r"\{([^{}]*)\}")
_ROW_KEYS = ("varies", "mode", "evidence", "when", "needs")
_LIST_KEYS = ("devices", "presumed_unmet", "also_learned")
_BEFORE_VERIFIED = (VERIFIED_FROM[0], VERIFIED_FROM[1] - 1)


@cache
def operations() -> Mapping[str, Entry]:
    """Every operation, by its id."""
    return {name: _operation(name, entry) for name, entry in _entries().items()}


@cache
def by_call() -> Mapping[str, tuple[Entry, ...]]:
    """The operations that each qualified Python name can stand for."""
    return _index("calls")


@cache
def by_aten() -> Mapping[str, tuple[Entry, ...]]:
    """The operations whose varying work each ATen operator does, by the name in the entry."""
    return _index("aten")


@cache
def packages() -> Mapping[str, str]:
    """The spellings that stand for a package of layers, each with the pattern of its members."""
    entries = operations().values()
    return {name: entry.members for entry in entries if entry.members for name in entry.calls}


@cache
def signatures() -> Mapping[str, Signature]:
    """The parameters of each call for which some entry spells them out."""
    spellings = (call for entry in _entries().values() for call in entry["calls"] if "(" in call)
    return dict(spelled_out(spellings))


def spelled_out(spellings: Iterable[str]) -> Iterator[tuple[str, Signature]]:
    """Each full name in spellings such as ``F.{a,b}(x, n=1)``, with its parameters."""
    for spelling in spellings:
        names, _, parameters = spelling.partition("(")
        signature = _signature(parameters[:-1]) if parameters else Signature()
        yield from ((name, signature) for name in _expand(names))


def find(word: str) -> list[Entry]:
    """The operations that a user may mean: by id, or by the end of a Python or ATen name."""
    word = word.removeprefix("aten::").removeprefix("aten.")
    head, dot, rest = word.partition(".")
    tail = f".{_PREFIXES.get(head, head) if dot else head}{dot}{rest}".lower()
    return [
        operation
        for operation in operations().values()
        if any(f".{name}".lower().endswith(tail) for name in (operation.id, *operation.calls))
    ] or list(by_aten().get(word, ()))


@cache
def _entries() -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    for name in sorted(os.listdir(_FOLDER)):
        if name.endswith(".toml"):
            with open(os.path.join(_FOLDER, name), "rb") as file:
                entries.update(tomllib.load(file))
    return entries


def _index(field: str) -> dict[str, tuple[Entry, ...]]:
    index: dict[str, tuple[Entry, ...]] = {}
    for operation in operations().values():
        for name in getattr(operation, field):
            index[name] = (*index.get(name, ()), operation)
    return index


def _operation(name: str, entry: dict[str, Any]) -> Entry:
    fields = {key: entry[key] for key in entry.keys() - {*_ROW_KEYS, "documented"}}
    fields["calls"] = tuple(n for call in entry["calls"] for n in _expand(call.partition("(")[0]))
    fields["aten"] = tuple(n for pattern in entry.get("aten", ()) for n in _braces(pattern))
    fields |= {key: tuple(entry[key]) for key in _LIST_KEYS if key in entry}
    fields["history"] = tuple(_history(entry))
    return Entry(id=name, **fields)


def _history(entry: dict[str, Any]) -> Iterator[Behaviour]:
    """The entry's rows, each filled in from the entry, after the documented one if there is one."""
    shared = {key: entry[key] for key in _ROW_KEYS if key in entry}
    start = OLDEST if "library" in entry else VERIFIED_FROM
    for number, own in enumerate(entry.get("history", [{}])):
        row = shared | own
        varies = row.get("varies", True)
        behaviour = Behaviour(
            since=parse_version(row["since"]) if "since" in row else start,
            until=parse_version(row["until"]) if "until" in row else NEWEST,
            varies=None if varies == "unsettled" else varies,
            mode=None if row["mode"] == "unverified" else row["mode"],
            evidence=row.get("evidence", "code"),
            when=row.get("when", {}),
            needs=tuple(row.get("needs", ())),
            note=row.get("note", ""),
        )
        if number == 0 and "documented" in entry:
            since = parse_version(entry["documented"])
            yield behaviour._replace(since=since, until=_BEFORE_VERIFIED, evidence="documented")
        yield behaviour


def _expand(pattern: str) -> Iterator[str]:
    for name in _braces(pattern):
        head, dot, rest = name.partition(".")
        yield _PREFIXES.get(head, head) + dot + rest if dot else name


def _braces(pattern: str) -> Iterator[str]:
    """``a{1,2}`` as ``a1`` and ``a2``, as in a shell."""
    match = _BRACES.search(pattern)
    if match is None:
        yield pattern
        return
    for choice in match[1].split(","):
        yield from _braces(pattern[: match.start()] + choice.strip() + pattern[match.end() :])


def _signature(parameters: str) -> Signature:
    groups: list[list[str]] = [[], []]
    group, defaults = groups[0], {}
    for parameter in parameters.split(","):
        name, _, default = parameter.strip().partition("=")
        if name == "*":
            group = groups[1]
            continue
        group.append(name)
        if default:
            defaults[name] = ast.literal_eval(default)
    return Signature(tuple(groups[0]), tuple(groups[1]), defaults)
