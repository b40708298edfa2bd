"""Whose file a stack frame runs: the user's, an installed library's, Python's or numlens's own."""

import os
import re
import sysconfig
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from types import FrameType

NUMLENS_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
# The standard library, its frozen modules, and the launchers that pip writes for commands.
_PYTHON = (
    os.path.dirname(os.__file__) + os.sep,
    "<frozen ",
    sysconfig.get_path("scripts") + os.sep,
)


class Owner(Enum):
    """Who can change a file."""

    USER = auto()
    LIBRARY = auto()
    """An installed package, the frameworks among them."""
    PYTHON = auto()
    NUMLENS = auto()


@cache
def owner_of(filename: str) -> Owner:
    """The owner of the file that a code object names as ``co_filename``."""
    if filename.startswith(NUMLENS_FOLDER):
        return Owner.NUMLENS
    if _INSTALLED.search(filename):  # Before Python's own folder, which may hold site-packages.
        return Owner.LIBRARY
    return Owner.PYTHON if filename.startswith(_PYTHON) else Owner.USER


def is_ours(filename: str) -> bool:
    """Whether a file is part of numlens."""
    return owner_of(filename) is Owner.NUMLENS


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame and its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def calling_frames(frame: FrameType) -> list[FrameType]:
    """The nearest frame of a library or the user and, after a library's, the user's nearest."""
    found: list[FrameType] = []
    for caller in frames_from(frame):
        filename = caller.f_code.co_filename
        owner = owner_of(filename)
        if owner is Owner.USER and os.path.isfile(filename):
            return [*found, caller]
        if owner is Owner.LIBRARY and not found:
            found.append(caller)
    return found
