"""Writing files so that a failure loses and overwrites nothing."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from numlens._errors import NumlensError


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write all the files or none. A file that exists keeps its mode, and a link its target."""
    staged: dict[Path, Path] = {}
    backups: dict[Path, Path] = {}
    placed: list[Path] = []
    path = Path()
    try:
        for path, data in contents.items():
            if path.exists() and not path.is_file():
                path.write_bytes(data)  # A device or a pipe cannot be replaced; a folder raises.
                continue
            target = path.resolve()
            staged[target] = _beside(target)
            staged[target].write_bytes(data)
            if target.exists():
                staged[target].chmod(stat.S_IMODE(target.stat().st_mode))
        for number, (path, draft) in enumerate(staged.items(), 1):
            if number < len(staged) and path.exists():  # Nothing can fail after the last one.
                backups[path] = path.replace(_beside(path))
            placed.append(draft.replace(path))
    except BaseException as error:
        for target in placed:
            target.unlink()
        while backups:
            target, backup = backups.popitem()
            backup.replace(target)
        if isinstance(error, OSError):
            raise NumlensError(f"cannot write {path}: {error.strerror or error}") from error
        raise
    finally:
        for leftover in (*staged.values(), *backups.values()):
            with suppress(OSError):
                leftover.unlink()


def _beside(path: Path) -> Path:
    return path.with_name(f".numlens-{os.urandom(6).hex()}.tmp")
