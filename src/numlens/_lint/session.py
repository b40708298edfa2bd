"""The linter as an object that outlives edits: tell it what has changed, and ask what it finds."""

from collections.abc import Callable, Iterable, Sequence

from numlens._errors import NumlensError
from numlens._lint import torch_version
from numlens._lint.analyse import analyse
from numlens._lint.config import Settings
from numlens._lint.outcome import Outcome
from numlens._lint.workers import FileSummary, summarise_file
from numlens._source import Workspace

Summariser = Callable[[Sequence[str]], Iterable[FileSummary]]


class Session:
    """A set of files that are linted together, as the workspace has them.

    Only an updated file is parsed again. The rules then run again, when a result is next asked
    for, since a change to one file can change the findings of any other.

    A session knows no cache, baseline or selection. To take summaries from a cache or from other
    processes, pass ``summarise``, which gives one for each path.
    """

    def __init__(
        self, workspace: Workspace, settings: Settings, summarise: Summariser | None = None
    ) -> None:
        self._workspace = workspace
        self.settings = settings
        self._version = torch_version.choose(settings).version
        self._summarise = summarise or self._summarise_here
        self._files: dict[str, FileSummary] = {}
        self._outcomes: dict[str | None, Outcome] = {}

    def update(self, *paths: str) -> None:
        """Read files that are new to the session, or that have changed in the workspace."""
        for file in self._summarise(paths):
            before = self._files.get(file.path)
            if before is None or before.digest != file.digest:
                self._files[file.path] = file
                self._outcomes.clear()

    def remove(self, path: str) -> None:
        """Leave a file out from now on."""
        if self._files.pop(path, None) is not None:
            self._outcomes.clear()

    def outcome(self) -> Outcome:
        """What every rule finds in all the files."""
        return self._analysed(None)

    def outcome_of(self, path: str) -> Outcome:
        """What they find in one file, with the others as its context. That is far quicker.

        Raises ``NumlensError`` if the file was not linted, since no findings would call it clean.
        """
        result = self._files[path].result if path in self._files else "it was never read."
        if isinstance(result, str):
            raise NumlensError(f"cannot lint {path}: {result}")
        return self._analysed(path)

    def _analysed(self, focus: str | None) -> Outcome:
        if focus not in self._outcomes:
            files = [self._files[path] for path in sorted(self._files)]
            self._outcomes[focus] = analyse(files, self.settings, self._version, focus)
        return self._outcomes[focus]

    def _summarise_here(self, paths: Sequence[str]) -> list[FileSummary]:
        return [summarise_file(path, self._workspace) for path in paths]
