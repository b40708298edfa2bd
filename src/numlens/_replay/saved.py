"""Checking the recordings that users name with ``--save`` and ``--against``."""

from pathlib import Path

from numlens._errors import NumlensError
from numlens._files import check_writable
from numlens._launch.ranks import Ranks, ranked
from numlens._phrases import counted
from numlens._replay.recording import FORMAT, Recording

_FORMAT_WITHIN = 64  # A recording names its format in so many bytes from its start.


def load(path: Path, ranks: Ranks) -> Recording:
    """This rank's part of a saved recording, checked from end to end."""
    own = ranks.own(path)
    # A recording of another number of ranks has other file names. Look for it, to say so.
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
    """Refuse a path that cannot be written, or that holds anything but a recording."""
    if path.exists() and not (path.is_file() and _is_replaceable(path)):
        raise NumlensError(f"will not overwrite {path}: it is not a recording. Name a new file.")
    check_writable(path)


def _is_replaceable(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            start = file.read(_FORMAT_WITHIN)
    except OSError:
        return False
    return not start or FORMAT.encode() in start
