"""The file that holds a run for ``compare``: JSON, one value a line, read as a stream.

A header is followed by objects with one key: a ``module`` (numbered from 0, and defined before its
first use), a ``step`` or the ``end``. Their fields are arrays in the order of ``records.py``. A
saved run has one such section for each process that trains.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from numlens._compare.records import (
    LOOSE,
    ModuleCall,
    OptimizerStep,
    Quantity,
    RecordedModule,
    RunEnd,
    RunHeader,
    ShuffledLoader,
)
from numlens._compare.sketches import Sketch
from numlens._errors import NumlensError
from numlens._launch.jobs import writing_temporary_files
from numlens._source import Location
from numlens._stored import (
    DAMAGE,
    is_header,
    json_lines,
    location_from,
    location_to,
    natural,
    typed,
)

FORMAT = "numlens run"
VERSION = 1


class RunWriter:
    """Keeps no open descriptor, which the recorded program could close."""

    def __init__(self, path: Path, header: RunHeader) -> None:
        self._path = path
        self._modules = 0
        self._append({"format": FORMAT, "version": VERSION, **header._asdict()})

    def module(self, module: RecordedModule) -> int:
        """Add a module, and give its number."""
        self._append({"module": _plain(module)})
        self._modules += 1
        return self._modules - 1

    def step(self, step: OptimizerStep) -> None:
        self._append({"step": _plain(step)})

    def end(self, end: RunEnd) -> None:
        self._append({"end": _plain(end)})

    def _append(self, data: object) -> None:
        with writing_temporary_files(), open(self._path, "a", encoding="ascii") as file:
            file.write(json.dumps(data, separators=(",", ":")) + "\n")


class ProcessRun:
    """The section that starts at ``offset``. Making it reads all of it, to check it."""

    def __init__(self, path: Path, offset: int = 0, first_line: int = 1) -> None:
        self.path = path
        self.modules: list[RecordedModule] = []
        self.end: RunEnd | None = None
        self.next: tuple[int, int] | None = None
        """The offset and the line at which the file's next section starts."""
        self._start = (offset, first_line)
        with self._opened() as file:
            self.header = self._header(next(json_lines(file), b""))
        self.step_count = sum(bool(step.optimizer) for step in self.steps())

    def steps(self) -> Iterator[OptimizerStep]:
        """Each step, and then the calls that follow the last."""
        modules: list[RecordedModule] = []
        with self._opened() as file:
            lines = json_lines(file)
            next(lines, None)
            for number, line in enumerate(lines, self._start[1] + 1):
                if is_header(line):
                    self.next = (file.tell() - len(line), number)
                    break
                try:
                    step = None if line.isspace() else self._entry(json.loads(line), modules)
                except DAMAGE:
                    if not line.endswith(b"\n") and not file.read(1):
                        break  # The run was killed as it wrote.
                    raise self.refusal(f"line {number} is damaged. Save it again.") from None
                if step is not None:
                    yield step
        self.modules = modules

    def refusal(self, reason: str) -> NumlensError:
        return NumlensError(f"cannot read {self.path}: {reason}")

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        try:
            with open(self.path, "rb") as file:
                file.seek(self._start[0])
                yield file
        except OSError as error:
            raise self.refusal(f"{error.strerror}.") from None

    def _header(self, line: bytes) -> RunHeader:
        try:
            data = json.loads(line)
            version = typed(data["version"], int) if data["format"] == FORMAT else 0
            if version > VERSION:
                raise self.refusal(f"it has version {version} of the format. Update numlens.")
            if version == VERSION:
                bound = None if data["max_steps"] is None else natural(data["max_steps"], least=1)
                ranks = natural(data["rank"]), natural(data["ranks"])
                return RunHeader(
                    typed(data["command"], str), *ranks, bound, typed(data["process"], str)
                )
        except DAMAGE:
            pass
        raise self.refusal("it is not a saved run. Make one with numlens compare --save.")

    def _entry(self, data: object, modules: list[RecordedModule]) -> OptimizerStep | None:
        match data:
            case {"module": [str(root), str(path), str(kind), str(shapes), forward]}:
                at = None if forward is None else location_from(forward)
                modules.append(RecordedModule(root, path, kind, shapes, at))
            case {"step": fields}:
                step = _step(fields)
                used = [call.module for call in step.calls]
                used += [x for each in step.tensors.values() for x in each if x != LOOSE]
                if not all(0 <= number < len(modules) for number in used):
                    raise ValueError(used)
                return step
            case {"end": [dict(setup), list(remarks)]}:
                setup = {key: typed(text, str) for key, text in setup.items()}
                self.end = RunEnd(setup, [typed(text, str) for text in remarks])
            case _:
                raise ValueError(data)
        return None


def sections(path: Path) -> list[ProcessRun]:
    found = [ProcessRun(path)]
    while (start := found[-1].next) is not None:
        found.append(ProcessRun(path, *start))
    return found


def _plain(value: object) -> object:
    if type(value) is Sketch:
        return value.to_data()
    if type(value) is Location:
        return location_to(value)
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    return [_plain(part) for part in value] if isinstance(value, (list, tuple)) else value


def _step(data: object) -> OptimizerStep:
    optimizer, site, calls, tensors, settings, state, generators, loader = typed(data, list)
    return OptimizerStep(
        typed(optimizer, str),
        _site(site),
        [_call(call) for call in typed(calls, list)],
        {
            Quantity(name): {int(number): each for number, each in _sketches(by_module).items()}
            for name, by_module in typed(tensors, dict).items()
        },
        {
            name: [typed(x, float) for x in numbers]
            for name, numbers in typed(settings, dict).items()
        },
        _sketches(state),
        {name: (typed(a, int), typed(b, bool)) for name, (a, b) in typed(generators, dict).items()},
        None if loader is None else _loader(*loader),
    )


def _call(data: object) -> ModuleCall:
    match data:
        case [
            int(module),
            site,
            bool(trains),
            bool(outermost),
            int(count),
            [int(), int()] as moments,
            [int(), int()] as generator,
            given,
            computed,
            outputs,
        ]:
            inputs = Sketch.from_data(given), Sketch.from_data(computed)
            return ModuleCall(
                module,
                _site(site),
                trains,
                outermost,
                count,
                moments,
                generator,
                *inputs,
                _sketches(outputs),
            )
    raise ValueError(data)


def _loader(site: object, source: object, digest: object) -> ShuffledLoader:
    return ShuffledLoader(location_from(site), typed(source, str), typed(digest, int))


def _site(data: object) -> list[Location]:
    first, *callers = typed(data, list)
    return [location_from(each) for each in (first, *callers)]


def _sketches(data: object) -> dict[str, Sketch]:
    return {name: Sketch.from_data(each) for name, each in typed(data, dict).items()}
