"""The settings of a run: ``[tool.numlens]`` in ``pyproject.toml``, under the caller's own."""

import os
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from numlens import _catalog
from numlens._catalog.finding import Finding
from numlens._errors import NumlensError
from numlens._phrases import did_you_mean
from numlens._report import FORMATS

DEVICES = ("any", "cpu", "cuda", "rocm", "mps")
CONFIDENCES = ("possible", "certain")
MODES = ("off", "warn", "on")


class Settings(NamedTuple):
    root: str
    """The project's folder: the one with the settings, or else the nearest that looks like one."""
    file: str | None = None
    torch_version: _catalog.Version | None = None
    torch_version_from: str = ""
    device: str = "any"
    deterministic: str = "off"
    select: tuple[str, ...] = ("ND",)
    ignore: tuple[str, ...] = ()
    exclude: tuple[tuple[str, str], ...] = ()
    """Each pattern, after the folder that it is relative to."""
    tracked: bool = False
    min_confidence: str = "possible"
    baseline: str | None = None
    no_cache: bool = False
    format: str = "text"
    statistics: bool = False
    verbose: bool = False

    def selects(self, code: str) -> bool:
        """The longer prefix wins, and ``ignore`` wins a tie."""
        selected, ignored = (
            max((len(prefix) for prefix in prefixes if code.startswith(prefix)), default=0)
            for prefixes in (self.select, self.ignore)
        )
        return selected > ignored

    def shows(self, finding: Finding) -> bool:
        return self.min_confidence in ("possible", finding.confidence) and self.selects(
            finding.code
        )


def load(paths: Sequence[str], given: Mapping[str, object]) -> Settings:
    """The settings for ``paths``. ``given`` has the caller's, by key, with None for the rest."""
    folder = _common_folder(paths)
    file, table = _nearest_table(folder) or _nearest_table(os.getcwd()) or (None, {})
    root = os.path.dirname(file) if file else _project_root(folder)
    shown = file and shown_path(file)
    stored = dict(_checked(table, f"{shown}: [tool.numlens] "))
    own = dict(_checked({key: value for key, value in given.items() if value is not None}, ""))
    values = stored | own
    if "select" not in own:  # Choosing rules for one run starts from a clean slate, as in Ruff.
        values["ignore"] = stored.get("ignore", ()) + own.get("ignore", ())
    else:
        values["ignore"] = own.get("ignore", ())
    values["exclude"] = tuple(
        (base, pattern)
        for base, source in ((root, stored), (os.getcwd(), own))
        for pattern in source.get("exclude", ())
    )
    if "baseline" in stored and "baseline" not in own:
        values["baseline"] = shown_path(os.path.join(root, stored["baseline"]))
    origin = "as asked" if "torch_version" in own else f"from [tool.numlens] in {shown}"
    return Settings(root, shown, torch_version_from=origin, **values)


def shown_path(path: str) -> str:
    """Relative to the current folder where it lies below it, and else absolute."""
    path, here = os.path.abspath(path), os.getcwd()
    return "." if path == here else path.removeprefix(here.rstrip(os.sep) + os.sep)


def upwards(folder: str) -> Iterator[str]:
    """The folder, and each one above it."""
    while True:
        yield folder
        folder, name = os.path.split(folder)
        if not name:
            return


def _read_toml(path: str) -> dict[str, object]:
    try:
        with open(path, "rb") as file:
            return tomllib.loads(file.read().decode("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise NumlensError(f"cannot read {shown_path(path)}: {error}.") from error


def _common_folder(paths: Sequence[str]) -> str:
    folders = [p if os.path.isdir(p) else os.path.dirname(p) for p in map(os.path.abspath, paths)]
    try:
        return os.path.commonpath(folders)
    except ValueError:  # None, or on several drives.
        return os.getcwd()


def _nearest_table(start: str) -> tuple[str, dict[str, object]] | None:
    for folder in upwards(start):
        if os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
            tools = _read_toml(path).get("tool")
            if isinstance(tools, dict) and "numlens" in tools:
                if not isinstance(tools["numlens"], dict):
                    raise NumlensError(f"{shown_path(path)}: tool.numlens must be a table.")
                return path, tools["numlens"]
    return None


def _project_root(start: str) -> str:
    marks = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", ".git")
    for folder in upwards(start):
        if any(os.path.exists(os.path.join(folder, mark)) for mark in marks):
            return folder
    return os.getcwd() if os.getcwd() in upwards(start) else start


def _checked(table: Mapping[str, object], where: str) -> Iterator[tuple[str, Any]]:
    """Each setting's field and value, whose type depends on the field."""
    for key, value in table.items():
        if key not in _READERS:
            hint = did_you_mean(key, _READERS) or f" The keys are {', '.join(_READERS)}."
            raise NumlensError(f"{where}has no key {key!r}.{hint}")
        try:
            yield key.replace("-", "_"), _READERS[key](value)
        except NumlensError as error:
            raise NumlensError(f"{where}{key}: {error}") from None


def _text(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise NumlensError(f"{value!r} is not a string. Put it in quotes.")
    return value


def _texts(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return tuple(map(_text, items))


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise NumlensError(f"{value!r} is not true or false.")
    return value


def _choice(choices: Sequence[str]) -> Callable[[object], str]:
    def read(value: object) -> str:
        if not isinstance(value, str) or value not in choices:
            raise NumlensError(f"{value!r} is not one of {', '.join(choices)}.")
        return value

    return read


def _mode(value: object) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else _choice(MODES)(value)


def _codes(value: object) -> tuple[str, ...]:
    """Codes, their prefixes and rules' names, as prefixes."""
    names = {rule.name: code for code, rule in _catalog.rules().items()} | {"all": "ND"}
    prefixes = []
    for word in [word for text in _texts(value) for word in text.replace(",", " ").split()]:
        prefix = names.get(word.lower()) or word.upper().rstrip("X")
        if not prefix.startswith("ND") or not any(c.startswith(prefix) for c in _catalog.rules()):
            hint = did_you_mean(word, [*names, *_catalog.rules()]) or " numlens rule lists them."
            raise NumlensError(f"no rule's code starts with {word!r}.{hint}")
        prefixes.append(prefix)
    return tuple(prefixes)


_READERS: dict[str, Callable[[object], object]] = {
    "torch-version": lambda value: _catalog.parse_version(_text(value)),
    "device": _choice(DEVICES),
    "deterministic": _mode,
    "select": _codes,
    "ignore": _codes,
    "exclude": _texts,
    "tracked": _flag,
    "min-confidence": _choice(CONFIDENCES),
    "baseline": _text,
    "no-cache": _flag,
    "format": _choice(FORMATS),
    "statistics": _flag,
    "verbose": _flag,
}
