"""The user's choices about how a module is written."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Options:
    name: str | None = None
    shapes: bool = False
    lines: bool = False
    literal: bool = False
    derivative_rules: bool = True
