"""Following each difference between two runs, to tell the causes from their effects.

Each block of the second run is marked with the differences that have reached it, as a set of bits.
An operation that differs and reads no such block is a new difference. Python can carry a difference
too, where nothing marks it. So one that enters from Python after Python has read an earlier one is
taken for that one's effect, unless a draw that is not yet accounted for explains it.
"""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from numlens._replay import causes, diagnosis
from numlens._replay.alignment import Divergence, aligned
from numlens._replay.causes import CauseKind
from numlens._replay.diagnosis import ReplayDiagnosis
from numlens._replay.recording import Recording
from numlens._replay.records import (
    DrawKind,
    EventFlow,
    PythonRead,
    RecordedDraw,
    RecordedEvent,
    RecordedResult,
    RecordedStep,
)
from numlens._replay.result_digests import ResultKey, key_of
from numlens._source import Location, Workspace
from numlens._source.frames import Owner, owner_of

_CLOCK = re.compile(
    r"\btime\.\w+\(|perf_counter|monotonic|elapsed|duration|seconds|_time\b|\btimer"
)
_FEW_NUMBERS = 4  # A reading of the clock has no more elements.
_SEEDS_KEPT = 1000  # A program may make a generator for each sample.
_NO_FLOW = EventFlow()


@dataclass(eq=False)
class RunDifference:
    """One place at which the runs come to differ."""

    diagnosis: ReplayDiagnosis
    bit: int
    agreed: int
    """The number of equal operations before it."""
    is_few_numbers: bool = False
    is_clock: bool = False
    draws: Sequence[RecordedDraw] = ()
    """The draws outside PyTorch that can explain it."""
    follows: "RunDifference | None" = None
    """An earlier difference that may have caused it by way of Python."""
    reaches: dict[ResultKey, None] = field(default_factory=dict)


class DifferenceFinder:
    """Compares one process of two runs.

    ``others`` are the draws that differ in the other processes, each after whether that process is
    a DataLoader's worker.
    """

    def __init__(
        self, first: Recording, second: Recording, others: Sequence[tuple[bool, RecordedDraw]] = ()
    ) -> None:
        self.differences: list[RunDifference] = []
        self._agreed = 0
        self.agree_again = 0
        """How many operations agree at the end, after the last that differs."""
        self._first, self._second = first, second
        self._others = others
        self._unexplained = differing_draws(first, second)
        self._position = 0
        self._by_place: dict[tuple[object, ...], RunDifference] = {}
        self._marks: dict[int, int] = {}
        self._by_seed: dict[int, int] = {}
        self._races: dict[RecordedStep, int] = {}
        self._in_python = 0
        self._detour = 0
        self._drew_before = False
        self._loader_seed: RecordedStep | None = None
        self._unread: dict[RecordedStep, tuple[int, int, int]] = {}
        self._result_marks: dict[tuple[ResultKey, str], int] = {}
        self._result_times: dict[ResultKey, tuple[int, int]] = {}
        self._sources = Workspace()

    def compare(self, same_source: bool, failed: bool) -> None:
        for item in aligned(self._first, self._second, same_source, failed):
            if isinstance(item, Divergence):
                self._detour = self._add(diagnosis.of_divergence(item))
                self._in_python |= self._detour
                self.agree_again = 0
            else:
                self._take_in(item.second.before)
                self._follow(*item)
                self._position += 1
        self._take_in(self._second.trailing)
        for step, (agreed, position, size) in self._unread.items():
            self._agreed, self._position = agreed, position
            self._add(diagnosis.of_unread_array(step), size)

    def explain_result(self, step: RecordedStep, parts: Sequence[str]) -> None:
        """Credit a result whose ``parts`` differ to what reached those, or else to Python."""
        key = key_of(step)
        self._agreed, self._position = self._result_times[key]
        marks = {part: self._result_marks.get((key, part), 0) for part in parts}
        unmarked = [part for part, bits in marks.items() if not bits]
        bits = _union(marks.values())
        if unmarked and not (bits and step.role == "weights"):
            bits |= self._add(diagnosis.of_result(step, unmarked))
        for difference in self._marked(bits):
            difference.reaches[key] = None

    def may_reach_unseen(self, difference: RunDifference) -> bool:
        """Whether Python has read it, and so could have passed it on to a result that differs."""
        is_read = bool(difference.bit & self._in_python) and not difference.is_clock
        return is_read and any(each.reaches for each in self.differences)

    def _take_in(self, entries: Iterable[PythonRead | RecordedResult]) -> None:
        for entry in entries:
            if isinstance(entry, PythonRead):
                self._in_python |= self._marks_of(entry.blocks)
                continue
            self._result_times[key_of(entry.step)] = (self._agreed, self._position)
            for part in entry.parts:
                if bits := self._marks_of(part.blocks):
                    place = (key_of(entry.step), part.name)
                    self._result_marks[place] = self._result_marks.get(place, 0) | bits

    def _follow(self, one: RecordedEvent | None, other: RecordedEvent) -> None:
        flow, step = other.flow or _NO_FLOW, other.step
        bits = self._marks_of(flow.reads)
        for used in other.inputs if self._unread else ():
            if used.source is not None:
                self._unread.pop(used.source, None)
        if one is None:
            bits |= self._detour
        elif step.role == "loader-seed" or step.role == "wraps" or one.agrees_with(other):
            self._note_passed(one, other)
            bits = bits if step.role == "peer" else 0  # Its results arrive later.
        else:
            self.agree_again = 0
            bits |= self._new_causes(one, other, bits)
            is_resized = one.flow is not None and one.flow.size != flow.size
            if is_resized or not (flow.writes_whole or flow.writes_part):
                self._in_python |= bits  # A shape, or a number such as that of item().
        if bits:
            self._marks.update(dict.fromkeys(flow.writes_whole, bits))
            self._marks.update({each: self._marks.get(each, 0) | bits for each in flow.writes_part})
        for block in (*(() if bits else flow.writes_whole), *flow.freed) if self._marks else ():
            self._marks.pop(block, None)

    def _note_passed(self, one: RecordedEvent, other: RecordedEvent) -> None:
        """Take note of an operation that is no difference, or only once its result is used."""
        step = other.step
        if one.result == other.result:
            self._drew_before |= step.role == "draws" and one.generator == other.generator
        elif step.role == "loader-seed":
            self._loader_seed = step
        else:
            size = (other.flow or _NO_FLOW).size
            self._unread.setdefault(step, (self._agreed, self._position, size))
        self._agreed += 1
        self.agree_again += 1

    def _new_causes(self, one: RecordedEvent, other: RecordedEvent, inherited: int) -> int:
        """The differences that begin at an operation: in an input, an argument or its generator."""
        step, flow = other.step, other.flow or _NO_FLOW
        if step.role == "literal":
            return self._add(
                diagnosis.placed(step._replace(name="tensor"), causes.ENTERS), flow.size
            )
        bits = 0
        for theirs, ours in zip(one.inputs, other.inputs, strict=False):
            if theirs.digest != ours.digest and ours.block not in self._marks:
                found = diagnosis.of_input(step, theirs, ours, self._loader_seed)
                self._marks[ours.block] = self._add(found, flow.size, source=ours.source)
                bits |= self._marks[ours.block]
        if one.generator != other.generator:
            bits |= self._of_generator(one, other)
        if one.arguments != other.arguments and not bits:
            bits |= self._add(diagnosis.placed(step, causes.ARGUMENT), 1, inherited)
        if not bits and not inherited:
            found = diagnosis.of_operation(one, other, self._second)
            bits = self._add(found)
            if found.cause.kind is CauseKind.OWN:
                self._races[step] = bits
        # A race goes on once its inputs differ too, though that can no longer be observed.
        return bits | self._races.get(step, 0)

    def _of_generator(self, one: RecordedEvent, other: RecordedEvent) -> int:
        """Only the first draw that differs is a difference, for each seed."""
        seed = (other.flow or _NO_FLOW).seed
        if seed not in self._by_seed:
            self._by_seed[seed] = self._add(diagnosis.of_draw(one, other, self._drew_before))
            if len(self._by_seed) > _SEEDS_KEPT:
                del self._by_seed[next(iter(self._by_seed))]
        return self._by_seed[seed]

    def _add(
        self,
        found: ReplayDiagnosis,
        size: int = 0,
        inherited: int = 0,
        source: RecordedStep | None = None,
    ) -> int:
        """Note a difference of so many elements, unless its place has it already. Gives its bit."""
        finding, cause = found
        is_loaded = source is not None and source.role != "wraps"  # Many lines may read it.
        place = source.site if source and is_loaded else (finding.path, finding.line)
        if (known := self._by_place.get((place, cause.code))) is not None:
            return known.bit
        new = RunDifference(found, 1 << len(self.differences), self._agreed)
        if cause.kind is not CauseKind.OWN:
            new.is_few_numbers = cause.kind is CauseKind.VALUE and 0 < size <= _FEW_NUMBERS
            self._trace_back(new, inherited, source)
        self.differences.append(new)
        self._by_place[place, cause.code] = new
        return new.bit

    def _trace_back(self, new: RunDifference, inherited: int, source: RecordedStep | None) -> None:
        """Find what in Python can explain a difference: the clock, a draw, or an earlier one."""
        finding, cause = new.diagnosis
        earlier = [each for each in self.differences if not each.is_clock]
        takes_draws = cause.code != causes.SHIFTED.code
        fresh = [
            draw for draw in self._unexplained if takes_draws and draw.position <= self._position
        ]
        here = [draw for draw in fresh if (finding.path, finding.line) in _lines(draw.step)]
        text = self._sources.line(finding.path, finding.line) or ""
        if new.is_few_numbers and not here and _CLOCK.search(text):
            new.is_clock = True
            return
        if earlier:  # Libraries use random for names too, so that explains only a first difference.
            fresh = [
                x for x in fresh if x.kind is not DrawKind.RANDOM or not is_in_library(x.step.site)
            ]
        is_received = source is not None and source.role == "worker"
        from_workers = [draw for is_loader, draw in self._others if is_loader and is_received]
        new.draws = here or [*from_workers, *fresh]
        self._unexplained = [draw for draw in self._unexplained if draw not in new.draws]
        if new.draws:
            return
        carried = [x for x in self._marked(self._in_python | inherited) if x.agreed <= new.agreed]
        parents = sorted(
            (each for each in carried if not each.is_clock), key=lambda each: each.is_few_numbers
        )
        drawn = [x for x in earlier if x.draws and x.draws[0].position <= self._position]
        if cause.kind is CauseKind.CHOICE:
            parents += drawn[::-1]
            parents += [each for each in earlier if each.diagnosis.cause.kind is CauseKind.CHOICE]
            parents += [each for each in earlier if each.diagnosis.finding.line == finding.line]
        new.follows = parents[0].follows or parents[0] if parents else None
        if new.follows is None and takes_draws:
            shared = [draw for each in drawn[-1:] for draw in each.draws if not _is_at(draw, each)]
            new.draws = shared or [draw for is_loader, draw in self._others if not is_loader]

    def _marks_of(self, blocks: Iterable[int]) -> int:
        return _union(self._marks.get(block, 0) for block in blocks) if self._marks else 0

    def _marked(self, bits: int) -> list[RunDifference]:
        return [difference for difference in self.differences if difference.bit & bits]


def differing_draws(first: Recording, second: Recording) -> list[RecordedDraw]:
    """The second run's draws whose generator was in another state than in the first."""
    known = {(draw.step.key, draw.digest) for draw in first.draws}
    sites = {key for key, _ in known}
    return [
        draw
        for draw in second.draws
        if draw.kind is DrawKind.LOADER
        or (draw.step.key in sites and (draw.step.key, draw.digest) not in known)
    ]


def _lines(step: RecordedStep) -> list[tuple[str, int]]:
    return [(place.path, place.line) for place in (step.site, *step.callers)]


def _is_at(draw: RecordedDraw, difference: RunDifference) -> bool:
    finding = difference.diagnosis.finding
    return (finding.path, finding.line) in _lines(draw.step)


def is_in_library(site: Location) -> bool:
    return owner_of(os.path.abspath(site.path)) is Owner.LIBRARY


def _union(marks: Iterable[int]) -> int:
    bits = 0
    for mark in marks:
        bits |= mark
    return bits
