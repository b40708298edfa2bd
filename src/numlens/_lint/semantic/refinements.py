"""Narrowing a value by its name's role, by how it is used, and by its annotation."""

from numlens._lint import conventions
from numlens._lint.conventions import Role
from numlens._lint.semantic.names import FOREIGN_LIBRARIES
from numlens._lint.semantic.values import (
    ARRAY,
    FOREIGN,
    INTEGER,
    LIKELY,
    NO_GRADIENT,
    NOTHING,
    NUMBER,
    PATH,
    TENSOR,
    TEXT,
    UNKNOWN,
    UNSURE,
    AbstractValue,
    constant,
    join,
)
from numlens._lint.summary.terms import Annotation, Hint

INDEX = AbstractValue("tensor", dtype="int", gradient=NO_GRADIENT)
MASK = AbstractValue("tensor", dtype="bool", gradient=NO_GRADIENT)
ACTIVATION = AbstractValue("tensor", guessed=True, gradient=LIKELY)

_INDEX = INDEX._replace(guessed=True)
_BY_ROLE = {
    Role.MASK: MASK._replace(guessed=True),
    Role.INTEGER: INTEGER,
    Role.INTEGERS: _INDEX._replace(element=INTEGER),
    Role.INDEX: _INDEX,
    Role.INDEX_VECTOR: _INDEX._replace(rank=1),
    Role.DISTINCT_INDEX: _INDEX._replace(unique=True),
    Role.INDEX_ROWS: _INDEX._replace(unique_along=-1),
    Role.EDGE_INDEX: _INDEX._replace(rank=2),
}
_TYPES = {
    **dict.fromkeys(["Tensor", "OptTensor", "Variable", "Adj"], TENSOR),
    **dict.fromkeys(["LongTensor", "IntTensor"], INDEX),
    **dict.fromkeys(["BoolTensor", "ByteTensor"], MASK),
    **dict.fromkeys(["FloatTensor", "HalfTensor"], AbstractValue("tensor", dtype="float")),
    **dict.fromkeys(["ndarray", "NDArray"], ARRAY),
    **dict.fromkeys(["str", "bytes", "AnyStr"], TEXT),
    **dict.fromkeys(["float", "bool"], NUMBER),
    "Parameter": AbstractValue("tensor", dtype="float", gradient=LIKELY),
    "DoubleTensor": AbstractValue("tensor", dtype="float", layout="double"),
    "PairTensor": AbstractValue("tuple", items=(TENSOR, TENSOR)),
    "Size": AbstractValue("tuple", element=INTEGER),
    "int": INTEGER,
    "slice": AbstractValue("slice"),
    "None": constant(None)._replace(options=(), closed=False),
}
_CONTAINERS = {
    **dict.fromkeys(["list", "sequence", "iterable", "iterator", "deque", "collection"], "list"),
    **dict.fromkeys(["dict", "mapping", "mutablemapping", "ordereddict", "defaultdict"], "dict"),
    **dict.fromkeys(["set", "frozenset", "abstractset"], "set"),
    "tuple": "tuple",
}
_SHAPED = {"Float": "float", "Int": "int", "Integer": "int", "Int64": "int", "Bool": "bool"}


def by_name(value: AbstractValue, name: str) -> AbstractValue:
    """``value``, with what its name suggests where nothing better is known."""
    if value.kind not in ("unknown", "tensor") or (guess := conventions.role_of(name)) is None:
        return value
    role, alone = guess
    suggestion = _BY_ROLE[role]
    if value.kind == "tensor" and value.dtype:
        is_open = value.dtype == "int" and value.unique_along is None and value.coordinates is None
        return value._replace(unique=True) if suggestion.unique and is_open else value
    if value.kind == "unknown":
        if alone:
            return suggestion._replace(options=value.options)
        return suggestion._replace(kind="unknown", options=value.options, gradient=UNSURE)
    if suggestion.kind == "number" and value.guessed:
        return suggestion
    return value._replace(
        dtype=suggestion.dtype,
        guessed=True,
        gradient=NO_GRADIENT,
        rank=suggestion.rank if value.rank is None else value.rank,
        unique=value.unique or suggestion.unique,
        unique_along=suggestion.unique_along,
    )


def of_field(name: str, value: AbstractValue = UNKNOWN) -> AbstractValue:
    """An attribute or a key: the fields of a batch of graphs have the same names everywhere."""
    is_open = value.kind == "unknown" or (value.kind == "tensor" and value.dtype is None)
    if is_open and conventions.is_graph_index(name):
        return _BY_ROLE[Role.INDEX_VECTOR]
    return by_name(value, name)


def of_forward_argument(name: str) -> AbstractValue:
    """An argument of a module's ``forward`` is a tensor, unless it is named as something else."""
    return UNKNOWN if conventions.is_not_a_tensor(name) else ACTIVATION


def by_hint(value: AbstractValue, hint: Hint) -> AbstractValue:
    """``value``, with what a use of it gave away about its kind or its axes."""
    match hint:
        case ("index", _) if value.kind in ("unknown", "tensor"):
            return value._replace(kind="tensor", dtype="int", gradient=NO_GRADIENT, guessed=False)
        case ("axes", int(count)):
            return value._replace(least_rank=max(value.least_rank, count))
        case ("kind", str(kind)):
            if value.kind == "unknown" or (value.guessed and kind not in ("tensor", "number")):
                return AbstractValue(kind, value.options, least_rank=value.least_rank)
    return value


def by_annotation(annotation: Annotation) -> AbstractValue:
    """What an annotation says, where it names none of the project's classes."""
    dotted, arguments = annotation
    library, word = dotted.partition(".")[0], dotted.rpartition(".")[2]
    inner = [by_annotation(argument) for argument in arguments]
    if word in ("Optional", "Union"):
        return join(inner) if inner else UNKNOWN
    if word in ("Annotated", "Final", "ClassVar") or (library == "jaxtyping" and inner):
        first = inner[0] if inner else UNKNOWN
        return first._replace(dtype=_SHAPED[word]) if word in _SHAPED else first
    if library in FOREIGN_LIBRARIES:
        return PATH if library == "pathlib" else FOREIGN
    if library in ("jax", "jaxtyping", "chex"):
        return AbstractValue("jax")
    if word.lower() in _CONTAINERS:
        kind = _CONTAINERS[word.lower()]
        if kind == "tuple" and inner and arguments[-1] != ("...", []):
            return AbstractValue(kind, items=tuple(inner))
        if kind == "dict" and inner:
            return AbstractValue(kind, keys=(inner[0],), items=(inner[-1],))
        return AbstractValue(kind, element=inner[0] if inner else None)
    return _TYPES.get(word, UNKNOWN)


def declared(stated: AbstractValue, value: AbstractValue) -> AbstractValue:
    """``value``, held to what its annotation states."""
    if stated.kind in ("unknown", "none", "mixed") and value is not NOTHING:
        return stated if stated.kind == "mixed" and value.kind == "unknown" else value
    if value.kind != stated.kind:
        return stated._replace(options=value.options, closed=value.closed and bool(value.options))
    if stated.is_container:
        if stated.kind == "dict":
            return value if value.items or not stated.items else stated
        if value.items and stated.items and len(value.items) == len(stated.items):
            return value._replace(items=tuple(map(declared, stated.items, value.items)))
        if value.items or stated.element is None:
            return value
        return stated._replace(element=declared(stated.element, value.element or UNKNOWN))
    if stated.dtype is not None:
        gradient = value.gradient if stated.dtype == "float" else NO_GRADIENT
        return value._replace(dtype=stated.dtype, gradient=gradient, guessed=False)
    return value._replace(guessed=value.guessed and value.dtype is not None)
