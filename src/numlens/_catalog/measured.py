"""What a GPU did. ``measured.csv`` is the output of ``numlens measure --all --format csv``."""

import csv
from functools import cache
from pathlib import Path

from numlens._catalog.model import Behaviour, Entry
from numlens._catalog.versions import parse_version, show_version


@cache
def measurements() -> dict[str, dict[str, str]]:
    """The rows, by the id of their entry."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return {row["op"]: row for row in csv.DictReader(file)}


def on_a_gpu(entry: Entry, behaviour: Behaviour) -> str | None:
    """What was seen in one of the behaviour's releases, as a clause."""
    if (row := measurements().get(entry.id)) is None:
        return None
    release = parse_version(row["torch_version"])
    if entry.at(release) != behaviour:
        return None
    outcome = "repeated" if row["distinct_results"] == "1" else "varied"
    return f"{outcome} on a GPU with {show_version(release)}"
