"""``numlens.assert_reproducible``."""

import inspect
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from numlens._catalog.finding import Finding
from numlens._catalog.report import diagnostic_of
from numlens._errors import NumlensError
from numlens._extras import require
from numlens._launch.ignoring import IgnoreComments
from numlens._launch.jobs import writing_temporary_files
from numlens._phrases import few
from numlens._replay.recording import Recording, RecordingWriter
from numlens._replay.records import RecordingHeader
from numlens._replay.verdict import RunJudge, unwritten_reads
from numlens._source import Workspace

_STATE = " Each call must also start from the same state: no weights or cache left by the last."
_NESTING = 3  # Levels of a result's containers in which work that has not run is looked for.


def assert_reproducible(fn: Callable[[], object], /, *, runs: int = 2) -> None:
    """Call ``fn`` several times, and raise ``AssertionError`` at the first line that differs.

    Each PyTorch operation's results are compared, and then what ``fn`` saves and returns. Nothing
    is reset between the calls, so ``fn`` seeds its generators and builds whatever it changes.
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
    from numlens._replay.contents import ContentDigester
    from numlens._replay.recorder import Recorder
    from numlens._torch.watcher import Watcher

    watcher, header = Watcher(os.getcwd(), sys._getframe()), RecordingHeader()
    with Recorder(watcher, RecordingWriter(path, header), header).recording():
        returned = fn()
    if (waiting := next(_not_yet_run(returned, _NESTING), None)) is not None:
        if inspect.iscoroutine(waiting):
            waiting.close()
        is_async = isinstance(waiting, (Awaitable, AsyncIterator))
        raise NumlensError(
            f"{_described(fn)} returns a {type(waiting).__name__}, whose work has not run. Run it "
            f"inside the function, as in lambda: {'asyncio.run' if is_async else 'list'}(fn())."
        )
    if started := watcher.unobserved.own_processes():
        raise NumlensError(
            f"cannot see the processes started at {few(site.line_name for site in started)}. "
            "`numlens replay` follows them."
        )
    return Recording(path, label), ContentDigester().of(returned)


def _not_yet_run(value: object, depth: int) -> Iterator[object]:
    """The generators, coroutines and other lazy objects in a result."""
    if isinstance(value, (Iterator, AsyncIterator, Awaitable)):
        yield value
    elif depth and isinstance(value, (Mapping, list, tuple)):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _not_yet_run(part, depth - 1)


def _difference(first: Recording, later: Recording) -> Finding | None:
    comments = IgnoreComments()
    found = [
        replace(finding, help=finding.help + _STATE) if cause.may_be_left_state else finding
        for finding, cause in RunJudge([first], [later], comments=comments).judge().diagnoses
    ]
    found.sort(key=lambda finding: finding.confidence != "certain")
    return next((x for x in (*found, *unwritten_reads([later])) if not comments.ignores(x)), None)


def _message(finding: Finding, number: int) -> str:
    from numlens._report.as_text import block

    head = f"calls 1 and {number} first differ at {finding.path}:{finding.line}"
    return f"{head}\n\n{block(diagnostic_of(finding), Workspace(), colour=False)}"


def _described(fn: Callable[[], object]) -> str:
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})" if code else repr(fn)
