"""Which values of a graph change when some are multiplied by positive factors, and by how much.

This is found by running the operations twice on random numbers, with the factors and without. So
it holds for any shape of factor, such as one for each row, that the operations keep apart.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from numlens._decompile.execute import Runner
from numlens._explain.precision import precision_of
from numlens._explain.shadow.frames import ShadowFrame
from numlens._ir import Atom, Operation
from numlens._stabilize import thresholds
from numlens._stabilize.search.live import LiveGraph

_PRODUCTS = {"mul", "div", "dot_general", "conv_general_dilated", "integer_pow", "square"}
# These pass a factor on if all of their float operands have it, or are zero.
_SUMS = {"add", "add_any", "sub", "neg", "abs", "reduce_sum", "reduce_max", "cumsum", "select_n"}
_SUMS |= {"copy", "convert_element_type", "reshape", "squeeze", "broadcast_in_dim", "transpose"}
_SUMS |= {"slice", "rev", "gather", "dynamic_slice", "dynamic_update_slice", "concatenate", "pad"}
_SUMS |= {"scatter", "scatter-add", "split", "stack", "unstack", "tile"}


class TwoRuns(NamedTuple):
    """A value without the factors, and with them."""

    plain: np.ndarray
    scaled: np.ndarray

    def differ_by(self, factor: np.ndarray | float) -> bool:
        want, got = self.plain.astype(np.float64) * factor, self.scaled.astype(np.float64)
        share = thresholds.HOMOGENEITY_ROUNDINGS * precision_of(self.plain.dtype).eps
        return want.shape == got.shape and bool(abs(got - want).max() <= share * abs(want).max())


def random_factors(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(1).uniform(1.5, 3, shape)


def scaled_values(
    live: LiveGraph,
    frame: ShadowFrame,
    factors: Mapping[Atom, np.ndarray],
    skipped: Collection[Operation] = (),
) -> dict[Atom, TwoRuns] | None:
    """The values in which the factors have not cancelled, when those given are multiplied.

    None if such a value reaches anything but a sum, a product or a move. The ``skipped``
    operations are not followed.
    """
    random, varying = np.random.default_rng(0), live.following(live.graph.inputs)

    zeros: dict[Atom, np.ndarray] = {}  # A product with a constant zero fits any factor.

    def drawn(atom: Atom) -> np.ndarray:
        if atom in zeros:
            return zeros[atom]
        if atom.type.family != "float" or atom not in varying:
            return np.asarray(frame.pair(atom).actual)
        return np.asarray(random.uniform(0.5, 1, atom.type.shape), atom.type.dtype)

    runs = {}
    for atom, factor in factors.items():
        plain = drawn(atom)
        runs[atom] = TwoRuns(plain, np.asarray(plain * factor, plain.dtype))
    for operation in live.operations:
        if operation in skipped or runs.keys().isdisjoint(operation.inputs):
            continue
        others = {atom: drawn(atom) for atom in operation.inputs if atom not in runs}
        if not _passes_factors(operation, others):
            return None
        args = (runs.get(atom) or (others[atom],) * 2 for atom in operation.inputs)
        sides = (Runner().primitive(operation, list(side)) for side in zip(*args, strict=True))
        for value, *both in zip(operation.outputs, *sides, strict=True):
            if not (run := TwoRuns(*map(np.asarray, both))).differ_by(1):
                runs[value] = run
            elif not run.plain.any():
                zeros[value] = run.plain
    return runs


def _passes_factors(operation: Operation, others: Mapping[Atom, np.ndarray]) -> bool:
    """``others`` are the operands that have no factor. Adding even a tiny one ends the scaling."""
    if any(value.type.family != "float" or 0 in value.type.shape for value in operation.outputs):
        return False
    added = (array for atom, array in others.items() if atom.type.family == "float")
    is_sum = operation.primitive in _SUMS and not any(map(np.any, added))
    return is_sum or operation.primitive in _PRODUCTS
