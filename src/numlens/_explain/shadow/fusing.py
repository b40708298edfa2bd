"""A run that rounds as compiled code may: a product goes into the next sum unrounded."""

import operator
from collections.abc import Sequence

import numpy as np

from numlens._explain.precision import Precision
from numlens._explain.shadow.arithmetic import Arithmetic
from numlens._explain.shadow.backend import Backend, CompiledLoop
from numlens._explain.shadow.double_double.number import DoubleDouble
from numlens._ir import Operation, Scan, While

_SUMS = {"add": operator.add, "add_any": operator.add, "sub": operator.sub}


class FusingBackend:
    """Another ``Backend``, with fused multiply-adds."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # The factors, by the id of their product, which each entry keeps alive.
        self._products: dict[int, tuple[Sequence[np.ndarray], np.ndarray]] = {}

    def apply(self, operation: Operation, args: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = self._backend.apply(operation, args)
        if len(results) != 1 or operation.type.family != "float":
            return results
        if operation.primitive in ("mul", "square"):
            self._products[id(results[0])] = (args[0], args[-1]), results[0]
        fused = [n for n, arg in enumerate(args) if id(arg) in self._products]
        if operation.primitive not in _SUMS or not fused:
            return results
        terms = list(map(DoubleDouble.of, args))
        left, right = self._products[id(args[fused[0]])][0]
        terms[fused[0]] = DoubleDouble.of(left) * right
        return [_SUMS[operation.primitive](*terms).rounded().astype(operation.type.dtype)]

    def in_float64(
        self, system: Arithmetic, operation: Operation, args: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        return self._backend.in_float64(system, operation, args)

    def product_precision(self, operation: Operation) -> Precision | None:
        return self._backend.product_precision(operation)

    def stack(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        return self._backend.stack(rows)

    def compiled_loop(self, loop: Scan | While, wide: bool) -> CompiledLoop:
        return self._backend.compiled_loop(loop, wide)
