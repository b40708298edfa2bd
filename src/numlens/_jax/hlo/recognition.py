"""Knowing JAX's own functions again in a module, such as the 117 operations of one ``normal``.

A function's name suggests a public call. That call is lowered and read as the module was, and
stands for the function only if the two then have the same operations.
"""

import inspect
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
from jax import random

from numlens._ir import Graph, Type, fingerprint
from numlens._ir.rewrite import in_order_of_use, map_graphs
from numlens._jax.hlo.attributes import tensor_type
from numlens._jax.hlo.evaluation import Evaluator
from numlens._jax.hlo.parser import parse
from numlens._jax.hlo.rules import Array
from numlens._jax.hlo.tree import MlirModule, MlirRegion
from numlens._jax.trace.custom_derivatives import Trace
from numlens._jax.types import abstract

Function = Callable[..., object]

_HOMES = (jax.nn, jnp.linalg, jnp, jax.scipy.special, jax.scipy.linalg)
_FEWEST_NODES = 5  # A shorter function of NumPy's reads well enough as its operations.
# By the name of its function, a draw of a shape and a dtype, from a key and other operands.
_DRAWS: dict[str, Callable[..., object]] = {
    "_bernoulli": lambda shape, dtype, key, p: random.bernoulli(key, p, shape),
    "_randint": lambda shape, dtype, key, a, b: random.randint(key, shape, a, b, dtype),
    "_shuffle": lambda shape, dtype, key, x: random.permutation(key, x),
    "_threefry_fold_in": lambda shape, dtype, key, data: random.fold_in(key, data),
    "_threefry_split": lambda shape, dtype, key: random.split(key, shape[:-1]),
    "_truncated_normal": lambda shape, dtype, key, a, b: random.truncated_normal(
        key, a, b, shape, dtype
    ),
    "_uniform": lambda shape, dtype, key, *ends: random.uniform(key, shape, dtype, *ends),
}
for _name in ("cauchy", "exponential", "gumbel", "laplace", "logistic", "normal", "rademacher"):
    _DRAWS[f"_{_name}"] = partial(
        lambda draw, shape, dtype, key: draw(key, shape, dtype), getattr(random, _name)
    )


class PublicFunctions:
    """Recognises the functions of one module. ``dialect`` is the form that it was lowered to."""

    def __init__(self, module: MlirModule, dialect: str, trace: Trace) -> None:
        self._module, self._dialect, self._trace = module, dialect, trace
        self._found: dict[Hashable, Function | None] = {}

    def __call__(
        self, name: str, body: MlirRegion, args: Sequence[Array]
    ) -> Callable[..., list[Array]] | None:
        types = [tensor_type(each.type) for each in body.arguments]
        made = {each.number: each.type for node in body.nodes for each in node.results}
        result = tensor_type(made.get(body.results[0], "")) if body.results else None
        if not (types and result and all(types)):
            return None
        candidates = list(_candidates(name, body, result, max(x.ndim for x in args)))
        given = list(filter(None, types))
        with suppress(Exception):  # What fails here fails again, and is reported, when it is run.
            if candidates:
                key = name, self._operations(self._module, body, given)
                if key not in self._found:
                    fitting = (x for x in candidates if self._lowers_to(x, given) == key[1])
                    self._found[key] = next(fitting, None)
                if function := self._found[key]:
                    return lambda *operands: jax.tree.leaves(function(*operands))
        return None

    def _operations(self, module: MlirModule, body: MlirRegion, types: Sequence[Type]) -> Hashable:
        graph = self._trace(partial(Evaluator(module).arrays, body, {}), types)
        return fingerprint(_ordered(graph))

    def _lowers_to(self, function: Function, types: Sequence[Type]) -> Hashable:
        try:
            with warnings.catch_warnings(action="ignore"), jax.core.eval_context():
                flat = jax.jit(lambda *xs: jax.tree.leaves(function(*xs)), keep_unused=True)
                text = flat.lower(*map(abstract, types)).as_text(self._dialect)
            module = parse("hlo" if self._dialect == "hlo" else "mlir", text)
            return self._operations(module, module.functions["main"].regions[0], types)
        except Exception:  # noqa: BLE001 - a guess that JAX rejects, in whatever way, is just wrong
            return None


def _ordered(graph: Graph) -> Graph:
    for operation in graph.operations:
        operation.params = map_graphs(operation.params, _ordered)
    return in_order_of_use(graph)


def _candidates(name: str, body: MlirRegion, result: Type, rank: int) -> Iterator[Function]:
    if name in _DRAWS:
        yield partial(_DRAWS[name], result.shape, result.dtype)
    for home in _HOMES if not name.startswith("_") or name == "_cholesky" else ():
        function = getattr(home, name.lstrip("_"), None)
        if not callable(function) or (
            home is jnp
            and len(body.nodes) < _FEWEST_NODES
            and "cum" not in name
            and "arg" not in name
        ):
            continue
        yield function
        with suppress(TypeError, ValueError):
            if "axis" in inspect.signature(function).parameters:
                yield from (partial(function, axis=axis) for axis in reversed(range(rank)))
