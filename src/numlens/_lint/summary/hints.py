"""What the spelling of a use gives away about a variable, or about a subscript."""

import re

from numlens._lint import conventions
from numlens._lint.summary.builders import FileBuilder, ScopeBuilder
from numlens._lint.summary.terms import (
    SLICE,
    UNKNOWN,
    Hint,
    SubscriptRecord,
    Term,
    complete,
    last_word,
    origin,
)

# Methods that PyTorch's tensors have, and NumPy's arrays, pandas and the builtins do not.
TENSOR_METHODS = frozenset(
    """
    backward bool chunk clamp clamp_ clone contiguous cpu cuda detach dim double expand expand_as
    fill_ float half index_add index_add_ index_copy index_copy_ index_fill index_fill_ index_put
    index_put_ index_reduce index_reduce_ index_select kthvalue long masked_fill masked_fill_
    narrow new_empty new_full new_ones new_tensor new_zeros numel permute repeat_interleave
    requires_grad_ scatter_ scatter_add scatter_add_ scatter_reduce scatter_reduce_ take_along_dim
    topk type_as unbind unflatten unsqueeze view_as zero_ histc put_ cumsum_ sigmoid softmax
    to_sparse to_sparse_coo to_sparse_csr
    """.split()  # noqa: SIM905
)
TENSOR_FUNCTION = re.compile(r"torch\.((nn\.functional|nn\.init|linalg|special|fft)\.)?\w+")
_HINTS = {
    **dict.fromkeys(TENSOR_METHODS - {"cpu", "cuda", "float", "half", "double", "clone"}, "tensor"),
    **dict.fromkeys(["items", "keys", "get", "setdefault"], "dict"),
    **dict.fromkeys(["append", "extend"], "list"),
    **dict.fromkeys(["startswith", "endswith", "lower", "strip"], "str"),
    "astype": "array",
}
# The position of the index in a method's call. As a function it comes one later.
_INDEX_AFTER_DIM = frozenset(
    f"{name}{suffix}"
    for name in ("index_add", "index_select", "index_copy", "index_fill", "index_reduce")
    + ("scatter_add", "scatter_reduce", "scatter", "gather")
    for suffix in ("", "_")
)
_INDEX_SECOND = _INDEX_AFTER_DIM | {
    *("scatter_mean", "scatter_sum", "scatter_max", "scatter_min", "softmax", "segment_sum"),
    *("global_add_pool", "global_mean_pool", "global_max_pool"),
}
_RESHAPES = frozenset(["unsqueeze", "expand", "expand_as", "view", "reshape", "long", "to"])
_KEEP_AXES = frozenset(
    "softmax log_softmax sigmoid exp log float long to clone detach contiguous".split()  # noqa: SIM905
)
_TAKE_AN_AXIS = frozenset(["sum", "mean", "size", "permute", "transpose", "flatten"])
_SET_METHODS = frozenset(["union", "intersection", "difference", "symmetric_difference"])
# How far a look back goes. Hand-written code stays within these; generated code may not.
_LONGEST_CHAIN = 20
_MOST_RESHAPES = 8
_DEEPEST_OPERAND = 3
_MOST_HINTS = 12
_PLAIN_TYPES = frozenset(
    ["int", "str", "bool", "slice", "dict", "list", "tuple", "Dict", "List", "Tuple"]
    + ["Sequence", "Mapping", "defaultdict", "OrderedDict"]
)
_PLAIN_MAKERS = frozenset(["len", "int", "str", "slice", "range", "id", "dict", "defaultdict"])


def note_call(callee: Term, word: str, arguments: list[Term], keywords: dict[str, Term]) -> None:
    """Mark the variables whose kind this call gives away."""
    if callee[0] == "attr":
        if word in _HINTS:
            _mark(callee[1], _HINTS[word])
        if word in _INDEX_AFTER_DIM and _is_tensor_call(word, arguments, keywords):
            _mark_index(arguments, 1, keywords)
        elif word in _TAKE_AN_AXIS and (arguments or keywords):
            _mark_axes(callee[1], _highest([*arguments, keywords.get("dim", UNKNOWN)]) + 1)
    elif callee[0] == "name":
        library = callee[1].partition(".")[0]
        if callee[1] == f"torch.{word}" and word in _INDEX_AFTER_DIM:
            _mark_index(arguments, 2, keywords)
        elif library in ("torch_scatter", "torch_geometric") and word in _INDEX_SECOND:
            _mark_index(arguments, 1, keywords)
        elif callee[1] == "builtins.range":
            for argument in arguments:
                _mark(argument, "number")
        elif arguments and callee[1].startswith("torch.nn.functional."):
            _mark(arguments[0], "tensor")


def _is_tensor_call(word: str, arguments: list[Term], keywords: dict[str, Term]) -> bool:
    if word not in ("scatter", "gather"):
        return True
    return "dim" in keywords or (len(arguments) > 1 and arguments[0][0] == "const")


def _mark_index(arguments: list[Term], position: int, keywords: dict[str, Term]) -> None:
    term = arguments[position] if position < len(arguments) else keywords.get("index")
    for _ in range(_MOST_RESHAPES):
        if term is None:
            return
        if term[0] == "var":
            _add(term, ("index", ""))
            term = term[3]
        elif term[0] == "call" and term[1][0] == "attr" and term[1][2] in _RESHAPES:
            term = term[1][1]
        else:
            term = term[1] if term[0] == "item" else None


def _mark(term: Term, hint: str) -> None:
    if term[0] == "var" and not any(sort in ("kind", "index") for sort, _ in term[4]):
        _add(term, ("kind", hint))


def _add(term: Term, hint: Hint) -> None:
    if term[0] == "var" and hint not in term[4] and len(term[4]) < _MOST_HINTS:
        complete(term, (*term[4], hint))


def note_subscript(base: Term, index: Term) -> None:
    """Mark what a subscript shows: a second column, or a third axis."""
    parts: list[Term] = index[2] if index[0] == "seq" else [index]
    if base[0] == "attr" and base[2] == "shape":
        _mark_axes(base[1], _highest(parts) + 1)
    elif base[0] == "var" and parts:
        if len(parts) > 2:
            _mark_axes(base, sum(part not in (("const", None), ("const", ...)) for part in parts))
        elif _highest(parts[-1:]) > 0:
            _add(base, ("columns", ""))


def note_unpacking(source: Term, count: int) -> None:
    """Mark the tensor in ``batch, channels, height, width = x.shape``."""
    if source[0] == "item" and source[2] == SLICE:
        source, count = source[1], count + 1
    if source[0] == "call" and not source[2]:
        source = source[1]
    if source[0] == "attr" and source[2] in ("shape", "size"):
        _mark_axes(source[1], count)


def note_comparison(left: Term, right: Term) -> None:
    """Mark the strings with which a variable is compared, as the values that it is meant for."""
    for choice in right[2] if right[0] == "seq" else [right]:
        if choice[0] == "const" and type(choice[1]) is str:
            _add(left, ("choice", choice[1]))


def _highest(terms: list[Term]) -> int:
    """The largest whole number among literals and tuples of them, or else 0."""
    highest = 0
    for term in terms:
        if term[0] == "const":
            highest = term[1] if type(term[1]) is int and term[1] > highest else highest
        elif term[0] == "seq":
            highest = max(highest, _highest(term[2]))
    return highest


def _mark_axes(term: Term, count: int) -> None:
    """Only three or more axes decide anything."""
    for _ in range(_MOST_RESHAPES if count > 2 else 0):
        if term[0] == "var":
            _add(term, ("axes", count))
            term = term[3]
        elif term[0] != "call" or last_word(term[1]) not in _KEEP_AXES:
            return
        elif term[1][0] == "attr":
            term = term[1][1]
        else:
            term = term[2][0] if term[2] else UNKNOWN


def may_be_set(term: Term, file: FileBuilder, depth: int = 0) -> bool:
    """Whether the file itself shows it to be a set."""
    for _ in range(_LONGEST_CHAIN):
        if term[0] == "var":
            term = term[3]
        elif term[0] == "changed" or term[0] == "loop":
            term = term[1]
        elif term[0] == "free":
            term = file.scopes[term[1]].names.get(term[2], UNKNOWN)
        elif term[0] == "call" and term[1][0] == "attr" and term[1][2] in _SET_METHODS:
            term = term[1][1]
        else:
            break
    if term[0] == "call":
        is_operand = depth > 0 and last_word(term[1]) == "keys"  # As in a.keys() & b.keys().
        return is_operand or term[1] in (("name", "builtins.set"), ("name", "builtins.frozenset"))
    if term[0] == "either" or term[0] == "math":
        parts = term[-1][:2] if depth < _DEEPEST_OPERAND else []
        return any(may_be_set(part, file, depth + 1) for part in parts)
    if term[0] == "typed":
        return conventions.is_set_type(term[1][0])
    if term[0] == "attr":
        return term[2] in file.set_attributes
    return (term[0] == "seq" or term[0] == "each") and term[1] == "set"


def may_index_a_tensor(base: Term, index: Term, file: FileBuilder) -> bool:
    """False for the great majority of subscripts, which need no more thought."""
    if index[0] == "seq":
        if all(_is_plain(item) for item in index[2]):
            return False
    elif _is_plain(index):
        return False
    if base[0] == "free":
        base = file.scopes[base[1]].names.get(base[2], base)
    elif base[0] == "attr" and (base[2] == "shape" or file.is_plain.get(base[2])):
        return False
    return not is_container(base) and not _is_plain(base)


def works_on_tensors(scope: ScopeBuilder) -> bool:
    """Whether it is part of a model, or calls something that only takes or gives tensors."""
    owner = scope.parent
    while owner is not None and owner.kind != "class":
        owner = owner.parent
    if owner is not None and any(map(conventions.is_forward_pass, owner.names)):
        return True
    for word, calls in scope.body.calls.items():
        callee = calls[0][1]
        if word in TENSOR_METHODS or (callee[0] == "name" and TENSOR_FUNCTION.fullmatch(callee[1])):
            return True
    return conventions.is_model_hook(scope.name)


def suggests_tensors(subscript: SubscriptRecord) -> bool:
    """In a scope with no other sign of tensors: whether its own names or types suggest them."""
    base, index, _, _, _ = subscript
    parts: list[Term] = index[2] if index[0] == "seq" else [index]
    parts = [part[1] if part[0] == "item" and part[2][0] == "const" else part for part in parts]
    if index[0] == "item" and index[2][0] == "const":
        parts.append(("global", str(index[2][1])))  # A key names its value, as a variable does.
    sources = [origin(term) for term in (base, *parts)]
    wholes = [term[1] for term in sources[1:] if term[0] == "unpack" or term[0] == "item"]
    if any(conventions.role_of(last_word(part)) for part in (*parts, *wholes)):
        return True
    if any(term[0] == "typed" and "Tensor" in str(term[1]) for term in sources):
        return True
    return all(term[0] in ("param", "slice", "const") for term in sources)


def is_container(term: Term) -> bool:
    """Whether it is written as a dict or a list."""
    term = origin(term)
    if term[0] == "typed":
        return _is_plain(term)
    return term[0] in ("dict", "seq", "each") or (term[0] == "call" and _is_plain(term))


def _is_plain(term: Term) -> bool:
    """Whether it is surely a number, a string, a slice or a builtin container."""
    term = origin(term)
    term = term[1] if term[0] == "detached" else term
    if term[0] == "typed":
        return term[1][0].rpartition(".")[2] in _PLAIN_TYPES
    if term[0] == "element":
        return term[1][0] == "call" and last_word(term[1][1]) == "range"
    if term[0] == "unpack":
        source = term[1][1] if term[1][0] == "element" else term
        return term[2] == 0 and source[0] == "call" and last_word(source[1]) == "enumerate"
    if term[0] == "call":
        return term[1][0] == "name" and last_word(term[1]) in _PLAIN_MAKERS
    if term[0] == "math":
        return term[1] == "text" or all(map(_is_simple, term[2]))
    if term[0] == "kind":
        return term[1] != "unknown"
    return term[0] in ("const", "slice", "dict", "compare")


def _is_simple(term: Term) -> bool:
    inner = origin(term)
    return inner[0] not in ("math", "compare") and _is_plain(inner)
