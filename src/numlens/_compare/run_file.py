"""The file that holds a run for ``compare``: JSON, one value a line, read as a stream.

A header is followed by objects with one key: a ``module`` (numbered from 0, and defined before its
first use), a ``step`` or the ``end``. Their fields are arrays in the order of ``records.py``. A
saved run has one such section for each process that trains.
"""

import json
from collections.abc import Iterator
from pathlib import Path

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
from numlens._launch.jobs import writing_temporary_files
from numlens._source import Location
from numlens._stored import (
    StoredSection,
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


class ProcessRun(StoredSection):
    """Making it reads all of its section, to check it."""

    file_format, newest_version = FORMAT, VERSION
    wrong_format = "it is not a saved run. Make one with numlens compare --save."
    remake = "Save it again."

    def __init__(self, path: Path, offset: int = 0, first_line: int = 1) -> None:
        super().__init__(path, offset, first_line)
        self.modules: list[RecordedModule] = []
        self.end: RunEnd | None = None
        self.header = self._read_header(self._header)
        self.step_count = sum(bool(step.optimizer) for step in self.steps())

    def steps(self) -> Iterator[OptimizerStep]:
        """Each step, and then the calls that follow the last."""
        modules: list[RecordedModule] = []
        yield from self._read_lines(lambda line: self._entry(json.loads(line), modules))
        self.modules = modules

    def _header(self, data: dict[str, object], version: int) -> RunHeader:
        bound = None if data["max_steps"] is None else natural(data["max_steps"], least=1)
        command, process = typed(data["command"], str), typed(data["process"], str)
        return RunHeader(command, self.rank, self.ranks, bound, process)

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


def sections(first: ProcessRun) -> list[ProcessRun]:
    """A file's first section, and those that follow it."""
    found = [first]
    while (start := found[-1].next) is not None:
        found.append(ProcessRun(first.path, *start))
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
