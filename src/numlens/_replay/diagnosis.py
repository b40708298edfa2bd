"""From a difference between two runs to its likely cause, its place and its cure."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from numlens._catalog import Entry, nearest, operations, parse_version, rules
from numlens._catalog.finding import CALLED_FROM, Confidence, Finding, Note, note_at
from numlens._catalog.model import DeterministicMode, Phase
from numlens._catalog.wording import COMPILED_CODE, COMPILED_WHY, cure, subject
from numlens._errors import NumlensError
from numlens._phrases import few
from numlens._replay import causes
from numlens._replay.alignment import Divergence
from numlens._replay.causes import DifferenceCause
from numlens._replay.recording import Recording
from numlens._replay.records import ForeignInput, RecordedEvent, RecordedStep


class ReplayDiagnosis(NamedTuple):
    finding: Finding
    cause: DifferenceCause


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
    return placed(reader, cause, notes, confidence="possible").finding


def of_divergence(divergence: Divergence) -> ReplayDiagnosis:
    taken, taken_by, other, other_by, rejoins = divergence
    message = f"{causes.CONTROL_FLOW.message}: only {taken_by.label} comes to {{}} here"
    if other is None:
        note = Note(message=f"{other_by.label} has ended by then")
    else:
        note = note_at(other.site, f"{other_by.label} goes on with {subject(other.name)} here")
    lost = Note(message="the runs do not come in step again, so only their results are compared")
    return placed(
        taken, causes.CONTROL_FLOW._replace(message=message), [note, *[lost] * (not rejoins)]
    )


def of_unread_array(step: RecordedStep) -> ReplayDiagnosis:
    note = Note(message="no operation reads them, so they matter only if Python does")
    return placed(step._replace(name="from_numpy"), causes.ENTERS, [note], confidence="possible")


def of_result(step: RecordedStep, parts: Sequence[str]) -> ReplayDiagnosis:
    """For parts of a result that no differing operation has reached."""
    named = [repr(part) for part in parts if part]
    notes = [Note(message=f"what differs is {few(named)}")] if named else []
    return placed(step, causes.WEIGHTS if step.role == "weights" else causes.SAVED, notes)


def of_input(
    step: RecordedStep, theirs: ForeignInput, ours: ForeignInput, loader_seed: RecordedStep | None
) -> ReplayDiagnosis:
    """For an input from outside. ``loader_seed`` is the latest loader whose seeds differ."""
    if (source := ours.source) is None:
        return placed(step, causes.READS)
    if source.role == "wraps" and theirs.digest_at_source != ours.digest_at_source:
        same_line = (step.site.path, step.site.line) == (source.site.path, source.site.line)
        used = note_at(step.site, f"{subject(step.name)} first reads them here")
        return placed(
            source._replace(name="from_numpy"), causes.ENTERS, [] if same_line else [used]
        )
    if source.role == "worker" and loader_seed:
        # The runs first differ at the line that reads the data, but the cure is at the loader.
        seeded = note_at(loader_seed.site, "the workers get their seeds here")
        return placed(step, causes.LOADER_SEED, [seeded])
    cause = causes.BY_SOURCE.get(source.role, causes.READS)
    return placed(step, cause, [note_at(source.site, "the tensor comes from here")])


def of_draw(one: RecordedEvent, other: RecordedEvent, drew_before: bool) -> ReplayDiagnosis:
    """``drew_before`` says that a draw from a global generator has agreed."""
    if one.flow and other.flow and one.flow.seed == other.flow.seed != 0:
        return placed(other.step, causes.SHIFTED)
    of_global = causes.RESEEDED if drew_before else causes.UNSEEDED
    return placed(other.step, causes.OWN_GENERATOR if other.step.role == "draws-own" else of_global)


def of_operation(one: RecordedEvent, other: RecordedEvent, second: Recording) -> ReplayDiagnosis:
    """For an operation whose inputs all agreed when they were made."""
    step = other.step
    if one.flow and other.flow and one.flow.inputs_in_order != other.flow.inputs_in_order:
        same_set = one.flow.inputs_in_any_order == other.flow.inputs_in_any_order
        return placed(step, causes.REORDERED if same_set else causes.OTHER_INPUTS)
    if one.flow and other.flow and one.flow.size != other.flow.size:
        return placed(step, causes.ARGUMENT)
    if step.race == COMPILED_CODE:
        cause = DifferenceCause(step.race, f"a race: {{}} {COMPILED_WHY}", rules()[step.race].cure)
        return placed(step, cause, mode="fixed")
    if (entry := operations().get(step.race)) is not None:
        return _of_race(step, entry, second)
    return placed(step, causes.UNEXPLAINED, mode=None)


def _of_race(step: RecordedStep, entry: Entry, recording: Recording) -> ReplayDiagnosis:
    mode: DeterministicMode | None = None
    setup = recording.end.setup if recording.end else {}
    with suppress(NumlensError):
        behaviour = entry.at(nearest(parse_version(setup.get("torch", ""))))
        mode = behaviour.mode if behaviour else None
    cause = DifferenceCause(entry.code, f"a race: {{}} {entry.why}", cure(entry.cure, mode))
    return placed(step, cause, devices=entry.devices, mode=mode)


def placed(
    step: RecordedStep,
    cause: DifferenceCause,
    notes: Sequence[Note] = (),
    *,
    confidence: Confidence = "certain",
    devices: tuple[str, ...] | None = None,
    mode: DeterministicMode | None = "unaffected",
) -> ReplayDiagnosis:
    """The diagnosis that places ``cause`` at a step."""
    phase: Phase = "backward" if step.backward else "forward"
    finding = Finding(
        **step.site._asdict(),
        code=cause.code,
        op=step.name,
        message=cause.message.replace("{}", subject(step.name)),
        help=cause.help,
        confidence=confidence,
        devices=devices,
        phase=None if step.role in ("saves", "weights") else phase,
        deterministic_mode=mode,
        notes=(*notes, *(note_at(caller, CALLED_FROM) for caller in step.callers)),
    )
    return ReplayDiagnosis(finding, cause)
