"""Writing files so that a failure or a signal loses and overwrites nothing."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from numlens._errors import NumlensError
from numlens._signals import signals_deferred

Content = bytes | Path
"""The bytes to write, or a finished file to copy, which need not fit into memory."""

_ANY_WRITER = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_MOST_LINKS = 40  # Linux gives up on a longer chain of symbolic links.


def write_files(contents: Mapping[Path, Content], *, root_may_replace: bool = False) -> None:
    """Write all the files or none. Raises ``NumlensError`` if one cannot be written.

    Each is written under a temporary name and then renamed, so that it is whole at every instant.
    A file that exists keeps its mode and owner, and a link its target. A stream cannot be replaced
    and is simply written to. ``root_may_replace`` is as for ``check_writable``.
    """
    files = {}
    for path, content in contents.items():
        check_writable(path, root_may_replace=root_may_replace)
        if is_stream(path):
            with write_errors_explained(path), _open_stream(path) as stream:
                _write(content, stream)
        else:
            files[path] = content
    with signals_deferred() as signals, ExitStack() as temporaries:
        drafts, backups = {}, {}
        for number, (path, content) in enumerate(files.items(), 1):
            with write_errors_explained(path):
                drafts[path] = _draft(path, content, temporaries)
                if number < len(files) and path.exists():  # Nothing can fail after the last one.
                    backups[path] = _draft(path, path, temporaries)
            if signals:
                raise NumlensError(f"cannot write {path}: interrupted. No file was changed.")
        _put_in_place(drafts, backups)


def check_writable(path: Path, *, root_may_replace: bool = False) -> None:
    """Raise ``NumlensError`` if writing ``path`` would plainly fail, or if it is read-only.

    With ``root_may_replace``, a read-only file is refused only where ``open`` would refuse it.
    """
    with write_errors_explained(path):
        if is_stream(path):
            return
        if path.is_dir():
            raise NumlensError(f"cannot write {path}: it is a folder. Name a file.")
        # The system lets root write anything, and lets anyone rename over a read-only file.
        if path.exists():
            is_marked = not root_may_replace and not path.stat().st_mode & _ANY_WRITER
            if is_marked or not os.access(path, os.W_OK):
                raise NumlensError(f"cannot write {path}: it is read-only. No file was changed.")
        if not os.access(_target(path).parent, os.W_OK):
            raise NumlensError(f"cannot write {path}: its folder is missing or read-only.")


def is_stream(path: Path) -> bool:
    """Whether ``path`` is a device, a pipe or, like ``/dev/stdout``, an open file."""
    is_special = path.exists() and not path.is_file() and not path.is_dir()
    return is_special or _descriptor(path) is not None


def _descriptor(path: Path) -> int | None:
    """The descriptor that ``path`` stands for, if it leads to ``/dev/fd/N``."""
    descriptors = Path(os.path.realpath("/dev/fd"))
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and _target(path.parent) == descriptors:
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _open_stream(path: Path) -> BinaryIO:
    """Opening ``/dev/stdout`` anew would empty the file to which the shell has redirected it."""
    descriptor = _descriptor(path)
    return open(path, "wb") if descriptor is None else open(descriptor, "wb", closefd=False)


def _draft(path: Path, content: Content, temporaries: ExitStack) -> Path:
    """A temporary file that can take the place of ``path``, and is removed if it does not."""
    draft = _target(path).with_name(f".numlens-{os.urandom(6).hex()}.tmp")
    with open(draft, "xb") as file:
        temporaries.callback(draft.unlink, missing_ok=True)
        if path.exists():
            status = path.stat()
            if hasattr(os, "chown"):
                with suppress(OSError):  # Only root may give a file away.
                    os.chown(draft, status.st_uid, status.st_gid)
            draft.chmod(stat.S_IMODE(status.st_mode))
        _write(content, file)
        file.flush()
        os.fsync(file.fileno())  # Or a crash of the system could leave an empty file.
    return draft


def _put_in_place(drafts: Mapping[Path, Path], backups: Mapping[Path, Path]) -> None:
    with ExitStack() as undo:
        for path, draft in drafts.items():
            with write_errors_explained(path):
                target = draft.replace(_target(path))
            if path in backups:
                undo.callback(backups[path].replace, target)
            else:
                undo.callback(target.unlink)
        undo.pop_all()


def _write(content: Content, file: BinaryIO) -> None:
    if isinstance(content, bytes):
        file.write(content)
        return
    import shutil  # Slow to import, and most commands copy nothing.

    with open(content, "rb") as source:
        shutil.copyfileobj(source, file)


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))


@contextmanager
def write_errors_explained(path: Path | str) -> Iterator[None]:
    """Turn an ``OSError`` of the block into a ``NumlensError`` that names ``path``."""
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has had enough, which is no fault to report.
    except OSError as error:
        raise NumlensError(f"cannot write {path}: {error.strerror or error}.") from error
