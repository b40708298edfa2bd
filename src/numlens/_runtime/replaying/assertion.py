"""``numlens.assert_reproducible``."""

import inspect
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from numlens._errors import NumlensError
from numlens._extras import require
from numlens._report import Finding, Sources
from numlens._report.sources import read_running
from numlens._runtime.replaying.compare import compare
from numlens._runtime.replaying.diagnosis import FORK, READS, diagnose, unwritten_read
from numlens._runtime.replaying.recording import Header, Recording, Writer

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
    with tempfile.TemporaryDirectory(prefix="numlens-") as folder:
        first, returned = _record(fn, Path(folder, "first"), "call 1")
        for number in range(2, runs + 1):
            later, again = _record(fn, Path(folder, "later"), f"call {number}")
            finding = diagnose(compare(first, later), first, later) or unwritten_read(later)
            if finding is not None:
                raise AssertionError(_message(finding, number))
            if again != returned:
                raise AssertionError(
                    f"calls 1 and {number} of {_described(fn)} return different values, though "
                    "their PyTorch operations agree. Seed NumPy and random too."
                )


def _record(fn: Callable[[], object], path: Path, label: str) -> tuple[Recording, int]:
    from numlens._runtime.replaying.recorder import Recorder
    from numlens._runtime.watch.watcher import Watcher

    watcher = Watcher(os.getcwd(), sys._getframe())
    recorder = Recorder(watcher, Writer(path, Header()))
    try:
        with watcher.watching(recorder):
            returned = fn()
    finally:
        recorder.end()
    return Recording(path, label), _digest(returned, 0, frozenset())


def _digest(value: Any, seed: int, within: frozenset[int]) -> int:
    """A digest of the numbers and text in a result. Other objects count for nothing."""
    import numpy
    import torch

    from numlens._runtime.replaying import digests
    from numlens._runtime.watch.operators import dispatches_itself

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


def _parts(value: Any) -> Any:
    if isinstance(value, Mapping):
        return list(value.items())
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in fields(value)]
    return value if isinstance(value, (list, tuple)) else ()


def _message(finding: Finding, number: int) -> str:
    from numlens._report.as_text import block

    if finding.help in (READS.help, FORK.help):
        finding = replace(finding, help=finding.help + _STATE)
    sources = Sources(read_running)
    head = f"calls 1 and {number} first differ at {finding.path}:{finding.line}"
    return f"{head}\n\n{block(finding, sources, colour=False)}"


def _described(fn: Any) -> str:
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})" if code else repr(fn)
