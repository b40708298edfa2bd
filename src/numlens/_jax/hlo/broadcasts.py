"""Broadcasts that wait for their use. Lowering writes out those that JAX's operators imply."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from jax import lax

from numlens._ir import Shape
from numlens._jax.hlo.attributes import UNKNOWN_SIZE, tensor
from numlens._jax.hlo.rules import Array, RuleInput

_T = TypeVar("_T")
# With a scalar or a smaller operand, each of these lowers to the same operations.
BROADCASTING = frozenset(
    """add and atan2 compare divide maximum minimum multiply or power remainder shift_left
    shift_right_arithmetic shift_right_logical subtract xor""".split()  # noqa: SIM905
)


class Stretched(NamedTuple):
    """``source``, broadcast along the ``axes`` that it has in the result."""

    source: Array
    shape: Shape
    axes: tuple[int, ...]

    def array(self) -> Array:
        return lax.broadcast_in_dim(self.source, self.shape, self.axes)

    @property
    def aligned_shape(self) -> Shape:
        sizes = dict(zip(self.axes, self.source.shape, strict=True))
        return tuple(sizes.get(axis, 1) for axis in range(len(self.shape))) if sizes else ()


def as_stretched(use: RuleInput, operands: Sequence[object]) -> Stretched | None:
    """The result of a broadcast that repeats elements, or of a constant with one number in it."""
    name = use.node.name
    if (
        name not in ("constant", "broadcast_in_dim")
        or UNKNOWN_SIZE in use.type.shape
        or not use.type.shape
    ):
        return None
    shape = use.type.shape
    if name == "constant":
        data = tensor(use.attributes["value"])
        return Stretched(data.reshape(()), shape, ()) if data.size == 1 else None
    (source,), axes = operands, use.integers("broadcast_dimensions")
    if isinstance(source, Stretched) and not source.axes:
        return source._replace(shape=shape)
    if not isinstance(source, Array) or list(axes) != sorted(axes):
        return None
    found = Stretched(source, shape, axes)
    return found if found.aligned_shape != shape else None


def implied(left: _T, right: _T) -> list[_T | Array]:
    """Two operands, less a broadcast that the operation would do by itself."""
    operands: list[_T | Array] = [left, right]
    for place in (1, 0):
        own, other = operands[place], operands[1 - place]
        if isinstance(own, Stretched) and getattr(other, "shape", None) == own.shape:
            is_aligned = own.source.shape == own.aligned_shape
            operands[place] = (
                own.source if is_aligned else lax.reshape(own.source, own.aligned_shape)
            )
    return operands
