"""Which processes a run has started, and the folder in which each keeps its job's results."""

import itertools
import pickle
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from numlens._launch.lineage import ProcessIdentity
from numlens._launch.starts import ProcessKind
from numlens._phrases import few

_STARTED = "started"
_JOINED = "processes"
_IDENTITY = "identity"


class FollowedProcess(NamedTuple):
    identity: ProcessIdentity
    folder: Path


def log_start(run_folder: Path, child: ProcessIdentity) -> None:
    """Note that a process is about to start."""
    with open(run_folder / _STARTED, "ab", buffering=0) as file:
        file.write(pickle.dumps(child))


def check_in(run_folder: Path, process: ProcessIdentity) -> Path:
    """Note that this process is followed, and give it a folder."""
    (run_folder / _JOINED).mkdir(exist_ok=True)
    stem = sha256(process.name.encode("utf-8", "replace")).hexdigest()[:16]
    for number in itertools.count():  # One line for a shell may start several.
        with suppress(FileExistsError):
            (folder := run_folder / _JOINED / f"{stem}-{number:06}").mkdir()
            break
    (folder / "draft").write_bytes(pickle.dumps(process))
    (folder / "draft").replace(folder / _IDENTITY)
    return folder


def followed(run_folder: Path) -> list[FollowedProcess]:
    """The script's own process and then the others, in an order that is the same in each run."""
    files = sorted(run_folder.glob(f"{_JOINED}/*/{_IDENTITY}"))
    others = [FollowedProcess(pickle.loads(file.read_bytes()), file.parent) for file in files]
    others.sort(key=lambda process: (len(process.identity.name), process.identity.name))
    return [FollowedProcess(ProcessIdentity(), run_folder), *others]


class UnfollowedProcesses(NamedTuple):
    """Sentences on the processes that were started, and that never joined the run."""

    pythons: list[str]
    """On the user's own Python processes, in which the work may be."""
    others: list[str]


def unfollowed(run_folder: Path) -> UnfollowedProcesses:
    joined = {(each.identity.parent, each.identity.title) for each in followed(run_folder)}
    missed = [child for child in _started(run_folder) if (child.parent, child.title) not in joined]
    users = [child for child in missed if child.started_by_user]
    pythons = [child.described() for child in users if child.kind is ProcessKind.PYTHON]
    others = [child.described() for child in users if child.kind is ProcessKind.PROGRAM]
    others += [
        child.described()
        for child in missed
        if child.kind is ProcessKind.PYTHON and not child.started_by_user
    ]
    advice = "It needs Python 3.11 or later, without -E, -I or -S, and must end before the script."
    return UnfollowedProcesses(
        [f"numlens could not follow {few(pythons)}. {advice}"] if pythons else [],
        [f"not seen: the work of {few(others)}."] if others else [],
    )


def _started(run_folder: Path) -> Iterator[ProcessIdentity]:
    with (
        suppress(FileNotFoundError, EOFError, pickle.UnpicklingError),
        open(run_folder / _STARTED, "rb") as file,
    ):
        while True:
            yield pickle.load(file)
