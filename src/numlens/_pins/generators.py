"""Seeds for ``random`` and NumPy, and a replacement for the operating system's entropy."""

import os
import random
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from hashlib import shake_128
from importlib import import_module
from types import MethodType

from numlens._launch.imports import when_imported
from numlens._launch.lineage import ProcessIdentity
from numlens._launch.starts import ProcessKind
from numlens._patching import replaced
from numlens._source.frames import Owner, frames_from, is_ours, owner_of

_SEED_BITS = 32  # NumPy's global generator takes no more.
_BITS_IN_A_BYTE = 8


class _SeedStream:
    """The seeds of one process."""

    def __init__(self) -> None:
        self.seed = 0
        self.requests: Counter[str] = Counter()


_stream = _SeedStream()
_patches = ExitStack()


def start_stream(seed: int, process: ProcessIdentity) -> None:
    """The script's own process gets the seed itself. Any other, and any further rank, its own."""
    node = os.environ.get("NODE_RANK", "0")  # Lightning gives no rank to a node's first process.
    is_first = process.kind is ProcessKind.MAIN and not process.rank and node == "0"
    _stream.seed = seed if is_first else _number(f"{seed} {node} {process.name}", _SEED_BITS)
    _stream.requests.clear()


def process_seed() -> int:
    return _stream.seed


def seed_random() -> None:
    random.seed(_stream.seed)


def seed_numpy() -> None:
    import_module("numpy.random").seed(_stream.seed)


def entropy(bits: int) -> int:
    """What stands in for the system's random bits.

    Each calling function has a sequence of its own, so that one which runs only sometimes, as to
    fill a cache, does not shift the others.
    """
    frames = frames_from(sys._getframe())
    frame = next(frame for frame in frames if _is_caller(frame.f_code.co_filename))
    caller = f"{frame.f_globals.get('__name__')} {frame.f_code.co_qualname}"
    _stream.requests[caller] += 1
    return _number(f"{_stream.seed} {caller} {_stream.requests[caller]}", bits)


def pin_entropy() -> None:
    """Give a seed to each generator that is made, or seeded again, without one."""

    def seed(
        original: Callable[..., object],
        generator: object,
        a: object = None,  # The name of random.seed's parameter.
        *args: object,
        **kwargs: object,
    ) -> object:
        if a is None and is_called_by_program():
            a = entropy(128)
        return original(generator, a, *args, **kwargs)

    def pin_numpy() -> None:
        vars(import_module("numpy.random.bit_generator"))["randbits"] = entropy

    _patches.enter_context(replaced(random.Random, "seed", seed))
    vars(random)["seed"] = MethodType(random.Random.seed, global_random())
    when_imported("numpy.random", pin_numpy)


def global_random() -> random.Random:
    """The generator behind the functions of ``random``."""
    generator: random.Random = random.getstate.__self__  # type: ignore[attr-defined]
    return generator


def is_called_by_program() -> bool:
    """Whether ``random``'s caller is outside Python's library, which draws temporary names."""
    names = (frame.f_code.co_filename for frame in frames_from(sys._getframe()))
    caller = next(filter(_is_caller, names), None)
    return caller is not None and owner_of(caller) is not Owner.PYTHON


def _is_caller(filename: str) -> bool:
    return not is_ours(filename) and filename != random.__file__


def _number(text: str, bits: int) -> int:
    digest = shake_128(text.encode("utf-8", "replace")).digest(bits // _BITS_IN_A_BYTE + 1)
    return int.from_bytes(digest) % (1 << bits)
