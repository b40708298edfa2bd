"""``# numlens: ignore`` for what a run has found."""

import os

from numlens._catalog.finding import CALLED_FROM, Finding
from numlens._phrases import counted
from numlens._source import Workspace
from numlens._source.frames import Owner, owner_of
from numlens._source.suppressions import is_silenced, read_suppressions


class IgnoreComments:
    """Reads the comments of the files that findings name. Relative paths start at ``folder``."""

    def __init__(self, folder: str = "") -> None:
        self._folder = folder
        self._files: dict[str, dict[int, list[str]]] = {}
        self._warnings: list[str] = []
        self._ignored: set[tuple[str, int, str]] = set()

    def ignores(self, finding: Finding) -> bool:
        """Nobody edits an installed library, so there a comment on a calling line counts too."""
        places = [(finding.path, finding.line, finding.end_line)]
        if owner_of(os.path.abspath(os.path.join(self._folder, finding.path))) is Owner.LIBRARY:
            callers = [note for note in finding.notes if note.message == CALLED_FROM]
            places += [
                (each.path, each.line, each.line) for each in callers if each.path and each.line
            ]
        if any(is_silenced(self._of(path), finding.code, *lines) for path, *lines in places):
            self._ignored.add((finding.path, finding.line, finding.code))
            return True
        return False

    def remarks(self) -> list[str]:
        """On the comments that make no sense, and on how much the others hid."""
        hidden = f"comments ignore {counted(len(self._ignored), 'finding')}."
        return [*self._warnings, *([hidden] if self._ignored else [])]

    def _of(self, path: str) -> dict[int, list[str]]:
        if path not in self._files:
            whole = path if path.startswith("<") else os.path.join(self._folder, path)
            self._files[path], warnings = read_suppressions("\n".join(Workspace().lines(whole)))
            self._warnings += [f"{path}:{line}: {text}" for line, text in warnings]
        return self._files[path]
