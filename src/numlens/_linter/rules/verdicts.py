"""From one use of an operation to a finding: its context, its devices, and what to tell."""

from collections.abc import Iterator
from typing import NamedTuple

from numlens import _catalog
from numlens._catalog import Behaviour, Operation
from numlens._linter.rules.check import Check, Site, some, where_set
from numlens._linter.rules.conditions import OTHER_VALUES, Use, Verdict, judge
from numlens._linter.semantic.context import OFF, ON, WARN
from numlens._linter.semantic.project import Scope
from numlens._linter.semantic.values import NO_GRADIENT
from numlens._linter.summary.terms import CALLED_AT_ONCE, MATH_ATTENTION, Context, Span
from numlens._report import Note, wording


class Place(NamedTuple):
    scope: Scope
    span: Span
    context: Context


def site_for(check: Check, use: Use, place: Place, doubts: tuple[str, ...] = ()) -> Site | None:
    """The finding for the entry that fits best: a sure one first, then one that raises."""
    found = list(_sites(check, use, place))
    if not found:
        return None
    site, _ = min(found, key=lambda pair: _rank(*pair))
    varying = {(name, c.value) for _, verdict in found for name, c in verdict.deciding}
    settled = {  # Whichever value it has, some entry applies.
        OTHER_VALUES.format(name)
        for name, _ in varying
        if use.argument(name).closed
        and all((name, c.value) in varying for c in use.argument(name).constants)
    }
    doubts += tuple(doubt for doubt in site.doubts if doubt not in settled)
    return site._replace(doubts=doubts, notes=site.notes + _callers(check, place.scope))


def _rank(site: Site, verdict: Verdict) -> tuple[int, bool]:
    return len(site.doubts), site.mode != "raises" or verdict.is_open


def _sites(check: Check, use: Use, place: Place) -> Iterator[tuple[Site, Verdict]]:
    for operation in _catalog.by_call().get(use.name, ()):
        behaviour = operation.at(check.version)
        if behaviour is None or not behaviour.varies:
            continue
        verdict = judge(use, operation, behaviour)
        if verdict is None or not _has_its_pass(check, use, operation, place):
            continue
        devices = _devices(check, use, operation)
        mode = _mode(check, use, place)
        cured = mode == ON or (mode == WARN and not operation.warn_only_varies)
        if devices and not (cured and behaviour.mode == "fixed"):
            site = _site(use, place, operation, behaviour, verdict, mode)
            yield site._replace(devices=devices), verdict


def _runs_later(use: Use) -> bool:
    return (use.is_layer and use.inputs is None) or use.incomplete


def _mode(check: Check, use: Use, place: Place) -> int:
    if _runs_later(use) or use.name == "torch.compile":
        return check.modes.after(place.scope, place.context)
    return check.modes.at(place.scope, place.span)


def _has_its_pass(check: Check, use: Use, operation: Operation, place: Place) -> bool:
    if operation.id == "attention" and place.context[1] & MATH_ATTENTION:
        return False
    if operation.phase != "backward":
        return True
    if _runs_later(use) and not place.context[1] & CALLED_AT_ONCE:
        return True
    if check.modes.gradients_off(place.scope, place.context):
        return False
    if use.is_layer or use.name.endswith(".forward"):
        return True
    tensors = [use.values(operation)] if operation.values else use.tensors()
    takes_integers = any(map(use.takes, ("index", "indices", "repeats"))) or operation.values
    for value in tensors if not takes_integers else tensors[:1]:
        if value.dtype in ("int", "bool"):
            if value.guessed and not takes_integers:  # It takes floats, so the name misled.
                return True
        elif value.gradient != NO_GRADIENT:
            return True
    return _has_opaque_operand(use)


def _has_opaque_operand(use: Use) -> bool:
    """A sampling grid, an offset or a key can need a gradient where the input does not."""
    names = [name for name in ("grid", "offset", "key", "value") if use.takes(name)]
    return any(use.argument(name).kind == "unknown" for name in names)


def _devices(check: Check, use: Use, operation: Operation) -> tuple[str, ...]:
    tensors = use.tensors()
    first = tensors[0].device
    others = [use.values(operation), use.indices()] if operation.values else []
    known = {value.device for value in tensors if value.dtype != "int"} | {first}
    if "cuda" in {value.device for value in tensors}:
        possible = {"cuda"}
    elif "cpu" in known or (first == "default" and all(value.device for value in others[:1])):
        possible = {"cpu"}
    else:
        possible = {"cpu", "cuda"}
    return tuple(name for name in operation.devices if name in possible and name in check.devices)


def _site(
    use: Use, place: Place, operation: Operation, behaviour: Behaviour, verdict: Verdict, mode: int
) -> Site:
    words = use.name.removesuffix(".forward").split(".")
    op = words[-1] if operation.id != "e3nn_models" else use.name
    settings = {n: f"{n}={c.value!r}" for n, c in verdict.deciding if isinstance(c.value, str)}
    subject = wording.subject(op) + (f" with {', '.join(settings.values())}" if settings else "")
    if use.name == "torch.compile":
        subject = use.name
    notes = [
        note
        for name, source in verdict.deciding
        if source.value not in (None, False)
        for note in where_set(source, name, place.scope, place.span)
    ]
    remarks = _remarks(operation, behaviour, mode)
    return Site(
        place.scope,
        place.span,
        operation.code,
        f"{subject} {operation.why}",
        wording.cure(operation.cure, behaviour.mode, warn_only=mode == WARN),
        op=op,
        doubts=verdict.doubts,
        phase=operation.phase,
        mode=behaviour.mode,
        notes=(*(Note(message=remark) for remark in remarks), *notes),
        group=operation.id if operation.report_once else "",
    )


def _remarks(operation: Operation, behaviour: Behaviour, mode: int) -> Iterator[str]:
    if behaviour.evidence == "documented" and behaviour.until < _catalog.VERIFIED_FROM:
        yield "for this release, that is from PyTorch's documented list and is not verified"
    if mode == WARN:
        yield "deterministic mode is on with warn_only=True, so this still runs as before"
    elif mode != OFF and behaviour.mode == "raises":
        yield "deterministic mode is on here"
    if behaviour.mode is None:
        yield "whether deterministic mode fixes it is not verified"


def _callers(check: Check, function: Scope) -> tuple[Note, ...]:
    """The calls that a wrapper hides its operations from. A module's are where it is built."""
    if function.kind != "function" or function.name in ("main", "<lambda>"):
        return ()
    if "notes" not in function.known:
        is_layer = function.is_method and function.name in ("__init__", "forward")
        wrapper = function.owner if is_layer and function.owner else function
        message = f"{'builds' if is_layer else 'calls'} {wrapper.title}"
        calls = [call for call, _ in check.model.callers.of(wrapper) if call.scope is not function]
        lines = dict.fromkeys((call.scope.module, call.span[0]) for call in calls)
        function.known["notes"] = some([module.note(line, message) for module, line in lines])
    notes: tuple[Note, ...] = function.known["notes"]
    return notes
