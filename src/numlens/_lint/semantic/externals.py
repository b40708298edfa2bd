"""The results of calls into the builtins and into libraries."""

import re

from numlens._lint import conventions
from numlens._lint.semantic import tensors
from numlens._lint.semantic.arguments import Arguments
from numlens._lint.semantic.names import FOREIGN_LIBRARIES
from numlens._lint.semantic.operators import element, subscript
from numlens._lint.semantic.refinements import ACTIVATION, INDEX
from numlens._lint.semantic.values import (
    FOREIGN,
    GRADIENT,
    INTEGER,
    LIKELY,
    NO_GRADIENT,
    NUMBER,
    PATH,
    TENSOR,
    TEXT,
    UNKNOWN,
    UNLIKELY,
    AbstractValue,
    Built,
    Partial,
    any_item,
    constant,
    join,
    only,
)
from numlens._lint.semantic.views import CallSite
from numlens._lint.summary.hints import TENSOR_FUNCTION, TENSOR_METHODS

_TEXTS = AbstractValue("list", element=TEXT)
_EDGES = INDEX._replace(rank=2)
_FIXED = {
    **dict.fromkeys(["builtins.len", "builtins.int", "builtins.hash", "builtins.id"], INTEGER),
    **dict.fromkeys(["builtins.float", "builtins.bool", "builtins.isinstance"], NUMBER),
    **dict.fromkeys(["builtins.str", "builtins.repr", "builtins.chr", "os.getenv"], TEXT),
    **dict.fromkeys(["os.listdir", "glob.glob", "glob.iglob", "builtins.open"], _TEXTS),
    **dict.fromkeys(["os.environ.get", "os.path.join", "os.path.basename"], TEXT),
    **dict.fromkeys(["collections.defaultdict", "collections.OrderedDict"], AbstractValue("dict")),
    **dict.fromkeys(["json.load", "json.loads"], UNKNOWN),
    "builtins.range": AbstractValue("list", element=INTEGER, unique=True),
    "csv.DictReader": AbstractValue("list", element=AbstractValue("dict", element=TEXT)),
    "csv.reader": AbstractValue("list", element=_TEXTS),
    "pathlib.Path": PATH,
    "builtins.slice": AbstractValue("slice"),
    "os.path.splitext": _TEXTS,
    "torch.autograd.grad": AbstractValue("tuple", element=ACTIVATION),
    "torch.utils.checkpoint.checkpoint": ACTIVATION,
    "scipy.optimize.linear_sum_assignment": AbstractValue(
        "tuple", element=AbstractValue("array", dtype="int", unique=True)
    ),
}
_LAYER = AbstractValue("object", (Built("torch.nn.Module", None),))
ON_ANY_OBJECT = {
    **dict.fromkeys(["parameters", "buffers"], AbstractValue("list", element=TENSOR)),
    **dict.fromkeys(["modules", "children"], AbstractValue("list", element=_LAYER)),
    **dict.fromkeys(["glob", "rglob", "iterdir"], AbstractValue("list", element=PATH)),
    **dict.fromkeys(
        ["named_parameters", "named_buffers"],
        AbstractValue("list", element=AbstractValue("tuple", items=(TEXT, TENSOR))),
    ),
    **dict.fromkeys(
        ["edges", "all_edges", "in_edges", "out_edges", "coo"],  # Of DGL and of torch_sparse.
        AbstractValue("tuple", items=(INDEX._replace(rank=1, guessed=True),) * 2),
    ),
}
"""The results of methods whose names tell enough, where the project does not define them."""
_GRAPH_BUILDERS = re.compile(r"torch_(cluster|geometric)\..*\.?(radius|knn)(_graph)?")
_NUMPY_DISTINCT = ("arange", "permutation", "argsort", "unique", "flatnonzero")
_NUMPY_UNIFORM = ("zeros", "ones", "zeros_like", "ones_like", "full", "full_like")
_NUMPY_MAKERS = ("zeros", "ones", "empty", "array", "asarray", "zeros_like", "ones_like")
_NUMPY_INTEGERS = (*_NUMPY_DISTINCT, "randint", "argmax", "argmin", "integers")
_SHARED_METHODS = frozenset(
    """
    sum mean std max min argmax argmin argsort nonzero reshape view transpose flatten ravel squeeze
    repeat cumsum any all abs exp log sqrt pow eq ne gt lt ge le to type int
    """.split()  # noqa: SIM905
)
_SURE_METHODS = TENSOR_METHODS - {"cpu", "cuda", "float", "half", "double", "backward"}
_OF_UNKNOWN = {
    **dict.fromkeys(["strip", "lower", "upper", "format", "decode", "read_text"], TEXT),
    **dict.fromkeys(["splitlines", "readlines"], _TEXTS),
    **dict.fromkeys(["item", "size", "index", "count"], NUMBER),
    "numpy": AbstractValue("array"),
    "astype": AbstractValue("array"),
    "tolist": AbstractValue("list"),
    "state_dict": AbstractValue("dict"),
}


def function_result(name: str, arguments: Arguments, call: CallSite) -> AbstractValue:
    """What the external function or class ``name`` gives."""
    if name in _FIXED:
        return _FIXED[name]
    library, word = name.partition(".")[0], name.rpartition(".")[2]
    if library == "builtins":
        return _builtin(word, arguments)
    if name == "functools.partial":
        return only(Partial(call))
    if name in ("copy.copy", "copy.deepcopy", "torch.compile", "torch.jit.script", "tqdm.tqdm"):
        return arguments.at(0)
    if name in ("typing.cast", "torch.jit.annotate"):
        return arguments.at(1)
    if name in ("torch.nn.Parameter", "torch.nn.Buffer", "torch.autograd.Variable"):
        return _held(word, arguments)
    if conventions.is_class(word) and not (library == "torch" and word.endswith("Tensor")):
        return _instance(name, arguments, call)
    if TENSOR_FUNCTION.fullmatch(name) or name.startswith("torch.Tensor."):
        return tensors.result(word, arguments)
    return _of_library(name, arguments)


def _of_library(name: str, arguments: Arguments) -> AbstractValue:
    library, word = name.partition(".")[0], name.rpartition(".")[2]
    if library in ("numpy", "jax"):
        dtype = tensors.dtype_of(arguments.at(1 if word in _NUMPY_MAKERS else None, "dtype"))
        dtype = dtype or ("int" if word in _NUMPY_INTEGERS else None)
        return _array("array" if library == "numpy" else "jax", word, dtype, arguments)
    if _GRAPH_BUILDERS.fullmatch(name):
        return _EDGES
    if library in ("torch_scatter", "einops") or name.startswith("torch_geometric.nn."):
        first = arguments.at(0, "src")
        return (
            first.repeating()._replace(rank=None, least_rank=0)
            if first.kind == "tensor"
            else UNKNOWN
        )
    if name in ("torch_geometric.utils.scatter", "torch_geometric.utils.softmax"):
        return tensors.result("sum", arguments)._replace(rank=None)
    if library == "math" or name in ("random.randint", "random.randrange", "random.random"):
        return NUMBER
    return FOREIGN if library in FOREIGN_LIBRARIES else UNKNOWN


def _array(kind: str, word: str, dtype: str | None, arguments: Arguments) -> AbstractValue:
    if word in ("nonzero", "where") and len(arguments.positional) == 1:
        name = tensors.name_of_call(arguments)
        column = AbstractValue(kind, dtype="int", unique=True, coordinates=name)
        return AbstractValue("tuple", element=column)
    unique = word in _NUMPY_DISTINCT and "axis" not in arguments.keywords
    if word in ("array", "asarray"):
        unique = arguments.at(0).unique or tensors.are_distinct_literals(arguments.at(0))
    if word == "choice":
        unique = arguments.at(None, "replace").literal is False
    return AbstractValue(kind, dtype=dtype, unique=unique, uniform=word in _NUMPY_UNIFORM)


def _held(word: str, arguments: Arguments) -> AbstractValue:
    """A parameter or a buffer goes to whichever device its module is moved to."""
    data = arguments.at(0, "data")
    held = AbstractValue("tensor", dtype=data.dtype, rank=data.rank, unique=data.unique)
    wanted = arguments.get(1, "requires_grad")
    if word == "Variable":
        return data._replace(gradient=GRADIENT) if wanted and wanted.literal else data
    if word == "Buffer" or (wanted is not None and wanted.literal is False):
        return held._replace(gradient=NO_GRADIENT, guessed=data.guessed)
    return held._replace(dtype="float", gradient=GRADIENT)


def _instance(name: str, arguments: Arguments, call: CallSite) -> AbstractValue:
    if name in ("torch.nn.ModuleList", "torch.nn.ParameterList"):
        given = arguments.get(0)
        return (
            AbstractValue("list", element=any_item(given))
            if given
            else AbstractValue("list", items=())
        )
    if name in ("torch.nn.ModuleDict", "torch.nn.ParameterDict"):
        return AbstractValue("dict", element=any_item(arguments.at(0)))
    kind = "foreign" if name.partition(".")[0] in FOREIGN_LIBRARIES else "object"
    return AbstractValue(kind, (Built(name, call),), True)


def _builtin(word: str, arguments: Arguments) -> AbstractValue:
    if word == "dict" and not arguments.positional:
        keys = tuple(constant(name) for name in arguments.keywords)
        return AbstractValue(
            "dict", keys=keys, items=tuple(map(arguments.value, arguments.keywords.values()))
        )
    if word == "dict":
        return AbstractValue("dict")
    if word in ("list", "tuple", "set", "frozenset", "sorted", "reversed", "iter"):
        kind = word.removeprefix("frozen") if word.endswith(("tuple", "set")) else "list"
        source = arguments.get(0)
        if source is None or (source.items is not None and word in ("list", "tuple")):
            return AbstractValue(
                kind, items=source.items if source and source.kind != "dict" else ()
            )
        return AbstractValue(kind, element=element(source), unique=source.unique)
    if word in ("enumerate", "zip"):
        items = [element(value) for value in arguments.values()]
        items = [INTEGER, *items[:1]] if word == "enumerate" else items
        return AbstractValue("list", element=AbstractValue("tuple", items=tuple(items)))
    if word in ("next", "sum"):
        return element(arguments.at(0))
    if word in ("min", "max", "abs", "round"):
        return NUMBER if all(value.kind != "tensor" for value in arguments.values()) else UNKNOWN
    return UNKNOWN


def layer_result(name: str, arguments: Arguments) -> AbstractValue:
    """What a call of a module gives: it is on its input's device, and learns."""
    given = arguments.at(0)
    word = name.rpartition(".")[2]
    result = ACTIVATION._replace(device=given.device if given.device != "default" else None)
    if not name.startswith("torch.nn.") or re.search("RNN|LSTM|GRU|Attention", word):
        return result
    if word in ("Identity", "Dropout", "Flatten") and given.kind == "tensor":
        return given._replace(rank=None)
    spatial = re.fullmatch(r"(Lazy)?Conv.*([123])d", word)
    rank = int(spatial[2]) + 2 if spatial else 4 if word.startswith("Upsampl") else None
    return result._replace(guessed=False, dtype="float", rank=rank)


def method_result(receiver: AbstractValue, word: str, arguments: Arguments) -> AbstractValue:
    """What a method gives, where ``arguments`` start with a receiver that is no known object."""
    kind = receiver.kind
    if kind == "tensor" and word not in ("get", "items", "keys", "values", "pop"):
        return tensors.result(word, arguments)
    if kind in ("array", "jax"):
        if word == "astype":
            return AbstractValue(kind, dtype=tensors.dtype_of(arguments.at(1)))
        return (
            _OF_UNKNOWN.get(word, AbstractValue(kind))
            if word in ("tolist", "item")
            else AbstractValue(kind)
        )
    if kind == "str":
        return _of_text(receiver, word)
    if receiver.is_container:
        return _of_container(receiver, word, arguments)
    if kind == "foreign":
        return FOREIGN
    if word in ("cpu", "cuda", "float", "half", "double", "to"):
        converted = tensors.result(word, arguments)  # Unless it is a module that is moved.
        return converted._replace(guessed=converted.dtype in (None, "float"), options=())
    if word in _SURE_METHODS or (word in _SHARED_METHODS and "dim" in arguments.keywords):
        return tensors.result(word, arguments)
    if word in ("argsort", "nonzero", "any", "all", "eq", "ne", "gt", "lt", "ge", "le", "isnan"):
        return tensors.result(word, arguments)._replace(guessed=True)
    if word == "split" and (len(arguments.positional) == 1 or arguments.at(1).kind == "str"):
        return _TEXTS
    return _OF_UNKNOWN.get(word, UNKNOWN)


def _of_text(text: AbstractValue, word: str) -> AbstractValue:
    if word in ("split", "rsplit", "splitlines", "partition"):
        return _TEXTS
    if word == "lower":
        lowered = tuple(c._replace(value=str(c.value).lower()) for c in text.constants)
        return text._replace(options=lowered)
    return NUMBER if word in ("index", "find", "count") else TEXT


def _of_container(container: AbstractValue, word: str, arguments: Arguments) -> AbstractValue:
    if word in ("copy", "union", "intersection", "difference"):
        return container
    if word in ("get", "pop", "setdefault"):
        found = subscript(container, arguments.at(1))
        return join([found, arguments.get(2) or found])
    if container.kind == "dict" and word in ("keys", "values", "items"):
        key, value = element(container), subscript(container, UNKNOWN)
        parts = {"keys": key, "values": value, "items": AbstractValue("tuple", items=(key, value))}
        return AbstractValue("list", element=parts[word], layout="keys" if word == "keys" else None)
    return INTEGER if word in ("index", "count") else UNKNOWN


def widen_for_public(value: AbstractValue) -> AbstractValue:
    """An argument, as a public function must take it: other callers may pass other tensors."""
    if value.kind != "tensor":
        return value
    gradient = value.gradient if value.dtype in ("int", "bool") else max(value.gradient, UNLIKELY)
    device = None if value.device == "default" else value.device
    return value._replace(device=device, gradient=min(gradient, LIKELY))
