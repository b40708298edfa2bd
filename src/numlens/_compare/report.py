"""The report of ``compare``."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from numlens._catalog.evidence import RunReport
from numlens._compare.comparison import ProcessComparison
from numlens._compare.gaps import Aspect
from numlens._launch.outcome import RunOutcome
from numlens._phrases import counted
from numlens._report.plot import Plot


@dataclass(frozen=True, kw_only=True)
class CompareReport(RunReport):
    groups = {}
    comparison: Mapping[str, object] = field(default_factory=dict)
    curves: Sequence[Plot] = ()

    def plots(self) -> Sequence[Plot]:
        return self.curves

    def more_json(self) -> Mapping[str, object]:
        return {**super().more_json(), "comparison": self.comparison}


class StepTally(NamedTuple):
    """The numbers of one process, of one rank, or of all."""

    steps: int
    largest: float
    parted_at: float
    """Infinity if the runs do not part."""

    @classmethod
    def of(cls, parts: Sequence["StepTally | ProcessComparison"]) -> "StepTally":
        return cls(
            max((part.steps for part in parts), default=0),
            max((part.largest for part in parts), default=0.0),
            min((part.parted_at or math.inf for part in parts), default=math.inf),
        )


def report_of(
    outcome: RunOutcome,
    by_rank: Mapping[int, StepTally],
    found: Sequence[ProcessComparison],
    commands: Sequence[str],
    rtol: float,
) -> CompareReport:
    """``outcome`` is that of all the ranks, and ``found`` has this rank's processes."""
    steps, largest, parted_at = StepTally.of(list(by_rank.values()))
    # What differs on one rank reaches the others by the next step.
    first = {rank for rank, tally in by_rank.items() if tally.parted_at == parted_at}
    findings = [each for each in outcome.findings if not each.ranks or first & set(each.ranks)]
    findings.sort(key=lambda finding: list(Aspect).index(Aspect(finding.op or "")))
    conclusion = (
        "The outputs, gradients and weights are equal, bit for bit."
        if steps and not outcome.errors
        else ""
    )
    if largest:
        tolerance = f", and the tolerance {rtol:g}" if rtol else ""
        conclusion = f"The largest relative difference is {largest:.1e}{tolerance}."
    scope = f"{counted(steps, 'step')} of 2 runs" if len(commands) > 1 else ""
    return CompareReport(
        command="compare",
        findings=findings,
        errors=list(dict.fromkeys(outcome.errors)),
        remarks=list(dict.fromkeys(outcome.remarks)),
        scope=f"{scope} on {len(by_rank)} ranks" if scope and len(by_rank) > 1 else scope,
        commands=commands,
        runs=len(commands),
        setup=outcome.setup,
        results=outcome.results,
        conclusion=conclusion,
        curves=max(found, key=lambda each: each.largest).plots if found else (),
        comparison={
            "rtol": rtol,
            "first_steps": [skipped + 1 for skipped in found[0].start] if steps and found else None,
            "steps": steps,
            "parted_at": None if parted_at == math.inf else parted_at,
            "largest": largest,
        },
    )
