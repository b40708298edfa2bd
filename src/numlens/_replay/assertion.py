"""``numlens.assert_reproducible``."""

import inspect
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

from numlens._catalog.finding import Finding
from numlens._catalog.report import diagnostic_of
from numlens._errors import NumlensError
from numlens._extras import require
from numlens._launch.jobs import writing_temporary_files
from numlens._replay.compare import compare
from numlens._replay.diagnosis import diagnose, unwritten_read
from numlens._replay.recording import Recording, RecordingHeader, RecordingWriter
from numlens._source import Workspace

_STATE = " Each call must also start from the same state: no weights or cache left by the last."


def assert_reproducible(fn: Callable[[], object], /, *, runs: int = 2) -> None:
    """Call ``fn`` several times, and raise ``AssertionError`` at the first line that differs.

    Each PyTorch operation's results are compared, and then what ``fn`` returns. Nothing is reset
    between the calls, so ``fn`` seeds its generators and builds whatever it changes.
    """
    __tracebackhide__ = True  # pytest then shows the test's own line.
    require("torch", "numlens.assert_reproducible")
    if not callable(fn):
        raise NumlensError("assert_reproducible takes the function itself: pass fn, not fn().")
    if runs < 2:
        raise NumlensError(f"assert_reproducible needs at least 2 runs to compare, not {runs}.")
    with writing_temporary_files():
        temporary = tempfile.TemporaryDirectory(prefix="numlens-")
    with temporary as folder:
        first, returned = _record(fn, Path(folder, "first"), "call 1")
        for number in range(2, runs + 1):
            later, again = _record(fn, Path(folder, "later"), f"call {number}")
            if (finding := _difference(first, later)) is not None:
                raise AssertionError(_message(finding, number))
            if again != returned:
                raise AssertionError(
                    f"calls 1 and {number} of {_described(fn)} return different values, though "
                    "their PyTorch operations agree. Seed NumPy and random too."
                )


def _record(fn: Callable[[], object], path: Path, label: str) -> tuple[Recording, int]:
    """Call ``fn``, and give its recording and a digest of what it returned."""
    from numlens._replay.recorder import Recorder
    from numlens._torch.watcher import Watcher

    watcher = Watcher(os.getcwd(), sys._getframe())
    recorder = Recorder(watcher, RecordingWriter(path, RecordingHeader()))
    with watcher.watching(recorder):
        returned = fn()
    recorder.end()
    return Recording(path, label), _digest(returned, 0, frozenset())


def _difference(first: Recording, later: Recording) -> Finding | None:
    if (diagnosis := diagnose(compare(first, later), first, later)) is None:
        return unwritten_read(later)
    finding, cause = diagnosis
    return replace(finding, help=finding.help + _STATE) if cause.may_be_left_state else finding


def _digest(value: object, seed: int, within: frozenset[int]) -> int:
    """A digest of the numbers and text in a result. Other objects are left out.

    ``within`` holds the ids of the containers around ``value``, which may refer to themselves.
    """
    import numpy
    import torch

    from numlens._torch import digests
    from numlens._torch.operators import dispatches_itself

    if isinstance(value, torch.Tensor):
        return seed if dispatches_itself(type(value)) else digests.of_tensor(value.detach(), seed)
    if isinstance(value, (numpy.ndarray, numpy.generic)):
        return _digest(value.tolist(), seed, within)
    if isinstance(value, (bool, int, float, complex, str, bytes)):
        return digests.of_text(repr(value), seed)
    if id(value) not in within:
        for part in _parts(value):
            seed = _digest(part, seed, within | {id(value)})
    return seed


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, Mapping):
        return list(value.items())
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in fields(value)]
    return value if isinstance(value, (list, tuple)) else ()


def _message(finding: Finding, number: int) -> str:
    from numlens._report.as_text import block

    head = f"calls 1 and {number} first differ at {finding.path}:{finding.line}"
    return f"{head}\n\n{block(diagnostic_of(finding), Workspace(), colour=False)}"


def _described(fn: Callable[[], object]) -> str:
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})" if code else repr(fn)
