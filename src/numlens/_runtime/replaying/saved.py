"""The recordings that users keep: ``--save`` and ``--against``."""

import os
import shutil
from pathlib import Path

from numlens._errors import NumlensError
from numlens._report.wording import counted
from numlens._runtime.launch.ranks import Ranks, ranked
from numlens._runtime.replaying.recording import FORMAT, Recording


def load(path: Path, ranks: Ranks) -> Recording:
    """This rank's part of a saved recording, checked from end to end."""
    own = ranks.own(path)
    # If it was made with another number of ranks, that is the thing to say.
    found = next((p for p in (own, ranked(path, 0), path) if p.exists()), own)
    recording = Recording(found, "the recording")
    if recording.header.ranks != ranks.size:
        raise NumlensError(
            f"cannot compare with {path}: it was recorded on "
            f"{counted(recording.header.ranks, 'rank')}, and this run has {ranks.size}. "
            "Start both in the same way."
        )
    recording = Recording(own, recording.label)
    if recording.header.rank != ranks.rank:
        raise NumlensError(f"cannot compare with {own}: it is rank {recording.header.rank}'s.")
    recording.check()
    return recording


def check_target(path: Path) -> None:
    """Refuse, before a long run, a path that cannot or must not be written."""
    if not os.access(path.resolve().parent, os.W_OK):
        raise NumlensError(f"cannot write {path}: its folder is missing or read-only.")
    if path.exists() and not (path.is_file() and _is_replaceable(path)):
        raise NumlensError(f"will not overwrite {path}: it is not a recording. Name a new file.")


def store(recording: Recording, path: Path) -> None:
    """Copy a recording to ``path``, whole or not at all. It may not fit into memory."""
    target = path.resolve()
    draft = target.with_name(f".numlens-{os.urandom(6).hex()}.tmp")
    try:
        shutil.copyfile(recording.path, draft)
        draft.replace(target)
    except OSError as error:
        raise NumlensError(f"cannot write {path}: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)


def _is_replaceable(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            start = file.read(64)
    except OSError:
        return False
    return not start or FORMAT.encode() in start
