"""The results of PyTorch's functions and tensor methods. A method is a function of its tensor."""

from collections.abc import Callable

from numlens._lint.semantic.arguments import Arguments
from numlens._lint.semantic.operators import as_one_of_several, changed, combined
from numlens._lint.semantic.refinements import INDEX, MASK
from numlens._lint.semantic.values import (
    ANY_AXIS,
    ARRAY,
    GRADIENT,
    INTEGER,
    NO_GRADIENT,
    NUMBER,
    UNKNOWN,
    UNLIKELY,
    UNSURE,
    AbstractValue,
    Built,
    External,
    any_item,
)

ResultRule = Callable[[str, Arguments], AbstractValue]

_DTYPES = {
    **dict.fromkeys(["float", "float16", "float32", "float64", "bfloat16", "half"], "float"),
    **dict.fromkeys(["double", "complex64", "complex128", "cfloat", "cdouble"], "float"),
    **dict.fromkeys(["int", "long", "short", "int8", "int16", "int32", "int64"], "int"),
    **dict.fromkeys(["bool", "uint8", "byte", "bool_"], "bool"),
}
_HIGHEST_RANK = 8  # Of nested lists. It only ends the count.
_DISTINCT = ("arange", "randperm")
_DEVICES = ({"cpu"}, {"cuda"}, {"mps"})
_SHAPE = AbstractValue("tuple", element=INTEGER)
_ATTRIBUTES = {"shape": _SHAPE, "ndim": INTEGER, "is_cuda": NUMBER, "requires_grad": NUMBER}


def result(word: str, arguments: Arguments) -> AbstractValue:
    """What ``torch.<word>``, its functional form or its method gives."""
    rule = _RULES.get(word) or _RULES.get(word.removesuffix("_"))
    if rule is None:
        return NUMBER if word.startswith(("is_", "get_", "set_", "are_")) else _generic(arguments)
    return rule(word.removesuffix("_"), arguments)


def attribute(tensor: AbstractValue, name: str) -> AbstractValue:
    if name in ("T", "mT", "real", "imag"):
        return as_one_of_several(tensor)._replace(unit_axis=None)
    if name in ("data", "grad"):
        return tensor._replace(gradient=NO_GRADIENT)
    if name in ("dtype", "device"):
        known = not tensor.guessed or tensor.dtype == "float"
        return AbstractValue(name, dtype=tensor.dtype if known else None, device=tensor.device)
    return _ATTRIBUTES.get(name, UNKNOWN)


def dtype_of(value: AbstractValue) -> str | None:
    """The sort of dtype that a ``dtype=`` argument names."""
    if value.kind == "dtype":
        return value.dtype
    names = [option.name for option in value.options if isinstance(option, External)]
    sorts = {_DTYPES.get(name.rpartition(".")[2].removesuffix("Tensor").lower()) for name in names}
    return sorts.pop() if len(sorts) == 1 and value.closed else None


def device_of(value: AbstractValue) -> str | None:
    """The device that a ``device=`` argument names."""
    if value.kind == "device":
        return "cpu" if value.device == "default" else value.device
    if value.kind == "number":
        return "cuda"
    names = {str(constant.value).partition(":")[0] for constant in value.constants}
    return names.pop() if value.closed and names in _DEVICES else None


def are_distinct_literals(data: AbstractValue) -> bool:
    literals = [item.literal for item in data.items or ()]
    return bool(literals) and ... not in literals and len(set(literals)) == len(literals)


def name_of_call(arguments: Arguments) -> int:
    """A number that the results of one call share."""
    return id(arguments.first.term) if arguments.first else 0


def _first(arguments: Arguments) -> AbstractValue:
    first = arguments.at(0, "input")
    first = any_item(first) if first.is_container else first
    if first.kind == "tensor":
        return first._replace(options=(), closed=False)
    if first.kind == "unknown" and first.dtype == "int":
        return first._replace(kind="tensor", gradient=NO_GRADIENT, options=(), closed=False)
    return AbstractValue("tensor", dtype=first.dtype if first.kind == "array" else None)


def _typed(tensor: AbstractValue, dtype: str | None) -> AbstractValue:
    if dtype in ("int", "bool"):
        return tensor._replace(dtype=dtype, gradient=NO_GRADIENT, guessed=False, layout=None)
    gradient = max(tensor.gradient, UNLIKELY) if tensor.guessed else tensor.gradient
    layout = tensor.layout if tensor.layout == "sparse" else None
    return tensor._replace(dtype=dtype, layout=layout, gradient=gradient)


def _with_options(tensor: AbstractValue, arguments: Arguments) -> AbstractValue:
    """Apply ``dtype=``, ``device=`` and ``requires_grad=``."""
    if (dtype := arguments.get(None, "dtype")) is not None and dtype.kind != "none":
        tensor = _cast(tensor, dtype)
    if (device := arguments.get(None, "device")) is not None:
        tensor = tensor._replace(device=device_of(device))
    elif "**" in arguments.keywords:
        tensor = tensor._replace(device=None)
    wanted = arguments.get(None, "requires_grad")
    return tensor._replace(gradient=GRADIENT) if wanted and wanted.literal else tensor


def _cast(tensor: AbstractValue, dtype: AbstractValue) -> AbstractValue:
    wide = dtype.options in ((External("torch.float64"),), (External("torch.double"),))
    return _typed(tensor, dtype_of(dtype))._replace(layout="double" if wide else None)


def _generic(arguments: Arguments) -> AbstractValue:
    operands = [any_item(v) if v.is_container else v for v in arguments.values()[:4]]
    operands = [v for n, v in enumerate(operands) if v.kind != "unknown" or n < 2] or [UNKNOWN]
    if not any(operand.kind == "tensor" for operand in operands):
        return _with_options(AbstractValue("tensor"), arguments)
    return _with_options(combined(operands)._replace(rank=None, least_rank=0), arguments)


def _elementwise(word: str, arguments: Arguments) -> AbstractValue:
    first = _first(arguments)
    return _generic(arguments)._replace(rank=first.rank, least_rank=first.least_rank)


def _inexact(word: str, arguments: Arguments) -> AbstractValue:
    tensor = _elementwise(word, arguments)
    if tensor.guessed:  # Then ``masks``, say, were scores, and may have a gradient.
        tensor = tensor._replace(gradient=max(tensor.gradient, UNSURE))
    return tensor._replace(dtype="float", guessed=False)


def _spatial(word: str, arguments: Arguments) -> AbstractValue:
    rank = 2 + int(word[-2]) if word[-2:] in ("1d", "2d", "3d") else 4
    return _inexact(word, arguments)._replace(rank=rank)


def _rank_of(arguments: Arguments, start: int) -> int | None:
    """How many extents are given from position ``start`` on, singly or in one sequence."""
    shape = arguments.at(start, "size")
    if shape.is_container:
        return None if shape.items is None else len(shape.items)
    count = len(arguments.positional) - start
    return None if arguments.is_open or (count <= 1 and shape.kind != "number") else count


def _new(word: str, arguments: Arguments) -> AbstractValue:
    made = AbstractValue("tensor", dtype="float", device="default", gradient=NO_GRADIENT)
    start = 0
    if word.endswith("_like") or word.startswith("new_"):
        model, start = _first(arguments), 1
        made = made._replace(dtype=model.dtype, device=model.device, rank=model.rank)
    word = word.removeprefix("new_")
    if word in ("zeros", "ones", "empty", "rand", "randn"):
        made = made._replace(rank=_rank_of(arguments, start))
    elif word == "full":
        dtype = made.dtype if start else arguments.at(1, "fill_value").dtype
        made = made._replace(rank=len(arguments.at(start).items or ()) or None, dtype=dtype)
    elif word == "randint":
        shape = arguments.at(len(arguments.positional) - 1, "size")
        made = made._replace(dtype="int", rank=len(shape.items or ()) or None)
    elif word in _DISTINCT:
        inexact = any(value.dtype == "float" for value in arguments.values())
        made = made._replace(dtype="float" if inexact else "int", rank=1, unique=True)
    elif word in ("triu_indices", "tril_indices"):
        made = made._replace(dtype="int", rank=2, coordinates=name_of_call(arguments))
    elif word in ("linspace", "logspace"):
        made = made._replace(rank=1)
    uniform = word.removesuffix("_like") in ("zeros", "ones", "full")
    return _with_options(made._replace(uniform=uniform), arguments)


def _from_data(word: str, arguments: Arguments) -> AbstractValue:
    data = arguments.at(int(word == "new_tensor"), "data")
    if data.kind == "tensor" or (word == "as_tensor" and data.kind == "unknown"):
        copied = word != "as_tensor"
        tensor = _first(arguments)
        return _with_options(tensor._replace(gradient=NO_GRADIENT) if copied else tensor, arguments)
    leaf, rank = data, 0
    while leaf.is_container and rank < _HIGHEST_RANK:
        leaf, rank = any_item(leaf), rank + 1
    made = AbstractValue(
        "tensor",
        dtype=_DTYPES.get(word.removesuffix("Tensor").lower()) or leaf.dtype,
        device="cpu" if word == "from_numpy" else "default",
        gradient=NO_GRADIENT,
        rank=rank if leaf.kind == "number" and (rank or not word.endswith("Tensor")) else None,
        unique=data.unique or are_distinct_literals(data),
        coordinates=data.coordinates,
    )
    if word == "new_tensor":
        made = made._replace(dtype=_first(arguments).dtype, device=_first(arguments).device)
    return _with_options(made._replace(dtype="float") if word == "Tensor" else made, arguments)


def _converted(word: str, arguments: Arguments) -> AbstractValue:
    tensor = _first(arguments)
    if word in _DTYPES:
        typed = _typed(tensor, _DTYPES[word])
        if tensor.dtype == "bool" and not tensor.guessed:
            return typed._replace(layout="whole")
        return typed._replace(layout="double") if word == "double" else typed
    if word in ("cpu", "cuda"):
        return tensor._replace(device=word)
    if word == "detach":
        return tensor._replace(gradient=NO_GRADIENT)
    if word == "requires_grad":
        off = arguments.at(1, "requires_grad").literal is False
        return tensor._replace(gradient=NO_GRADIENT if off else GRADIENT, dtype="float")
    for target in arguments.values()[1:3]:
        if target.kind == "tensor" or word == "type_as":
            tensor = _typed(tensor, None if target.guessed else target.dtype)
            tensor = tensor._replace(device=target.device)
        elif target.kind == "dtype" or dtype_of(target) or word == "type":
            tensor = _cast(tensor, target)
        else:
            tensor = tensor._replace(device=device_of(target))
    return _with_options(tensor, arguments)


def _same(word: str, arguments: Arguments) -> AbstractValue:
    return _first(arguments)


def _unshaped(tensor: AbstractValue) -> AbstractValue:
    """The same elements, with nothing known of the axes."""
    return tensor._replace(rank=None, least_rank=0, unit_axis=None, unique_along=None)


def _reshaped(word: str, arguments: Arguments) -> AbstractValue:
    tensor = _first(arguments)
    if word == "unsqueeze":
        axis = arguments.at(1, "dim").literal
        return tensor._replace(
            rank=None if tensor.rank is None else tensor.rank + 1,
            least_rank=max(tensor.least_rank, 1) + 1,
            unit_axis=axis if isinstance(axis, int) else -1,
        )
    if word in ("flatten", "ravel"):
        whole = len(arguments.positional) == 1 and not arguments.keywords
        return _unshaped(tensor)._replace(rank=1 if whole else None)
    if word in ("t", "transpose"):
        axes = [axis.literal for axis in arguments.values()[1:]]
        least_rank = max([2, tensor.least_rank, *(n + 1 for n in axes if type(n) is int)])
        swapped = _unshaped(as_one_of_several(tensor))
        return swapped._replace(rank=tensor.rank, least_rank=least_rank)
    if word not in ("view", "reshape", "permute"):
        return _unshaped(tensor)
    extents, unit_axis, along = _extents(arguments), None, None
    if word != "permute" and 1 in extents[1:]:
        unit_axis = -1 if extents[-1] == 1 else extents.index(1, 1)
        along = tensor.unique_along if extents[0] != -1 else None
    rank = _rank_of(arguments, 1)
    return _unshaped(tensor)._replace(rank=rank, unit_axis=unit_axis, unique_along=along)


def _extents(arguments: Arguments) -> list[object]:
    return [extent.literal for extent in arguments.at(1).items or arguments.values()[1:]]


def _broadcast(word: str, arguments: Arguments) -> AbstractValue:
    """Copies repeat one another, though each may be distinct in itself."""
    tensor = _first(arguments)
    extents, axis = [] if word == "expand_as" else _extents(arguments), tensor.unit_axis
    is_kept = axis is not None and extents[axis : axis + 1 or None] in ([1], [-1])
    along = ANY_AXIS if tensor.unique else tensor.unique_along
    return tensor._replace(
        rank=_rank_of(arguments, 1) if extents else None,
        unit_axis=axis if is_kept else None,
        unique=False,
        unique_along=None if word == "repeat" and len(extents) == 1 else along,
    )


def _selected(word: str, arguments: Arguments) -> AbstractValue:
    tensor = _first(arguments)
    keeps_axes = word in ("index_select", "gather", "cumsum", "clamp", "clip", "pad")
    rank, least_rank = (tensor.rank, tensor.least_rank) if keeps_axes else (None, 0)
    least_rank = 2 if word == "cdist" else least_rank
    dtype = "int" if tensor.dtype == "bool" and word in ("sum", "cumsum") else tensor.dtype
    if word in ("sum", "mean", "prod") and len(arguments.positional) + len(arguments.keywords) == 1:
        rank = 0
    tensor = _unshaped(tensor.repeating())._replace(
        rank=rank, least_rank=least_rank, dtype=dtype, uniform=False, coordinates=None
    )
    return _with_options(tensor, arguments)


def _written(word: str, arguments: Arguments) -> AbstractValue:
    values = arguments.values()
    source = values[2 if word == "index_put" else 3 :][:1] or values[1:2]
    return changed(_first(arguments), source[0] if source else UNKNOWN)


def _filled(word: str, arguments: Arguments) -> AbstractValue:
    tensor = _first(arguments)
    return tensor.repeating()._replace(uniform=word in ("fill", "zero"))


def _positions(word: str, arguments: Arguments) -> AbstractValue:
    source = _first(arguments)
    indices = INDEX._replace(device=source.device)
    axis = arguments.get(2 if word == "topk" else 1, "dim") or arguments.get(None, "axis")
    if word in ("argmax", "argmin"):
        if axis is None:
            return indices._replace(rank=0)
        kept = arguments.at(2, "keepdim").literal is True
        return indices._replace(
            unit_axis=axis.literal if kept and type(axis.literal) is int else None
        )
    if word == "multinomial":
        replaced = arguments.get(2, "replacement")
        is_once = arguments.at(1, "num_samples").literal == 1
        if not is_once and replaced is not None and replaced.literal is not False:
            return indices
        axis = None
    elif word in ("bucketize", "searchsorted"):
        return indices
    along = -1 if axis is None else axis.literal if type(axis.literal) is int else ANY_AXIS
    # People name the axis where there are several, and some name the only one as 0.
    if source.rank == 1 or (not source.has_several_axes and (axis is None or along == 0)):
        return indices._replace(unique=True)
    return indices._replace(unique_along=along, least_rank=2)


def _coordinates(word: str, arguments: Arguments) -> AbstractValue:
    """They count as those of a vector, until the code shows that there are several columns."""
    if word == "where" and len(arguments.positional) > 1:
        return _generic(arguments.without_first())
    source = _first(arguments)
    found = INDEX._replace(
        device=source.device,
        unique=not source.has_several_axes,
        coordinates=name_of_call(arguments),
    )
    if word == "where" or arguments.at(None, "as_tuple").literal is True:
        return AbstractValue("tuple", element=found._replace(rank=1))
    return found._replace(rank=2)


def _with_indices(word: str, arguments: Arguments) -> AbstractValue:
    tensor = _unshaped(_first(arguments))._replace(uniform=False)
    if word in ("max", "min", "median", "nanmedian"):
        second = arguments.get(1, "dim") or arguments.get(None, "axis")
        if second is None:
            return tensor._replace(rank=0)
        if second.kind != "number" and "dim" not in arguments.keywords:
            return _generic(arguments)
    indices = _positions(word if word in ("sort", "topk") else "argmax", arguments)
    return AbstractValue("tuple", items=(tensor, indices._replace(rank=None)))


def _unique(word: str, arguments: Arguments) -> AbstractValue:
    tensor = _unshaped(_first(arguments))._replace(unique=True, rank=1, coordinates=None)
    if "dim" in arguments.keywords:  # Then whole rows or columns are distinct.
        tensor = tensor._replace(unique=False, rank=None, coordinates=name_of_call(arguments))
    extras = sum(name.startswith("return_") for name in arguments.keywords)
    inverse = _typed(tensor._replace(unique=False, coordinates=None), "int")
    return AbstractValue("tuple", items=(tensor, *[inverse] * extras)) if extras else tensor


def _pieces(word: str, arguments: Arguments) -> AbstractValue:
    piece = _unshaped(_first(arguments))
    if word == "meshgrid" and piece.unique:
        piece = piece._replace(coordinates=name_of_call(arguments))
    return AbstractValue("tuple", element=as_one_of_several(piece))


def _mask(word: str, arguments: Arguments) -> AbstractValue:
    tensor = _first(arguments)
    least_rank = 0 if word in ("any", "all") else tensor.rank or tensor.least_rank
    return MASK._replace(device=tensor.device, least_rank=least_rank)


def _counts(word: str, arguments: Arguments) -> AbstractValue:
    if word == "bincount" and arguments.get(1, "weights"):
        return _generic(arguments)._replace(dtype="float")
    return INDEX._replace(device=_first(arguments).device)


def _layout(word: str, arguments: Arguments) -> AbstractValue:
    layout = "quantized" if "quantize" in word else "sparse"
    return _generic(arguments)._replace(layout=layout, dtype="float")


def _size(word: str, arguments: Arguments) -> AbstractValue:
    return INTEGER if len(arguments.positional) + len(arguments.keywords) > 1 else _SHAPE


def _device(word: str, arguments: Arguments) -> AbstractValue:
    return AbstractValue("device", device=device_of(arguments.at(0)))


def _always(value: AbstractValue) -> ResultRule:
    return lambda word, arguments: value


_WORDS: dict[ResultRule, str] = {
    _new: """zeros ones empty full rand randn eye linspace logspace arange randint randperm
        triu_indices tril_indices zeros_like ones_like empty_like full_like rand_like randn_like
        new_zeros new_ones new_empty new_full""",
    _from_data: """tensor as_tensor from_numpy new_tensor Tensor FloatTensor LongTensor IntTensor
        BoolTensor ByteTensor""",
    _converted: """to type type_as cpu cuda detach requires_grad float double half int long bool
        byte""",
    _same: "clone contiguous pin_memory flip roll coalesce",
    _reshaped: """view reshape view_as reshape_as permute unsqueeze squeeze flatten ravel unflatten
        t transpose narrow""",
    _broadcast: "expand expand_as repeat",
    _selected: """index_select gather take take_along_dim masked_select repeat_interleave sum cumsum
        prod cumprod pad clamp clip amax amin triu tril diag diagonal tile""",
    _written: """scatter scatter_add scatter_reduce index_add index_copy index_put index_reduce copy
        masked_fill masked_scatter index_fill""",
    _filled: "fill zero normal_ uniform random fill_diagonal",
    _elementwise: "abs neg relu dropout add sub mul pow square floor ceil round sign",
    _inexact: """exp log log1p log2 sqrt rsqrt sin cos tanh sigmoid softmax log_softmax gelu silu
        softplus normalize layer_norm batch_norm group_norm linear""",
    _spatial: "interpolate grid_sample conv1d conv2d conv3d conv_transpose2d pixel_shuffle",
    _positions: "argmax argmin argsort multinomial bucketize searchsorted",
    _coordinates: "nonzero argwhere where",
    _with_indices: "max min sort topk kthvalue median nanmedian mode cummax cummin",
    _unique: "unique unique_consecutive",
    _pieces: "split chunk unbind tensor_split meshgrid broadcast_tensors",
    _mask: """eq ne lt le gt ge any all isnan isinf isfinite isin isclose logical_and logical_or
        logical_not logical_xor""",
    _counts: "bincount count_nonzero one_hot",
    _layout: """to_sparse to_sparse_coo to_sparse_csr sparse_coo_tensor sparse_csr_tensor
        quantize_per_tensor quantize_per_channel""",
    _size: "size",
    _device: "device",
    _always(INTEGER): "dim numel ndimension nelement data_ptr stride",
    _always(NUMBER): "item allclose equal",
    _always(AbstractValue("list", element=NUMBER)): "tolist",
    _always(ARRAY): "numpy",
    _always(UNKNOWN): "load compile save backward finfo iinfo",
    _always(AbstractValue("object", (Built("torch.Generator", None),))): "manual_seed",
}
_RULES = {word: rule for rule, words in _WORDS.items() for word in words.split()}
_RULES["embedding"] = lambda word, arguments: _inexact(word, arguments.without_first())._replace(
    rank=None
)
_RULES.update(
    dict.fromkeys(
        ["mean", "norm", "std", "var", "cdist", "logsumexp"],
        lambda word, arguments: _selected(word, arguments)._replace(
            dtype="float", guessed=False, layout=None
        ),
    )
)
