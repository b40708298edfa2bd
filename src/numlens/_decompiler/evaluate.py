"""Running the operations of a live graph with JAX."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from numlens._decompiler.read import internals
from numlens._ir import Constant, Operation


def value_of(constant: Constant) -> Any:
    """A constant as JAX takes it, with its weak type."""
    if constant.type.kind != "array":
        return constant.data
    return jnp.asarray(
        constant.data.item() if constant.type.weak and constant.is_scalar else constant.data
    )


def apply(operation: Operation, args: Sequence[Any]) -> list[Any]:
    """The results of one operation, as it was traced: changes to its parameters are not seen."""
    return internals.bind(operation.equation, *args)
