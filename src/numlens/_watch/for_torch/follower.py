"""The observer: it records each operation, and labels whatever that gives which is not finite."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from math import isfinite, isnan

import torch

from numlens._torch.operators import DispatchedCall, written_by
from numlens._torch.unobserved import COLLECTIVES
from numlens._watch.for_torch.labels import (
    Birth,
    Label,
    Labels,
    Marks,
    Part,
    first_of,
    is_bad,
    looks_like_a_mask,
    number_at,
)
from numlens._watch.for_torch.rerun import is_repeatable
from numlens._watch.for_torch.tape import OperationTape, Record

_STAND_IN = 0.5  # For a bad element, in a trial run. It lies in the domain of nearly all functions.
_MOST_TOLD_APART = 4  # Labels among one operation's operands. Each costs a trial run.
_FROM_OUTSIDE = ("lift_fresh", "set_")
_NOT_VALUES = ("ord", "p")  # An infinity in these arguments chooses a norm.
_MOVES = ("_to_copy", "cat", "clone", "copy", "gather", "index", "stack", "where")
# These give no NaN and no infinity unless they are given one.
_SAFE = frozenset(
    """_unsafe_view bernoulli_ cat clone embedding gather index index_select neg ones ones_like
    new_zeros rand randn relu relu_ select_backward slice_backward stack threshold_backward zero_
    zeros zeros_like""".split()  # noqa: SIM905
)


class Follower:
    """Keeps the ``tape`` and the ``labels``."""

    def __init__(self) -> None:
        self.tape = OperationTape()
        self.labels = Labels(self.tape)
        self.is_paused = False
        self._lock = threading.RLock()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """A block of numlens's own operations."""
        with self._lock, torch.no_grad():
            before, self.is_paused = self.is_paused, True
            try:
                yield
            finally:
                self.is_paused = before

    def follow(self, call: DispatchedCall) -> object:
        """Run a call, record it, and label its results."""
        operator, tape, labels = call.operator, self.tape, self.labels
        with self._lock:
            args = tuple(map(tape.frozen, call.args))
            kwargs = {name: tape.frozen(value) for name, value in call.kwargs.items()}
            marks = list(filter(None, map(labels.marks_of, call.tensors()))) if labels else []
            changed = written_by(operator, call.args, call.kwargs, None) if marks else []
            saved = {id(tensor): tensor.clone() for tensor in changed}
        returned = call.run()
        with self._lock:
            results, number = (
                written_by(operator, call.args, call.kwargs, returned),
                tape.next_number(),
            )
            views = tuple([tape.view(result, number) for result in results])
            record = Record(number, operator, args, kwargs, views, call.origin(), call.backward)
            new = [] if operator.written else [view.memory.storage for view in views if view]
            tape.add(record, sum([storage.nbytes() for storage in new]))
            if operator.namespace in COLLECTIVES or not marks and operator.name in _SAFE:
                return returned
            bad = [n for n, result in enumerate(results) if views[n] and is_bad(result)]
            if bad:
                _Labelling(self, call, record, results, saved).label(bad, marks)
            for n, result in enumerate(results if saved else ()):
                if views[n] and n not in bad:
                    labels.clear(result)
        return returned


class _Labelling:
    """Labels the results of one call. ``saved`` has what it overwrote, by the id of each tensor."""

    def __init__(
        self,
        follower: Follower,
        call: DispatchedCall,
        record: Record,
        results: Sequence[torch.Tensor],
        saved: dict[int, torch.Tensor],
    ) -> None:
        self._follower, self._call, self._record = follower, call, record
        self._results, self._saved = results, saved

    def label(self, bad: Sequence[int], marks: Sequence[Marks]) -> None:
        """``bad`` has the places of the bad results, and ``marks`` are those of the operands."""
        store, name = self._follower.labels, self._record.operator.name
        only_masks = marks and all(label.is_mask for each in marks for label in each.labels)
        if only_masks and not any(isnan(abs(self._results[n].sum().item())) for n in bad):
            for n in bad:  # This is the usual case, and needs no trial run.
                store.mark(self._results[n], [(marks[0].labels[0], None)], computed=False)
            return
        given = {} if name in _FROM_OUTSIDE or "empty" in name else self._given()
        every = dict.fromkeys(label for parts in given.values() for label, _ in parts)
        # Masks go first, since a later label wins an element.
        labels = sorted(every, key=lambda label: label.is_mask)[:_MOST_TOLD_APART][::-1]
        with_none = self._trial(given, None) if labels else self._results
        with_one = [self._trial(given, label) if len(labels) > 1 else None for label in labels]
        is_computed = not name.startswith(_MOVES) or any(each.is_computed for each in marks)
        for n in bad:
            spoilt, parts = ~self._results[n].isfinite(), []
            for label, trial in zip(labels, with_one, strict=True):
                parts += self._passed_on(
                    label, n, spoilt & ~trial[n].isfinite() if trial else spoilt
                )
            if labels and not parts:  # Only together do they spoil it, as -inf and inf do.
                parts = self._passed_on(labels[-1], n, spoilt)
            if with_none and (born := spoilt & ~with_none[n].isfinite()).any():
                parts.append((self._new(self._source(self._results[n]), n, born), born))
            is_new = any(label.source is Birth.COMPUTED for label, _ in parts)
            is_passed_on = is_computed and not all(label.is_mask for label in labels)
            store.mark(self._results[n], parts, is_new or is_passed_on)

    def _given(self) -> dict[int, list[Part]]:
        """The labels in each operand that had any, by the id of the operand."""
        found, written = {}, {id(result) for result in self._results}
        for tensor in self._call.tensors():
            if id(tensor) in written and id(tensor) not in self._saved:
                continue
            if parts := self._follower.labels.parts_of(tensor, self._saved.get(id(tensor))):
                found[id(tensor)] = parts
                for label, _ in parts:
                    label.origin = label.origin or self._record.origin
        return found

    def _trial(
        self, given: dict[int, list[Part]], kept: Label | None
    ) -> Sequence[torch.Tensor] | None:
        """The results with an ordinary number for each bad element, but for those of one label."""
        written = {id(result) for result in self._results}
        if not is_repeatable(self._record):
            return None

        def cleaned(value: object) -> object:
            if not isinstance(value, torch.Tensor):
                return list(map(cleaned, value)) if isinstance(value, list) else value
            tensor = self._saved.get(id(value), value)
            tensor = tensor.clone() if id(value) in written else tensor
            for label, mask in given.get(id(value), ()):
                tensor = tensor if label is kept else tensor.masked_fill(mask, _STAND_IN)
            return tensor

        if any(id(x) in written and id(x) not in self._saved for x in self._call.tensors()):
            return None  # What it overwrote is lost.
        operator = self._record.operator
        args = tuple(map(cleaned, self._call.args))
        kwargs = {name: cleaned(value) for name, value in self._call.kwargs.items()}
        with suppress(RuntimeError):
            return written_by(operator, args, kwargs, operator.function(*args, **kwargs))
        return None

    def _passed_on(self, label: Label, n: int, mask: torch.Tensor) -> list[Part]:
        """The parts of a result that a label spoils. A NaN made of an infinity gets a new one."""
        changed = mask & self._results[n].isnan() if not isnan(label.value) else None
        if changed is None or not changed.any():
            return [(label, mask)] if mask.any() else []
        return [(label, mask), (self._new(Birth.COMPUTED, n, changed, label), changed)]

    def _new(self, source: Birth, n: int, mask: torch.Tensor, before: Label | None = None) -> Label:
        record, result, element = self._record, self._results[n], first_of(mask)
        is_root = source is Birth.COMPUTED and (before is None or before.is_mask)
        records = self._follower.tape.ancestry(record) if is_root else {record.number: record}
        value, storage = number_at(result, element), id(result.untyped_storage())
        return Label(source, value, element, record.origin, record, n, before, records, storage)

    def _source(self, result: torch.Tensor) -> Birth:
        """How an operation came by a bad element that none of its tensors gave it."""
        operator, call = self._record.operator, self._call
        if operator.name in _FROM_OUTSIDE:
            is_number = not result.ndim and not result.isnan()
            return Birth.WRITTEN if is_number or looks_like_a_mask(result) else Birth.OUTSIDE
        if "empty" in operator.name or operator.name == "resize_":
            return Birth.UNINITIALISED
        numbers = (call[name] for name in operator.positions if name not in _NOT_VALUES)
        if any(isinstance(number, float) and not isfinite(number) for number in numbers):
            return Birth.WRITTEN
        return Birth.COMPUTED
