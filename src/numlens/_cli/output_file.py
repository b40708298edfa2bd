"""Keeping a command's output from replacing one of its own inputs.

A command reads more than it is given by name: the modules that a target imports, the data that
they load, settings, a baseline. So an input is any file that this process opens for reading.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from numlens._errors import NumlensError
from numlens._files import check_writable, is_stream


class OutputFile:
    """A file that an option names for a result. Make it before the command reads anything."""

    def __init__(self, path: Path, flag: str) -> None:
        check_writable(path)
        self._path = path
        self.flag = flag
        self.suffix = path.suffix
        self._was_read = False
        # A new file or a stream has nothing to lose.
        self._status = path.stat() if path.exists() and not is_stream(path) else None
        if self._status is not None:
            sys.addaudithook(self._notice)

    def __str__(self) -> str:
        return str(self._path)

    def path(self, inputs: Iterable[str | Path] = ()) -> Path:
        """The path to write. Raises ``NumlensError`` if the file is an input of the command.

        ``inputs`` are the files that another process reads on its behalf.
        """
        if self._status is not None:
            # An import that finds cached bytecode does not open the source.
            modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
            sources = [namespace.get("__file__") for namespace in modules]
            standard_input = 0
            if self._was_read or any(map(self._is, [*inputs, standard_input, *sources])):
                raise NumlensError(
                    f"will not write {self._path}, which this command reads. "
                    f"Give {self.flag} another file."
                )
        return self._path

    def refuse_same(self, other: Path | None, flag: str) -> None:
        """Raise ``NumlensError`` if this file is an input, or is what the option ``flag`` names."""
        own = os.path.realpath(self.path())
        if other is not None and not is_stream(other) and os.path.realpath(other) == own:
            raise NumlensError(f"{self.flag} and {flag} both name {other}. Give each its own.")

    def _notice(self, event: str, arguments: tuple[object, ...]) -> None:
        if event == "open" and not self._was_read:
            file, _, flags = arguments
            is_reading = isinstance(flags, int) and not flags & os.O_WRONLY
            self._was_read = is_reading and self._is(file)

    def _is(self, file: object) -> bool:
        """Whether a path or a descriptor leads to this file, through links of either kind."""
        if self._status is not None and isinstance(file, (str, bytes, os.PathLike, int)):
            with suppress(OSError, ValueError):
                return os.path.samestat(os.stat(file), self._status)
        return False
