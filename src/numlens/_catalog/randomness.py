"""The calls that seed a generator, draw from a global one, or bring their own."""

import os
import tomllib
from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple

from numlens._catalog.loader import spelled_out
from numlens._catalog.model import Signature, Test

GeneratorName = Literal["torch", "numpy", "random"]


class RandomCall(NamedTuple):
    """One table of ``randomness.toml``, whose opening comment explains the fields."""

    role: Literal["seeds", "draws", "own"]
    calls: Mapping[str, Signature]
    methods: Mapping[str, Signature]
    seeded_by: Mapping[str, Signature]
    generators: tuple[GeneratorName, ...] = ()
    when: Mapping[str, Test] = {}
    of: str = ".*"
    seeded_on: str = ""
    builds: bool = False
    runs_later: bool = False
    doubt: str = ""
    cure: str = "Pass it a seed."


@cache
def random_calls() -> list[RandomCall]:
    with open(os.path.join(os.path.dirname(__file__), "randomness.toml"), "rb") as file:
        tables = tomllib.load(file).values()
    for table in tables:
        for key in ("calls", "methods", "seeded_by"):
            table[key] = dict(spelled_out(table.get(key, ())))
        table["generators"] = tuple(table.get("generators", ()))
    return [RandomCall(**table) for table in tables]
