"""The rule codes, each with its page. ``lint``, ``trace`` and ``replay`` report under them."""

import os
import tomllib
from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple


class Rule(NamedTuple):
    """A kind of finding. ``bad`` is a script that has it, and ``good`` is that script cured."""

    code: str
    name: str
    summary: str
    why: str
    cure: str
    bad: str = ""
    good: str = ""
    torch_version: str | None = None  # The release that the examples need, if not the newest.
    group: Literal["data", "fixed", ""] = (
        ""  # Where ``lint`` shows it, if not by the mode's effect.
    )


@cache
def rules() -> Mapping[str, Rule]:
    """Every rule, by its code."""
    with open(os.path.join(os.path.dirname(__file__), "rules.toml"), "rb") as file:
        return {code: Rule(code, **page) for code, page in tomllib.load(file).items()}
