"""The file that holds a recorded run: JSON, one value a line, written and read as a stream.

The first line is the header. After it, an array is an event, and an object with one key is a
``step`` (numbered from 0, and defined before its first use), an ``unwritten`` read or the ``end``.
Steps and their sites are arrays too, so the order of their fields is part of the format.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, TypeVar, get_args

from numlens._errors import NumlensError
from numlens._source import Location

FORMAT = "numlens recording"
VERSION = 1

_FLUSH_AT = 256  # Lines: enough to make writing cheap, and few enough to lose in a crash.
_LONGEST_LINE = 1 << 22  # Bytes. A file that is no recording is not read whole to find that out.

_T = TypeVar("_T")

Role = Literal[
    "computes",
    "draws",  # From a global generator.
    "draws-own",  # From a generator that it was given.
    "literal",  # torch.tensor copied Python's values.
    "wraps",  # Memory that NumPy owns. It may be unwritten, so it counts only once it is read.
    "loader-seed",  # A DataLoader draws it whether or not any worker uses it.
    # These say where the memory of a later operation's input came from:
    "allocates",  # Nothing has written it yet.
    "loads",  # From a file.
    "worker",  # From another process of the same rank.
    "peer",  # From another rank.
    "thread",  # From another thread.
]
Ending = Literal["finished", "bounded"]


class RecordingHeader(NamedTuple):
    """Which rank of how many was recorded, and the bound on its operations."""

    rank: int = 0
    ranks: int = 1
    max_ops: int | None = None


class RecordedStep(NamedTuple):
    """All that stays the same whenever one operator runs for one call in the source."""

    kernel: str
    name: str
    role: Role
    backward: bool
    site: Location
    callers: tuple[Location, ...]
    source_digest: int
    """Of the site's text, by which it is recognised when its lines have moved."""
    race: str
    """The id of the catalog's entry by which it can vary on its device, if there is one."""


class ForeignInput(NamedTuple):
    """An argument whose memory something besides the recorded operations may have written."""

    digest: int
    source: RecordedStep | None
    digest_at_source: int


class RecordedEvent(NamedTuple):
    """One operation. Runs agree while ``result`` does; the other digests explain a difference."""

    step: RecordedStep
    result: int
    arguments: int
    generator: int
    inputs: tuple[ForeignInput, ...]


class RecordingEnd(NamedTuple):
    """How the run ended, on what kind of machine, and what it could not see."""

    how: Ending
    setup: dict[str, str]
    remarks: list[str]


class RecordingWriter:
    """Appends to a recording. Its methods raise ``NumlensError`` if that fails.

    It keeps its own buffer, which a forked child never flushes, and no open descriptor, which the
    recorded program could close and use again for a file of its own.
    """

    def __init__(self, path: Path, header: RecordingHeader) -> None:
        self._path = path
        self._lines = [json.dumps({"format": FORMAT, "version": VERSION, **header._asdict()})]
        self._steps = 0
        self._flush("wb")

    def define(self, step: RecordedStep) -> int:
        """Add a step, and give the number by which events refer to it."""
        self._lines.append(json.dumps({"step": _step_to_data(step)}))
        self._steps += 1
        return self._steps - 1

    def event(
        self, step: int, result: int, arguments: int, generator: int, inputs: list[list[int]]
    ) -> None:
        """Add a ``RecordedEvent``, with each step as its number, or -1 for none."""
        self._lines.append(f"[{step},{result},{arguments},{generator},{inputs}]")
        if len(self._lines) >= _FLUSH_AT:
            self._flush()

    def unwritten(self, reader: int, allocator: int) -> None:
        """Add that one step computed with memory that another allocated, and nothing wrote."""
        self._lines.append(json.dumps({"unwritten": [reader, allocator]}))

    def end(self, end: RecordingEnd) -> None:
        self._lines.append(json.dumps({"end": end}))
        self._flush()

    def _flush(self, mode: str = "ab") -> None:
        lines, self._lines = self._lines, []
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


class Recording:
    """A recording to read. Its attributes are complete once ``events`` has reached the end."""

    def __init__(self, path: Path, label: str) -> None:
        self.path = path
        self.label = label
        self.operations = 0
        self.end: RecordingEnd | None = None
        self.unwritten: tuple[RecordedStep, RecordedStep] | None = None
        with self._open() as file:
            self.header = self._header(file.readline(_LONGEST_LINE))

    def events(self) -> Iterator[RecordedEvent]:
        steps: list[RecordedStep] = []
        self.operations = 0
        with self._open() as file:
            lines = iter(lambda: file.readline(_LONGEST_LINE), b"")
            next(lines, None)
            for number, line in enumerate(lines, 2):
                if line.isspace():
                    continue
                try:
                    event = self._entry(json.loads(line.decode()), steps)
                except (ValueError, TypeError, LookupError, RecursionError):
                    if not line.endswith(b"\n") and not file.read(1):
                        return  # The run was killed as it wrote.
                    raise self._refusal(f"line {number} is damaged. Record it again.") from None
                if event is not None:
                    self.operations += 1
                    yield event

    def read(self) -> None:
        """Go through all the events, to complete the attributes."""
        for _ in self.events():
            pass

    def check(self) -> None:
        """Raise unless all of it is there and sound."""
        self.read()
        if self.end is None:
            raise self._refusal("it is cut short. Copy or record it again.")

    def _open(self) -> BinaryIO:
        try:
            return open(self.path, "rb")
        except OSError as error:
            raise self._refusal(f"{error.strerror}.") from None

    def _header(self, line: bytes) -> RecordingHeader:
        try:
            data = json.loads(line)
            version = _typed(data["version"], int) if data["format"] == FORMAT else 0
            if version > VERSION:
                raise self._refusal(f"it has version {version} of the format. Update numlens.")
            if version == VERSION:
                limit = None if data["max_ops"] is None else _positive(data["max_ops"])
                return RecordingHeader(_typed(data["rank"], int), _positive(data["ranks"]), limit)
        except (ValueError, TypeError, LookupError, RecursionError):
            pass
        raise self._refusal("it is not a recording. Make one with numlens replay --save.")

    def _entry(self, data: object, steps: list[RecordedStep]) -> RecordedEvent | None:
        """Take in one line, and give its event if it is one."""
        match data:
            case [int(step), int(result), int(arguments), int(generator), list(inputs)]:
                read = tuple(ForeignInput(a, steps[b] if b >= 0 else None, c) for a, b, c in inputs)
                return RecordedEvent(steps[step], result, arguments, generator, read)
            case {"step": fields}:
                steps.append(_step_from_data(fields))
            case {"unwritten": [int(reader), int(allocator)]}:
                self.unwritten = (steps[reader], steps[allocator])
            case {"end": ["finished" | "bounded" as how, dict(setup), list(remarks)]}:
                setup = {key: _typed(value, str) for key, value in setup.items()}
                self.end = RecordingEnd(how, setup, [_typed(remark, str) for remark in remarks])
            case _:
                raise ValueError(data)
        return None

    def _refusal(self, reason: str) -> NumlensError:
        return NumlensError(f"cannot read {self.path}: {reason}")


def _step_to_data(step: RecordedStep) -> list[object]:
    site, callers = _site_to_data(step.site), [_site_to_data(at) for at in step.callers]
    what = [step.kernel, step.name, step.role, step.backward]
    return [*what, site, callers, step.source_digest, step.race]


def _step_from_data(data: object) -> RecordedStep:
    kernel, name, role, backward, site, callers, source_digest, race = _typed(data, list)
    if role not in get_args(Role):
        raise ValueError(role)
    return RecordedStep(
        kernel=_typed(kernel, str),
        name=_typed(name, str),
        role=role,
        backward=_typed(backward, bool),
        site=_site_from_data(site),
        callers=tuple(map(_site_from_data, callers)),
        source_digest=_typed(source_digest, int),
        race=_typed(race, str),
    )


def _site_to_data(site: Location) -> list[object]:
    return [site.path, site.line, site.column, site.end_line, site.end_column]


def _site_from_data(data: object) -> Location:
    path, *numbers = _typed(data, list)
    line, column, end_line, end_column = map(_positive, numbers)
    return Location(_typed(path, str), line, column, end_line, end_column)


def _positive(value: object) -> int:
    if not 0 < (number := _typed(value, int)) <= sys.maxsize:
        raise ValueError(value)
    return number


def _typed(value: object, kind: type[_T]) -> _T:
    """The value, if it is of exactly that type: ``True`` is no ``int``."""
    if type(value) is not kind:
        raise TypeError(value)
    return value
