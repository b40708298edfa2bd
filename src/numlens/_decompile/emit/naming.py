"""Names that say what a value is, for values that the user did not name."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numlens._ir import Atom, Constant, Graph, Operation, Scan, Type, Value, While, control_of
from numlens._ir.rewrite import made_by
from numlens._jax.path_labels import word
from numlens._jax.trace.variables import COMPOSITES

_LONGEST = 24  # Three names of this length still fit on a line.
_LONGEST_PRODUCT = 16  # A longer `x_dot_weights` says less than `weights_projection`.
_LONGEST_PART = 28  # For a name that also says which whole the value is a part of.
_DEEPEST = 3  # How many operations back a name may reach. More gives `a_plus_b_times_c`.

# For each primitive: a name made from its operands' names, and one for when that is too long.
_NAMES = {
    "abs": ("abs_{0}", "magnitude"),
    "add": ("{0}_plus_{1}", "total"),
    "and": ("{0}_and_{1}", "both_hold"),
    "argmax": ("{0}_argmax", "best_index"),
    "argmin": ("{0}_argmin", "least_index"),
    "bitcast_convert_type": ("{0}_bits", "reinterpreted"),
    "broadcast_in_dim": ("broadcast_{0}", "broadcast"),
    "cholesky": ("{0}_factor", "factor"),
    "clamp": ("clamped_{1}", "clamped"),
    "complex": ("", "combined"),
    "concatenate": ("joined_{0}", "joined"),
    "cond": ("", "chosen"),
    "conv_general_dilated": ("convolved_{0}", "convolved"),
    "copy": ("{0}_copy", "copied"),
    "cumsum": ("cumulative_{0}", "running_total"),
    "div": ("{0}_over_{1}", "ratio"),
    "dot_general": ("{0}_dot_{1}", "projection"),
    "dynamic_slice": ("{0}_window", "window"),
    "dynamic_update_slice": ("updated_{0}", "updated"),
    "eq": ("{0}_equals_{1}", "is_equal"),
    "exp": ("exp_{0}", "exponential"),
    "fft": ("{0}_spectrum", "spectrum"),
    "gather": ("gathered_{0}", "gathered"),
    "ge": ("{0}_reaches_{1}", "is_at_least"),
    "get": ("{0}_value", "loaded"),
    "gt": ("{0}_above_{1}", "is_greater"),
    "integer_pow": ("{0}_power", "power"),
    "iota": ("", "positions"),
    "is_finite": ("{0}_is_finite", "is_finite"),
    "le": ("{0}_within_{1}", "is_at_most"),
    "log": ("log_{0}", "logarithm"),
    "logistic": ("sigmoid_{0}", "sigmoid"),
    "lt": ("{0}_below_{1}", "is_less"),
    "max": ("max_{0}_{1}", "larger"),
    "min": ("min_{0}_{1}", "smaller"),
    "mul": ("{0}_times_{1}", "product"),
    "ne": ("{0}_differs", "is_different"),
    "neg": ("minus_{0}", "negated"),
    "not": ("not_{0}", "inverted"),
    "one_minus_square": ("{0}_slope", "slope"),
    "or": ("{0}_or_{1}", "either_holds"),
    "pad": ("padded_{0}", "padded"),
    "pow": ("{0}_power", "power"),
    "random_bits": ("", "random_bits"),
    "random_fold_in": ("", "folded_key"),
    "random_seed": ("", "key"),
    "random_split": ("", "keys"),
    "random_unwrap": ("{0}_data", "key_data"),
    "random_wrap": ("typed_{0}", "typed_key"),
    "psum": ("total_{0}", "global_total"),
    "psum_invariant": ("total_{0}", "global_total"),
    "pvary": ("varying_{0}", "varying"),
    "reduce_and": ("all_{0}", "all_hold"),
    "reduce_max": ("{0}_max", "largest"),
    "reduce_min": ("{0}_min", "smallest"),
    "reduce_or": ("any_{0}", "any_holds"),
    "reduce_prod": ("{0}_product", "product"),
    "reduce_sum": ("{0}_sum", "total"),
    "reduce_window_max": ("pooled_{0}", "pooled"),
    "reduce_window_sum": ("pooled_{0}", "pooled"),
    "rem": ("{0}_remainder", "remainder"),
    "reshape": ("reshaped_{0}", "reshaped"),
    "reshard": ("resharded_{0}", "resharded"),
    "rev": ("reversed_{0}", "flipped"),
    "rsqrt": ("rsqrt_{0}", "inverse_root"),
    "scatter": ("updated_{0}", "updated"),
    "scatter-add": ("scattered_{2}", "accumulated"),
    "select_n": ("masked_{2}", "selected"),
    "slice": ("{0}_part", "part"),
    "sort": ("sorted_{0}", "ordered"),
    "split": ("{0}_part", "part"),
    "sqrt": ("sqrt_{0}", "root"),
    "square": ("{0}_squared", "square"),
    "stop_gradient": ("frozen_{0}", "frozen"),
    "sub": ("{0}_minus_{1}", "difference"),
    "transpose": ("{0}_transposed", "transposed"),
    "triangular_solve": ("", "solution"),
    "unstack": ("{0}_row", "row"),
    "xor": ("{0}_xor_{1}", "differing_bits"),
}
_NAMES |= {"add_any": _NAMES["add"], "einsum": _NAMES["dot_general"], "squeeze": _NAMES["reshape"]}
# With one constant operand, by its place and number. {0} is the other operand.
_WITH_CONSTANT: dict[str, dict[tuple[int, float] | None, str]] = {
    "add": {(0, 1): "one_plus_{0}", (1, 1): "{0}_plus_one", None: "shifted_{0}"},
    "sub": {(0, 1): "one_minus_{0}", (1, 1): "{0}_minus_one", None: "shifted_{0}"},
    "mul": {(0, 2): "twice_{0}", (0, 0.5): "half_{0}", (1, 0.5): "half_{0}", None: "scaled_{0}"},
    "div": {(0, 1): "inverse_{0}", (1, 2): "half_{0}", None: "scaled_{0}"},
    "max": {(1, 0): "positive_{0}", None: "floored_{0}"},
    "min": {None: "capped_{0}"},
    "gt": {(1, 0): "is_positive", None: "is_large"},
    "ge": {(1, 0): "is_nonnegative", None: "is_large"},
    "lt": {(1, 0): "is_negative", None: "is_small"},
    "le": {(1, 0): "is_nonpositive", None: "is_small"},
    "eq": {(1, 0): "is_zero", (1, 1): "is_one"},
    "ne": {(1, 0): "is_nonzero"},
}
_POWERS = {2: "{0}_squared", 3: "{0}_cubed", -1: "inverse_{0}", -2: "inverse_{0}_squared"}
_RESULTS = {
    "eigh": ("eigenvectors", "eigenvalues"),
    "lu": ("lu_factors", "pivots", "permutation"),
    "qr": ("orthogonal", "triangular", "pivots"),
    "slogdet": ("sign", "log_abs_det"),
    "svd": ("singular_values", "left_vectors", "right_vectors"),
    "top_k": ("top_values", "top_indices"),
}
_BY_ROW = {"reduce_max": "row_max", "reduce_min": "row_min", "reduce_sum": "row_sum"}
_ARITHMETIC = frozenset({"total", "difference", "product", "ratio", "negated"})
_VAGUE = _ARITHMETIC | {"row_sum"} | {fallback for pattern, fallback in _NAMES.values() if pattern}
_WEIGHTS = re.compile(r"(\w+)_(bias|kernel|weight)")
_FILLS = {0: "zeros", 1: "ones"}
# To an operation that uses them, these are their operand.
_TRANSPARENT = ("reshape", "squeeze", "broadcast_in_dim", "convert_element_type", "stop_gradient")
_RANKS = ("scalar", "vector", "matrix")
_FAMILIES = {"bool": "mask", "key": "key", "int": "indices", "uint": "bits"}


def by_type(type_: Type) -> str:
    if type_.kind != "array":
        return type_.kind
    if type_.family == "int" and not type_.shape:
        return "index"
    rank = len(type_.shape)
    return _FAMILIES.get(type_.family) or (_RANKS[rank] if rank < len(_RANKS) else "array")


def is_vague(value: Value, name: str) -> bool:
    return name in _VAGUE and not value.name


def is_cotangent(value: Value) -> bool:
    """Whether the backward pass computes it from a cotangent. Its name must then show that."""
    return bool(value.producer and value.producer.backward and not value.producer.moved)


def part_of(whole: str | None, noun: str, value: Value) -> str:
    """A name for a value that goes into ``whole``, or else comes from within some function."""
    op = value.producer
    if is_cotangent(value):
        return f"{whole}_term" if whole and len(whole) <= _LONGEST_PART else "d_term"
    if op is not None:
        inside = op.origin.function if op.origin and op.origin.caller else ""
        function = op.callee if op.callee in COMPOSITES else inside
        useful = function and function.isidentifier() and not function.startswith("_")
        whole = whole and whole.removeprefix("d_")
        whole = function if useful and (op.callee in COMPOSITES or len(whole or "") < 3) else whole
    name = f"{whole}_{noun}"
    says_more = whole and len(whole) > 2 and whole != noun and not whole.endswith("_list")
    return name if says_more and len(name) <= _LONGEST_PART else noun


def element_of(name: str) -> str:
    """A name for one slice of the array called ``name``."""
    if name.startswith("stacked_"):
        return name.removeprefix("stacked_")
    if name.endswith("_list") and len(name) > len("_list"):
        return name.removesuffix("_list")
    plural = (
        len(name) > 3
        and name.endswith("s")
        and not name.endswith(("ss", "us", "is", "rices", "dices"))
    )
    return name[:-1] if plural and name != "inputs" else f"{name}_t"


def leaf_of(name: str) -> str:
    """A name for one leaf of the pytree called ``name``."""
    name = name.removeprefix("new_")
    if name.endswith("leaves"):
        return f"{name.removesuffix('leaves')}leaf"
    return element_of(name).removesuffix("_t") if name != "model" else "param"


def plural_of(name: str) -> str:
    """A name for a list of what is called ``name``."""
    return (
        f"{name}_list"
        if len(name) < 3 or not name[-1].isalpha() or re.search(r"(s|x|[^aeo]y)\Z", name)
        else f"{name}s"
    )


def label(atom: Atom, known: Mapping[Atom, str], depth: int = 0) -> str:
    """What to call an atom, given the labels already chosen."""
    if found := known.get(atom) or atom.name:
        return found
    if isinstance(atom, Constant):
        return "constant" if atom.is_scalar else by_type(atom.type)
    if atom.primal is not None:
        return f"d_{label(atom.primal, known, depth)}"
    if atom.hint:
        return atom.hint
    if atom.producer is None:
        return by_type(atom.type)
    return _describe(atom, atom.producer, known, depth)


def _describe(value: Value, op: Operation, known: Mapping[Atom, str], depth: int) -> str:
    """A name for a result of ``op``. ``depth`` counts the names that this one is a part of."""
    if op.primitive in _TRANSPARENT and (name := _after_source(value, op, known, depth)):
        return name
    if "template" in op.params:
        return by_type(value.type)
    if op.primitive in _RESULTS:
        return _RESULTS[op.primitive][op.outputs.index(value)]
    if (graph := op.params.get("graph") or op.params.get("body")) is not None:
        return _result_of_call(value, op, graph, known, depth)
    template = _template(op)
    places = [int(place) for place in re.findall(r"\{(\d)", template.pattern)]
    lacks_operands = places and (depth >= _DEEPEST or max(places) >= len(template.operands))
    if not template.pattern or lacks_operands:
        return template.fallback
    labels = [
        label(atom, known, depth + 1) if place in places else ""
        for place, atom in enumerate(template.operands[: max(places, default=0) + 1])
    ]
    return _filled(template, labels, op, joins_two=len(places) > 1)


def _after_source(value: Value, op: Operation, known: Mapping[Atom, str], depth: int) -> str | None:
    """A name for a reshaped or converted value that comes from its operand alone, if any does."""
    source = op.inputs[0]
    if isinstance(source, Constant) and source.is_scalar:
        return _FILLS.get(source.data.item(), "filled")
    if (test := made_by(source, "eq")) and all(map(_is_count, test.inputs)):
        return "identity"
    if not depth and value.type.shape == (*source.type.shape, 1) and len(value.type.shape) == 2:
        return f"{label(source, known, 1)}_column"
    anonymous = isinstance(source, Value) and not source.name and source not in known
    if (depth or anonymous) and not _ends_long_run(source):
        return label(source, known, depth)
    return None


class _Template(NamedTuple):
    """How to name an operation's result."""

    pattern: str  # With a field for each operand's name that it uses.
    fallback: str  # For when the pattern gives a long or vague name.
    operands: Sequence[Atom]


def _template(op: Operation) -> _Template:
    primitive, operands = op.primitive, op.inputs
    pattern, fallback = _NAMES.get(primitive) or (f"{word(primitive)}_{{0}}", word(primitive))
    if primitive == "convert_element_type":
        pattern, fallback = f"{{0}}_{word(op.type.dtype)}", "converted"
    elif primitive == "integer_pow":
        pattern = _POWERS.get(op.params["y"], pattern)
    elif primitive in _BY_ROW and op.params["axes"] == (len(operands[0].type.shape) - 1,) != (0,):
        fallback = _BY_ROW[primitive]
        pattern = pattern if primitive == "reduce_sum" else fallback
    elif primitive == "div" and _is_mean(op):
        pattern, fallback = "", "mean"
    elif primitive == "sub" and (statistic := _statistic_of(*operands)):
        pattern, fallback = f"{statistic}_{{0}}", statistic
    elif len(operands) == 2 and operands[0] is operands[1]:
        pattern = {"mul": _POWERS[2], "ne": "is_nan"}.get(primitive, pattern)
    elif choices := _WITH_CONSTANT.get(primitive):
        for place, atom in enumerate(operands):
            if isinstance(atom, Constant) and atom.is_scalar:
                pattern = choices.get((place, atom.data.item())) or choices.get(None, "")
                return _Template(pattern, fallback, [operands[1 - place]])
    return _Template(pattern, fallback, operands)


def _filled(template: _Template, labels: list[str], op: Operation, joins_two: bool) -> str:
    """The pattern with the operands' ``labels`` in it, or something shorter that says as much."""
    name, fallback = template.pattern.format(*labels), template.fallback
    if joins_two and not op.backward:
        if layer := _WEIGHTS.fullmatch(labels[1]):
            return f"{layer[1]}_{'output' if layer[2] == 'bias' else fallback}"
        if op.primitive == "einsum" and len(name) > _LONGEST_PRODUCT and _is_input(op.inputs[1]):
            kept = 2 if labels[1][-1].isdigit() else 1  # The last word, with its number.
            return "_".join([*labels[1].split("_")[-kept:], fallback])
    if op.primitive == "mul" and joins_two and labels[0].startswith("d_"):
        name, joins_two = f"scaled_{labels[0]}", False
    compound = joins_two and any("_" in part.removeprefix("d_") for part in labels)
    vague = "constant" in labels or (fallback in _VAGUE and not _VAGUE.isdisjoint(labels))
    return fallback if len(name) > _LONGEST or compound or vague else name


def _statistic_of(array: Atom, subtracted: Atom) -> str | None:
    """What taking its own maximum or mean from an array makes it."""
    for _ in range(_DEEPEST + 1):
        step = made_by(subtracted, *_TRANSPARENT, "div", "reduce_max", "reduce_sum")
        if step is None:
            return None
        subtracted = step.inputs[0]
        if subtracted is array:
            return {"reduce_max": "shifted", "reduce_sum": "centred"}.get(step.primitive)
    return None


def _is_mean(division: Operation) -> bool:
    if division.callee is None:
        return bool(made_by(division.inputs[0], "reduce_sum")) and isinstance(
            division.inputs[1], Constant
        )
    return division.callee in ("mean", "_mean") and not division.backward


def _is_input(atom: Atom) -> bool:
    return isinstance(atom, Value) and (not atom.producer or "template" in atom.producer.params)


def _is_count(atom: Atom) -> bool:
    layout = made_by(atom, "reshape")
    return made_by(layout.inputs[0] if layout else atom, "iota") is not None


def _ends_long_run(atom: Atom) -> bool:
    """Whether a run of such operations is too long to look through."""
    for _ in range(_DEEPEST):
        if not isinstance(atom, Value) or not atom.producer:
            return False
        if atom.producer.primitive not in _TRANSPARENT:
            return False
        atom = atom.producer.inputs[0]
    return True


def _result_of_call(
    value: Value, op: Operation, graph: Graph, known: Mapping[Atom, str], depth: int
) -> str:
    place = op.outputs.index(value)
    inner = graph.outputs[place] if place < len(graph.outputs) else None
    function = word(graph.name or op.primitive)
    if isinstance(loop := control_of(op), (Scan, While)):
        carry = loop.body_carries[place] if place < len(loop.carries) else None
        if carry and (name := carry.name or carry.hint):
            return f"final_{name}"
        name = label(inner, {}, _DEEPEST - 1) if inner else "state"
        return name if carry else f"stacked_{name}"
    if graph.library and function in ("slogdet", "qr") and len(op.outputs) == 2:
        return _RESULTS[function][place]
    if graph.library and place == 0 and not op.backward and function not in _RESULTS:
        operand = label(op.inputs[0], known, depth + 1) if op.inputs and depth < _DEEPEST else ""
        plain = not operand or "key" in operand or len(function + operand) >= _LONGEST
        return function if plain else f"{function}_{operand}"
    if isinstance(inner, Value) and inner.producer:
        return label(inner, {}, depth)
    return f"{function}_result"
