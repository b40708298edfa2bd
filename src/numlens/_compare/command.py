"""``numlens compare``: record two runs or read them, and report where they part."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from numlens._catalog.evidence import RunReport, setup_notes
from numlens._compare.comparison import ProcessComparison, compare_processes
from numlens._compare.job import StepJob, run_files
from numlens._compare.report import StepTally, report_of
from numlens._compare.run_file import FORMAT, ProcessRun, sections
from numlens._compare.sources import RunCommand
from numlens._errors import NumlensError
from numlens._files import write_files
from numlens._launch.jobs import writing_temporary_files
from numlens._launch.launcher import Launcher, launching
from numlens._launch.outcome import RunOutcome, combined
from numlens._launch.process_log import unfollowed
from numlens._launch.ranks import Ranks
from numlens._launch.script import Script
from numlens._phrases import counted, few
from numlens._pins.pins import Pins
from numlens._report import Failure
from numlens._stored import check_replaceable, join_files
from numlens._torch.job import NOTHING_RAN

_NOTHING_TO_SAVE = (
    "the script takes no step of a torch.optim optimizer, so there is nothing to save."
)


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    rtol: float = 0.0
    max_steps: int | None = None
    save: Path | None = None
    pins: Pins | None = None
    spare_stdout: bool = False


def check_target(path: Path) -> None:
    check_replaceable(path, FORMAT, "a saved run")


def compare(
    sources: Sequence[RunCommand | Path],
    options: CompareOptions,
    ranks: Ranks,
    tell: Callable[[str], None],
) -> RunReport:
    """Compare two runs, or save one. ``tell`` is given each step of progress."""
    commands = [source for source in sources if isinstance(source, RunCommand)]
    if len(commands) > 1:
        ranks.require_reruns("compare", "Save one job with --save, and compare the next with that.")
    runs = {n: _load(each, ranks) for n, each in enumerate(sources) if isinstance(each, Path)}
    outcome, found = RunOutcome(), list[ProcessComparison]()
    first = commands[0].script if commands else Script("")
    with launching(first, ranks, spare_stdout=options.spare_stdout, reruns=True) as launcher:
        for number, source in enumerate(sources):
            if isinstance(source, RunCommand) and not any(ranks.share(bool(outcome.errors))):
                if len(sources) > 1:
                    tell(f"run {number + 1}: {source.text}")
                runs[number] = _record(source, launcher, options, ranks, outcome)
        ordered = [runs.get(number, []) for number in range(len(sources))]
        name = next((x.script.name for x in commands[::-1]), str(sources[-1]))
        if options.save is not None:
            _save(ordered[0], ranks.own(options.save), ranks, outcome, name)
        elif all(ordered):
            found = _compare_runs(ordered[0], ordered[1], options.rtol, outcome, name)
        texts = [run[0].header.command for run in ordered if run]
        tallies = ranks.gathered(json.dumps(StepTally.of(found)))
        outcome = ranks.merged(outcome)
    by_rank = {rank: StepTally(*json.loads(text)) for rank, text in tallies}
    report = report_of(outcome, by_rank, found, texts, options.rtol)
    return options.pins.noted_in(report) if options.pins else report


def _load(path: Path, ranks: Ranks) -> list[ProcessRun]:
    run = sections(ranks.read_saved(path, ProcessRun))
    if any(process.end is None for process in run):
        raise run[0].refusal("it is cut short. Copy or save it again.")
    return run


def _record(
    command: RunCommand,
    launcher: Launcher,
    options: CompareOptions,
    ranks: Ranks,
    outcome: RunOutcome,
) -> list[ProcessRun]:
    """The processes that train or, if none does, the first that imported PyTorch."""
    launcher.script = command.script
    job = StepJob(command.text, ranks.rank, ranks.size, options.max_steps, halts=not ranks.merging)
    finished = launcher.run(job, command.environment, [options.pins] if options.pins else [])
    if finished.interrupted:
        raise KeyboardInterrupt
    outcome.errors += finished.errors
    if finished.own_error:
        return []
    processes = [ProcessRun(path) for path in run_files(finished.folder)]
    kept = [process for process in processes if process.step_count] or processes[:1]
    unseen = unfollowed(finished.folder)
    outcome.remarks += unseen.others
    if finished.bounded:
        outcome.remarks.append(
            f"each run was stopped after {counted(options.max_steps or 0, 'step')}."
        )
    if not finished.errors:
        reasons = unseen.pythons if kept else [*unseen.pythons, NOTHING_RAN]
        if not finished.bounded and any(process.end is None for process in kept):
            reasons.append("a process ended without notice, so its last steps may not be recorded.")
        outcome.errors += [Failure(path=command.script.name, message=text) for text in reasons]
    return kept


def _save(
    run: Sequence[ProcessRun], path: Path, ranks: Ranks, outcome: RunOutcome, name: str
) -> None:
    if not outcome.errors and not run[0].step_count:
        outcome.errors.append(Failure(path=name, message=_NOTHING_TO_SAVE))
    if any(ranks.share(bool(outcome.errors))):
        return
    joined = run[0].path.with_name("joined")
    try:
        with writing_temporary_files():
            join_files([(process.path, "") for process in run], joined)
        check_target(path)  # The script may have written to it since the first check.
        write_files({path: joined})
    except NumlensError as error:
        outcome.errors.append(Failure(path=name, message=str(error)))
    else:
        outcome.setup = _setup(run)
        outcome.remarks.append(f"saved {counted(run[0].step_count, 'step')} as {path}.")


def _compare_runs(
    first: Sequence[ProcessRun],
    second: Sequence[ProcessRun],
    rtol: float,
    outcome: RunOutcome,
    name: str,
) -> list[ProcessComparison]:
    found = [compare_processes(*pair, rtol) for pair in zip(first, second, strict=False)]
    outcome.setup = _setup(second)
    outcome.remarks += [text for each in (*first, *second) if each.end for text in each.end.remarks]
    if lone := [each.header.process for each in (*first[len(second) :], *second[len(first) :])]:
        outcome.remarks.append(f"not seen: {few(lone)}, which only one run has.")
    differences = setup_notes(("run 1", _setup(first)), ("run 2", outcome.setup))
    outcome.remarks += [f"{note.message}." for note in differences]
    for each in found:
        outcome.errors += [Failure(path=name, message=text) for text in each.errors]
        outcome.remarks += each.remarks
        outcome.results += each.results
    parted = sorted(
        (each for each in found if each.parted_at), key=lambda each: each.parted_at or 0
    )
    # What differs in one process reaches the others by the next step.
    outcome.findings = combined(
        [x for each in parted if each.parted_at == parted[0].parted_at for x in each.findings]
    )
    return found


def _setup(run: Sequence[ProcessRun]) -> dict[str, str]:
    return next((dict(process.end.setup) for process in run if process.end), {})
