"""The public call that left one of JAX's own functions in a jaxpr.

The jaxpr keeps the function's name and its array operands. Static arguments are guessed.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations, islice, product

from numlens._decompile.idioms.operands import implicit, number, plain, through
from numlens._decompile.syntax import Code, binary, call, parameters_of, resolve
from numlens._ir import Atom, Graph, Operation, all_operations

_HOMES = (
    "jnp",
    "jax.nn",
    "jax.random",
    "jnp.linalg",
    "jnp.fft",
    "jax.scipy.special",
    "jax.scipy.linalg",
)
# Functions whose public name is not their own, and nothing for those that other idioms do better.
_RENAMED: dict[str, tuple[str, ...]] = {
    "_where": (),
    "_pad": (),
    "fft": (),
    "take_along_axis": (),
    "_shuffle": ("jax.random.permutation",),
    "_logsumexp_impl": ("jax.nn.logsumexp",),
    "_cumulative_reduction": ("jnp.cumsum", "jnp.cumprod"),
    "_roll_static": ("jnp.roll",),
    "_softmax_deprecated": ("jax.nn.softmax",),
}
_OPERATORS = {"floor_divide": "//", "remainder": "%"}
_MOST_GUESSES = 40  # For one call. Each guess costs a trace.
_EMPTY = inspect.Parameter.empty


def _axes(op: Operation) -> list[int | tuple[int, ...]]:
    """The axes that the body works along come first."""
    rank = max((len(atom.type.shape) for atom in op.inputs), default=0)
    seen: list[int | tuple[int, ...]] = []
    for inner in all_operations(op.params["graph"]):
        found = next(
            (inner.params[k] for k in ("axes", "axis", "dimension") if k in inner.params), ()
        )
        if inner.primitive not in ("iota", "concatenate") and found != ():
            seen.append(found[0] if isinstance(found, tuple) and len(found) == 1 else found)
    return [-1 if axis == rank - 1 else axis for axis in dict.fromkeys([*seen[:2], *range(rank)])]


def _shifts(op: Operation) -> list[int]:
    """A roll joins two slices, and the first is as long as the shift."""
    joins = [o for o in op.params["graph"].operations if o.primitive == "concatenate"]
    sizes = [[a.type.shape[o.params["dimension"]] for a in o.inputs] for o in joins[:1]]
    return [
        first if first <= second else -second
        for first, second in sizes
        if type(first) is type(second) is int
    ]


# For each static parameter, the values to try besides its default.
_GUESSES: dict[str, Callable[[Operation], Sequence[object]]] = {
    "axis": _axes,
    "shape": lambda op: [op.type.shape, None],
    "num_classes": lambda op: op.type.shape[-1:],
    "keepdims": lambda op: [True] if len(op.type.shape) == len(op.inputs[0].type.shape) else [],
    "dtype": lambda op: [op.type.dtype],
    "compute_uv": lambda op: [False],
    "full_matrices": lambda op: [False],
    "descending": lambda op: [True],
    "lower": lambda op: [True, False],
    "trans": lambda op: [1],
    "k": lambda op: [-1, 1],
    "ord": lambda op: [1, float("inf")],
    "side": lambda op: ["right"],
    "num": lambda op: op.type.shape[:1],
    "endpoint": lambda op: [False],
    "n": lambda op: [2],
    "shift": _shifts,
    "decimals": lambda op: [1, 2, 3],
    "mode": lambda op: ["clip", "promise_in_bounds"] if "take" in op.params["graph"].name else [],
}
_POSITIONAL = frozenset({"shape", "num_classes", "num", "shift"})
_NEVER_OPERANDS = frozenset({"out", "order", "kind", "overwrite_input"})


def propose(op: Operation) -> Iterator[Code]:
    graph: Graph = op.params["graph"]
    if not graph.name or not (graph.library or op.printed):
        return
    simplest = [plain(implicit(through(atom, "random_wrap"))) for atom in op.inputs]
    forms: list[Sequence[Atom | Code]] = (
        [simplest]
        if all(a is b for a, b in zip(simplest, op.inputs, strict=True))
        else [simplest, op.inputs]
    )
    if graph.name in _OPERATORS and len(op.inputs) == 2:
        yield from (binary(left, _OPERATORS[graph.name], right) for left, right in forms)
    for function in _public(graph.name):
        if len(op.outputs) == 1 or _returns_several(function):
            guesses = (
                code
                for options in _options(function, op)
                for operands in forms
                for code in _calls(function, op, operands, options)
            )
            yield from islice(guesses, _MOST_GUESSES)


def could_name(graph: Graph) -> bool:
    """Whether a public function of JAX has the name of this one."""
    return bool(graph.name and (graph.name in _RENAMED or _public(graph.name)))


@cache
def _public(name: str) -> tuple[str, ...]:
    if name in _RENAMED:
        return _RENAMED[name]
    stem = name.lstrip("_")
    paths = [f"{home}.{stem}" for home in _HOMES] if stem.isidentifier() else []
    return tuple(path for path in paths if _is_function(resolve(path)))


def _is_function(found: object) -> bool:
    return callable(found) and not isinstance(found, type)


def _returns_several(function: str) -> bool:
    """Otherwise, further results are what differentiation saved, and no call gives those."""
    return ".linalg." in function or function in ("jnp.frexp", "jnp.divmod", "jnp.modf")


def _parameters(function: str) -> list[inspect.Parameter]:
    return list(parameters_of(function).values())


def _is_static(function: str, parameter: str) -> bool:
    """A distribution's own parameters are arrays, whatever they are called."""
    if function.startswith("jax.random."):
        return parameter in ("axis", "dtype", "shape")
    return parameter in _GUESSES


def _options(function: str, op: Operation) -> Iterator[dict[str, object]]:
    """Settings of the static parameters, those with the fewest first."""
    static = [p for p in _parameters(function)[1:] if _is_static(function, p.name)]
    choices = {
        p.name: [v for v in _GUESSES[p.name](op) if v is None or v is not p.default] for p in static
    }
    required = [
        p.name for p in static if p.default is _EMPTY or (p.name == "shape" and op.type.shape)
    ]
    optional = [name for name in choices if name not in required]
    for count in range(min(len(optional), 2) + 1):
        for extra in combinations(optional, count):
            names = [*required, *extra]
            for values in product(*(choices[name] for name in names)):
                yield {name: v for name, v in zip(names, values, strict=True) if v is not None}


def _calls(
    function: str, op: Operation, operands: Sequence[object], options: dict[str, object]
) -> Iterator[Code]:
    """The operands go to the parameters that are not static, in order. A first may be skipped."""
    parameters = _parameters(function)
    takers = [
        p
        for n, p in enumerate(parameters)
        if not n or not (_is_static(function, p.name) or p.name in _NEVER_OPERANDS)
    ]
    layouts = [takers, takers[:1] + takers[2:]] if function == "jnp.clip" else [takers]
    if not parameters or any(p.kind == p.VAR_POSITIONAL for p in parameters):
        yield call(function, *operands)
        return
    for layout in layouts:
        given = dict(options)
        for parameter, atom, operand in zip(layout, op.inputs, operands, strict=False):
            if not _is_default(atom, parameter.default):
                given[parameter.name] = operand
        args = []
        for parameter in parameters:
            positional = parameter.kind != parameter.KEYWORD_ONLY and parameter.name in given
            static = parameter.name in options and parameter.name not in _POSITIONAL
            if not positional or static:
                break
            args.append(given.pop(parameter.name))
        yield call(function, *args, **given)


def _is_default(atom: Atom, default: object) -> bool:
    return isinstance(default, (int, float)) and number(atom) == default
