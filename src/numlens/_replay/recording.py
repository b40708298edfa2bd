"""The file that holds a recorded process: JSON, one value a line, written and read as a stream.

The first line is the header. After it, an array is an event, and an object with one key is a
``step`` (numbered from 0, and defined before its first use), a ``draw``, a ``read``, a ``result``,
an ``unwritten`` read, the ``start`` of the watch or its ``end``. Their fields are arrays too, in
the order of ``records.py``. A saved run has one such recording for each process, one after another.

Version 1 has one process, events without a flow, and no draws, reads or results.
"""

import json
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from numlens._errors import NumlensError
from numlens._launch.lineage import ProcessIdentity
from numlens._launch.starts import ProcessKind
from numlens._replay.records import (
    DrawKind,
    EventFlow,
    ForeignInput,
    PythonRead,
    RecordedDraw,
    RecordedEvent,
    RecordedResult,
    RecordedStep,
    RecordingEnd,
    RecordingHeader,
    ResultPart,
    Role,
)
from numlens._stored import (
    StoredSection,
    location_from,
    location_to,
    natural,
    typed,
)

FORMAT = "numlens recording"
VERSION = 2

_FLUSH_AT = 256  # Lines: enough to make writing cheap, and few enough to lose in a crash.


class RecordingWriter:
    """Appends to a recording. Its methods raise ``NumlensError`` if that fails.

    It keeps its own buffer, which a forked child never flushes, and no open descriptor, which the
    recorded program could close and use again for a file of its own.
    """

    def __init__(self, path: Path, header: RecordingHeader) -> None:
        self.has_ended = False
        self._path = path
        self._process = os.getpid()
        self._lock = threading.RLock()
        # The script may end any other process without notice.
        self._flush_at = _FLUSH_AT if header.kind is ProcessKind.MAIN else 1
        self._lines = [json.dumps({"format": FORMAT, "version": VERSION, **header._asdict()})]
        self._steps = 0
        self._flush("wb")

    def start(self) -> None:
        """Add that operations are recorded from now on, so that an end must follow."""
        with self._lock:
            self._add(json.dumps({"start": []}))
            self._flush()

    def define(self, step: RecordedStep) -> int:
        """Add a step, and give the number by which later lines refer to it."""
        with self._lock:
            self._add(json.dumps({"step": _step_to_data(step)}))
            self._steps += 1
            return self._steps - 1

    def event(
        self,
        step: int,
        digests: tuple[int, int, int],
        inputs: list[list[int]],
        flow: EventFlow,
    ) -> None:
        """Add a ``RecordedEvent``, with each step as its number, or -1 for none."""
        self._add(str([step, *digests, inputs, list(flow)]).replace(" ", ""))

    def draw(self, step: int, kind: DrawKind, digest: int) -> None:
        with self._lock:  # A process that never imports PyTorch writes no end.
            self._add(json.dumps({"draw": [step, kind, digest]}))
            self._flush()

    def read(self, step: int, blocks: list[int]) -> None:
        self._add(json.dumps({"read": [step, blocks]}))

    def result(self, step: int, label: str, parts: Sequence[ResultPart]) -> None:
        self._add(json.dumps({"result": [step, label, parts]}))

    def unwritten(self, reader: int, allocator: int) -> None:
        """Add that one step computed with memory that another allocated, and nothing wrote."""
        self._add(json.dumps({"unwritten": [reader, allocator]}))

    def end(self, end: RecordingEnd) -> None:
        with self._lock:
            self._add(end_line(end))
            self._flush()
            self.has_ended = True

    def _add(self, line: str) -> None:
        with self._lock:
            if not self.has_ended:
                self._lines.append(line)
            if len(self._lines) >= self._flush_at:
                self._flush()

    def _flush(self, mode: str = "ab") -> None:
        lines, self._lines = self._lines, []
        if os.getpid() != self._process:
            return
        data = "".join(f"{line}\n" for line in lines).encode()
        try:
            with open(self._path, mode, buffering=0) as file:
                while data:
                    data = data[file.write(data) :]
        except OSError as error:
            raise NumlensError(
                f"cannot write the recording: {error.strerror}. Bound the run with --max-ops, "
                "or set TMPDIR to a folder with more room."
            ) from None


def end_line(end: RecordingEnd) -> str:
    return json.dumps({"end": end})


class Recording(StoredSection):
    """A recording that starts at ``offset`` in a file. All but its events are read at once."""

    file_format, newest_version = FORMAT, VERSION
    wrong_format = "it is not a recording. Make one with numlens replay --save."
    remake = "Record it again."

    def __init__(self, path: Path, label: str, offset: int = 0, first_line: int = 1) -> None:
        super().__init__(path, offset, first_line)
        self.label = label
        self.operations = 0
        self.is_watched = False
        """Whether the process imported PyTorch."""
        self.end: RecordingEnd | None = None
        self.unwritten: tuple[RecordedStep, RecordedStep] | None = None
        self.draws: list[RecordedDraw] = []
        self.trailing: tuple[PythonRead | RecordedResult, ...] = ()
        """What follows the last event. Known once ``events`` has reached the end."""
        self.version, self.header = self._read_header(self._header)
        for entry in self._entries(with_events=False):
            if isinstance(entry, RecordedDraw):
                self.draws.append(entry)

    def events(self) -> Iterator[RecordedEvent]:
        before: list[PythonRead | RecordedResult] = []
        for entry in self._entries(with_events=True):
            if isinstance(entry, RecordedEvent):
                yield entry._replace(before=tuple(before)) if before else entry
                before.clear()
            elif not isinstance(entry, RecordedDraw):
                before.append(entry)
        self.trailing = tuple(before)

    def results(self) -> Iterator[RecordedResult]:
        entries = self._entries(with_events=False)
        return (entry for entry in entries if isinstance(entry, RecordedResult))

    def check(self) -> None:
        """Raise unless all of it is there and sound."""
        for _ in self.events():
            pass
        if self.end is None:
            raise self.refusal("it is cut short. Copy or record it again.")

    def _entries(
        self, with_events: bool
    ) -> Iterator[RecordedEvent | RecordedDraw | PythonRead | RecordedResult]:
        steps: list[RecordedStep] = []
        count = 0

        def parse(line: bytes) -> RecordedEvent | RecordedDraw | PythonRead | RecordedResult | None:
            nonlocal count
            if not with_events and line.startswith(b"[") and line.endswith(b"\n"):
                count += 1
                return None
            entry = self._entry(json.loads(line.decode()), steps, count)
            count += isinstance(entry, RecordedEvent)
            return entry

        yield from self._read_lines(parse)
        self.operations = count

    def _header(self, data: dict[str, object], version: int) -> tuple[int, RecordingHeader]:
        if version == 1:
            data |= {"kind": "main", "process": ProcessIdentity().name, "description": ""}
            data |= {"regions": False}
        return version, RecordingHeader(
            self.rank,
            self.ranks,
            None if data["max_ops"] is None else natural(data["max_ops"], least=1),
            typed(data["regions"], bool),
            ProcessKind(typed(data["kind"], str)),
            typed(data["process"], str),
            typed(data["description"], str),
        )

    def _entry(
        self, data: object, steps: list[RecordedStep], count: int
    ) -> RecordedEvent | RecordedDraw | PythonRead | RecordedResult | None:
        """Take in the line that follows ``count`` events."""
        match data:
            case [int(step), int(result), int(arguments), int(generator), list(inputs), *rest]:
                read = tuple(
                    ForeignInput(a, steps[b] if b >= 0 else None, c, *_numbers(block))
                    for a, b, c, *block in inputs
                )
                flow = _flow(*rest) if self.version > 1 else None
                return RecordedEvent(steps[step], result, arguments, generator, read, flow)
            case {"start": []}:
                self.is_watched = True
            case {"step": fields}:
                steps.append(_step_from_data(fields))
            case {"draw": [int(step), str(kind), int(digest)]}:
                return RecordedDraw(steps[step], DrawKind(kind), digest, count)
            case {"read": [int(step), blocks]}:
                return PythonRead(steps[step], _numbers(blocks))
            case {"result": [int(step), str(label), list(parts)]}:
                typed_parts = [
                    ResultPart(typed(a, str), typed(b, int), _numbers(c)) for a, b, c in parts
                ]
                return RecordedResult(steps[step], label, typed_parts)
            case {"unwritten": [int(reader), int(allocator)]}:
                self.unwritten = (steps[reader], steps[allocator])
            case {"end": ["finished" | "bounded" | "stopped" as how, dict(setup), list(remarks)]}:
                setup = {key: typed(value, str) for key, value in setup.items()}
                self.end = RecordingEnd(how, setup, [typed(remark, str) for remark in remarks])
            case _:
                raise ValueError(data)
        return None


def _flow(data: object) -> EventFlow:
    match data:
        case [int(ordered), int(unordered), int(side), int(size), int(seed), a, b, c, d]:
            blocks = (_numbers(a), _numbers(b), _numbers(c), _numbers(d))
            return EventFlow(ordered, unordered, side, size, seed, *blocks)
    raise ValueError(data)


def _numbers(data: object) -> list[int]:
    return [typed(number, int) for number in typed(data, list)]


def _step_to_data(step: RecordedStep) -> list[object]:
    site, callers = location_to(step.site), [location_to(at) for at in step.callers]
    what = [step.kernel, step.name, step.role, step.backward]
    return [*what, site, callers, step.source_digest, step.race]


def _step_from_data(data: object) -> RecordedStep:
    kernel, name, role, backward, site, callers, source_digest, race = typed(data, list)
    if role not in get_args(Role):
        raise ValueError(role)
    return RecordedStep(
        kernel=typed(kernel, str),
        name=typed(name, str),
        role=role,
        backward=typed(backward, bool),
        site=location_from(site),
        callers=tuple(map(location_from, callers)),
        source_digest=typed(source_digest, int),
        race=typed(race, str),
    )
