"""Going through the steps that two processes share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from numlens._catalog.evidence import ResultEvidence
from numlens._catalog.finding import Finding, Note
from numlens._compare.curves import StepCurves, layer_plot
from numlens._compare.gaps import Gap, gaps_of
from numlens._compare.pairing import LineUp, line_up, paired_modules
from numlens._compare.records import OptimizerStep, Quantity
from numlens._compare.run_file import ProcessRun
from numlens._compare.wording import PartingStep
from numlens._errors import NumlensError
from numlens._phrases import counted, few
from numlens._report.plot import Plot

_NO_STEPS = (
    "cannot line the runs up: run {} takes no step of a torch.optim optimizer, outside compiled "
    "code. For two runs of the same operations, use `numlens replay --save` and `--against`."
)


@dataclass
class ProcessComparison:
    findings: list[Finding] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    results: list[ResultEvidence] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    start: LineUp = LineUp()
    steps: int = 0
    parted_at: int | None = None
    """The step of the findings, counted from 1 in the run that started earlier."""
    largest: float = 0.0


def compare_processes(first: ProcessRun, second: ProcessRun, rtol: float) -> ProcessComparison:
    found = ProcessComparison()
    if stepless := [n for n, run in enumerate((first, second), 1) if not run.step_count]:
        found.errors.append(_NO_STEPS.format(stepless[0]))
        if len(stepless) == 1:
            return found
    else:
        try:
            found.start = line_up(first, second, rtol)
        except NumlensError as error:
            return ProcessComparison(errors=[str(error)])
    _walk(first, second, rtol, found)
    if where := second.header.process:
        found.findings = [
            replace(x, notes=(*x.notes, Note(message=f"in {where}"))) for x in found.findings
        ]
    return found


def _walk(first: ProcessRun, second: ProcessRun, rtol: float, found: ProcessComparison) -> None:
    pairs, curves, skipped = paired_modules(first, second), StepCurves(), max(found.start)
    ones = islice(first.steps(), found.start.first, None)
    others = islice(second.steps(), found.start.second, None)
    shown: tuple[str, Sequence[Gap]] | None = None
    called: tuple[set[int], set[int]] = (set(), set())
    last: tuple[OptimizerStep, OptimizerStep] | None = None
    for number, (one, other) in enumerate(zip(ones, others, strict=False), skipped + 1):
        if bool(one.optimizer) != bool(other.optimizer):
            break
        gaps = gaps_of(one, other, pairs, is_resumed=0 < skipped == number - 1)
        for modules, step in zip(called, (one, other), strict=True):
            modules.update(call.module for call in step.calls if call.trains)
        name = f"step {number}" if other.optimizer else "the end"
        if other.optimizer:
            found.steps, last = found.steps + 1, (one, other)
            curves.add(number, gaps)
        largest = max((gap.distance for gap in gaps if gap.decides), default=0.0)
        if found.parted_at is None and (shown is None or largest > found.largest):
            shown = (name, gaps)
            if largest > rtol:
                found.parted_at = number
                found.findings = PartingStep(
                    name, (one, other), gaps, second.modules, rtol
                ).findings()
        found.largest = max(found.largest, largest)
    found.remarks += _left_out(1, first, called[0] - set(pairs.values()), found)
    found.remarks += _left_out(2, second, called[1] - set(pairs), found)
    if last is not None and shown is not None:
        found.plots = [curves.plot(rtol), layer_plot(*shown, second.modules, rtol)]
        theirs, ours = (step.total(Quantity.AFTER) for step in last)
        digests = [f"{each.digest:016x}" for each in (theirs, ours)]
        name = f"the weights after step {skipped + found.steps}"
        agrees = theirs.distance(ours) <= rtol
        found.results.append(ResultEvidence(name, second.header.process, agrees, digests))


def _left_out(
    number: int, run: ProcessRun, lone: set[int], found: ProcessComparison
) -> Iterator[str]:
    """Remarks on what only one run has. ``lone`` are its modules that have no counterpart."""
    if skipped := found.start[number - 1]:
        yield f"run {3 - number} joins run {number} at step {skipped + 1}."
    if (rest := run.step_count - skipped - found.steps) > 0:
        yield f"not seen: the last {counted(rest, 'step')} of run {number}."
    if names := [run.modules[module].name for module in sorted(lone)]:
        yield f"not seen: the outputs of {few(names)}, which only run {number} has."
