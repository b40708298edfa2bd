"""One run of the linter: a ``Session``, with discovery, the cache, selection and the baseline."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from numlens._catalog.finding import Finding
from numlens._errors import NumlensError
from numlens._lint import torch_version
from numlens._lint.baseline import Baseline
from numlens._lint.cache import Cache, digest
from numlens._lint.config import Settings
from numlens._lint.discovery import Discovery
from numlens._lint.outcome import Outcome, PackedOutcome
from numlens._lint.report import LintReport
from numlens._phrases import counted
from numlens._source import Workspace
from numlens._source.edits import EditedFile, apply_edits

if TYPE_CHECKING:
    from numlens._lint.workers import FileSummary

Progress = Callable[[int, int], None]
"""Takes the number of files that have been parsed, and the number that are to be."""

_ABOUT_MPS = (
    "little is known of MPS. Most calls are judged as on CUDA, and convolutions, attention and "
    "embeddings not at all. numlens measure --all --device mps tries them."
)


class Run:
    """The findings in ``paths`` and in the buffers of ``sources``. Making it does the linting."""

    def __init__(
        self,
        paths: Sequence[str],
        settings: Settings,
        sources: Workspace,
        *,
        progress: Progress | None = None,
        may_spawn: bool = False,
    ) -> None:
        self.settings = settings
        self.sources = sources
        self.release = torch_version.choose(settings)
        self.found = Discovery(paths, settings)
        self.files = sorted({*self.found.files, *sources.buffers})
        self.parsed = 0
        self._progress = progress
        self._may_spawn = may_spawn
        self._digests: dict[str, bytes] = {}
        self._sizes: dict[str, int] = {}
        self.outcome = self._outcome(paths)
        self.selected = list(filter(settings.shows, self.outcome.findings))

    def report(self) -> LintReport:
        findings, remarks = self.selected, [*self.release.remarks, *self.outcome.remarks]
        if self.settings.baseline is not None:
            findings, accepted = self._baseline(self.settings.baseline).split(findings)
            if accepted:
                remarks.append(f"the baseline hides {counted(accepted, 'finding')}.")
        if self.settings.device == "mps":
            remarks.append(_ABOUT_MPS)
        if not self.files:
            remarks.append("there are no Python files or notebooks to lint here.")
        return LintReport(
            command="lint",
            findings=findings,
            fixes=self.outcome.fixes,
            common=self.outcome.common,
            is_folded=not self.settings.verbose,
            errors=sorted(self.found.failures + self.outcome.failures, key=lambda e: e.path),
            scope=counted(len(self._wholly_linted()), "file"),
            torch_version=str(self.release),
            remarks=[*self._details(), *remarks] if self.settings.verbose else remarks,
            sources=self.sources,
        )

    def accept_all(self, baseline: str) -> None:
        """Write the selected findings into the baseline file."""
        self._baseline(baseline).update(self.selected, self._wholly_linted())

    def fixable(self, findings: Sequence[Finding]) -> list[Finding]:
        return [f for f in findings if f in self.outcome.fixes]

    def fixed(self, findings: Sequence[Finding]) -> list[EditedFile]:
        """The files as they would be with the fixes of ``findings``. Nothing is written."""
        by_path: dict[str, list[Finding]] = {}
        for finding in self.fixable(findings):
            by_path.setdefault(finding.path, []).append(finding)
        files = []
        for path, own in by_path.items():
            data = self.sources.read(path)
            if digest(data) != self._digests[path]:
                raise NumlensError(f"cannot fix {path}: it changed while it was linted. Run again.")
            edits = [edit for finding in own for edit in self.outcome.fixes[finding].edits]
            files.append(apply_edits(path, data, edits))
        return files

    def _wholly_linted(self) -> list[str]:
        failed = {failure.path for failure in self.outcome.failures}
        return [path for path in self.files if path not in failed]

    def _baseline(self, path: str) -> Baseline:
        return Baseline(path, self.sources, self.outcome.common)

    def _details(self) -> Iterator[str]:
        yield f"the settings are from {self.settings.file or 'no file'}."
        yield from (f"skipped {path} ({reason})." for path, reason in sorted(self.found.skipped))
        yield f"parsed {counted(self.parsed, 'file')}; the cache had any others."
        silenced = counted(self.outcome.silenced, "finding")
        unselected = len(self.outcome.findings) - len(self.selected)
        yield f"comments silence {silenced}, and settings leave out {unselected:,}."

    def _outcome(self, paths: Sequence[str]) -> Outcome:
        """From the cache if no file has changed, and else from a session."""
        for path in self.files:
            try:
                data = self.sources.read(path)
            except NumlensError as error:
                self._digests[path], self._sizes[path] = str(error).encode(), 0
            else:
                self._digests[path], self._sizes[path] = digest(data), len(data)
        cache = Cache[PackedOutcome]("outcome", enabled=not self.settings.no_cache)
        name = repr((os.getcwd(), sorted(paths), bool(self.sources.buffers)))
        if (packed := cache.get(name, self._key())) is not None:
            return Outcome.unpack(packed)
        from numlens._lint.session import Session  # Importing the rules takes longer than a hit.

        settings = self.settings._replace(torch_version=self.release.version)
        session = Session(self.sources, settings, self._summaries)
        session.update(*self.files)
        outcome = session.outcome()
        cache.put(name, self._key(), outcome.packed())
        cache.prune()
        return outcome

    def _key(self) -> bytes:
        choices = (self.release.version, self.settings.device, self.settings.deterministic)
        return digest(ascii((choices, self._digests)).encode())

    def _summaries(self, paths: Sequence[str]) -> Iterator["FileSummary"]:
        """From the cache where it has them, and else from as many processes as repay it."""
        from numlens._lint import workers

        cache = workers.SummaryCache("summary", enabled=not self.settings.no_cache)
        missing = []
        for path in paths:
            if (file := workers.from_cache(path, self._digests[path], cache)) is None:
                missing.append(path)
            else:
                yield file
        size = sum(self._sizes[path] for path in missing)
        summarise = partial(workers.summarise_into_cache, workspace=self.sources, cache=cache)
        for file in workers.summarise_files(missing, size, summarise, self._may_spawn):
            self.parsed += 1
            self._digests[file.path] = file.digest  # It may have changed since it was first read.
            if self._progress is not None:
                self._progress(self.parsed, len(missing))
            yield file
