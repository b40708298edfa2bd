"""Missing data, given as NaN, which a mask discards from the value but not from the gradient.

If the mask is known before the data is used, the data is set to 0 where the mask discards it. A
NaN that the mask keeps still shows. A function such as ``nanmean`` takes its mask from the NaNs,
so they must stay. Then each operand that meets one is cut off from the gradient there.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from numlens._decompile.execute import Runner
from numlens._explain.faults import FaultKind
from numlens._ir import Atom, Operation, Value
from numlens._ir.rewrite import dependents
from numlens._stabilize.algebra.expression import (
    LINEAR,
    ZERO,
    Expr,
    is_float,
    leaves,
    negated,
    node,
    reshape,
    where,
)
from numlens._stabilize.algebra.sampled import SampledRun
from numlens._stabilize.search.lifting import Lifting, is_elementwise, is_layout
from numlens._stabilize.search.locate import LocatedFault, SuspectOperation, site
from numlens._stabilize.search.proposal import Patch, Proposal, Replacement, once_each
from numlens._stabilize.search.samples import columns_of
from numlens._stabilize.search.splicing import splice_patch

_FILLED = "the data is set to 0 where the mask discards it, before it is used"
_CUT_OFF = "where data is missing, what is combined with it gets no gradient"
_SUMS = ("add", "sub", "neg", "reduce_sum", "select_n")


class _FirstUse(NamedTuple):
    """An operation in which ``data`` first meets another variable."""

    operation: Operation
    data: Atom


def guarded_data(located: LocatedFault) -> Iterator[Proposal]:
    """One proposal for each mask that discards all of the NaNs, and then one that needs none."""
    if located.cause.root_kind != FaultKind.INPUT:
        return
    for suspect in located.executed()[:1]:
        data = _MissingData(located, suspect)
        for place, mask in {site(each.origin): each for each in data.masks[::-1]}.items():
            located.budget.check()
            if filled := data.filled([each for each in data.masks if site(each.origin) == place]):
                # Multiplied by zero, a NaN has spoilt the value too.
                yield data.proposal(mask, filled, _FILLED, convention=mask.primitive == "mul")
        if data.masks and not located.has_nan_value() and (cut := data.cut_off()):
            yield data.proposal(data.masks[0], cut, _CUT_OFF, convention=False)


class _MissingData:
    """The NaNs that come into one graph, in its failing run."""

    def __init__(self, located: LocatedFault, suspect: SuspectOperation) -> None:
        self._located, self._frame, self._active = located, suspect.frame, suspect.body.active
        self._live = located.live(suspect.body.graph)
        self._operations = self._live.before_backward()
        self._spoilt = [
            operation
            for operation in self._operations
            if operation.outputs and operation.type.family == "float"
            if any(map(self._has_nan, operation.inputs))
        ]
        self._uses = list(self._first_uses())
        self.masks = [each for each in self._spoilt if self._mask_of(each) is not None]
        self._lifting = self._lifted_masks()

    def proposal(
        self, mask: Operation, replacements: list[Replacement], reason: str, convention: bool
    ) -> Proposal:
        located, graph = self._located, self._live.graph
        written = once_each(replacements)
        # A condition that several formulas use gets a variable.
        uses = Counter(each.expr.args[0] for each in written)
        names = {test: "missing" if test.op == "ne" else "kept" for test in uses if uses[test] > 1}
        apply = partial(splice_patch, located.program, Patch(graph, replacements, {}), {})
        patch = Patch(graph, written, names, mask)
        if convention:
            reason = f"by convention, {reason}"
        repair = replace(located.repair("missing-data", reason), convention=convention)
        return Proposal(repair, apply, patch=patch)

    def filled(self, masks: list[Operation]) -> list[Replacement]:
        """The data, set to 0 at each use by the first of the masks that follows it.

        There are none if that would change a result.
        """
        found = [self._filled(use, masks) for use in self._uses]
        filled = list(filter(None, found))
        return filled if filled and all(found) and self._are_discarded(filled) else []

    def _filled(self, use: _FirstUse, masks: list[Operation]) -> Replacement | None:
        reached = self._live.following(use.operation.outputs)
        if (mask := next((each for each in masks if each.outputs[0] in reached), None)) is None:
            return None
        kept, later = self._kept_by(mask), self._operations[self._operations.index(use.operation) :]
        if any(self._live.producers.get(leaf.atom) in later for leaf in leaves(kept)):
            return None
        data = self._lifting.of(use.data)
        forms = (where(each, data, 0) for each in _alignments(kept, data))
        form = next((each for each in forms if not np.isnan(self._run(each)).any()), None)
        return None if form is None else Replacement(use.operation, form, use.data)

    def cut_off(self) -> list[Replacement]:
        """Each differentiated operand that would get a slope of NaN, replaced by 1 there."""
        found = []
        for operation in self._leaking():
            sound = (x for x in dict.fromkeys(operation.inputs) if not self._has_nan(x))
            for operand in filter(self._active.__contains__, sound):
                if (missing := self._missing_at(operation)) is None:
                    return []
                safe = where(missing, 1, self._lifting.of(operand))
                found.append(Replacement(operation, safe, operand))
        return found

    def _leaking(self) -> list[Operation]:
        """The operations whose other operands get a slope of NaN, from them or from a later one."""
        found, spoilt = [], set[Atom]()  # The values that get such a slope.
        for operation in reversed(self._spoilt):
            name, bad = operation.primitive, list(filter(self._has_nan, operation.inputs))
            receives = operation.outputs[0] in spoilt and name != "select_n"
            is_sum = name in _SUMS or is_layout(operation)
            is_scaled = (
                name == "mul" and len(bad) == 1 or name == "div" and bad == operation.inputs[:1]
            )
            spoilt.update(bad if receives or not (is_sum or is_scaled) else ())
            found += [operation] if receives or not is_sum else []
        return found[::-1]

    def _missing_at(self, operation: Operation) -> Expr | None:
        """A test of the data that holds just where an elementwise operation gives NaN."""
        result = operation.outputs[0]
        for use in self._uses if is_elementwise(operation) else ():
            data = self._lifting.of(use.data)
            is_source = result in self._live.following(use.operation.outputs)
            if is_source and np.array_equal(self._nans(use.data), self._nans(result)):
                return node("ne", data, data)
        return None

    def _nans(self, atom: Atom) -> np.ndarray:
        return np.asarray(np.isnan(self._frame.views(atom)[0]))

    def _has_nan(self, atom: Atom) -> bool:
        return atom.type.family == "float" and bool(self._nans(atom).any())

    def _run(self, expr: Expr) -> np.ndarray:
        return np.asarray(
            SampledRun(expr, columns_of(expr, self._frame), True).result[0], np.float64
        )

    def _first_uses(self) -> Iterator[_FirstUse]:
        """Moves, casts and arithmetic with constants come before: their result is data still."""
        made = self._live.producers
        data = {
            x for each in self._spoilt for x in each.inputs if x not in made and self._has_nan(x)
        }
        varying = self._live.following(self._live.graph.inputs)
        for operation in self._spoilt:
            floats = [x for x in operation.inputs if x.type.family == "float"]
            if all(x in data or x not in varying for x in floats):
                data.update(operation.outputs)
            else:
                own = dict.fromkeys(x for x in floats if x in data and self._has_nan(x))
                yield from (_FirstUse(operation, x) for x in own)

    def _mask_of(self, operation: Operation) -> Atom | None:
        """The operand that discards NaNs here: a condition, or a factor that is zero at each."""
        if operation.primitive == "select_n" and operation.inputs[0].type.family == "bool":
            return None if self._has_nan(operation.outputs[0]) else operation.inputs[0]
        factors = [x for x in operation.inputs if not self._has_nan(x)]
        if operation.primitive != "mul" or not factors or not isinstance(factors[0], Value):
            return None
        factor = np.broadcast_to(self._frame.pair(factors[0]).actual, operation.type.shape)
        return None if factor.ravel()[self._nans(operation.outputs[0])].any() else factors[0]

    def _lifted_masks(self) -> Lifting:
        """With the logic and the changes of shape that lead to each mask."""
        pending = [atom for atom in map(self._mask_of, self.masks) if atom is not None]
        chosen = set()
        for atom in pending:
            operation = self._live.producers.get(atom)
            if operation is None or operation in chosen:
                continue
            is_logic = operation.type.family == "bool" and is_elementwise(operation)
            if is_logic or is_layout(operation) and operation.type.family in ("bool", "float"):
                chosen.add(operation)
                pending += [x for x in operation.inputs if not is_logic or x.type.family == "bool"]
        return self._live.lifting(chosen)

    def _kept_by(self, mask: Operation) -> Expr:
        """The condition under which a mask keeps an element, before it is given more axes."""
        atom = self._mask_of(mask)
        assert atom is not None
        kept = self._lifting.of(atom)
        while kept.op in LINEAR:
            kept = kept.args[0]
        is_condition = not is_float(kept) and (kept.op != "leaf" or kept.atom.type.family == "bool")
        kept = kept if is_condition else node("ne", kept, ZERO)
        discards_if_true = mask.primitive == "select_n" and self._has_nan(mask.inputs[1])
        return negated(kept) if discards_if_true else kept

    def _are_discarded(self, filled: Sequence[Replacement]) -> bool:
        """Whether the results are finite, and the same whatever number stands for the data."""
        return all(map(np.array_equal, self._results(filled, 0.5), self._results(filled, 1)))

    def _results(self, filled: Sequence[Replacement], number: float) -> list[np.ndarray]:
        """The results that depend on the data, with ``number`` in place of each 0 that fills it."""
        operands = {}
        for root, expr, data in filled:
            other = self._run(expr.on(*(x + number if x is ZERO else x for x in expr.args)))
            assert data is not None
            operands[root, data] = other.reshape(data.type.shape).astype(data.type.dtype)
        known: dict[Atom, np.ndarray] = {}
        for operation in dependents(self._operations, [data for _, data in operands]):
            args = [known.get(x, self._frame.pair(x).actual) for x in operation.inputs]
            args = [
                operands.get((operation, x), a) for x, a in zip(operation.inputs, args, strict=True)
            ]
            results = () if operation.effectful else Runner().operation(operation, list(args))
            known.update(zip(operation.outputs, map(np.asarray, results), strict=False))
        return [array for atom, array in known.items() if self._live.is_end(atom)]


def _alignments(mask: Expr, data: Expr) -> Iterator[Expr]:
    """The mask, along the last axes of the data or along its first, wherever it fits."""
    spare = len(data.shape) - len(mask.shape)
    for shape in dict.fromkeys((mask.shape + (1,) * spare, mask.shape)) if spare >= 0 else ():
        if all(a in (1, b) for a, b in zip(shape[::-1], data.shape[::-1], strict=False)):
            inner = mask.args[0] if mask.op == "not" else mask
            aligned = reshape(inner, inner.shape, shape)
            yield negated(aligned) if mask.op == "not" else aligned
