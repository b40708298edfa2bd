"""A run that rounds as compiled code may: a product goes into the next sum unrounded."""

from collections.abc import Sequence

import numpy as np

from numlens._explain.shadow.arithmetic import Arithmetic
from numlens._explain.shadow.backend import Backend, CompiledLoop
from numlens._ir import Operation, Scan, While

_SUMS: dict[str, np.ufunc] = {"add": np.add, "add_any": np.add, "sub": np.subtract}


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
        terms = [arg.astype(np.longdouble) for arg in args]
        left, right = self._products[id(args[fused[0]])][0]
        terms[fused[0]] = left.astype(np.longdouble) * right.astype(np.longdouble)
        total = np.asarray(_SUMS[operation.primitive](*terms), np.float64)
        return [total.astype(operation.type.dtype)]

    def in_float64(
        self, system: Arithmetic, operation: Operation, args: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        return self._backend.in_float64(system, operation, args)

    def stack(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        return self._backend.stack(rows)

    def compiled_loop(self, loop: Scan | While, wide: bool) -> CompiledLoop:
        return self._backend.compiled_loop(loop, wide)
