"""The determinism linter. It reads source, and never imports or runs it.

``summary`` cuts each file down to what can be cached, ``semantic`` links the summaries and answers
questions about values, and ``rules`` ask them. A ``Session`` does that for files that change, and
a ``Run`` adds what the command needs: discovery, the cache, selection and the baseline.
"""

import os
from collections.abc import Iterable
from typing import Literal

from numlens._catalog.finding import Finding, Findings
from numlens._errors import NumlensError
from numlens._lint import config
from numlens._lint.run import Run
from numlens._source import Workspace

__all__ = ["lint"]

_Path = str | os.PathLike[str]


def lint(
    paths: _Path | Iterable[_Path] = ".",
    *,
    torch_version: str | None = None,
    device: Literal["any", "cpu", "cuda", "rocm", "mps"] | None = None,
    deterministic: bool | Literal["warn"] | None = None,
    select: Iterable[str] | None = None,
    ignore: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    tracked: bool | None = None,
    min_confidence: Literal["possible", "certain"] | None = None,
    baseline: _Path | None = None,
    no_cache: bool | None = None,
) -> list[Finding]:
    """Find what can make two runs of the code in ``paths`` differ, as ``numlens lint`` does.

    Each option is the flag of the same name. One that is left out comes from ``[tool.numlens]``.
    Raises ``NumlensError`` if a file cannot be read, since the list would then be incomplete.
    """
    names = [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    given = {
        "torch-version": torch_version,
        "device": device,
        "deterministic": deterministic,
        "select": _listed(select),
        "ignore": _listed(ignore),
        "exclude": _listed(exclude),
        "tracked": tracked,
        "min-confidence": min_confidence,
        "baseline": None if baseline is None else os.fspath(baseline),
        "no-cache": no_cache,
    }
    report = Run(names, config.load(names, given), Workspace()).report()
    if report.errors:
        lines = [f"  {error.path}: {error.message}" for error in report.errors]
        raise NumlensError("\n".join(["cannot lint all the files. Mend or exclude these:", *lines]))
    return Findings(report.findings)


def _listed(words: Iterable[str] | None) -> list[str] | None:
    return None if words is None else [words] if isinstance(words, str) else list(words)
