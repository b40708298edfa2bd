"""Values, operations and graphs.

A graph is closed: all that it uses is an input or a constant. One graph may serve many operations.
An operation has JAX's name for its primitive, and JAX's parameters less those that are None. These
primitives hold graphs:

- ``jit``, ``remat2``, ``shard_map``: ``graph``, on the operation's own inputs.
- ``custom_jvp_call``, ``custom_vjp_call``: ``graph``, and ``rule``, which traces the derivative
  rule when called. The first ``num_consts`` inputs are closed over.
- ``scan``: ``graph``, on ``num_consts`` constants, ``num_carry`` carries, then the slices.
- ``while``: ``cond`` and ``body``, each on its own constants and then the carries. The inputs are
  ``cond_nconsts`` constants, ``body_nconsts`` constants, then the carries.
- ``cond``: ``branches``, on all inputs but the first, which is the index.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from numlens._ir.origin import Origin


class Type(NamedTuple):
    """What a value is. A size in ``shape`` is an int, or one of JAX's symbolic dimensions."""

    dtype: Any
    shape: tuple[Any, ...]
    weak: bool = False
    kind: Literal["array", "ref", "token"] = "array"
    # How the value is spread over a mesh, as arguments of ``jax.ShapeDtypeStruct``.
    placement: tuple[tuple[str, Any], ...] = ()

    @property
    def family(self) -> str:
        """``bool``, ``int``, ``uint``, ``float``, ``complex``, ``key`` or ``other``."""
        return _FAMILIES.get(self.dtype) or _family(self.dtype)

    @property
    def inexact(self) -> bool:
        return self.family in ("float", "complex")

    def __str__(self) -> str:
        if self.kind == "token":
            return "token"
        name = str(self.dtype)
        for long, short in (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
            name = name.replace(long, short)
        text = f"{name}[{', '.join(map(str, self.shape))}]"
        return f"Ref{{{text}}}" if self.kind == "ref" else text


_FAMILIES: dict[Any, str] = {}


def _family(dtype: Any) -> str:
    name = str(dtype).replace("bfloat", "float")
    families = ("bool", "int", "uint", "float", "complex", "key")
    _FAMILIES[dtype] = next((family for family in families if name.startswith(family)), "other")
    return _FAMILIES[dtype]


@dataclass(eq=False, slots=True)
class Value:
    """An input of a graph, or a result of an operation."""

    type: Type
    name: str | None = None  # What the user's source calls it.
    producer: Operation | None = field(default=None, repr=False)
    primal: Value | None = field(default=None, repr=False)  # The value whose cotangent this is.
    hint: str | None = None  # A name that its use suggests.


@dataclass(eq=False, slots=True)
class Constant:
    """Known data: a NumPy array or, for random keys and references, JAX's own object."""

    type: Type
    data: Any
    name: str | None = None

    @classmethod
    def scalar(cls, number: Any, dtype: Any, weak: bool = False) -> Constant:
        return cls(Type(np.dtype(dtype), (), weak), np.asarray(number, dtype))

    @property
    def is_scalar(self) -> bool:
        """Whether it is one plain number."""
        return not self.type.shape and isinstance(self.data, np.ndarray)


Atom = Value | Constant


@dataclass(eq=False, slots=True)
class Operation:
    """One primitive, applied. Making it sets the ``producer`` of its outputs."""

    primitive: str
    inputs: list[Atom]
    outputs: list[Value]
    params: dict[str, Any] = field(default_factory=dict)
    origin: Origin | None = None
    callee: str | None = None  # The JAX function that the user called there, if it was seen.
    backward: bool = False
    effectful: bool = False
    equation: Any = field(default=None, repr=False)  # JAX's own, for a live program.

    def __post_init__(self) -> None:
        for value in self.outputs:
            value.producer = self

    @property
    def type(self) -> Type:
        """The type of the first result."""
        return self.outputs[0].type


@dataclass(eq=False, slots=True)
class Graph:
    """A function from ``inputs`` to ``outputs``, with its operations in running order."""

    inputs: list[Value]
    operations: list[Operation]
    outputs: list[Atom]
    name: str | None = None
    library: bool = False  # Whether JAX itself defines the function.
