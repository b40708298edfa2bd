"""The file that holds a recorded run: JSON, one value a line, written and read as a stream.

The first line is the header. After it, an array is an event, and an object with one key is a
``step`` (numbered from 0, and defined before its first use), an ``unwritten`` read or the ``end``.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, get_args

from numlens._errors import NumlensError
from numlens._runtime.sites import Site

FORMAT = "numlens recording"
VERSION = 1

_FLUSH_AT = 256
_LONGEST_LINE = 1 << 22

Role = Literal[
    "computes",
    "draws",  # From a global generator.
    "draws-own",  # From a generator that it was given.
    "literal",  # torch.tensor copied Python's values.
    "wraps",  # Memory that NumPy owns. It may be unwritten, so it counts only once it is read.
    "loader-seed",  # A DataLoader draws it whether or not any worker uses it.
    "allocates",
    "loads",
    "worker",
    "peer",
    "thread",
]
Ending = Literal["finished", "bounded"]


class Header(NamedTuple):
    rank: int = 0
    ranks: int = 1
    max_ops: int | None = None


class Step(NamedTuple):
    """All that stays the same whenever one operator runs for one call in the source."""

    kernel: str
    name: str
    role: Role
    backward: bool
    site: Site
    callers: tuple[Site, ...]
    source_digest: int
    race: str
    """The id of the catalog's entry by which it can vary on its device, if there is one."""


class Input(NamedTuple):
    """An argument whose memory something besides the recorded operations may have written."""

    digest: int
    source: Step | None
    digest_at_source: int


class Event(NamedTuple):
    """One operation. Runs agree while ``result`` does; the other digests explain a difference."""

    step: Step
    result: int
    arguments: int
    generator: int
    inputs: tuple[Input, ...]


class End(NamedTuple):
    how: Ending
    setup: dict[str, str]
    remarks: list[str]


class Writer:
    """Appends to a recording. It keeps its own buffer, which a forked child never flushes."""

    def __init__(self, path: Path, header: Header) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        self._lines = [json.dumps({"format": FORMAT, "version": VERSION, **header._asdict()})]
        self._steps = 0
        self.flush()

    def define(self, step: Step) -> int:
        self._lines.append(json.dumps({"step": step}))
        self._steps += 1
        return self._steps - 1

    def event(
        self, step: int, result: int, arguments: int, generator: int, inputs: list[list[int]]
    ) -> None:
        self._lines.append(f"[{step},{result},{arguments},{generator},{inputs}]")
        if len(self._lines) >= _FLUSH_AT:
            self.flush()

    def unwritten(self, reader: int, allocator: int) -> None:
        self._lines.append(json.dumps({"unwritten": [reader, allocator]}))

    def end(self, end: End) -> None:
        self._lines.append(json.dumps({"end": end}))
        self.flush()
        os.close(self._file)

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        data = "".join(f"{line}\n" for line in lines).encode()
        try:
            while data:
                data = data[os.write(self._file, data) :]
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
        self.end: End | None = None
        self.unwritten: tuple[Step, Step] | None = None
        with self._open() as file:
            self.header = self._header(file.readline(_LONGEST_LINE))

    def events(self) -> Iterator[Event]:
        steps: list[Step] = []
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

    def _header(self, line: bytes) -> Header:
        try:
            data = json.loads(line)
            version = _typed(data["version"], int) if data["format"] == FORMAT else 0
            if version > VERSION:
                raise self._refusal(f"it has version {version} of the format. Update numlens.")
            if version == VERSION:
                limit = None if data["max_ops"] is None else _positive(data["max_ops"])
                return Header(_typed(data["rank"], int), _positive(data["ranks"]), limit)
        except (ValueError, TypeError, LookupError, RecursionError):
            pass
        raise self._refusal("it is not a recording. Make one with numlens replay --save.")

    def _entry(self, data: Any, steps: list[Step]) -> Event | None:
        match data:
            case [int(step), int(result), int(arguments), int(generator), list(inputs)]:
                read = tuple(Input(a, steps[b] if b >= 0 else None, c) for a, b, c in inputs)
                return Event(steps[step], result, arguments, generator, read)
            case {"step": fields}:
                steps.append(_step(*fields))
            case {"unwritten": [reader, allocator]}:
                self.unwritten = (steps[reader], steps[allocator])
            case {"end": ["finished" | "bounded" as how, dict(setup), list(remarks)]}:
                setup = {key: _typed(value, str) for key, value in setup.items()}
                self.end = End(how, setup, [_typed(remark, str) for remark in remarks])
            case _:
                raise ValueError(data)
        return None

    def _refusal(self, reason: str) -> NumlensError:
        return NumlensError(f"cannot read {self.path}: {reason}")


def _step(*fields: Any) -> Step:
    kernel, name, role, backward, site, callers, source_digest, race = fields
    if role not in get_args(Role):
        raise ValueError(role)
    return Step(
        _typed(kernel, str),
        _typed(name, str),
        role,
        _typed(backward, bool),
        _site(*site),
        tuple(_site(*caller) for caller in callers),
        _typed(source_digest, int),
        _typed(race, str),
    )


def _site(path: Any, *numbers: Any) -> Site:
    return Site(_typed(path, str), *map(_positive, numbers))


def _positive(value: Any) -> int:
    if not 0 < _typed(value, int) < 1 << 63:
        raise ValueError(value)
    return int(value)


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(value)
    return value
