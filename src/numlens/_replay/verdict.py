"""Comparing two runs as wholes: each process with its counterpart, and then their results."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from numlens._catalog.evidence import ResultEvidence, setup_notes
from numlens._catalog.finding import Finding, Note
from numlens._launch.ignoring import IgnoreComments
from numlens._launch.starts import ProcessKind
from numlens._phrases import few
from numlens._replay import causes
from numlens._replay.diagnosis import ReplayDiagnosis, of_result, placed, unwritten_read
from numlens._replay.differences import DifferenceFinder, differing_draws
from numlens._replay.pools import pool_difference
from numlens._replay.recording import Recording
from numlens._replay.records import CUDA_GRAPHS
from numlens._replay.result_digests import (
    WEIGHTS,
    ResultDigests,
    ResultKey,
    paired,
    results_of,
    written_digest,
)
from numlens._replay.wording import independent_findings, with_draws

RecordedRun = Sequence[Recording]
"""A recording for each process, that of the script's own first."""


@dataclass
class ReplayVerdict:
    diagnoses: list[ReplayDiagnosis] = field(default_factory=list)
    results: list[ResultEvidence] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


class RunJudge:
    """``same_source`` and ``failed`` are as for ``aligned``.

    What a line saves is no result if one of the ``comments`` ignores that line.
    """

    def __init__(
        self,
        first: RecordedRun,
        second: RecordedRun,
        same_source: bool = True,
        failed: bool = False,
        comments: IgnoreComments | None = None,
    ) -> None:
        self.verdict = ReplayVerdict()
        self._comments = comments or IgnoreComments()
        self._same_source, self._failed = same_source, failed
        self._runs = (first, second)
        theirs, ours = _by_process(first), _by_process(second)
        self._pairs = [(theirs[name], each) for name, each in ours.items() if name in theirs]
        self._draws = [(other, differing_draws(one, other)) for one, other in self._pairs]
        self._lone = [
            each for name, each in (theirs | ours).items() if (name in theirs) != (name in ours)
        ]

    def judge(self) -> ReplayVerdict:
        for one, other in self._pairs:
            if other.header.kind in (ProcessKind.MAIN, ProcessKind.PYTHON):
                self._compare_process(one, other)
        self._compare_pools()
        for recording in self._lone:
            if recording.header.kind is ProcessKind.PYTHON and not self._failed:
                self._report_lone(recording)
        if self.verdict.diagnoses:
            (finding, cause), (first, second) = self.verdict.diagnoses[0], self._runs
            setups = [(run[0].label, setup_of(run)) for run in (first, second)]
            finding = replace(finding, notes=(*finding.notes, *setup_notes(*setups)))
            self.verdict.diagnoses[0] = ReplayDiagnosis(finding, cause)
        return self.verdict

    def _compare_process(self, first: Recording, second: Recording) -> None:
        others = [
            (recording.header.kind is ProcessKind.LOADER, draw)
            for recording, draws in self._draws
            for draw in draws
            if recording is not second
        ]
        finder = DifferenceFinder(first, second, others)
        finder.compare(self._same_source, self._failed)
        pairs = self._paired_results([first], [second])
        for theirs, ours in pairs.values():
            if parts := ours.differing_parts(theirs):
                finder.explain_result(ours.step, parts)
        names = {key: ours.name for key, (_, ours) in pairs.items()}
        for diagnosis in independent_findings(finder, names or None):
            self._add(diagnosis, second)

    def _compare_pools(self) -> None:
        firsts, seconds = (
            [r for r in run if r.header.kind is ProcessKind.POOL] for run in self._runs
        )
        pairs = self._paired_results(firsts, seconds).values()
        changed = [
            (ours, parts) for theirs, ours in pairs if (parts := ours.differing_parts(theirs))
        ]
        is_whole = not self._failed and self._runs[1][0].header.max_ops is None
        found = pool_difference(firsts, seconds) if is_whole else None
        if found is None and changed:
            found = of_result(changed[0][0].step, changed[0][1])
        if found is not None:
            draws = [draw for each, own in self._draws if each in seconds for draw in own][:1]
            finding = with_draws(found.finding, draws if found.cause.code == "ND290" else [])
            reaches = tuple(ours.name for ours, _ in changed) or None
            self._add(found._replace(finding=replace(finding, reaches=reaches)), seconds[0])

    def _paired_results(
        self, firsts: RecordedRun, seconds: RecordedRun
    ) -> dict[ResultKey, tuple[ResultDigests, ResultDigests]]:
        """The results that both runs have. They become a part of the evidence."""
        if self._failed or not seconds:
            return {}
        theirs, ours = results_of(firsts), results_of(seconds)
        pairs = paired(theirs, ours)
        used = {id(each) for pair in pairs.values() for each in pair}
        lone = [each.name for each in (*theirs.values(), *ours.values()) if id(each) not in used]
        if lone and firsts and firsts[0].version > 1:
            self.verdict.remarks.append(f"not seen: a part of {few(lone)} that only one run has.")
        pairs = {key: pair for key, pair in pairs.items() if not self._is_ignored(*pair)}
        names = dict.fromkeys(each.name for _, each in pairs.values())
        for name in sorted(names, key=lambda name: name != WEIGHTS):
            chosen = [pair for pair in pairs.values() if pair[1].name == name]
            digests = [
                written_digest(each.digest for each in run) for run in zip(*chosen, strict=True)
            ]
            agrees = not any(one.differing_parts(other) for one, other in chosen)
            self.verdict.results.append(
                ResultEvidence(name, seconds[0].header.description, agrees, digests)
            )
        return pairs

    def _is_ignored(self, theirs: ResultDigests, ours: ResultDigests) -> bool:
        is_other_file = ours.step.role == "saves" and ours.differing_parts(theirs)
        return bool(is_other_file) and self._comments.ignores(of_result(ours.step, []).finding)

    def _report_lone(self, recording: Recording) -> None:
        if (event := next(recording.events(), None)) is not None:
            message = f"{causes.CONTROL_FLOW.message}: only {recording.label} has this process"
            self._add(placed(event.step, causes.CONTROL_FLOW._replace(message=message)), recording)
            self.verdict.results.append(
                ResultEvidence("the work", recording.header.description, False, [])
            )

    def _add(self, diagnosis: ReplayDiagnosis, recording: Recording) -> None:
        finding, cause = diagnosis
        is_unexplained = cause in causes.UNRECORDED and finding.help == cause.help
        if is_unexplained and CUDA_GRAPHS in setup_of([recording]):
            finding = replace(finding, help=causes.GRAPH_HELP, deterministic_mode=None)
        if recording.header.description:
            note = Note(message=f"in {recording.header.description}")
            finding = replace(finding, notes=(*finding.notes, note))
        self.verdict.diagnoses.append(ReplayDiagnosis(finding, cause))


def unwritten_reads(run: RecordedRun) -> list[Finding]:
    return [finding for recording in run if (finding := unwritten_read(recording)) is not None]


def setup_of(run: RecordedRun) -> dict[str, str]:
    """That of the process that did the most, among those that came to their end."""
    ended = [(each.operations, each.end.setup) for each in run if each.end and each.end.setup]
    return max(ended, key=lambda pair: pair[0])[1] if ended else {}


def _by_process(run: RecordedRun) -> dict[tuple[str, int], Recording]:
    """By name, and by number among any that share it."""
    found: dict[tuple[str, int], Recording] = {}
    counts: Counter[str] = Counter()
    for recording in run:
        counts[recording.header.process] += 1
        found[recording.header.process, counts[recording.header.process]] = recording
    return found
