"""Values, operations and graphs.

A graph is closed: all that it uses is an input or a constant. One graph may serve many operations.
An operation has JAX's name for its primitive, and JAX's parameters less those that are None.

Some parameters hold graphs. ``control.py`` has views of the loops, choices and calls. Besides,
``shard_map`` has a ``graph``; and ``custom_jvp_call`` and ``custom_vjp_call`` have a ``rule``,
which traces the derivative rule when called, and close over their first ``num_consts`` operands.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numlens._ir.origin import Origin

if TYPE_CHECKING:
    from jax.extend.core import JaxprEqn


Shape = tuple[int, ...]  # JAX's symbolic sizes may stand in for the ints.


class Type(NamedTuple):
    """What a value is. JAX's dtypes of random keys may stand in for NumPy's dtypes."""

    dtype: np.dtype
    shape: Shape
    weak: bool = False
    kind: Literal["array", "ref", "token", "tree"] = "array"
    # How the value is spread over a mesh, as arguments of ``jax.ShapeDtypeStruct``.
    placement: tuple[tuple[str, Any], ...] = ()

    @property
    def dtype_shape(self) -> tuple[np.dtype, tuple[int, ...]]:
        """Equal for types whose arrays are laid out alike."""
        return self[:2]

    @property
    def dtype_shape_weak(self) -> tuple[np.dtype, tuple[int, ...], bool]:
        """Equal for types that also promote alike."""
        return self[:3]

    @property
    def unplaced(self) -> Type:
        """The same type, on no mesh."""
        return self._replace(placement=()) if self.placement else self

    @property
    def family(self) -> str:
        """``bool``, ``int``, ``uint``, ``float``, ``complex``, ``key`` or ``other``."""
        return _FAMILIES.get(self.dtype) or _family(self.dtype)

    @property
    def inexact(self) -> bool:
        return self.family in ("float", "complex")

    def __str__(self) -> str:
        if self.kind in ("token", "tree"):
            return self.kind
        name = str(self.dtype)
        for long, short in (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
            name = name.replace(long, short)
        text = f"{name}[{', '.join(map(str, self.shape))}]"
        return f"Ref{{{text}}}" if self.kind == "ref" else text


# A Python container, in a graph that is about to be written as source. No other graph has one.
TREE = Type(np.dtype(object), (), kind="tree")

_FAMILIES: dict[np.dtype, str] = {}


def _family(dtype: np.dtype) -> str:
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
    elided: bool = False  # Whether it is an input for a constant that printed text left out.


@dataclass(eq=False, slots=True)
class Constant:
    """Known data: a NumPy array or, for random keys and references, JAX's own object."""

    type: Type
    data: Any
    name: str | None = None

    @classmethod
    def scalar(cls, number: ArrayLike, dtype: DTypeLike, weak: bool = False) -> Constant:
        return cls(Type(np.dtype(dtype), (), weak), np.asarray(number, dtype))

    @property
    def is_scalar(self) -> bool:
        """Whether it is one plain number."""
        return not self.type.shape and isinstance(self.data, np.ndarray)


Atom = Value | Constant


@dataclass(eq=False, slots=True)
class Operation:
    """One primitive, applied. Making it sets the ``producer`` of its outputs.

    The primitive, the parameters and the types alone say what it computes. ``params`` is never
    changed in place: a changed operation gets a new dict.
    """

    primitive: str
    inputs: list[Atom]
    outputs: list[Value]
    params: dict[str, Any] = field(default_factory=dict)
    origin: Origin | None = None
    callee: str | None = None  # The JAX function that the user called there, if it was seen.
    backward: bool = False
    effectful: bool = False
    # The JAX equation that it comes from, in a live program. See ``shortcut`` for running it.
    equation: JaxprEqn | None = field(default=None, repr=False)
    # The primitive and the parameters that ``equation`` was read as.
    traced_as: tuple[str, object] | None = field(default=None, repr=False)
    printed: bool = False  # Read from text, which has no weak types, rules or Python objects.
    moved: bool = (
        False  # Forward work that only the backward pass needs, and that now stands there.
    )
    device: int | None = None  # Whose copy it is, in a ``shard_map`` that was written out.

    def __post_init__(self) -> None:
        for value in self.outputs:
            value.producer = self

    @property
    def type(self) -> Type:
        """The type of the first result."""
        return self.outputs[0].type

    @property
    def shortcut(self) -> JaxprEqn | None:
        """The JAX equation, if this is still the operation that was read from it."""
        if self.traced_as is None:
            return None
        primitive, params = self.traced_as
        return self.equation if primitive == self.primitive and params is self.params else None


@dataclass(eq=False, slots=True)
class Graph:
    """A function from ``inputs`` to ``outputs``, with its operations in running order."""

    inputs: list[Value]
    operations: list[Operation]
    outputs: list[Atom]
    name: str | None = None
    library: bool = False  # Whether JAX itself defines the function.
    is_scheduled: bool = False  # Whether the operations are in the order in which to write them.
