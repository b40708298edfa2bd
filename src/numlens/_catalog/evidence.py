"""The report of a command that ran a program, with what that run is evidence for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from numlens import __version__
from numlens._catalog.finding import Note
from numlens._catalog.report import FindingReport
from numlens._phrases import few
from numlens._report import Row

_NOT_SEEN = "not seen: "


class ResultEvidence(NamedTuple):
    """The weights or a saved file, with its digest in each run that was compared."""

    name: str
    process: str
    """Empty for the script's own."""
    agrees: bool
    digests: Sequence[str]

    @property
    def full_name(self) -> str:
        return f"{self.name} of {self.process}" if self.process else self.name


@dataclass(frozen=True, kw_only=True)
class RunReport(FindingReport):
    """Its JSON has an ``evidence`` member, which docs/formats.md describes."""

    commands: Sequence[str] = ()
    runs: int = 1
    operations: int | None = None
    setup: Mapping[str, str] = field(default_factory=dict)
    pins: Mapping[str, object] | None = None
    results: Sequence[ResultEvidence] = ()
    conclusion: str = ""
    """What to say last, in place of the sentence on the results."""
    fails: bool | None = None
    """Decides the exit status, where the number of findings does not."""

    def has_failed(self) -> bool:
        return super().has_failed() if self.fails is None else self.fails

    def title(self) -> str:
        if self.command == "trace" or (self.errors and not self.findings):
            return super().title()
        if self.has_failed():
            return "The runs differ"
        if not all(result.agrees for result in self.results):
            return "The runs differ only where comments accept it"
        if self.findings:
            return "The results agree"
        return "The runs agree" if self.runs > 1 else "The run is recorded"

    def advice(self) -> str:
        if self.conclusion or self.command == "trace":
            return self.conclusion or super().advice()
        clauses = [
            f"{word}: {few(names)}."
            for word, agrees in (("Results that differ", False), ("Results that agree", True))
            if (names := [each.full_name for each in self.results if each.agrees is agrees])
        ]
        return " ".join(clauses)

    def facts(self) -> Sequence[Row]:
        rows = [Row("command", command) for command in self.commands]
        rows += [Row("runs", str(self.runs)), Row("numlens", __version__)]
        rows += [Row(name, text) for name, text in self.setup.items()]
        if self.pins:
            rows += [Row(f"pins: {name}", _plain(value)) for name, value in self.pins.items()]
        for result in self.results:
            word = "agree" if result.agrees else "differ"
            rows.append(
                Row(
                    result.full_name, f"the runs {word}: {', '.join(dict.fromkeys(result.digests))}"
                )
            )
        return rows

    def more_json(self) -> Mapping[str, object]:
        unseen = [
            text.removeprefix(_NOT_SEEN) for text in self.remarks if text.startswith(_NOT_SEEN)
        ]
        evidence = {
            "commands": list(self.commands),
            "numlens": __version__,
            "setup": {name.lower().replace(" ", "_"): text for name, text in self.setup.items()},
            "runs": self.runs,
            "operations": self.operations,
            "pins": self.pins,
            "results": [result._asdict() for result in self.results],
            "not_seen": unseen,
        }
        return {"remarks": list(self.remarks), "evidence": evidence}


def setup_notes(*setups: tuple[str, Mapping[str, str]]) -> Iterator[Note]:
    """A note for each way in which two runs' setups differ. Each follows its run's label."""
    (first, theirs), (second, ours) = setups
    for key, text in ours.items():
        if theirs.get(key, text) != text:
            yield Note(message=f"{key}: {theirs[key]} in {first}, {text} in {second}")


def _plain(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
