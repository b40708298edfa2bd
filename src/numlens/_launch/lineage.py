"""Following a script into the Python processes that it starts, and naming each alike in every run.

A new interpreter joins through ``startup/sitecustomize.py``, and reads from its environment who it
is and what to do. A forked one joins at the fork.
"""

import base64
import os
import pickle
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from importlib import import_module
from typing import NamedTuple

from numlens._launch import starts
from numlens._launch.rank_variables import rank_and_size
from numlens._launch.starts import ProcessKind, ProcessStart
from numlens._patching import replaced
from numlens._source.frames import Owner, calling_frames, owner_of
from numlens._source.location import Location, frame_location

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_SERVERS = ("from multiprocessing.forkserver", "from multiprocessing.resource_tracker")


class ProcessIdentity(NamedTuple):
    """One process of a run."""

    kind: ProcessKind = ProcessKind.MAIN
    parent: str = ""
    """The ``name`` of the process that started it."""
    title: str = ""
    """What it runs, and its number among the siblings that run the same: ``train.py 1``."""
    started_at: Location | None = None
    started_by_user: bool = False
    """Whether the user's own code started it, and not a library."""
    rank: int = 0

    @property
    def name(self) -> str:
        """The same in each run of a program, wherever its lines have moved."""
        return f"{self.parent}/{self.title}@{self.rank}"

    def described(self) -> str:
        """``process 2 (started at train.py:12)``."""
        if self.kind is ProcessKind.MAIN:
            return "the script's own process"
        rank = f", rank {self.rank}" if self.rank else ""
        place = f" (started at {self.started_at.line_name})" if self.started_at else ""
        return f"{self.title}{rank}{place}"


class Participant:
    """Something that numlens does in each Python process of a run. It is pickled to get there."""

    def variables(self) -> dict[str, str]:
        """The variables that each process must start with, unless it is given its own."""
        return {}

    def enter(self, process: ProcessIdentity) -> None:
        """Called as a process begins. After a fork, what the parent has set up is still there."""

    def announce(self, child: ProcessIdentity) -> None:
        """Called in a process that is about to start another."""


class _Lineage:
    """This process's place in the run."""

    def __init__(self) -> None:
        self.participants: list[Participant] = []
        self.home = ""
        self._identity = ProcessIdentity()
        self._children: Counter[tuple[ProcessKind, str]] = Counter()
        self._forked = ProcessIdentity()
        self._patches = ExitStack()

    def install(self) -> None:
        self._patches.enter_context(starts.noticing_starts(self._before_start))
        process_class = import_module("multiprocessing.process").BaseProcess
        self._patches.enter_context(replaced(process_class, "_bootstrap", self._bootstrap))
        if hasattr(os, "register_at_fork"):
            import_module("random")  # Its own handler reseeds it, and must come first.
            os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    def become(self, identity: ProcessIdentity, entering: Sequence[Participant]) -> None:
        starts.forget_announced()
        self._identity, self._children = identity, Counter()
        # For a process that starts in a way that is not noticed.
        unnoticed = ProcessIdentity(ProcessKind.PROGRAM, identity.name, "a program")
        os.environ.update(starts.extended(os.environ, self._variables(unnoticed)))
        for participant in entering:
            participant.enter(identity)

    def _variables(self, child: ProcessIdentity) -> dict[str, str]:
        return variables_for(child, self.participants, self.home)

    def _child(self, start: ProcessStart) -> ProcessIdentity:
        kind = ProcessKind.HELPER if self._identity.kind is ProcessKind.HELPER else start.kind
        program = start.program
        if kind not in (ProcessKind.PYTHON, ProcessKind.PROGRAM):
            program = f"{kind} {program}"
        self._children[kind, program] += 1
        frames = calling_frames(sys._getframe())
        child = ProcessIdentity(
            kind,
            self._identity.name,
            f"{program} {self._children[kind, program]}",
            frame_location(frames[-1], self.home) if frames else None,
            bool(frames) and owner_of(frames[0].f_code.co_filename) is Owner.USER,
        )
        for participant in self.participants:
            participant.announce(child)
        return child

    def _before_start(self, start: ProcessStart) -> Mapping[str, str]:
        return self._variables(self._child(start))

    def _before_fork(self) -> None:
        if not starts.is_announced():
            self._forked = self._child(starts.of_copy())

    def _after_fork(self) -> None:
        if not starts.is_announced():
            self.become(_with_rank(self._forked), self.participants)

    def _bootstrap(
        self, original: Callable[..., object], process: object, *args: object, **kwargs: object
    ) -> object:
        """Begin a process of ``multiprocessing``. One that was spawned has joined already."""
        if variables := vars(process).pop(starts.VARIABLES_ATTRIBUTE, None):
            identity = _with_rank(_decoded(variables[starts.RUN_VARIABLE])[0])
            if identity.name != self._identity.name:
                self.become(identity, self.participants)
        return original(process, *args, **kwargs)


_lineage = _Lineage()


def follow(participants: Sequence[Participant], home: str, identity: ProcessIdentity) -> None:
    """Have the participants enter this process, and each that it starts.

    Paths under ``home`` are given as relative.
    """
    if not _lineage.participants:  # Else numlens itself runs inside a run that is followed.
        _lineage.install()
    _lineage.participants += participants
    _lineage.home = home
    _lineage.become(_with_rank(identity), participants)


def join() -> None:
    """Join the run that the environment names, if it names one."""
    if text := os.environ.get(starts.RUN_VARIABLE):
        identity, participants, home = _decoded(text)
        if any(word.startswith(_SERVERS) for word in sys.orig_argv):
            identity = ProcessIdentity(ProcessKind.HELPER, identity.parent, "server")
        elif identity.kind is ProcessKind.PROGRAM:
            identity = identity._replace(kind=ProcessKind.PYTHON)
        follow(participants, home, identity)


def variables_for(
    process: ProcessIdentity, participants: Sequence[Participant], home: str
) -> dict[str, str]:
    """The variables with which a new interpreter joins as ``process``."""
    wanted = {name: text for each in participants for name, text in each.variables().items()}
    run = base64.b64encode(pickle.dumps((process, list(participants), home))).decode()
    return {**wanted, "PYTHONPATH": _STARTUP, starts.RUN_VARIABLE: run}


def _decoded(text: str) -> tuple[ProcessIdentity, list[Participant], str]:
    process, participants, home = pickle.loads(base64.b64decode(text))
    return process, participants, home


def _with_rank(identity: ProcessIdentity) -> ProcessIdentity:
    return identity._replace(rank=rank_and_size()[0])
