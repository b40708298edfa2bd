"""One project in the editor: its settings, its files on the disk, and its unsaved text."""

import os
from collections.abc import Sequence

from numlens._catalog.finding import Finding
from numlens._lint import config, workers
from numlens._lint.baseline import Baseline
from numlens._lint.discovery import Discovery
from numlens._lint.session import Session
from numlens._source import Fix, Workspace


class EditedFolder:
    """Raises ``NumlensError`` where the settings, the baseline or an open file cannot be read."""

    def __init__(self, root: str | None) -> None:
        """Without a ``root``, only the open files are linted."""
        self._roots = [] if root is None else [root]
        self._sources = Workspace()
        self._stamps: dict[str, tuple[int, int]] = {}
        self._excluded: tuple[str, ...] = ()
        self._settings: config.Settings | None = None
        self._session: Session | None = None

    def edit(self, path: str, text: bytes | None) -> None:
        """Take an open file's text or, with None, go back to what the disk has."""
        name = config.shown_path(path)
        self._sources.update(name, text)
        if self._session is not None and (text is not None or name in self._stamps):
            self._session.update(name)
        elif self._session is not None:
            self._session.remove(name)

    def refresh(self) -> Session:
        """Read again the settings and the files that have changed on the disk."""
        session, self._session = self._session, None
        settings = config.load(self._roots, {})
        if session is None or settings != self._settings:
            session = Session(self._sources, settings, self._summaries)
            self._settings, self._stamps = settings, {}
        found = Discovery(self._roots, settings)
        before, self._stamps = self._stamps, {name: _stamp(name) for name in found.files}
        self._excluded = tuple(name for name, reason in found.skipped if reason == "exclude")
        for name in before.keys() - self._stamps.keys() - self._sources.buffers.keys():
            session.remove(name)
        changed = [name for name, stamp in self._stamps.items() if before.get(name) != stamp]
        session.update(*{*changed, *self._sources.buffers})
        self._session = session
        return session

    def findings(self, path: str) -> list[tuple[Finding, Fix | None]]:
        """Those that ``numlens lint`` would show for an open file."""
        session, name = self._session or self.refresh(), config.shown_path(path)
        settings = session.settings
        if any(name == other or name.startswith(other + os.sep) for other in self._excluded):
            return []
        outcome = session.outcome_of(name)
        findings = list(filter(settings.shows, outcome.findings))
        if settings.baseline is not None:
            findings, _ = Baseline(settings.baseline, self._sources, outcome.common).split(findings)
        return [(finding, outcome.fixes.get(finding)) for finding in findings]

    def _summaries(self, names: Sequence[str]) -> list[workers.FileSummary]:
        is_cached = self._settings is not None and not self._settings.no_cache
        cache = workers.SummaryCache("summary", enabled=is_cached)
        return [workers.summarise_through_cache(name, self._sources, cache) for name in names]


def _stamp(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0
    return status.st_mtime_ns, status.st_size
