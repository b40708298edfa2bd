"""The phrases that all formats share, so that they speak with one voice."""

from collections import Counter
from collections.abc import Iterable, Sequence

from numlens._report.finding import DeterministicMode, Finding, Note
from numlens._report.report import Report

_DEVICES = {"cpu": "the CPU", "cuda": "CUDA", "gpu": "a GPU"}
_PHASES = {
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "both": "in both passes",
}
_MODES = {
    "fixed": "deterministic mode fixes it",
    "raises": "deterministic mode raises an error here",
    "unaffected": "deterministic mode does not help",
}
_SUBJECTS = {"__getitem__": "indexing by a tensor", "__setitem__": "assigning through an index"}


def subject(op: str) -> str:
    """An operation's name, as it begins a sentence."""
    return _SUBJECTS.get(op, op)


def cure(change: str, mode: DeterministicMode | None, warn_only: bool = False) -> str:
    """A change of code, which comes second if deterministic mode fixes the operation."""
    if mode != "fixed":
        return change
    switch = "Call torch.use_deterministic_algorithms(True) first."
    return f"{'Drop warn_only=True.' if warn_only else switch} Or {change[0].lower()}{change[1:]}"


def counted(number: int, noun: str) -> str:
    """``1 file``, ``1,200 files``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Sequence[str]) -> str:
    """``a``, ``a and b``, ``a, b and c``."""
    return " and ".join([", ".join(words[:-1]), words[-1]] if len(words) > 1 else words)


def place(path: str, cell: int | None, *numbers: int | None) -> str:
    """``a.py:3:7``, or ``a.ipynb:cell 2:3:7``."""
    parts = [path] if cell is None else [path, f"cell {cell}"]
    return ":".join([*parts, *(str(number) for number in numbers if number is not None)])


def remark(note: Note) -> str:
    """A note, with its place if it has one."""
    if note.path is None:
        return note.message
    return f"{place(note.path, note.cell, note.line)}: {note.message}"


def headline(finding: Finding) -> str:
    """The message, marked if it is not certain."""
    return finding.message + (" (possible)" if finding.confidence == "possible" else "")


def behaviour(finding: Finding) -> str:
    """Where it varies and what deterministic mode does about it; empty if neither applies."""
    devices = listed([_DEVICES.get(device, device) for device in finding.devices or ()])
    where = [f"on {devices}"] if devices else []
    where += [_PHASES[finding.phase]] if finding.phase else []
    clauses = [f"varies {', '.join(where)}"] if where else []
    clauses += [_MODES[finding.deterministic_mode]] if finding.deterministic_mode else []
    return "; ".join(clauses)


def observed(finding: Finding) -> str:
    """What a run measured; empty for a finding that was read from source."""
    clauses = []
    if finding.calls is not None:
        clauses.append(counted(finding.calls, "call"))
    if finding.ranks:
        noun = "rank" if len(finding.ranks) == 1 else "ranks"
        clauses.append(f"on {noun} {_spans(finding.ranks)}")
    seen = [" ".join(clauses)] if clauses else []
    if finding.impact is not None:
        moves = f"moves the results by {finding.impact:.1e}"
        seen.append(f"another order {moves if finding.impact else 'does not move the results'}")
    return "; ".join(seen)


def _spans(numbers: Sequence[int]) -> str:
    """``0, 1 and 4-9``."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    words = [[f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run) for run in runs]
    return listed([word for group in words for word in group])


def details(finding: Finding) -> list[tuple[str, str]]:
    """All that follows the headline, as pairs of label and sentence."""
    pairs = [("note", behaviour(finding)), ("seen", observed(finding))]
    pairs += [("note", remark(note)) for note in finding.notes]
    return [(label, text) for label, text in [*pairs, ("help", finding.help)] if text]


def remedy(finding: Finding) -> str:
    """``fixed`` or ``raises`` by deterministic mode, or ``unaffected`` if that is no cure."""
    return finding.deterministic_mode or "unaffected"


def verdict(findings: Iterable[Finding]) -> str:
    """What deterministic mode would make of the findings, in one sentence."""
    counts = Counter(map(remedy, findings))
    fixed, raises, rest = counts["fixed"], counts["raises"], counts["unaffected"]
    effects = [f"fix {fixed:,}"] * bool(fixed) + [f"raise an error at {raises:,}"] * bool(raises)
    clauses = [f"Deterministic mode would {' and '.join(effects) or 'fix none'}"]
    if rest:
        clauses.append(f"{rest:,} {'needs' if rest == 1 else 'need'} a change of code")
    return "; ".join(clauses) + "." if counts else ""


def tally(report: Report) -> str:
    """``3 findings (1 possible) in 12 files, for torch 2.13.``"""
    possible = sum(finding.confidence == "possible" for finding in report.findings)
    text = counted(len(report.findings), "finding") if report.findings else "No findings"
    text += f" ({possible:,} possible)" if possible else ""
    text += f" in {report.scope}" if report.scope else ""
    text += f", for torch {report.torch_version}" if report.torch_version else ""
    text += "."
    return text + (f" Incomplete: {counted(len(report.errors), 'error')}." if report.errors else "")
