"""Noting where a program draws from ``random``, from NumPy and from the system's entropy."""

import functools
import linecache
import random
import sys
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from types import CodeType, FrameType, MethodType

from numlens._errors import NumlensError
from numlens._launch.imports import when_imported
from numlens._patching import replaced
from numlens._pins.generators import global_random, is_called_by_program
from numlens._replay.recording import RecordingWriter
from numlens._replay.records import DrawKind, RecordedStep, source_digest
from numlens._source.frames import Owner, calling_frames, frames_from, is_ours, owner_of
from numlens._source.location import frame_location

_NO_DRAWS = {"seed", "getstate", "setstate", "get_state", "set_state"}


class _DrawNotes:
    """Writes the first draw of each site to this process's recording."""

    def __init__(self) -> None:
        self.writer: RecordingWriter | None = None
        self.home = ""
        self.seen: dict[tuple[int, int], CodeType] = {}
        self.patches: ExitStack | None = None

    def note(
        self, frame: FrameType, kind: DrawKind, name: str, state: Callable[[], object]
    ) -> None:
        while frame.f_back and (
            is_ours(file := frame.f_code.co_filename) or file == random.__file__
        ):
            frame = frame.f_back
        key = (id(frame.f_code), frame.f_lasti)
        if key in self.seen or self.writer is None or _is_library_import(frame):
            return
        self.seen[key] = frame.f_code
        if places := [frame_location(each, self.home) for each in calling_frames(frame)]:
            site, *callers = places
            text = linecache.getline(calling_frames(frame)[0].f_code.co_filename, site.line)
            digest = source_digest(text.strip())
            step = RecordedStep(name, name, "python", False, site, tuple(callers), digest, "")
            with suppress(NumlensError):  # The next operation fails alike, and that is reported.
                self.writer.draw(self.writer.define(step), kind, zlib.crc32(repr(state()).encode()))


_notes = _DrawNotes()


def note_draws(writer: RecordingWriter | None, home: str) -> None:
    """From now on, write draws to ``writer``. The generators give what they would without this."""
    _notes.writer, _notes.home, _notes.seen = writer, home, {}
    if _notes.patches is None:
        _notes.patches = ExitStack()
        _watch_random(_notes.patches)
        when_imported("numpy.random", _watch_numpy)


def note_unordered_loader() -> None:
    """Note that the calling line takes batches in the order in which workers finish them."""
    frame = calling_frames(sys._getframe())[-1:] or [sys._getframe()]
    _notes.note(frame[0], DrawKind.LOADER, "a DataLoader with in_order=False", lambda: None)


def _watch_random(patches: ExitStack) -> None:
    generator = global_random()

    def noting(name: str) -> MethodType:
        original = getattr(random, name)

        @functools.wraps(original)
        def draw(_: object, /, *args: object, **kwargs: object) -> object:
            _notes.note(sys._getframe(1), DrawKind.RANDOM, f"random.{name}", generator.getstate)
            return original(*args, **kwargs)

        return MethodType(draw, generator)  # Pickled, and stored in classes, as the original is.

    def seed(
        original: Callable[..., object], own: random.Random, *args: object, **kwargs: object
    ) -> None:
        original(own, *args, **kwargs)
        is_seedless = [*args, *kwargs.values(), None][0] is None and own is not generator
        if is_seedless and is_called_by_program() and not isinstance(own, random.SystemRandom):
            _notes.note(sys._getframe(), DrawKind.ENTROPY, "random.Random", own.getstate)

    for name in set(vars(random)["__all__"]) - _NO_DRAWS:
        if getattr(getattr(random, name), "__self__", None) is generator:
            vars(random)[name] = noting(name)
    patches.enter_context(replaced(random.Random, "seed", seed))


def _watch_numpy() -> None:
    """Replace the global generator itself, which SciPy, pandas and scikit-learn call directly."""
    package, legacy = import_module("numpy.random"), import_module("numpy.random.mtrand")
    sources = vars(import_module("numpy.random.bit_generator"))
    plain, entropy = vars(legacy)["_rand"], sources["randbits"]

    def state() -> object:
        return [
            getattr(part, "tobytes", part.__repr__)() for part in _flat(watched.get_state(False))
        ]

    def noting(name: str) -> Callable[..., object]:
        original = getattr(package.RandomState, name)

        @functools.wraps(original)
        def draw(*args: object, **kwargs: object) -> object:
            _notes.note(sys._getframe(1), DrawKind.NUMPY, f"numpy.random.{name}", state)
            return original(*args, **kwargs)

        return draw

    def noting_entropy(bits: int) -> int:
        drawn: int = entropy(bits)
        _notes.note(sys._getframe(1), DrawKind.ENTROPY, "a new NumPy generator", lambda: drawn)
        return drawn

    names = [
        name for name, each in vars(legacy).items() if getattr(each, "__self__", None) is plain
    ]
    methods = {name: noting(name) for name in names if name not in _NO_DRAWS}
    watched = type("RandomState", (package.RandomState,), methods)(package.get_bit_generator())
    watched.set_state(plain.get_state(False))
    vars(legacy)["_rand"] = watched
    for name in names:
        vars(package)[name] = vars(legacy)[name] = getattr(watched, name)
    sources["randbits"] = noting_entropy


def _flat(state: object) -> list[object]:
    return (
        [x for part in state.values() for x in _flat(part)] if isinstance(state, dict) else [state]
    )


def _is_library_import(frame: FrameType) -> bool:
    """Whether a library draws while it is being imported, as several do for names."""
    for caller in frames_from(frame):
        if owner_of(filename := caller.f_code.co_filename) is Owner.USER:
            return False
        if filename.startswith("<frozen importlib"):
            return True
    return False
