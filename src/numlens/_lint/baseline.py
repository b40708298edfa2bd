"""The baseline: findings that a project accepts for now, known by their text, not their line."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import sha256
from pathlib import Path

from numlens._catalog.finding import Finding
from numlens._errors import NumlensError
from numlens._files import write_files
from numlens._source import Workspace

VERSION = 1

Key = tuple[str, str, str]  # The file from the baseline's folder, the code, and a fingerprint.


class Baseline:
    """The baseline file at ``path``. A finding's text is read from ``sources``."""

    def __init__(self, path: str, sources: Workspace) -> None:
        self.path = path
        self._folder = os.path.dirname(os.path.abspath(path))
        self._sources = sources

    def split(self, findings: Sequence[Finding]) -> tuple[list[Finding], int]:
        """The findings that are new, and the number of the others."""
        accepted, new = self._read(), []
        for finding in findings:
            key = self._key(finding)
            accepted[key] -= 1
            if accepted[key] < 0:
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
            json.dumps({"path": path, "code": code, "fingerprint": fingerprint, "count": count})
            for (path, code, fingerprint), count in sorted(counts.items())
        ]
        body = ",".join(f"\n    {row}" for row in rows)
        text = f'{{\n  "version": {VERSION},\n  "accepted": [{body}\n  ]\n}}\n'
        write_files({Path(self.path): text.encode()})

    def _relative(self, path: str) -> str:
        return os.path.relpath(path, self._folder).replace(os.sep, "/")

    def _key(self, finding: Finding) -> Key:
        """White space is left out, so that indenting or folding a line changes nothing."""
        lines = list(
            self._sources.lines(finding.path, finding.cell)[finding.line - 1 : finding.end_line]
        )
        if lines:
            lines[-1] = lines[-1][: finding.end_column - 1]
            lines[0] = lines[0][finding.column - 1 :]
        text = "".join("".join(lines).split()).replace(",)", ")").replace("'", '"')
        fingerprint = sha256(text.encode(errors="replace")).hexdigest()[:16]
        return self._relative(finding.path), finding.code, fingerprint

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
