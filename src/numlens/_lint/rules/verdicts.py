"""From one use of an operation to a finding: its context, its devices, and what to tell."""

from collections.abc import Iterator

from numlens import _catalog
from numlens._catalog import Behaviour, Entry, wording
from numlens._catalog.finding import Note
from numlens._catalog.model import NEEDS
from numlens._lint import conventions
from numlens._lint.rules.check import Checker, Violation, notes_at, where_set
from numlens._lint.rules.conditions import Doubt, Unsure, Use, Verdict, judge
from numlens._lint.rules.devices import MPS_CURE, is_assumed_for_mps, varying_devices
from numlens._lint.semantic.context import OFF, ON, WARN
from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.values import NO_GRADIENT
from numlens._lint.semantic.views import CallSite, Occurrence

_AS_ON_CUDA = Doubt(Unsure.DATA, "its kernel for MPS works as that for CUDA does")


def violation_of(
    checker: Checker, use: Use, at: Occurrence, doubts: tuple[str, ...] = ()
) -> Violation | None:
    """The violation for the entry that fits best: a sure one first, then one that raises."""
    use = use._replace(call=at) if isinstance(at, CallSite) else use
    found = list(_candidates(checker, use, at))
    if not found:
        return None
    violation, verdict = min(found, key=lambda pair: _rank(*pair))
    varying = {(name, c.value) for _, each in found for name, c in each.deciding}
    settled = {  # Whichever value it has, some entry applies.
        Doubt(Unsure.OTHER_VALUES, name)
        for name, _ in varying
        if use.argument(name).closed
        and all((name, c.value) in varying for c in use.argument(name).constants)
    }
    doubts += tuple(str(doubt) for doubt in verdict.doubts if doubt not in settled)
    # Most programs that write by index are built so that no index repeats.
    if violation.code == "ND103" and violation.mode != "raises":
        doubts += (str(Doubt(Unsure.DATA, NEEDS["repeats"])),)
    return violation._replace(doubts=doubts, notes=violation.notes + _callers(checker, at.scope))


def _rank(violation: Violation, verdict: Verdict) -> tuple[int, bool]:
    return len(verdict.doubts), violation.mode != "raises" or verdict.is_open


def _candidates(checker: Checker, use: Use, at: Occurrence) -> Iterator[tuple[Violation, Verdict]]:
    """For each entry that may apply, a violation without its doubts, and the verdict with them."""
    for entry in _catalog.by_call().get(use.name, ()):
        behaviour = entry.at(checker.version)
        if behaviour is None or not behaviour.varies:
            continue
        verdict = judge(use, entry, behaviour)
        if verdict is None or not _has_its_pass(checker, use, entry, at):
            continue
        devices = varying_devices(checker, use, entry)
        if is_assumed_for_mps(devices, entry):
            behaviour, entry = behaviour._replace(mode=None), entry._replace(cure=MPS_CURE)
            verdict = verdict._replace(doubts=(*verdict.doubts, _AS_ON_CUDA))
        mode = checker.modes.after(at) if _runs_later(use, entry) else checker.modes.at(at)
        if mode != OFF and checker.modes.is_switched_only_by(entry.not_switched_by):
            mode = OFF
        cured = mode == ON or (mode == WARN and not entry.warn_only_varies)
        if devices and not (cured and behaviour.mode == "fixed"):
            violation = _described(use, at, entry, behaviour, verdict, mode)
            yield violation._replace(devices=devices), verdict


def _runs_later(use: Use, entry: Entry) -> bool:
    return (use.is_layer and use.inputs is None) or use.incomplete or entry.runs_later


def _has_its_pass(checker: Checker, use: Use, entry: Entry, at: Occurrence) -> bool:
    """Whether the kernel that varies can run here. One of the backward pass needs a gradient."""
    if entry.safe_with == "math-attention" and at.in_math_attention:
        return False
    if entry.phase != "backward":
        return True
    if _runs_later(use, entry) and not at.is_called_at_once:
        return True
    if checker.gradients.are_off(at):
        return False
    if use.is_layer or use.name.endswith(".forward"):
        return True
    tensors = [use.values(entry)] if entry.values else use.tensors()
    takes_integers = any(map(use.takes, ("index", "indices", "repeats"))) or entry.values
    for value in tensors if not takes_integers else tensors[:1]:
        if value.dtype in ("int", "bool"):
            if value.guessed and not takes_integers:  # It takes floats, so the name misled.
                return True
        elif value.gradient != NO_GRADIENT:
            return True
    others = filter(use.takes, entry.also_learned)
    return any(use.argument(name).kind == "unknown" for name in others)


def _described(
    use: Use, at: Occurrence, entry: Entry, behaviour: Behaviour, verdict: Verdict, mode: int
) -> Violation:
    op = use.name if entry.members else use.name.removesuffix(".forward").rpartition(".")[2]
    options = {name: c.value for name, c in verdict.deciding if isinstance(c.value, str)}
    chosen = ", ".join(f"{name}={value!r}" for name, value in options.items())
    subject = entry.subject or wording.subject(op) + (f" with {chosen}" if chosen else "")
    notes = [
        note
        for name, source in verdict.deciding
        if source.value not in (None, False)
        for note in where_set(source, name, at)
    ]
    remarks = _remarks(behaviour, mode)
    return Violation(
        at,
        entry.code,
        f"{subject} {entry.why}",
        wording.cure(entry.cure, behaviour.mode, warn_only=mode == WARN),
        op=op,
        phase=entry.phase,
        mode=behaviour.mode,
        notes=(*(Note(message=remark) for remark in remarks), *notes),
        entry=entry,
        safe_with=entry.safe_with,
        options=tuple(options.items()),
    )


def _remarks(behaviour: Behaviour, mode: int) -> Iterator[str]:
    if behaviour.evidence == "documented" and behaviour.until < _catalog.VERIFIED_FROM:
        yield "for this release, that is from PyTorch's documented list and is not verified"
    if mode == WARN:
        yield "deterministic mode is on with warn_only=True, so this still runs as before"
    elif mode != OFF and behaviour.mode == "raises":
        yield "deterministic mode is on here"
    if behaviour.mode is None:
        yield "whether deterministic mode fixes it is not verified"


def _callers(checker: Checker, function: LexicalScope) -> tuple[Note, ...]:
    """The calls that a wrapper hides its operations from. A module's are where it is built."""
    name = function.name
    if function.kind != "function" or name == "<lambda>" or conventions.is_entry_point(name):
        return ()
    is_layer = function.is_method and name in ("__init__", "forward")
    wrapper = function.owner if is_layer and function.owner else function
    calls = checker.model.callers.one_per_line(wrapper, outside=function)
    return notes_at(calls, f"{'builds' if is_layer else 'calls'} {wrapper.title}")
