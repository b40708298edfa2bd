"""What is known of a value, and what still holds where it may be one of several."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.views import CallSite

T = TypeVar("T")

# Whether a gradient flows through a tensor, from surely not to surely.
NO_GRADIENT, UNLIKELY, UNSURE, LIKELY, GRADIENT = range(5)

ANY_AXIS = 99  # In place of an axis that is not known.

# These keep a value small, however many are joined. What lies beyond them is unknown.
_MOST_OPTIONS = 12
_MOST_KEYS = 48
_DEEPEST_ITEMS = 3


class KnownConstant(NamedTuple):
    """A literal, with the line that set it, if it came through a variable or an argument."""

    value: object
    scope: LexicalScope | None = None
    line: int = 0


class External(NamedTuple):
    """Something imported from outside the project."""

    name: str


class Definition(NamedTuple):
    """A function, class or module of the project."""

    scope: LexicalScope
    bound: bool = False


class Instance(NamedTuple):
    """An object of a class of the project or, for ``self``, of one derived from it."""

    cls: LexicalScope
    exact: bool
    above: bool = False  # As ``super()`` sees it.


class Built(NamedTuple):
    """An object of an external class."""

    name: str
    call: CallSite | None
    method: str = ""


class Partial(NamedTuple):
    """The result of a call of ``functools.partial``."""

    call: CallSite


Option = KnownConstant | External | Definition | Instance | Built | Partial


class AbstractValue(NamedTuple):
    """None, in any field, means that nothing is known."""

    kind: str = "unknown"
    """tensor, array, jax, number, str, none, slice, list, tuple, set, dict, object or foreign."""
    options: tuple[Option, ...] = ()
    """The very things that it may be."""
    closed: bool = False
    """Whether it is surely one of its options."""
    guessed: bool = False
    """Whether only a convention speaks for its kind or its dtype."""
    dtype: str | None = None
    """float, int or bool."""
    device: str | None = None
    """cpu, cuda, mps, or default where none was asked for."""
    gradient: int = UNSURE
    rank: int | None = None
    least_rank: int = 0
    """How many axes it is seen to have, where its rank is not known."""
    unique: bool = False
    """No element repeats."""
    unique_along: int | None = None
    """An axis along which no element repeats, though one row may repeat another's."""
    coordinates: int | None = None
    """It holds some coordinates of distinct positions, as from ``nonzero``, which this names."""
    uniform: bool = False
    """All elements are one number."""
    unit_axis: int | None = None
    """An axis of extent 1."""
    layout: str | None = None
    """sparse, quantized, double, or whole if it holds only 0 and 1. Of a dict's view: keys."""
    items: "tuple[AbstractValue, ...] | None" = None
    """Of a container: each item, or for a dict each value."""
    keys: "tuple[AbstractValue, ...] | None" = None
    element: "AbstractValue | None" = None
    """Of a container whose length is not known: any item."""

    @property
    def constants(self) -> list[KnownConstant]:
        return [option for option in self.options if isinstance(option, KnownConstant)]

    @property
    def literal(self) -> object:
        """Its one constant value, or else ``...``."""
        constants = self.constants
        if self.closed and constants and len(constants) == len(self.options):
            first = constants[0].value
            if all(constant.value == first for constant in constants):
                return first
        return ...

    @property
    def has_several_axes(self) -> bool:
        return (self.least_rank if self.rank is None else self.rank) > 1

    @property
    def has_text(self) -> bool:
        """Whether it is a string, a path, or a tuple with one of those in it."""
        if self.kind == "foreign":
            return self.element is TEXT
        parts = self.items or ([self.element] if self.element else [])
        return self.kind == "str" or (self.kind == "tuple" and any(p.has_text for p in parts))

    @property
    def index_parts(self) -> "tuple[AbstractValue, ...]":
        """Of an index: what stands between its commas."""
        return self.items or () if self.kind == "tuple" else (self,)

    def repeating(self) -> "AbstractValue":
        """The same, with no promise that its elements are distinct."""
        return self._replace(unique=False, unique_along=None)

    @property
    def is_several_integers(self) -> bool:
        """Of an unknown value: whether its name says so."""
        return self.kind == "unknown" and self.element is not None

    @property
    def is_container(self) -> bool:
        return self.kind in ("list", "tuple", "set", "dict")


UNKNOWN = AbstractValue()
NOTHING = AbstractValue("nothing", closed=True)  # No value yet: joining it changes nothing.
NUMBER = AbstractValue("number")
INTEGER = AbstractValue("number", dtype="int")
TEXT = AbstractValue("str")
ARRAY = AbstractValue("array")
FOREIGN = AbstractValue("foreign")
TENSOR = AbstractValue("tensor")
PATH = AbstractValue("foreign", element=TEXT)  # A ``pathlib.Path``, which hashes as its text does.

_CONSTANT_KINDS: dict[type, tuple[str, str | None]] = {
    str: ("str", None),
    int: ("number", "int"),
    bool: ("number", "bool"),
    float: ("number", "float"),
    complex: ("number", "float"),
    type(None): ("none", None),
    type(...): ("slice", None),
}


def constant(value: object) -> AbstractValue:
    kind, dtype = _CONSTANT_KINDS.get(type(value), ("unknown", None))
    return AbstractValue(kind, (KnownConstant(value),), True, False, dtype)


def only(option: Option) -> AbstractValue:
    return AbstractValue("object", (option,), True)


def set_at(value: AbstractValue, scope: LexicalScope, line: int) -> AbstractValue:
    """Record where the value's constants were set, unless that is known."""
    if not any(type(option) is KnownConstant and not option.line for option in value.options):
        return value
    return value._replace(
        options=tuple(
            KnownConstant(option.value, scope, line)
            if isinstance(option, KnownConstant) and not option.line
            else option
            for option in value.options
        )
    )


def join(values: Iterable[AbstractValue]) -> AbstractValue:
    """What holds of a value that may be any of ``values``."""
    result = NOTHING
    for value in values:
        result = _join(result, value, 0)
    return result


def _join(a: AbstractValue, b: AbstractValue, depth: int) -> AbstractValue:
    if a is b or b.kind == "nothing":
        return a
    if a.kind == "nothing":
        return b
    options = a.options + tuple(o for o in b.options if not any(_same(o, p) for p in a.options))
    closed = a.closed and b.closed and len(options) <= _MOST_OPTIONS
    if a.kind == b.kind:
        facts = _common(a, b, depth)
    elif "none" in (a.kind, b.kind):
        facts = b if a.kind == "none" else a
    elif "unknown" in (a.kind, b.kind):
        facts = _loosened(b if a.kind == "unknown" else a)
    elif {a.kind, b.kind} == {"list", "tuple"}:
        facts = _common(a, b, depth)
    elif {a.kind, b.kind} == {"tensor", "number"}:  # As a sum that starts from 0.
        facts = (a if a.kind == "tensor" else b)._replace(guessed=True)
    else:
        facts = AbstractValue("mixed", gradient=max(a.gradient, b.gradient))
    return facts._replace(options=options[:_MOST_OPTIONS], closed=closed)


def _same(a: Option, b: Option) -> bool:
    """Whether they are one thing. Options of different types can be equal as tuples."""
    if isinstance(a, Built) and isinstance(b, Built) and a.call is not None:
        return a.call == b.call and a.method == b.method
    return type(a) is type(b) and a == b


def _loosened(value: AbstractValue) -> AbstractValue:
    """The other is unknown. It is probably of the same kind, but nothing that silences holds."""
    return value._replace(
        guessed=True,
        device=None,
        gradient=max(value.gradient, UNSURE),
        unique=False,
        unique_along=None,
        coordinates=None,
        uniform=False,
        unit_axis=None,
        layout=None,
        items=value.items and tuple(item._replace(closed=False) for item in value.items),
    )


def _common(a: AbstractValue, b: AbstractValue, depth: int) -> AbstractValue:
    items = keys = element = None
    if a.is_container and depth < _DEEPEST_ITEMS:
        if a.kind == "dict" and a.keys is not None and b.keys is not None:
            keys = (a.keys + b.keys)[:_MOST_KEYS]
            items = ((a.items or ()) + (b.items or ()))[: len(keys)]
        elif a.kind != "dict" and a.items and b.items and len(a.items) == len(b.items):
            items = tuple(_join(x, y, depth + 1) for x, y in zip(a.items, b.items, strict=True))
        else:
            element = _join(any_item(a, depth + 1), any_item(b, depth + 1), depth + 1)
    dtype = a.dtype or b.dtype if None in (a.dtype, b.dtype) else _agreed(a.dtype, b.dtype)
    return AbstractValue(
        a.kind,
        guessed=a.guessed or b.guessed or (dtype is not None and a.dtype != b.dtype),
        dtype=dtype,
        device=_agreed(a.device, b.device),
        gradient=max(a.gradient, b.gradient),
        rank=_agreed(a.rank, b.rank),
        least_rank=min(a.rank or a.least_rank, b.rank or b.least_rank),
        unique=a.unique and b.unique,
        unique_along=_agreed(a.unique_along, b.unique_along),
        coordinates=_agreed(a.coordinates, b.coordinates),
        uniform=a.uniform and b.uniform,
        unit_axis=_agreed(a.unit_axis, b.unit_axis),
        layout=_agreed(a.layout, b.layout),
        items=items,
        keys=keys,
        element=element,
    )


def _agreed(a: T, b: T) -> T | None:
    return a if a == b else None


def any_item(container: AbstractValue, depth: int = 0) -> AbstractValue:
    """Any item of a list, tuple or set, or any value of a dict."""
    if container.items is None:
        return container.element or UNKNOWN
    result = NOTHING
    for item in container.items:
        result = _join(result, item, depth)
    return result
