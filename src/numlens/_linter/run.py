"""One run of the linter: find the files, summarise and link them, and select what to report."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from numlens import _catalog
from numlens._errors import NumlensError
from numlens._linter import release, source
from numlens._linter.baseline import Baseline
from numlens._linter.cache import Cache, digest
from numlens._linter.discovery import Discovery
from numlens._linter.outcome import Outcome
from numlens._linter.settings import Settings
from numlens._report import Finding, Report, Sources
from numlens._report.wording import counted

if TYPE_CHECKING:
    from numlens._linter.fixes import Fixed
    from numlens._linter.workers import Read

Progress = Callable[[int, int], None]


class Piped(NamedTuple):
    """Source that came on standard input."""

    name: str
    data: bytes


class Run:
    def __init__(
        self,
        paths: Sequence[str],
        settings: Settings,
        *,
        piped: Piped | None = None,
        progress: Progress | None = None,
        may_spawn: bool = False,
    ) -> None:
        self.settings = settings
        self.release = release.choose(settings)
        self.found = Discovery(paths, settings)
        self.piped = piped
        self.files = sorted({*self.found.files, *([piped.name] if piped else [])})
        self.parsed = 0
        self._progress = progress
        self._may_spawn = may_spawn
        self._cache = Cache(not settings.no_cache)
        self._cells = lru_cache(maxsize=1)(self._read_cells)
        self._digests: dict[str, bytes] = {}
        self.sources = Sources(self._text)
        self.outcome = self._outcome(paths)
        self.selected = [finding for finding in self.outcome.findings if self._selects(finding)]

    def report(self) -> Report:
        findings, remarks = self.selected, [*self.release.remarks, *self.outcome.remarks]
        if self.settings.baseline is not None:
            findings, accepted = Baseline(self.settings.baseline, self.sources).split(findings)
            remarks += [f"the baseline hides {counted(accepted, 'finding')}."] * bool(accepted)
        if not self.files:
            remarks.append("there are no Python files or notebooks to lint here.")
        return Report(
            command="lint",
            findings=findings,
            errors=sorted(self.found.failures + self.outcome.failures, key=lambda e: e.path),
            scope=counted(len(self.files) - len(self.outcome.failures), "file"),
            torch_version=str(self.release),
            remarks=[*self._details(), *remarks] if self.settings.verbose else remarks,
            titles={code: rule.summary for code, rule in _catalog.rules().items()},
            sources=self.sources,
        )

    def accept_all(self, baseline: str) -> None:
        failed = {failure.path for failure in self.outcome.failures}
        linted = [path for path in self.files if path not in failed]
        Baseline(baseline, self.sources).update(self.selected, linted)

    def fixable(self, findings: Sequence[Finding]) -> list[Finding]:
        return [f for f in findings if f in self.outcome.fixes and f.cell is None]

    def fixed(self, findings: Sequence[Finding]) -> list["Fixed"]:
        """The files as they would be with the fixes of ``findings``. Nothing is written."""
        from numlens._linter import fixes

        by_path: dict[str, list[Finding]] = {}
        for finding in self.fixable(findings):
            by_path.setdefault(finding.path, []).append(finding)
        files = []
        for path, own in by_path.items():
            data = self._bytes(path)
            if digest(data) != self._digests[path]:
                raise NumlensError(f"cannot fix {path}: it changed while it was linted. Run again.")
            files.append(fixes.apply(path, data, [self.outcome.fixes[finding] for finding in own]))
        return files

    def _selects(self, finding: Finding) -> bool:
        sure_enough = self.settings.min_confidence in ("possible", finding.confidence)
        return sure_enough and self.settings.selects(finding.code)

    def _details(self) -> Iterator[str]:
        yield f"the settings are from {self.settings.file or 'no file'}."
        yield from (f"skipped {path} ({reason})." for path, reason in sorted(self.found.skipped))
        yield f"parsed {counted(self.parsed, 'file')}; the cache had any others."
        silenced = counted(self.outcome.silenced, "finding")
        unselected = len(self.outcome.findings) - len(self.selected)
        yield f"comments silence {silenced}, and settings leave out {unselected:,}."

    def _outcome(self, paths: Sequence[str]) -> Outcome:
        sizes = {}
        for path in self.files:
            try:
                data = self._bytes(path)
            except NumlensError as error:
                self._digests[path], sizes[path] = str(error).encode(), 0
            else:
                self._digests[path], sizes[path] = digest(data), len(data)
        name = repr((os.getcwd(), sorted(paths), self.piped is None))
        if (packed := self._cache.get(name, self._key())) is not None:
            return Outcome.unpack(packed)
        from numlens._linter.link import link

        reads = sorted(self._reads(sizes), key=lambda read: read.path)
        self._digests = {read.path: read.digest for read in reads}
        outcome = link(reads, self.settings, self.release.version)
        self._cache.put(name, self._key(), outcome.packed())
        self._cache.prune()
        return outcome

    def _key(self) -> bytes:
        choices = (self.release.version, self.settings.device, self.settings.deterministic)
        return digest(ascii((choices, self._digests)).encode())

    def _reads(self, sizes: dict[str, int]) -> Iterator["Read"]:
        from numlens._linter import workers
        from numlens._linter.summary.terms import Summary

        missing = []
        for path, content in self._digests.items():
            if self.piped is not None and path == self.piped.name:
                self.parsed += 1
                yield workers.read_data(path, self.piped.data)
            elif (stored := self._cache.get(os.path.abspath(path), content)) is None:
                missing.append(path)
            else:
                yield workers.Read(
                    path, content, stored if isinstance(stored, str) else Summary(*stored)
                )
        size = sum(sizes[path] for path in missing)
        reads = workers.read_files(missing, size, self._cache, self._may_spawn)
        for done, read in enumerate(reads, 1):
            self.parsed += 1
            if self._progress is not None:
                self._progress(done, len(missing))
            yield read

    def _bytes(self, path: str) -> bytes:
        is_piped = self.piped is not None and path == self.piped.name
        return self.piped.data if self.piped and is_piped else source.read_bytes(path)

    def _text(self, path: str, cell: int | None) -> str | None:
        with suppress(NumlensError):
            if cell is not None:
                return self._cells(path).get(cell)
            return source.decode(path, self._bytes(path)).text
        return None

    def _read_cells(self, path: str) -> dict[int, str]:
        from numlens._linter.notebook import code_cells

        return code_cells(self._bytes(path))
