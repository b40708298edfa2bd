"""From a difference between two runs to its likely cause, its place and its cure."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from numlens._catalog import Entry, nearest, operations, parse_version
from numlens._catalog.finding import Confidence, Finding, Note, note_at
from numlens._catalog.model import DeterministicMode
from numlens._catalog.wording import cure, subject
from numlens._errors import NumlensError
from numlens._phrases import counted
from numlens._replay import causes
from numlens._replay.causes import DifferenceCause
from numlens._replay.compare import Divergence, ResultMismatch, RunComparison
from numlens._replay.recording import ForeignInput, RecordedStep, Recording


class ReplayDiagnosis(NamedTuple):
    finding: Finding
    cause: DifferenceCause


def diagnose(
    comparison: RunComparison, first: Recording, second: Recording
) -> ReplayDiagnosis | None:
    """The first difference, if there is one. It is placed in the source of ``second``."""
    if (difference := comparison.difference) is None:
        return None
    if isinstance(difference, Divergence):
        finding, cause = _of_divergence(difference)
    else:
        finding, cause = _of_mismatch(difference, comparison, second)
    notes = list(finding.notes)
    if comparison.agree_again > 1:
        last = counted(comparison.agree_again, "operation")
        notes.append(Note(message=f"the last {last} agree again"))
    notes += _setup_notes(first, second)
    message = f"after {counted(comparison.agreed, 'equal operation')}, {finding.message}"
    return ReplayDiagnosis(replace(finding, message=message, notes=tuple(notes)), cause)


def unwritten_read(recording: Recording) -> Finding | None:
    """The finding for arithmetic on unwritten memory, which recording hides by filling it."""
    if recording.unwritten is None:
        return None
    reader, allocator = recording.unwritten
    entry = next(
        entry
        for entry in operations().values()
        if any("unwritten" in behaviour.needs for behaviour in entry.history)
    )
    message = "{} computes with memory that nothing has written"
    notes = [
        note_at(allocator.site, "the memory is allocated here"),
        Note(message="replay fills such memory; in a plain run it holds whatever was there before"),
    ]
    cause = DifferenceCause(entry.code, message, entry.cure)
    return _at(reader, cause, notes, confidence="possible").finding


def _of_divergence(divergence: Divergence) -> ReplayDiagnosis:
    taken, taken_by, other, other_by = divergence
    message = f"{causes.CONTROL_FLOW.message}: only {taken_by.label} comes to {{}} here"
    if other is None:
        note = Note(message=f"{other_by.label} has ended by then")
    else:
        note = note_at(other.site, f"{other_by.label} goes on with {subject(other.name)} here")
    return _at(taken, causes.CONTROL_FLOW._replace(message=message), [note])


def _of_mismatch(
    mismatch: ResultMismatch, comparison: RunComparison, second: Recording
) -> ReplayDiagnosis:
    """Blame the first thing that differed on the way in: an input, an argument or the generator."""
    one, other = mismatch
    step = other.step
    if step.role == "literal":
        return _at(step._replace(name="tensor"), causes.ENTERS)
    if step.role == "wraps":
        note = Note(message="no operation reads them, so they matter only if Python does")
        return _at(step._replace(name="from_numpy"), causes.ENTERS, [note], confidence="possible")
    for theirs, ours in zip(one.inputs, other.inputs, strict=False):
        if theirs.digest != ours.digest:
            return _of_input(step, theirs, ours, comparison)
    if one.arguments != other.arguments:
        return _at(step, causes.ARGUMENT)
    if one.generator != other.generator:
        of_global = causes.RESEEDED if comparison.drew_before else causes.UNSEEDED
        return _at(step, causes.OWN_GENERATOR if step.role == "draws-own" else of_global)
    if (entry := operations().get(step.race)) is not None:
        return _of_race(step, entry, second)
    return _at(step, causes.UNEXPLAINED, mode=None)


def _of_input(
    step: RecordedStep, theirs: ForeignInput, ours: ForeignInput, comparison: RunComparison
) -> ReplayDiagnosis:
    if (source := ours.source) is None:
        return _at(step, causes.READS)
    if source.role == "wraps" and theirs.digest_at_source != ours.digest_at_source:
        same_line = (step.site.path, step.site.line) == (source.site.path, source.site.line)
        used = note_at(step.site, f"{subject(step.name)} first reads them here")
        return _at(source._replace(name="from_numpy"), causes.ENTERS, [] if same_line else [used])
    if source.role == "worker" and comparison.loader_seed:
        # The runs first differ at the line that reads the data, but the cure is at the loader.
        seeded = note_at(comparison.loader_seed.site, "the workers get their seeds here")
        return _at(step, causes.LOADER_SEED, [seeded])
    cause = causes.BY_SOURCE.get(source.role, causes.READS)
    return _at(step, cause, [note_at(source.site, "the tensor comes from here")])


def _of_race(step: RecordedStep, entry: Entry, recording: Recording) -> ReplayDiagnosis:
    mode: DeterministicMode | None = None
    setup = recording.end.setup if recording.end else {}
    with suppress(NumlensError):
        behaviour = entry.at(nearest(parse_version(setup.get("torch", ""))))
        mode = behaviour.mode if behaviour else None
    cause = DifferenceCause(entry.code, f"a race: {{}} {entry.why}", cure(entry.cure, mode))
    return _at(step, cause, devices=entry.devices, mode=mode)


def _at(
    step: RecordedStep,
    cause: DifferenceCause,
    notes: Sequence[Note] = (),
    *,
    confidence: Confidence = "certain",
    devices: tuple[str, ...] | None = None,
    mode: DeterministicMode | None = "unaffected",
) -> ReplayDiagnosis:
    """The diagnosis that places ``cause`` at a step."""
    finding = Finding(
        **step.site._asdict(),
        code=cause.code,
        op=step.name,
        message=cause.message.replace("{}", subject(step.name)),
        help=cause.help,
        confidence=confidence,
        devices=devices,
        phase="backward" if step.backward else "forward",
        deterministic_mode=mode,
        notes=(*notes, *(note_at(caller, "called from here") for caller in step.callers)),
    )
    return ReplayDiagnosis(finding, cause)


def _setup_notes(first: Recording, second: Recording) -> Iterator[Note]:
    """A note for each way in which the two runs' machines differ."""
    if first.end and second.end:
        for key, ours in second.end.setup.items():
            if (theirs := first.end.setup.get(key, ours)) != ours:
                yield Note(message=f"{key}: {theirs} in {first.label}, {ours} in {second.label}")
