"""Places in the user's source, and finding them on the call stack."""

import linecache
import os
import re
import sysconfig
from enum import Enum, auto
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

from numlens._report import Note

_STANDARD = os.path.join(os.path.dirname(os.__file__), "")
_OURS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
_LAUNCHER = os.path.join(os.path.dirname(__file__), "launch", "script.py")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_GENERATED = re.compile(r"<eval_with_key|<frozen |.*torchinductor_")
_SCRIPTS = os.path.join(sysconfig.get_path("scripts"), "")


class Site(NamedTuple):
    """An expression in the source. The fields are those of a finding."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int

    def fields(self) -> dict[str, Any]:
        return self._asdict()

    def note(self, message: str) -> Note:
        return Note(message=message, path=self.path, line=self.line)

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


class Errand(Enum):
    """Why PyTorch made a call that the user's line did not ask for."""

    BACKWARD = auto()  # The site only says who started the backward pass.
    RECEIVING = auto()  # A tensor arrives from another process.
    LOADER = auto()  # A DataLoader sets itself up.


# PyTorch's functions that show an errand, by file and name.
_ERRANDS = {
    ("__init__.py", "backward"): Errand.BACKWARD,
    ("__init__.py", "grad"): Errand.BACKWARD,
    ("graph.py", "_engine_run_backward"): Errand.BACKWARD,
    ("reductions.py", "rebuild_tensor"): Errand.RECEIVING,
    ("reductions.py", "rebuild_cuda_tensor"): Errand.RECEIVING,
    ("dataloader.py", "_try_get_data"): Errand.RECEIVING,
}
_ERRAND_NAMES = {name for _, name in _ERRANDS}


class Stack(NamedTuple):
    """Where a call comes from."""

    site: Site
    """The innermost frame outside PyTorch."""
    callers: tuple[Site, ...]
    """Its caller and, if both are in installed libraries, the nearest line of the user's own."""
    via: str
    """The innermost function of PyTorch's Python code, if the call went through any."""
    errand: Errand | None


class _Owner(Enum):
    TORCH = auto()
    NOBODY = auto()  # Python's own library, generated code and numlens: nothing to mend there.
    LAUNCHER = auto()  # What lies beyond is not the script.
    LIBRARY = auto()
    USER = auto()


_OWNERS = tuple(_Owner)

NOWHERE = Site("<unknown>", 1, 1, 1, 1)


class Locator:
    """Walks call stacks, no further out than ``root``. Paths under ``folder`` become relative."""

    def __init__(self, torch_folder: str, folder: str, root: FrameType | None = None) -> None:
        self._torch = os.path.join(torch_folder, "")
        self._folder = os.path.join(folder, "")
        self._root = root
        self._owners: dict[str, _Owner] = {}
        # Code objects compare equal across files, so they go by identity, and are kept alive.
        self._sites: dict[tuple[int, int], tuple[Site, CodeType]] = {}
        self._texts: dict[Site, str] = {}

    def stack(self, frame: FrameType | None) -> Stack:
        sites: list[Site] = []
        via: CodeType | None = None
        errand: Errand | None = None
        # This loop runs for most operations, and looking up an enum's member is slow.
        torch, _, launcher, library, user = _OWNERS
        owners, root = self._owners, self._root
        while frame is not None:
            code = frame.f_code
            if (owner := owners.get(code.co_filename)) is None:
                owner = self._owner(code.co_filename)
            if owner is torch:
                if not sites:
                    via = via or code
                    if errand is None and code.co_name in _ERRAND_NAMES:
                        errand = _ERRANDS.get((os.path.basename(code.co_filename), code.co_name))
            elif owner is launcher:
                break
            elif owner is library and len(sites) < 2:
                sites.append(self._site_of(code, frame.f_lasti))
            elif owner is user and not _is_generated(frame):
                sites.append(self._site_of(code, frame.f_lasti))
                if len(sites) >= 2:
                    break
            frame = None if frame is root else frame.f_back
        site, *callers = sites or [NOWHERE]
        if errand is None and via is not None and via.co_filename.endswith("dataloader.py"):
            errand = Errand.LOADER
        return Stack(site, tuple(callers), via.co_name if via else "", errand)

    def in_engine(self, frame: FrameType | None) -> bool:
        """Whether the errand is ``BACKWARD``: quicker than ``stack``, which goes much further."""
        torch, nobody, *_ = _OWNERS
        while frame is not None:
            code = frame.f_code
            owner = self._owners.get(code.co_filename) or self._owner(code.co_filename)
            if owner is not nobody and owner is not torch:
                return False
            if owner is torch and code.co_name in _ERRAND_NAMES:
                errand = _ERRANDS.get((os.path.basename(code.co_filename), code.co_name))
                if errand is not None:
                    return errand is Errand.BACKWARD
            frame = frame.f_back
        return False

    def text(self, site: Site) -> str:
        """The source of the expression at a site that was found here."""
        return self._texts.get(site, "")

    def definition(self, code: CodeType) -> Site:
        """The first line of a function."""
        return self._site(code, code.co_firstlineno, None, None, None)

    def is_users(self, code: CodeType) -> bool:
        """Whether a function is the user's own, and not part of anything installed."""
        return self._owner(code.co_filename) is _Owner.USER

    def _owner(self, filename: str) -> _Owner:
        if filename.startswith(self._torch):
            owner = _Owner.TORCH
        elif filename == _LAUNCHER:
            owner = _Owner.LAUNCHER
        elif filename.startswith((_OURS, _SCRIPTS)) or _GENERATED.match(filename):
            owner = _Owner.NOBODY
        elif _INSTALLED.search(filename):
            owner = _Owner.LIBRARY
        else:
            owner = _Owner.NOBODY if filename.startswith(_STANDARD) else _Owner.USER
        self._owners[filename] = owner
        return owner

    def _site_of(self, code: CodeType, offset: int) -> Site:
        if (known := self._sites.get((id(code), offset))) is None:
            line, *others = next(islice(code.co_positions(), max(offset, 0) // 2, None))
            site = self._site(code, line or code.co_firstlineno, *others)
            known = self._sites[id(code), offset] = (site, code)
        return known[0]

    def _site(
        self, code: CodeType, line: int, end_line: int | None, start: int | None, stop: int | None
    ) -> Site:
        filename, end_line = code.co_filename, max(end_line or line, line)
        lines = [linecache.getline(filename, n).rstrip("\n") for n in range(line, end_line + 1)]
        first, last = lines[0], lines[-1]
        start = len(first) - len(first.lstrip()) if start is None else _characters(first, start)
        stop = len(last) if stop is None else _characters(last, stop)
        path = filename if filename.startswith("<") else os.path.abspath(filename)
        site = Site(path.removeprefix(self._folder), line, start + 1, end_line, stop + 1)
        self._texts[site] = "\n".join([*lines[:-1], last[:stop]])[start:]
        return site


def is_ours(filename: str) -> bool:
    """Whether a file is part of numlens."""
    return filename.startswith(_OURS)


def _is_generated(frame: FrameType) -> bool:
    """Whether the code was made by ``exec``, as for a dataclass, and not given to ``python -c``."""
    return frame.f_code.co_filename == "<string>" and frame.f_globals.get("__name__") != "__main__"


def _characters(line: str, offset: int) -> int:
    """Code objects count UTF-8 bytes where findings count characters."""
    if line.isascii():
        return offset
    return len(line.encode("utf-8", "replace")[:offset].decode("utf-8", "ignore"))
