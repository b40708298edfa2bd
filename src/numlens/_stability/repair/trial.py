"""How wrong an expression is on samples, in value and in slope, in JAX's own arithmetic."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from numlens._ir import Atom, Graph, Type
from numlens._stability.algebra.expression import Expr, is_not_negative, leaves, stripped, walk
from numlens._stability.algebra.numeric import as_graph, evaluate, fit, typed
from numlens._stability.precision import precision_of, relative_error
from numlens._stability.repair.reference import LONG, Reference, Unavailable, compute
from numlens._stability.repair.regions import Region
from numlens._stability.repair.samples import ELEMENTS, Row, around, is_free, telling_elements
from numlens._stability.run.arithmetic import EXACT, WIDE, Array
from numlens._stability.run.frames import Frame, work

_MOST_SLOPES = 4
_EXACT_WORK = 400
_ARRAY_BUDGET = 500_000  # Elements, in all the samples of a region that is not elementwise.
# A slope is compared on the scale of the value too, as it is often a small difference itself.
_SLOPE_FLOOR = 0.03


class Trial:
    """One region's samples and their right answers. The first ``seeds`` rows are from the run.

    An array of errors has a row for each sample. Its columns are the value, then each slope.
    """

    def __init__(
        self, region: Region, frame: Frame, active: Collection[Atom], strict: bool
    ) -> None:
        """With ``strict``, a small element of the run's result must be right by itself."""
        self._strict = strict
        self.original, self.leaves = region.expr, leaves(region.expr)
        self.elementwise = all(part.elementwise for part in walk(region.expr))
        self.result = Type(region.root.type.dtype, () if self.elementwise else region.expr.shape)
        self.precision = precision_of(self.result.dtype)
        free = [n for n, leaf in enumerate(self.leaves) if is_free(leaf)]
        ranked = sorted(free, key=lambda n: self.leaves[n].param.atom not in active)
        self._free, self._sloped = free, ranked[:_MOST_SLOPES]
        # Which columns the user's function depends on: the others must only not get worse.
        self.needed = np.array([True, *(self.leaves[n].param.atom in active for n in self._sloped)])
        self.rows = self._seeds(region, frame)
        self.seeds = len(self.rows)
        size = max(int(np.prod(part.shape)) for part in walk(region.expr))
        self.count = ELEMENTS if self.elementwise else int(np.clip(_ARRAY_BUDGET // size, 4, 20))
        self._weights = (
            np.random.default_rng(0).uniform(0.5, 1, self.result.shape)
            if self.result.shape
            else np.ones(())
        )
        self._truths: list[tuple[Array, Array, Array]] = []
        self._directions: list[dict[int, Array]] = []
        if self.rows:
            self._prepare()

    def widen(self, failing: Sequence[int]) -> None:
        """Add samples around the failing seeds, and ordinary ones."""
        self.rows += around(self.leaves, [self.rows[n] for n in failing], self.count - self.seeds)
        self._prepare()

    def restart(self, rows: list[Row]) -> None:
        """Use just these samples."""
        self.rows, self._truths, self._directions = rows, [], []
        self._prepare()

    def _seeds(self, region: Region, frame: Frame) -> list[Row]:
        def actual(part: Expr) -> Array:
            return np.asarray(
                frame.pair(region.values.get(part) or part.param.atom).actual
            ).reshape(part.shape)

        data = [actual(leaf) for leaf in self.leaves]
        if not self.elementwise:
            return [data]
        shape, [result] = region.expr.shape, region.root.outputs
        errors = relative_error(*frame.views(result)).reshape(stripped(result.type.shape))
        parts = [actual(part) for part in walk(region.expr) if part in region.values]
        places = telling_elements(parts, errors if errors.shape == shape else 0, shape)
        rows = [
            [np.asarray(np.broadcast_to(x, shape).flat[place]) for x in data] for place in places
        ]
        return [row for row in rows if not any(x != x for x in row)]

    def graph_of(self, expr: Expr) -> Graph:
        types = {
            leaf: Type(leaf.param.atom.type.dtype, () if self.elementwise else leaf.shape)
            for leaf in self.leaves
        }
        return as_graph(expr, types, self.result)

    @cached_property
    def _reference(self) -> Reference:
        graph = self.graph_of(self.original)
        system = EXACT if work(graph) <= _EXACT_WORK else LONG
        return Reference(graph, system, self._weights.ravel(), self._free)

    @property
    def exact(self) -> bool:
        return self._reference.system is EXACT

    def _prepare(self) -> None:
        random = np.random.default_rng(1)
        for row in self.rows[len(self._truths) :]:
            directions = {n: self._direction(row[n], random) for n in self._sloped}
            try:
                truth = self._reference.at(row, directions)
            except Unavailable:
                self._reference = Reference(
                    self._reference.graph, LONG, self._weights.ravel(), self._free
                )
                truth = self._reference.at(row, directions)
            size = self._weights.size
            self._directions.append(directions)
            self._truths.append((truth.numbers[:size], truth.numbers[size:], truth.kink[size:]))
        self.values, self.slopes, self.kinks = map(np.array, zip(*self._truths, strict=True))
        # Every expression is run on the same number of rows, so that JAX compiles few shapes.
        padded = [self.rows[n % len(self.rows)] for n in range(self.count)]
        self._columns = [jnp.asarray(np.stack(column)) for column in zip(*padded, strict=True)]

    def _direction(self, x: Array, random: np.random.Generator) -> Array:
        size = np.abs(x.astype(np.float64))
        size = np.where(size > 0, size, 1) * np.isfinite(size)
        return np.nan_to_num(size) * (
            random.uniform(0.5, 1, size.shape) * random.choice([-1, 1], size.shape)
            if size.ndim
            else 1
        )

    def _function(self, expr: Expr) -> Callable[..., Array]:
        def one(*args: Array) -> Array:
            result = typed(evaluate(expr, dict(zip(self.leaves, args, strict=True))), self.result)
            return fit(result, (self.count,) if self.elementwise else self.result.shape)

        return one if self.elementwise else jax.vmap(one)

    def part(self, expr: Expr, rows: Sequence[int]) -> Array:
        """The values of a part of the expression, on some rows."""
        if self.elementwise:
            values = evaluate(expr, dict(zip(self.leaves, self._columns, strict=True)))
            return np.broadcast_to(np.asarray(values, np.float64), self.count)[list(rows)]
        values = jax.vmap(lambda *args: evaluate(expr, dict(zip(self.leaves, args, strict=True))))(
            *self._columns
        )
        return np.asarray(values, np.float64)[list(rows)]

    def value_errors(self, expr: Expr, lenient: bool) -> Array:
        """Where there is no right answer, a finite one is right only if ``lenient``."""
        got = np.asarray(self._function(expr)(*self._columns), np.float64)
        got = got[: len(self.rows)].reshape(self.values.shape)
        in_range = np.abs(self.values) <= self.precision.largest
        floor: Array = self.precision.floor
        if not self.elementwise:
            sizes = np.where(in_range, np.abs(self.values), 0)
            largest = sizes.max(axis=1, keepdims=True)
            # A signed element may lie near zero by chance, so it is judged on its array's scale.
            alone = (sizes > 0) & is_not_negative(self.original)
            alone[: self.seeds] |= (sizes > 1e-12 * largest)[: self.seeds] & self._strict
            floor = floor + np.where(alone, 0, 0.01 * largest)
        errors = np.where(in_range, relative_error(got, self.values, floor), 0)
        return np.where(np.isnan(self.values), _unanswered(got, lenient), errors).max(axis=1)

    def slope_errors(self, expr: Expr, lenient: bool) -> Array:
        function, columns = self._function(expr), list(self._columns)

        def of_sloped(*args: Array) -> Array:
            given = dict(zip(self._sloped, args, strict=True))
            return function(*(given.get(n, column) for n, column in enumerate(columns)))

        result, pull = jax.vjp(of_sloped, *(columns[n] for n in self._sloped))
        gradients = pull(
            jnp.asarray(np.broadcast_to(self._weights, result.shape).astype(result.dtype))
        )
        count, errors = len(self.rows), []
        scale = np.nan_to_num(np.abs(self.values), posinf=0) @ self._weights.ravel()
        for column, (place, gradient) in enumerate(zip(self._sloped, gradients, strict=True)):
            direction = np.stack([each[place] for each in self._directions]).reshape(count, -1)
            terms = np.asarray(gradient, np.float64)[:count].reshape(count, -1) * direction
            got, want, step = (
                terms.sum(axis=1),
                self.slopes[:, column],
                np.abs(direction).mean(axis=1),
            )
            floor = (
                _SLOPE_FLOOR * scale * np.minimum(step, 1) + self.precision.floor * step + 1e-300
            )
            if not self.elementwise:
                floor += 0.05 * np.nan_to_num(np.abs(terms).sum(axis=1), posinf=0)
            in_range = (np.abs(want) <= self.precision.largest * step) & (
                scale <= self.precision.largest
            )
            error = np.where(in_range, relative_error(got, want, floor), 0)
            open_ = np.where(
                self.kinks[:, column], _unanswered(got, True), _unanswered(got, lenient)
            )
            errors.append(np.where(np.isnan(want), open_, error))
        return np.array(errors).T.reshape(count, len(self._sloped))

    def conditioning(self) -> Array:
        """For each sample, the relative error that rounding its inputs alone may cause."""
        size = np.abs(self.values).max(axis=1) + self.precision.floor
        return np.nan_to_num(np.abs(self.slopes).sum(axis=1) / size, posinf=0) * self.precision.eps

    def remote(self) -> Array:
        """For each sample, whether it lies far beyond both the run and all ordinary inputs."""
        seeds = np.concatenate(list(map(self._sizes, self.rows[: self.seeds])))
        farthest = 1e3 * max(seeds.max(initial=1e3), 1 / seeds.min(initial=1))
        return self._beyond(min(1e-9, 1 / farthest), farthest)

    def _beyond(self, low: float, high: float) -> Array:
        return np.array([((s < low) | (s > high)).any() for s in map(self._sizes, self.rows)])

    def _sizes(self, row: Row) -> Array:
        sizes = np.abs(np.concatenate([[], *(np.ravel(row[n]).astype(float) for n in self._free)]))
        return sizes[np.isfinite(sizes) & (sizes > 0)]

    def extreme(self) -> Array:
        """For each sample, whether an input is so large or small that slopes overflow anyway."""
        return self._beyond(1e-6, 1e6)

    def agree(self, a: Expr, b: Expr) -> bool:
        random = np.random.default_rng(2)
        row = [
            random.uniform(0.5, 2, np.shape(x)) if is_free(leaf) else x
            for leaf, x in zip(self.leaves, self.rows[0], strict=True)
        ]
        types = {
            leaf: Type(leaf.param.atom.type.dtype, np.shape(x))
            for leaf, x in zip(self.leaves, row, strict=True)
        }
        result = Type(self.result.dtype, np.broadcast_shapes(a.shape, b.shape))
        first, second = (compute(WIDE, as_graph(expr, types, result), row)[0] for expr in (a, b))
        return bool(np.abs(first - second).max() <= 30 * self.precision.eps * np.abs(first).max())


_UNPROVEN = 1e301  # The error of a finite number where mathematics gives none.


def _unanswered(got: Array, lenient: bool) -> Array:
    return np.where(np.isfinite(got), 0 if lenient else _UNPROVEN, np.inf)


def is_unproven(errors: Array) -> Array:
    return errors == _UNPROVEN
