"""The runs that users name with ``--save`` and ``--against``."""

from pathlib import Path

from numlens._files import write_files
from numlens._launch.jobs import writing_temporary_files
from numlens._launch.ranks import Ranks
from numlens._replay.recording import FORMAT, Recording, end_line
from numlens._replay.records import RecordingEnd
from numlens._replay.verdict import RecordedRun
from numlens._stored import check_replaceable, join_files

_LABEL = "the recording"


def load(path: Path, ranks: Ranks) -> RecordedRun:
    """This rank's part of a saved run, checked from end to end."""
    run = [ranks.read_saved(path, lambda file: Recording(file, _LABEL))]
    while (start := run[-1].next) is not None:
        run.append(Recording(run[0].path, _LABEL, *start))
    for recording in run:
        recording.check()
    return run


def check_target(path: Path) -> None:
    """Refuse a path that cannot be written, or that holds anything but a recording."""
    check_replaceable(path, FORMAT, "a recording")


def save(run: RecordedRun, path: Path) -> None:
    """Write the run to ``path``, whole or not at all."""
    joined = run[0].path.with_name("joined")
    stopped = f"{end_line(RecordingEnd('stopped', {}, []))}\n"
    with writing_temporary_files():
        join_files([(each.path, "" if each.end else stopped) for each in run], joined)
    check_target(path)  # The script may have written to it since the first check.
    write_files({path: joined})
