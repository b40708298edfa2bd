"""Finding, on the call stack, the place in the user's source that made a call."""

import linecache
import os
from enum import Enum, auto
from types import CodeType, FrameType
from typing import NamedTuple

import torch

from numlens._launch.script import Script
from numlens._source import Location
from numlens._source.frames import Owner, owner_of
from numlens._source.location import instruction_location, running_location
from numlens._torch import internals
from numlens._torch.internals import InternalCaller

NOWHERE = Location("<unknown>", 1, 1, 1, 1)
"""The site of a call with no frame outside PyTorch and Python's own library."""

TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_LAUNCHER = Script.run.__code__.co_filename
_INTERNAL_NAMES = {name for _, name in internals.INTERNAL_CALLERS}


class CallStack(NamedTuple):
    """Where a call comes from."""

    site: Location
    """The innermost frame outside PyTorch."""
    callers: tuple[Location, ...]
    """Its caller and, if both are in installed libraries, the nearest line of the user's own."""
    via: str
    """The innermost function of PyTorch's Python code, if the call went through any."""
    internal_caller: InternalCaller | None


class _FileRole(Enum):
    """What the walk of a stack does with the frames of a file."""

    TORCH = auto()  # They give ``via`` and ``internal_caller``.
    SKIPPED = auto()  # Python's own library, generated code and numlens: nothing to change there.
    LAUNCHER = auto()  # It runs the script, so the walk ends.
    LIBRARY = auto()
    USER = auto()


_FILE_ROLES = tuple(_FileRole)
_ROLE_BY_OWNER = {Owner.USER: _FileRole.USER, Owner.LIBRARY: _FileRole.LIBRARY}


class StackLocator:
    """Walks call stacks, no further out than ``root``. Paths under ``folder`` become relative."""

    def __init__(self, folder: str, root: FrameType | None = None) -> None:
        self._folder = folder
        self._root = root
        self._roles: dict[str, _FileRole] = {}
        # Code objects compare equal across files, so they go by identity, and are kept alive.
        self._sites: dict[tuple[int, int], tuple[Location, CodeType]] = {}
        self._texts: dict[Location, str] = {}

    def stack(self, frame: FrameType | None) -> CallStack:
        """Describe the stack whose innermost frame is ``frame``."""
        sites: list[Location] = []
        via: CodeType | None = None
        internal_caller: InternalCaller | None = None
        # This loop runs for most operations, and looking up an enum's member is slow.
        pytorch, _, launcher, library, user = _FILE_ROLES
        roles, root = self._roles, self._root
        while frame is not None:
            code = frame.f_code
            if (role := roles.get(code.co_filename)) is None:
                role = self._role(code.co_filename)
            if role is pytorch:
                if not sites:
                    via = via or code
                    if internal_caller is None and code.co_name in _INTERNAL_NAMES:
                        internal_caller = _internal_caller(code)
            elif role is launcher:
                break
            elif role is library and len(sites) < 2:
                sites.append(self._site_of(code, frame.f_lasti))
            elif role is user and not _is_generated(frame):
                sites.append(self._site_of(code, frame.f_lasti))
                if len(sites) >= 2:
                    break
            frame = None if frame is root else frame.f_back
        site, *callers = sites or [NOWHERE]
        if internal_caller is None and via and via.co_filename.endswith(internals.LOADER_FILE):
            internal_caller = InternalCaller.LOADER
        return CallStack(site, tuple(callers), via.co_name if via else "", internal_caller)

    def in_engine(self, frame: FrameType | None) -> bool:
        """Whether ``stack`` would find autograd's engine as the internal caller, but quicker."""
        pytorch, skipped, *_ = _FILE_ROLES
        while frame is not None:
            code = frame.f_code
            role = self._roles.get(code.co_filename) or self._role(code.co_filename)
            if role is not skipped and role is not pytorch:
                return False
            is_candidate = role is pytorch and code.co_name in _INTERNAL_NAMES
            if is_candidate and (caller := _internal_caller(code)) is not None:
                return caller is InternalCaller.BACKWARD
            frame = frame.f_back
        return False

    def text(self, site: Location) -> str:
        """The source of the expression at a site that this locator has found."""
        return self._texts.get(site, "")

    def definition(self, code: CodeType) -> Location:
        """The first line of a function."""
        return self.remember(running_location(code.co_filename, code.co_firstlineno))

    def is_users(self, code: CodeType) -> bool:
        """Whether a function is the user's own, and not part of anything installed."""
        return self._role(code.co_filename) is _FileRole.USER

    def _role(self, filename: str) -> _FileRole:
        if filename.startswith(TORCH_FOLDER):
            role = _FileRole.TORCH
        elif filename == _LAUNCHER:
            role = _FileRole.LAUNCHER
        elif internals.GENERATED_FILE.match(filename):
            role = _FileRole.SKIPPED
        else:
            role = _ROLE_BY_OWNER.get(owner_of(filename), _FileRole.SKIPPED)
        self._roles[filename] = role
        return role

    def _site_of(self, code: CodeType, offset: int) -> Location:
        """The expression of the instruction at ``offset``."""
        if (known := self._sites.get((id(code), offset))) is None:
            location = instruction_location(code, offset)
            known = self._sites[id(code), offset] = (self.remember(location), code)
        return known[0]

    def remember(self, at: Location) -> Location:
        """Keep a location's source text, and give the location with its path as reports show it."""
        numbers = range(at.line, at.end_line + 1)
        *lines, last = (linecache.getline(at.path, number).rstrip("\n") for number in numbers)
        site = at.relative_to(self._folder)
        self._texts[site] = "\n".join([*lines, last[: at.end_column - 1]])[at.column - 1 :]
        return site


def _internal_caller(code: CodeType) -> InternalCaller | None:
    return internals.INTERNAL_CALLERS.get((os.path.basename(code.co_filename), code.co_name))


def _is_generated(frame: FrameType) -> bool:
    """Whether the code was made by ``exec``, as for a dataclass, and not given to ``python -c``."""
    return frame.f_code.co_filename == "<string>" and frame.f_globals.get("__name__") != "__main__"
