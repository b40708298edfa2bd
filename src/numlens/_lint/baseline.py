"""The baseline: findings that a project accepts for now, known by their text, not their line."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from numlens._catalog.finding import Finding, location_of
from numlens._errors import NumlensError
from numlens._files import write_files
from numlens._lint.outcome import CommonCause
from numlens._source import Location, Workspace
from numlens._source.fingerprint import fingerprint

VERSION = 1

Key = tuple[str, str, str]  # The file from the baseline's folder, the code, and a fingerprint.


class Baseline:
    """The baseline file at ``path``. A finding's text is read from ``sources``."""

    def __init__(
        self, path: str, sources: Workspace, common: Mapping[Finding, CommonCause]
    ) -> None:
        self.path = path
        self._folder = os.path.dirname(os.path.abspath(path))
        self._sources = sources
        self._common = common

    def split(self, findings: Sequence[Finding]) -> tuple[list[Finding], int]:
        """The findings that are new, and the number of the others."""
        accepted, new = self._read(), []
        anywhere = {(code, mark) for _, code, mark in accepted}
        for finding in findings:
            key = self._key(finding)
            if (cause := self._common.get(finding)) is None:
                accepted[key] -= 1
                is_new = accepted[key] < 0
            else:  # It moves as uses come and go. An entry may know it by the text of any of them.
                uses = [location_of(finding), *cause.others]
                by_text = (self._key_at(use, finding.code) in accepted for use in uses)
                is_new = key[1:] not in anywhere and not any(by_text)
            if is_new:
                new.append(finding)
        return new, len(findings) - len(new)

    def update(self, findings: Iterable[Finding], linted: Iterable[str]) -> None:
        """Accept ``findings``. The entries of files that were not linted stay, if the files do."""
        replaced = set(map(self._relative, linted))
        counts = Counter(map(self._key, findings))
        for key, count in self._read().items() if os.path.exists(self.path) else ():
            if key[0] not in replaced and os.path.exists(os.path.join(self._folder, key[0])):
                counts[key] = count
        rows = [
            json.dumps({"path": path, "code": code, "fingerprint": mark, "count": count})
            for (path, code, mark), count in sorted(counts.items())
        ]
        body = ",".join(f"\n    {row}" for row in rows)
        text = f'{{\n  "version": {VERSION},\n  "accepted": [{body}\n  ]\n}}\n'
        write_files({Path(self.path): text.encode()})

    def _relative(self, path: str) -> str:
        return os.path.relpath(path, self._folder).replace(os.sep, "/")

    def _key(self, finding: Finding) -> Key:
        if (cause := self._common.get(finding)) is not None:
            return self._relative(finding.path), finding.code, fingerprint(cause.name)
        return self._key_at(location_of(finding), finding.code)

    def _key_at(self, at: Location, code: str) -> Key:
        return self._relative(at.path), code, fingerprint(self._sources.text(at))

    def _read(self) -> Counter[Key]:
        try:
            document = json.loads(Path(self.path).read_bytes())
        except FileNotFoundError:
            raise self._error("there is no such file", "Make it with --update-baseline.") from None
        except (OSError, ValueError, RecursionError) as error:
            raise self._error(str(error)) from error
        match document:
            case {"version": int(version)} if version > VERSION:
                cause = f"it has version {version}, and this numlens reads version {VERSION}"
                raise self._error(cause, "Upgrade numlens.")
            case {"version": 1, "accepted": list(rows)}:
                counts: Counter[Key] = Counter()
                for row in rows:
                    counts.update(self._entry(row))
                return counts
        raise self._error("it is not a baseline of numlens")

    def _entry(self, row: object) -> dict[Key, int]:
        match row:
            case {"path": str(path), "code": str(code), "fingerprint": str(mark), "count": int(n)}:
                return {(path, code, mark): n}
        raise self._error("one of its entries is damaged")

    def _error(
        self, cause: str, cure: str = "Mend it, or remove it and make it anew."
    ) -> NumlensError:
        return NumlensError(f"cannot read the baseline {self.path}: {cause}. {cure}")
