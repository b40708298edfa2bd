"""The findings for one process's differences: which stand alone, and what each reaches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from numlens._catalog.finding import Finding, Note, note_at
from numlens._phrases import counted, listed
from numlens._replay import causes
from numlens._replay.diagnosis import ReplayDiagnosis
from numlens._replay.differences import DifferenceFinder, RunDifference, is_in_library
from numlens._replay.records import DrawKind, RecordedDraw
from numlens._replay.result_digests import WEIGHTS, ResultKey

NO_REACH = "it does not reach the weights or a saved file"

_UNSURE = "no tensor carries it to the weights or a saved file, but Python reads it"
_DRAWS_SHOWN = 5
_EFFECTS_SHOWN = 3


def independent_findings(
    finder: DifferenceFinder, names: Mapping[ResultKey, str] | None
) -> Iterator[ReplayDiagnosis]:
    """``names`` has the name of each result. It is None if the runs have no results to compare."""
    alone = sorted(filter(_stands_alone, finder.differences), key=lambda each: each.agreed)
    for difference in alone:
        finding, cause = difference.diagnosis
        effects = [
            each for each in finder.differences if each.follows is difference and each not in alone
        ]
        finding = _with_origin(finding, difference)
        notes = [*_effect_notes(effects)]
        if names is not None:
            keys = sorted(difference.reaches, key=lambda key: names[key] != WEIGHTS)
            direct = list(dict.fromkeys(names[key] for key in keys))
            carried = [names[key] for each in effects for key in each.reaches]
            reaches = tuple(dict.fromkeys([*direct, *carried]))
            finding = replace(finding, reaches=reaches)
            otherwise = _UNSURE if finder.may_reach_unseen(difference) else NO_REACH
            notes.insert(0, Note(message=_reach(direct, reaches[len(direct) :]) or otherwise))
        if len(alone) == 1 and finder.agree_again > 1 and not finding.reaches:
            notes.append(
                Note(message=f"the last {counted(finder.agree_again, 'operation')} agree again")
            )
        message = f"after {counted(difference.agreed, 'equal operation')}, {finding.message}"
        yield ReplayDiagnosis(
            replace(finding, message=message, notes=(*finding.notes, *notes)), cause
        )


def _stands_alone(difference: RunDifference) -> bool:
    """A possible effect is listed too, if it reaches the results and its cause does not."""
    if (parent := difference.follows) is None:
        return True
    is_new_data = difference.diagnosis.cause is causes.ENTERS
    return (
        bool(difference.reaches) and not parent.reaches and (is_new_data or parent.is_few_numbers)
    )


def _with_origin(finding: Finding, difference: RunDifference) -> Finding:
    """The finding, with what in Python may be behind it."""
    if difference.is_clock:
        return replace(finding, help=causes.CLOCK_HELP)
    if difference.follows is not None:
        parent = difference.follows.diagnosis.finding
        note = Note(
            message="it may follow from the difference here", path=parent.path, line=parent.line
        )
        return replace(finding, notes=(note, *finding.notes))
    return with_draws(finding, difference.draws)


def with_draws(finding: Finding, draws: Sequence[RecordedDraw]) -> Finding:
    """The finding, with the draws that can explain it. The user's own come before a library's."""
    if not draws:
        return finding
    ranked = sorted(
        draws, key=lambda x: (x.kind is not DrawKind.LOADER, is_in_library(x.step.site))
    )
    notes = []
    for draw in ranked[:_DRAWS_SHOWN]:
        notes.append(note_at(draw.step.site, f"{draw.step.name} {causes.DRAWS[draw.kind][0]}"))
        notes += [note_at(caller, "which this line calls") for caller in draw.step.callers]
    cures = {x.kind: causes.DRAWS[x.kind][1].format(x.step.site.line_name) for x in ranked[::-1]}
    first = ranked[0].step
    return replace(
        finding,
        message=f"{finding.message}; the likely cause is {first.name} at {first.site.line_name}",
        help=" ".join(cures[kind] for kind in dict.fromkeys(draw.kind for draw in ranked)),
        notes=(*notes, *finding.notes),
    )


def _effect_notes(effects: Sequence[RunDifference]) -> Iterator[Note]:
    for effect in effects[:_EFFECTS_SHOWN]:
        at = effect.diagnosis.finding
        yield Note(message="a later difference here may follow from it", path=at.path, line=at.line)
    if len(effects) > _EFFECTS_SHOWN:
        yield Note(message=f"and so may {len(effects) - _EFFECTS_SHOWN} more")


def _reach(direct: Sequence[str], through_python: Sequence[str]) -> str:
    clauses = [f"it reaches {listed(direct)}"] if direct else []
    if through_python:
        clauses.append(f"by way of Python it may reach {listed(through_python)}")
    return "; ".join(clauses)
