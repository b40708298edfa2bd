"""Where the axes of a ``dot``'s operands go."""

from typing import NamedTuple

from numlens._ir import Type
from numlens._jax.trace.live import read_function
from numlens._stabilize.algebra.expression import Axes, Expr, Shape, node, reshape, stripped


class Side(NamedTuple):
    """One operand of a ``dot``."""

    dot: Expr
    number: int

    @property
    def shape(self) -> Shape:
        return tuple(self.dot.operation.inputs[self.number].type.shape)

    @property
    def summed(self) -> Axes:
        axes = self._numbers(0)
        kept = (axis - len(self.shape) for axis in sorted(axes) if self.shape[axis] > 1)
        return Axes(tuple(kept), stripped(self.shape))

    def _numbers(self, which: int) -> tuple[int, ...]:
        return tuple(self.dot.operation.params["dimension_numbers"][which][self.number])

    def _free(self) -> list[int]:
        taken = self._numbers(0) + self._numbers(1)
        return [axis for axis in range(len(self.shape)) if axis not in taken]

    def aligned(self, expr: Expr, reduced: bool) -> Expr:
        """``expr``, laid out like this operand, moved so that it broadcasts against the result.

        The summed axes come last; with ``reduced`` they have size 1, and are left out.
        """
        summed, batch, free = self._numbers(0), self._numbers(1), self._free()
        shape = tuple(1 if reduced and n in summed else size for n, size in enumerate(self.shape))
        order = (*batch, *free, *summed)
        ones = [1] * len(Side(self.dot, 1 - self.number)._free())
        own = [shape[axis] for axis in free]
        after = [shape[axis] for axis in batch] + (ones + own if self.number else own + ones)
        after += [] if reduced else [shape[axis] for axis in summed]
        moved = [axis for axis in order if shape[axis] > 1]
        if moved != sorted(moved):
            type_ = Type(self.dot.operation.type.dtype, shape)
            [operation] = read_function(lambda x: x.transpose(order), [type_]).operations
            shape = operation.type.shape
            expr = node("move", expr, param=operation, shape=shape)
        return reshape(expr, shape, tuple(after))
