"""The catalog's entries, typed. ``operations/README.md`` says what each field means."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from numlens._catalog.versions import NEWEST, OLDEST, Version, show_version

Evidence = Literal["observed", "code", "documented"]
DeterministicMode = Literal["fixed", "raises", "unaffected"]
Phase = Literal["forward", "backward", "both"]
Test = bool | str | list[str]

NEEDS = {
    "float": "the values are floating-point",
    "repeats": "an index repeats",
    "differing": "the written values differ",
    "float32": "the values are float32",
    "threads": "the input is large enough for several threads",
    "one-dimensional": "the scan covers the whole tensor",
    "long": "it has thousands of elements",
    "uncoalesced": "the tensor stores several values for one element",
    "rank-3": "the input has three or more dimensions",
    "rank-4": "the input has four or more dimensions",
    "ties": "values are tied",
    "sparse": "an operand is sparse",
    "quantized": "the tensor is quantized",
    "unwritten": "the memory is read before it is written",
    "kernel": "the kernel in question is picked",
    "tiles": "the configurations split a sum differently",
    "duplicates": "an edge is listed three times or more",
    "indexed": "it is called with indices",
    "learned": "the image is a tensor that needs a gradient",
}
TESTS = {
    "given": "is given",
    "absent": "is not given",
    "tensor": "is a tensor",
    "not-one": "is not 1",
    "several": "has several items",
    "length-2": "has 2 items",
    "length-4": "has 4 items",
    "length-6": "has 6 items",
}


class Signature(NamedTuple):
    """As much of a call's parameters as conditions need. A method's first one is its tensor."""

    positional: tuple[str, ...] = ()
    keyword_only: tuple[str, ...] = ()
    defaults: Mapping[str, object] = {}


class Behaviour(NamedTuple):
    """What an operation does in the releases ``since`` to ``until``, both included."""

    since: Version
    until: Version
    varies: bool | None  # None: not settled.
    mode: DeterministicMode | None  # Under deterministic mode. None: not verified.
    evidence: Evidence
    when: Mapping[str, Test]
    needs: tuple[str, ...]
    note: str

    @property
    def releases(self) -> str:
        """The range in words."""
        first, last = show_version(self.since), show_version(self.until)
        if first == last:
            return first
        if self.until == NEWEST:
            return "all releases" if self.since == OLDEST else f"from {first}"
        return f"{first} to {last}"

    @property
    def conditions(self) -> list[str]:
        """All that must hold for it to apply, in words."""
        names: dict[str, list[str]] = {}  # Spellings call one argument by different names.
        for name, test in self.when.items():
            names.setdefault(name if isinstance(test, bool) else repr(test), []).append(name)
        arguments = [
            f"{' or '.join(group)} {_in_words(self.when[group[0]])}" for group in names.values()
        ]
        return arguments + [NEEDS[need] for need in self.needs]


class Entry(NamedTuple):
    """One way in which PyTorch, or a library on top of it, can vary between runs."""

    id: str
    code: str
    calls: tuple[str, ...]
    aten: tuple[str, ...]
    devices: tuple[str, ...]
    phase: Phase
    why: str
    cure: str
    history: tuple[Behaviour, ...]
    library: str = "torch"
    values: str | None = None
    note: str = ""
    warn_only_varies: bool = False
    report_once: bool = False
    members: str | None = None
    subject: str | None = None
    runs_later: bool = False
    safe_with: Literal["math-attention", "cudnn-deterministic", "flash-deterministic"] | None = None
    not_switched_by: str = ""
    presumed_unmet: tuple[str, ...] = ()
    also_learned: tuple[str, ...] = ()
    index_along_dim: bool = False
    often_integer: bool = False

    @property
    def is_about_unwritten_memory(self) -> bool:
        """Whether what happens to the result decides, and not the call itself."""
        return any("unwritten" in row.needs for row in self.history)

    def at(self, version: Version) -> Behaviour | None:
        """Its behaviour in a covered release, or None where nothing is known of it there."""
        return next((row for row in self.history if row.since <= version <= row.until), None)


def _in_words(test: Test) -> str:
    if isinstance(test, bool):
        return "is true" if test else "is false"
    if isinstance(test, str):
        return TESTS[test]
    return "is " + " or ".join(map(repr, test))
