"""A label as a ``Fault``: what happened, how it went on, and the cure."""

import os
from collections.abc import Callable
from dataclasses import replace

from numlens._explain.faults import Fault, FaultKind
from numlens._explain.number_text import index_text, number
from numlens._explain.thresholds import LONGEST_CHAIN
from numlens._source import Location
from numlens._torch import internals
from numlens._torch.internals import InternalCaller
from numlens._torch.operators import CallOrigin
from numlens._torch.sites import NOWHERE
from numlens._watch.for_torch import cures
from numlens._watch.for_torch.causes import NamedCause, cause_of
from numlens._watch.for_torch.elements import Element, Slice
from numlens._watch.for_torch.formulas import dtype_name, formula, name_of, place_from, step
from numlens._watch.for_torch.labels import Birth, Label
from numlens._watch.places import located

_SOFTMAXES = ("softmax", "attention", "logsumexp")


def describe(label: Label, folder: str, name_of_storage: Callable[[int], str | None]) -> Fault:
    """The fault behind a label, without what it spoilt. Relative paths are from ``folder``."""
    root = label.root
    later = []
    while label is not root and label.before is not None:
        later.append(label)
        label = label.before
    origin: CallOrigin | None
    if root.source is Birth.COMPUTED:
        fault, origin = _computed(root)
    else:
        fault, origin = _given(root, name_of_storage(root.storage)), root.origin
    at = origin.stack.site if origin and origin.stack.site != NOWHERE else None
    steps = [step(_element(each), at, each.value) for each in reversed(later)]
    fault = replace(fault, chain=(*fault.chain, *steps)[:LONGEST_CHAIN])
    return located(fault, at and absolute(at, folder))


def absolute(site: Location, folder: str) -> Location:
    is_file = not site.path.startswith("<")
    return site._replace(path=os.path.join(folder, site.path)) if is_file else site


def _element(label: Label) -> Element:
    assert label.record is not None
    view = label.record.results[label.result]
    assert view is not None
    return Element(Slice(label.records), view, label.element)


def _computed(label: Label) -> tuple[Fault, CallOrigin]:
    """The fault of an operation, and where to report it."""
    bad = _element(label)
    cause = _of_a_mask(bad, label.before) if label.before else cause_of(bad, label.value)
    root = cause.trail[0]
    assert root.record is not None and bad.record is not None
    origin = (bad.record if cause.is_at_use else root.record).origin
    at = origin.stack.site
    between = [each for each in cause.trail[1:-1] if each.operator not in ("_to_copy", "clone")]
    shown = [root, *between[-2:]] if root is not bad else []
    chain = [*(step(each, at) for each in shown), step(bad, at, label.value)]
    if label.before and label.before.origin:
        place = place_from(label.before.origin.stack.site, at) or "this line"
        chain.insert(0, f"{number(label.before.value)} is written as a mask, at {place}")
    fault = Fault(
        kind=cause.kind,
        primitive=root.record.origin.name,
        message=cause.message,
        help=cause.help,
        phase="backward" if root.record.backward else "forward",
        dtype=dtype_name(root.view.dtype),
        element=root.index,
        chain=tuple(chain),
    )
    return fault, origin


def _of_a_mask(bad: Element, mask: Label) -> NamedCause:
    """An operation has made a NaN of an infinity that the program wrote."""
    assert bad.record is not None
    if any(word in bad.operator for word in _SOFTMAXES) and not bad.record.backward:
        message = f"every element of a row of {name_of(bad.operator)} is masked with -inf"
        return NamedCause(FaultKind.DOMAIN, [bad], message, cures.ALL_MASKED)
    where = "in the derivative, " if bad.record.backward else ""
    message = f"{where}{formula(bad)} makes a NaN of a mask's {number(mask.value)}"
    return NamedCause(FaultKind.MASKED_BRANCH, [bad], message, cures.MASK_ARITHMETIC)


def _given(label: Label, name: str | None) -> Fault:
    """The fault of a number that no operation computed. ``name`` is its tensor's, if it has one."""
    value, index, kind = number(label.value), index_text(label.element), FaultKind.INPUT
    subject = f"{name}{index}" if name else f"element {index} of a tensor" if index else "a tensor"
    match label.source:
        case Birth.WRITTEN:
            kind, message = FaultKind.DOMAIN, f"the {value} that is written here is used"
            cure = cures.MASKED_TARGET if label.is_mask else cures.WRITTEN_NAN
        case Birth.UNINITIALISED:
            message = f"{subject} is never initialised, and holds {value}"
            cure = cures.UNINITIALISED
        case Birth.RECEIVED:
            message, cure = f"{value} arrives from another rank", cures.RECEIVED
        case Birth.UPDATE:
            kind, cure = FaultKind.OVERFLOW, cures.UPDATE
            message = f"the update makes {subject} {value}, though its gradient is finite"
        case Birth.UNSEEN | Birth.IN_GRAPH if internals.compiled_code():
            kind, cure = FaultKind.UNSEEN, cures.COMPILED
            message = f"{value} may come out of compiled code, into which numlens cannot look"
        case Birth.IN_GRAPH:
            kind, cure = FaultKind.UNSEEN, cures.CUDA_GRAPH
            message = f"{value} may come out of a CUDA graph, into which numlens cannot look"
        case Birth.UNSEEN:
            message, cure = f"{subject} is already {value} when it is first read", cures.DATA
        case _:
            caller = label.origin and label.origin.stack.internal_caller
            message = f"{subject} is already {value} when it enters PyTorch"
            cure = cures.DATA + (cures.WORKER if caller is InternalCaller.RECEIVING else "")
    primitive = label.origin.name if label.origin else "input"
    return Fault(kind=kind, primitive=primitive, message=message, help=cure, element=label.element)
