"""What is non-deterministic, as data: the operations, and the rules under which they are reported.

``operations/*.toml`` holds one entry an operation; ``operations/README.md`` explains the fields.
"""

from numlens._catalog.loader import by_aten, by_call, find, operations, packages, signatures
from numlens._catalog.model import Behaviour, Entry, Signature
from numlens._catalog.rules import Rule, rules
from numlens._catalog.versions import (
    NEWEST,
    OLDEST,
    VERIFIED_FROM,
    Version,
    nearest,
    parse_version,
    show_version,
)

__all__ = [
    "NEWEST",
    "OLDEST",
    "VERIFIED_FROM",
    "Behaviour",
    "Entry",
    "Rule",
    "Signature",
    "Version",
    "by_aten",
    "by_call",
    "find",
    "nearest",
    "operations",
    "packages",
    "parse_version",
    "rules",
    "show_version",
    "signatures",
]
