"""Two kinds of integer that a module computes with, and that are better not traced as they are."""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from numlens._jax.hlo.attributes import tensor
from numlens._jax.hlo.rules import RULES, Array, RuleInput
from numlens._jax.hlo.tree import Node, Variable

_MOST_SIZES = 32  # No array has more axes.
_ON_SIZES: dict[str, Callable[..., object]] = {
    "add": operator.add,
    "convert": lambda x: x,
    "maximum": np.frompyfunc(jax.core.max_dim, 2, 1),
    "minimum": np.frompyfunc(jax.core.min_dim, 2, 1),
    "multiply": operator.mul,
    "subtract": operator.sub,
}
# For each operation that may be done in 32 bits: the largest result, from the largest operands.
_BOUNDS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "shift_right_logical": lambda x, amount: x,
    **dict.fromkeys(
        ("bitcast", "broadcast_in_dim", "concatenate", "copy", "reshape", "slice", "transpose"),
        lambda *bounds: max(bounds),
    ),
}


class Sizes(NamedTuple):
    """Sizes of axes, in a module with symbolic shapes. JAX needs them while it traces."""

    numbers: np.ndarray  # Of Python's integers and JAX's symbolic sizes.
    dtype: np.dtype

    def array(self) -> Array:
        if not any(map(jax.export.is_symbolic_dim, self.numbers.flat)):
            return np.array(self.numbers.tolist()).astype(self.dtype)
        scalars = [jnp.asarray(size, self.dtype) for size in self.numbers.flat]
        return jnp.stack(scalars) if self.numbers.ndim else scalars[0]


def as_sizes(use: RuleInput, operands: Sequence[object]) -> Sizes | None:
    """The result of an operation, if it is a size or a few, and can be worked out now."""
    name, types = use.node.name, use.types
    if len(types) != 1 or types[0].family != "int" or len(types[0].shape) > 1:
        return None
    dtype, shape = types[0].dtype_shape
    if not 0 <= max(shape, default=0) <= _MOST_SIZES:
        return None
    given = [each.numbers for each in operands if isinstance(each, Sizes)]
    if name == "get_dimension_size":
        numbers: object = getattr(operands[0], "shape", ())[use.attributes["dimension"]]
    elif name == "constant":
        numbers = tensor(use.attributes["value"]).tolist()
    elif not given or len(given) < len(operands):
        return None
    elif name in ("reshape", "broadcast_in_dim"):
        numbers = given[0].ravel() if shape else given[0].item()
    elif name == "concatenate":
        numbers = np.concatenate(given)
    elif name in _ON_SIZES:
        numbers = _ON_SIZES[name](*given)
    else:
        return None
    filled = np.empty(shape, object)
    filled[...] = numbers
    return Sizes(filled, dtype)


class Narrow(NamedTuple):
    """64-bit integers that are known to fit in 32 bits, as the counters of random bits do.

    Kept in 32, they do not force JAX's 64-bit mode on a program that has no other use for it.
    """

    words: Array
    largest: int
    dtype: np.dtype


def as_narrow(use: RuleInput, operands: Sequence[object]) -> Narrow | None:
    """The result of an operation, if it is a 64-bit integer that is sure to be small."""
    node, types = use.node, use.types
    if len(types) != 1 or types[0].family not in ("int", "uint") or types[0].dtype.itemsize != 8:
        return None
    given = [each for each in operands if isinstance(each, Narrow)]
    largest = -1
    if node.name == "constant":
        data = tensor(node.attributes["value"])
        if data.size and data.min() >= 0 and (largest := int(data.max())) < 2**32:
            words = data.astype(np.uint32)
            return Narrow(
                jnp.broadcast_to(words, use.type.shape) if words.shape != use.type.shape else words,
                largest,
                use.type.dtype,
            )
    elif node.name == "iota":
        largest = use.type.shape[node.attributes["iota_dimension"]]
    elif node.name in _BOUNDS and len(given) == len(operands):
        largest = _BOUNDS[node.name](*(each.largest for each in given))
    if not 0 <= largest < 2**32:
        return None
    (result,) = node.results
    word = Variable(result.number, result.type.replace("ui64", "i64").replace("i64", "ui32"))
    narrowed = Node(node.name, node.operands, [word], node.attributes, [], node.location)
    (made,) = jax.tree.leaves(RULES[node.name](RuleInput(narrowed, ()), *(x.words for x in given)))
    return Narrow(made, largest, use.type.dtype)
