"""What names and annotations say of a value, by the conventions of PyTorch code at large."""

import re
from functools import lru_cache
from typing import Any

from numlens._linter.semantic.values import (
    ARRAY,
    FOREIGN,
    INTEGER,
    LIKELY,
    NO_GRADIENT,
    NOTHING,
    NUMBER,
    TENSOR,
    TEXT,
    UNKNOWN,
    UNSURE,
    Value,
    constant,
    join,
)

INDEX = Value("tensor", dtype="int", gradient=NO_GRADIENT)
MASK = Value("tensor", dtype="bool", gradient=NO_GRADIENT)
ACTIVATION = Value("tensor", guessed=True, gradient=LIKELY)

_INDEX, _MASK = INDEX._replace(guessed=True), MASK._replace(guessed=True)
_VECTOR = _INDEX._replace(rank=1)
_DISTINCT = _INDEX._replace(unique=True)

_LIST = _INDEX._replace(element=INTEGER)  # Several integers, though perhaps in no tensor.
_POSITION = "(idx|index|ind|id)"
_POSITIONS = "(indices|indexes|idxe?s|inds|ids)"
_SORTED = "(sort(ed|ing)?|unsort|shuffled?|restore|keep|topk|unique)"

# A pattern for the whole name, what the name suggests, and whether it does so with no other sign
# that the value is a tensor. The first match counts.
_NAMES = (
    (r"(.*_)?(masks?|pbc)(_.*)?|(is|has)_.+|(.*_)?valid|keep|visible", _MASK, True),
    (r"(n|num)_.+|(.*_)?(dim|axis|size|len|rank|level|depth|step|epoch)", INTEGER, False),
    (rf"(.*_)?(layer|block|stage|head|task|dataloader|start|end)_{_POSITION}", INTEGER, False),
    (r"(.*_)?(perm|permutation|order|argsort|arange)(_.*)?", _DISTINCT, False),
    (rf"(.*_)?{_SORTED}_({_POSITION}|{_POSITIONS})|(ids|idx)_{_SORTED}", _DISTINCT, False),
    (r"(.*_)?edge_(index|idx)", _INDEX._replace(rank=2), True),
    (r"(.*_)?(senders?|receivers?)|edge_(src|dst|source|target|center|neighbor)", _VECTOR, True),
    (r"(idx|index)_([ijklm]{1,3}|[st]|src|dst)(_triples)?|segment_ids", _VECTOR, True),
    (r"(atom|node|edge)_types?(_flat)?|atomic_numbers?|species", _INDEX, True),
    (rf"(.*_)?({_POSITIONS}|counts|lens|sizes|seqlens|durations)|(seq_)?lengths", _LIST, False),
    (rf"(.*_)?{_POSITION}[0-9]?|(idx|index)_.+|[ij]", _INDEX, False),
    (r"batch(es)?|rows?|cols?|dst|labels?|cluster|(.*_)?(ptr|count|natoms|repeats)", _INDEX, False),
)
_ANY_NAME = re.compile("|".join(f"(?P<n{n}>{row[0]})" for n, row in enumerate(_NAMES)))
_NOT_TENSORS = re.compile(
    r"(.*_)?(key|name|mode|config|cfg|args|kwargs|dict|list|cache|shape|device|dtype|fn|type)s?"
    r"|(use|return|with|output)_.+|training|data|batch_dict|ctx"
)

_TYPES = {
    **dict.fromkeys(["Tensor", "OptTensor", "Variable", "Adj"], TENSOR),
    **dict.fromkeys(["LongTensor", "IntTensor"], INDEX),
    **dict.fromkeys(["BoolTensor", "ByteTensor"], MASK),
    **dict.fromkeys(["FloatTensor", "HalfTensor"], Value("tensor", dtype="float")),
    **dict.fromkeys(["ndarray", "NDArray"], ARRAY),
    **dict.fromkeys(["str", "bytes", "AnyStr"], TEXT),
    **dict.fromkeys(["float", "bool"], NUMBER),
    "Parameter": Value("tensor", dtype="float", gradient=LIKELY),
    "DoubleTensor": Value("tensor", dtype="float", layout="double"),
    "PairTensor": Value("tuple", items=(TENSOR, TENSOR)),
    "Size": Value("tuple", element=INTEGER),
    "int": INTEGER,
    "slice": Value("slice"),
    "None": constant(None)._replace(options=(), closed=False),
}
_CONTAINERS = {
    **dict.fromkeys(["list", "sequence", "iterable", "iterator", "deque", "collection"], "list"),
    **dict.fromkeys(["dict", "mapping", "mutablemapping", "ordereddict", "defaultdict"], "dict"),
    **dict.fromkeys(["set", "frozenset", "abstractset"], "set"),
    "tuple": "tuple",
}
_SHAPED = {"Float": "float", "Int": "int", "Integer": "int", "Int64": "int", "Bool": "bool"}
FOREIGN_LIBRARIES = frozenset(
    """
    pandas polars xarray dask cupy scipy sklearn matplotlib seaborn plotly mpi4py asyncio queue
    multiprocessing threading concurrent lmdb h5py redis requests tensorflow mxnet paddle ray
    mindspore keras PIL cv2 pathlib os re json argparse io horovod
    """.split()  # noqa: SIM905
)


@lru_cache(maxsize=1 << 14)
def _suggested(name: str) -> tuple[Value, bool] | None:
    match = _ANY_NAME.fullmatch(name.strip("_").lower())
    return None if match is None else _NAMES[int(str(match.lastgroup)[1:])][1:]


def by_name(value: Value, name: str) -> Value:
    """``value``, with what its name suggests where nothing better is known."""
    if value.kind not in ("unknown", "tensor"):
        return value
    suggestion, alone = _suggested(name) or (None, False)
    if suggestion is None:
        return value
    if value.kind == "tensor" and value.dtype:
        return value._replace(unique=True) if suggestion.unique and value.dtype == "int" else value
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
    )


def of_field(name: str, value: Value = UNKNOWN) -> Value:
    """An attribute or a key: the fields of a batch of graphs have the same names everywhere."""
    is_open = value.kind == "unknown" or (value.kind == "tensor" and value.dtype is None)
    return _VECTOR if name == "batch" and is_open else by_name(value, name)


def of_forward_argument(name: str) -> Value:
    """An argument of a module's ``forward`` is a tensor, unless it is named as something else."""
    plain = _NOT_TENSORS.fullmatch(name.lower()) and not _suggested(name)
    return UNKNOWN if plain else ACTIVATION


def by_hint(value: Value, hint: str) -> Value:
    """``value``, with what a use of it gave away (``summary.hints``)."""
    if hint == "index":
        if value.kind not in ("unknown", "tensor"):
            return value
        return value._replace(kind="tensor", dtype="int", gradient=NO_GRADIENT, guessed=False)
    if value.kind == "unknown" or (value.guessed and hint not in ("tensor", "number")):
        return Value(hint, value.options)
    return value


def by_annotation(annotation: tuple[Any, ...]) -> Value:
    """What an annotation says, where it names none of the project's classes."""
    dotted, *arguments = annotation
    library, word = dotted.partition(".")[0], dotted.rpartition(".")[2]
    inner = [by_annotation(argument) for argument in arguments]
    if word in ("Optional", "Union"):
        return join(inner) if inner else UNKNOWN
    if word in ("Annotated", "Final", "ClassVar") or (library == "jaxtyping" and inner):
        first = inner[0] if inner else UNKNOWN
        return first._replace(dtype=_SHAPED[word]) if word in _SHAPED else first
    if library in FOREIGN_LIBRARIES:
        return FOREIGN
    if library in ("jax", "jaxtyping", "chex"):
        return Value("jax")
    if word.lower() in _CONTAINERS:
        kind = _CONTAINERS[word.lower()]
        if kind == "tuple" and inner and arguments[-1] != ("...",):
            return Value(kind, items=tuple(inner))
        if kind == "dict" and inner:
            return Value(kind, keys=(inner[0],), items=(inner[-1],))
        return Value(kind, element=inner[0] if inner else None)
    return _TYPES.get(word, UNKNOWN)


def declared(stated: Value, value: Value) -> Value:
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
