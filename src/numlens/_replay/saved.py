"""The runs that users name with ``--save`` and ``--against``."""

import shutil
from pathlib import Path

from numlens._files import write_files
from numlens._launch.jobs import writing_temporary_files
from numlens._launch.ranks import Ranks
from numlens._replay.recording import FORMAT, Recording, end_line
from numlens._replay.records import RecordingEnd
from numlens._replay.verdict import RecordedRun
from numlens._stored import check_replaceable, json_lines

_LABEL = "the recording"


def load(path: Path, ranks: Ranks) -> RecordedRun:
    """This rank's part of a saved run, checked from end to end."""

    def place(file: Path) -> tuple[int, int]:
        header = Recording(file, _LABEL).header
        return header.rank, header.ranks

    run = [Recording(ranks.saved_file(path, place), _LABEL)]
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
    with writing_temporary_files(), open(joined, "wb") as target:
        for recording in run:
            with open(recording.path, "rb") as source:
                if recording.end is not None:
                    shutil.copyfileobj(source, target)
                    continue
                target.writelines(line for line in json_lines(source) if line.endswith(b"\n"))
                target.write(f"{end_line(RecordingEnd('stopped', {}, []))}\n".encode())
    check_target(path)  # The script may have written to it since the first check.
    write_files({path: joined})
