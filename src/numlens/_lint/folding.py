"""Findings that are so common that one stands for all of their kind in a program."""

from typing import NamedTuple

from numlens._catalog.finding import Note
from numlens._lint.rules import Violation
from numlens._lint.semantic.programs import Programs
from numlens._phrases import counted
from numlens._source.suppressions import WHOLE_FILE, is_silenced


class Folded(NamedTuple):
    """A violation, and the others that it stands for."""

    violation: Violation
    others: list[Violation]


def fold(violations: list[Violation], programs: Programs) -> list[Folded]:
    """Each script has one finding for each such cause, and so has all the code that none runs."""
    folded = [Folded(each, []) for each in violations if not is_common(each)]
    groups: dict[tuple[str, int], list[Violation]] = {}
    for each in violations:
        if each.entry and is_common(each):
            is_apart = each.at.scope.is_test or _is_silenced(each, WHOLE_FILE, WHOLE_FILE)
            scripts = 0 if is_apart else programs.responsible(each.at) & ~each.cured_in
            for program in programs.entry_points(scripts) or [0]:
                groups.setdefault((each.entry.id, program), []).append(each)
    chosen: dict[int, tuple[Violation, dict[int, Violation]]] = {}
    for uses in groups.values():
        first = min(uses, key=_preference)
        _, others = chosen.setdefault(id(first), (first, {}))
        others.update({id(use): use for use in uses if use is not first})
    for first, others in chosen.values():
        if others:
            count = Note(message=f"this also stands for {counted(len(others), 'other use')}")
            first = first._replace(notes=(count, *first.notes))
        folded.append(Folded(first, list(others.values())))
    return folded


def is_common(violation: Violation) -> bool:
    return violation.entry is not None and violation.entry.report_once


def is_ignored(violation: Violation) -> bool:
    return _is_silenced(violation, violation.at.line, violation.at.end_line)


def _preference(use: Violation) -> tuple[bool, bool, bool]:
    """A comment on one use keeps the finding there, but one on a file speaks of that file alone."""
    in_silenced_file = _is_silenced(use, WHOLE_FILE, WHOLE_FILE)
    return in_silenced_file, not is_ignored(use), use.at.scope.is_test


def _is_silenced(violation: Violation, first: int, last: int) -> bool:
    return is_silenced(violation.at.scope.module.summary.suppressions, violation.code, first, last)
