"""Which of the catalog's entries a user means: by name, or by a report's findings."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

from numlens._catalog import Entry, by_aten, find, operations
from numlens._catalog.report import JSON_VERSION
from numlens._errors import NumlensError
from numlens._phrases import did_you_mean


def by_names(names: Iterable[str]) -> list[Entry]:
    """The entries for ids, Python names or ATen names. An unknown name is a ``NumlensError``."""
    chosen = []
    for name in names:
        if not (found := _find(name)):
            known = [*operations(), *_spellings()]
            advice = did_you_mean(name, known) or " `numlens rule` lists them."
            raise NumlensError(f"the catalog has no operation {name}.{advice}")
        chosen += found
    return chosen


def by_report(path: Path) -> list[Entry]:
    """The operations in a report that has the ``json`` format. ``-`` is standard input."""
    try:
        data = json.loads(sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes())
        if data["version"] > JSON_VERSION:
            raise NumlensError(f"cannot read {path}: a newer numlens wrote it. Update numlens.")
        named = {(f["op"], f["code"]): None for f in data["findings"] if f["op"] is not None}
        found = [(_find(op), code) for op, code in named if code.startswith("ND1")]
    except OSError as error:
        raise NumlensError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise NumlensError(
            f"cannot read {path}: it is not a report. Make one with numlens lint --format json."
        ) from None
    # One name can stand for several entries, of which the code tells some apart.
    chosen = []
    for entries, code in found:
        chosen += [entry for entry in entries if entry.code == code] or entries
    return chosen


def _find(name: str) -> list[Entry]:
    """A library's wrapper is measured by the PyTorch operations that do its work."""
    found = find(name)
    if any(entry.library == "torch" for entry in found):
        return [entry for entry in found if entry.library == "torch"]
    kernels = [by_aten()[kernel] for entry in found for kernel in entry.aten]
    inner = [e for entries in kernels for e in entries if e.library == "torch"]
    return [entry for entry in inner if entry.phase == "forward"] or found


def _spellings() -> list[str]:
    return [name.rpartition(".")[2] for entry in operations().values() for name in entry.calls]
