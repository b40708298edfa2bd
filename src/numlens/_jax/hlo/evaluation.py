"""Running a module's operations on JAX's tracers, which turns the module into a jaxpr.

Each equation is made in a named scope with the number of its operation, which leads back to that.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.extend.random import threefry2x32_p

from numlens._jax.dtypes import is_available
from numlens._jax.hlo import elementwise, layout, reductions  # noqa: F401 - these define rules
from numlens._jax.hlo.attributes import UNKNOWN_SIZE, tensor_type
from numlens._jax.hlo.broadcasts import BROADCASTING, Stretched, as_stretched, implied
from numlens._jax.hlo.integers import Narrow, Sizes, as_narrow, as_sizes
from numlens._jax.hlo.linear_algebra import call_routine
from numlens._jax.hlo.rules import RULES, Array, NoRule, Use, operator_of
from numlens._jax.hlo.tree import MlirModule, Node, Region, Variable

# An array, ``Sizes``, ``Narrow``, ``Stretched``, a list of such for a tuple, or None for a token.
Datum = Any
SCOPE = "operation "
# Finds the public function of JAX that a function of the module is, from its name and operands.
Recogniser = Callable[[str, Region, Sequence[Array]], Callable[..., list[Array]] | None]

open_call = Primitive("open_call")
open_call.multiple_results = True
open_call.def_abstract_eval(
    lambda *_, name, settings, types: [jax.core.ShapedArray(*x) for x in types]
)

# The functions that lowering makes of what was no function in the source.
_UNNAMED = re.compile(
    r"None|_?(closed_|core_)?call|dynamic_(update_)?index_in_dim|_wrapped_jax_export_main"
    r"|(region|fused|wrapped|wide)[_.].*|.*\.impl"
)
# The custom calls that only say where or how a value is stored.
_ANNOTATIONS = re.compile(
    r"Sharding|LayoutConstraint|annotate_device_placement|xla\.sdy\.FuncResultSharding"
)
# By operation, the first operand that is a shape.
_SHAPE_OPERANDS = {
    "dynamic_broadcast_in_dim": 1,
    "dynamic_gather": 2,
    "dynamic_iota": 0,
    "dynamic_pad": 2,
    "dynamic_reshape": 1,
    "real_dynamic_slice": 1,
    "rng": 2,
}


class NeedsX64(Exception):
    """The module has a 64-bit value, and JAX's 64-bit mode is off."""


class Untranslatable(Exception):
    """An operation cannot be given a meaning. The cause is the error that this was raised from."""

    def __init__(self, node: Node) -> None:
        self.node = node


def function_name(symbol: str) -> str:
    """The name that a function had before lowering numbered it."""
    return re.sub(r"(?:[._]\d+|\.clone)+\Z", "", symbol) or symbol


class Evaluator:
    """Without a ``recogniser``, every call is written out."""

    def __init__(self, module: MlirModule, recogniser: Recogniser | None = None) -> None:
        self.nodes: list[Node] = []  # Those that have run, by the number in their scope.
        self.given: dict[Node, Array] = {}  # For the constants whose numbers are left out.
        self._module, self._recogniser = module, recogniser
        self._sources: dict[int, Node] = {}  # The operation that made each variable.
        self._jitted: dict[str, Callable[..., list[Datum]]] = {}
        functions = module.functions.values()
        arguments = (x for each in functions for region in each.regions for x in region.arguments)
        self._has_sizes = any("?" in each.type for each in arguments)

    def run(self, region: Region, known: dict[int, Datum], *args: Datum) -> list[Datum]:
        """``known`` has what is defined around the region, and receives what it defines."""
        known.update(zip((each.number for each in region.arguments), args, strict=True))
        for node in region.nodes:
            self.nodes.append(node)
            try:
                with jax.named_scope(f"{SCOPE}{len(self.nodes) - 1}"):
                    results = self._node(node, [known[n] for n in node.operands], known)
                for variable, result in zip(node.results, results, strict=True):
                    _check(variable.type, result)
                    known[variable.number], self._sources[variable.number] = result, node
            except (NeedsX64, Untranslatable, RecursionError):
                raise
            except Exception as error:
                raise Untranslatable(node) from error
        return [known[number] for number in region.results]

    def arrays(self, region: Region, known: dict[int, Datum], *args: Datum) -> list[Datum]:
        """A region's results, as JAX can trace them."""
        return [as_traced(each) for each in self.run(region, known, *args)]

    def _node(self, node: Node, args: list[Datum], known: dict[int, Datum]) -> Sequence[Datum]:
        if node in self.given:
            return [self.given[node]]
        use = Use(node, [partial(self.arrays, region, known) for region in node.regions])
        if method := getattr(self, f"_on_{node.name}", None):
            results: Sequence[Datum] = method(use, args, known)
            return results
        if special := (self._has_sizes and as_sizes(use, args)) or as_narrow(use, args):
            return [special]
        if not all(is_available(type_.dtype) for type_ in use.types):
            raise NeedsX64
        if stretched := as_stretched(use, args):
            return [stretched]
        if node.name in BROADCASTING:
            args = implied(*args)
        first = _SHAPE_OPERANDS.get(node.name, len(args))
        if node.name in ("convert", "dynamic_slice", "dynamic_update_slice"):  # Any width will do.
            count = 2 if node.name == "dynamic_update_slice" else int(node.name != "convert")
            args[count:] = [x.words if isinstance(x, Narrow) else x for x in args[count:]]
        return _applied(use, node.name, [*map(as_traced, args[:first]), *map(_shape, args[first:])])

    def _on_tuple(self, use: Use, args: list[Datum], known: object) -> Sequence[Datum]:
        return [list(args)]

    def _on_get_tuple_element(self, use: Use, args: list[Datum], known: object) -> Sequence[Datum]:
        return [args[0][use.attributes["index"]]]

    def _on_create_token(self, use: Use, args: list[Datum], known: object) -> Sequence[Datum]:
        return [None]

    _on_after_all = _on_create_token

    def _on_fusion(self, use: Use, args: list[Datum], known: dict[int, Datum]) -> Sequence[Datum]:
        return self.run(use.node.regions[0], known, *args)

    def _on_composite(self, use: Use, args: list[Datum], known: object) -> Sequence[Datum]:
        dialect, _, name = use.attributes["name"].partition(".")
        if dialect == "chlo" and name in RULES:
            return _applied(_renamed(use, name), name, list(map(as_traced, args)))
        return self.run(
            self._module.functions[use.attributes["decomposition"]].regions[0], {}, *args
        )

    def _on_call(self, use: Use, args: list[Datum], known: object) -> Sequence[Datum]:
        symbol = use.attributes["callee"]
        name, regions = function_name(symbol), self._module.functions[symbol].regions
        if not regions:
            return _open(use, name, list(map(as_traced, args)))
        if not self._recogniser or self._has_sizes or _UNNAMED.fullmatch(name):
            return self.run(regions[0], {}, *args)
        args = list(map(as_traced, args))
        if symbol not in self._jitted:

            def function(*inner: Datum) -> list[Datum]:
                return self.arrays(regions[0], {}, *inner)

            function.__name__ = function.__qualname__ = name
            self._jitted[symbol] = self._recogniser(name, regions[0], args) or jax.jit(function)
        return self._jitted[symbol](*args)

    def _on_custom_call(self, use: Use, args: list[Datum], known: object) -> Sequence[Datum]:
        target = use.attributes["call_target_name"]
        if flat := _without_tuple(use):
            return [list(self._on_custom_call(flat, args, known))]
        if target == "shape_assertion":
            return []
        if _ANNOTATIONS.fullmatch(target):
            return args
        if not all(is_available(type_.dtype) for type_ in use.types):
            raise NeedsX64
        operands = list(map(as_traced, args))
        name = "top_k" if target == "TopK" else target.removeprefix("mhlo.").removeprefix("chlo.")
        if name != target and name in RULES:
            return _applied(_renamed(use, name), name, operands)
        if target == "ApproxTopK":
            comparator = self._module.functions[use.attributes["called_computations"][0]]
            return reductions.approximate_top_k(use, comparator.regions[0], *operands[:2])
        if re.fullmatch(r"(cu|hip)_threefry2x32(_ffi)?", target):
            return list(threefry2x32_p.bind(*operands))
        try:
            return call_routine(use, target, operands)
        except NoRule:
            return _open(use, target, operands)

    def _on_while(self, use: Use, args: list[Datum], known: dict[int, Datum]) -> Sequence[Datum]:
        """What the body only hands on is no carry."""
        test, body = use.node.regions
        pairs = enumerate(zip(body.arguments, body.results, strict=True))
        places = [place for place, (argument, result) in pairs if argument.number != result]

        def with_carries(carries: Sequence[Datum]) -> list[Datum]:
            changing = dict(zip(places, carries, strict=True))
            return [changing.get(place, arg) for place, arg in enumerate(args)]

        def step(carries: Sequence[Datum]) -> list[Datum]:
            results = self.run(body, known, *with_carries(carries))
            return [as_traced(results[place]) for place in places]

        def keep_going(carries: Sequence[Datum]) -> Datum:
            return self.arrays(test, known, *with_carries(carries))[0]

        return with_carries(lax.while_loop(keep_going, step, [as_traced(args[n]) for n in places]))

    def _on_case(self, use: Use, args: list[Datum], known: dict[int, Datum]) -> Sequence[Datum]:
        """XLA takes the last branch for any index out of range, and JAX the nearest."""
        index, last = as_traced(args[0]), len(use.functions) - 1
        if isinstance(index, np.ndarray):
            return use.functions[int(index) if 0 <= index <= last else last]()
        source = self._sources.get(use.node.operands[0])
        inner: Datum = known[source.operands[0]] if source and source.operands else None
        if source and source.name == "convert" and last == 1 and inner.dtype == np.bool_:
            return list(lax.cond(inner, *reversed(use.functions)))
        if source and source.name == "clamp" and isinstance(inner, np.ndarray) and inner == 0:
            high = known[source.operands[2]]
            is_whole = isinstance(high, np.ndarray) and high == last
            index = known[source.operands[1]] if is_whole else index
        else:
            index = lax.select(index < 0, np.array(last, index.dtype), index)
        return list(lax.switch(index, use.functions))

    def _on_if(self, use: Use, args: list[Datum], known: object) -> Sequence[Datum]:
        return list(lax.cond(args[0], *use.functions))

    def _on_manual_computation(self, use: Use, args: list[Datum], known: object) -> Sequence[Datum]:
        raise ValueError("it runs on several devices. Decompile the function itself")


def as_traced(datum: Datum) -> Datum:
    if isinstance(datum, Narrow):
        if not is_available(datum.dtype):
            raise NeedsX64
        return datum.words.astype(datum.dtype)
    if isinstance(datum, (Sizes, Stretched)):
        return datum.array()
    return list(map(as_traced, datum)) if isinstance(datum, list) else datum


def _shape(datum: Datum) -> tuple[int, ...]:
    if isinstance(datum, Stretched) and isinstance(datum.source, np.ndarray):
        datum = np.broadcast_to(datum.source, datum.shape)
    numbers = (
        datum.numbers
        if isinstance(datum, Sizes)
        else datum.words
        if isinstance(datum, Narrow)
        else datum
    )
    if not isinstance(numbers, np.ndarray):
        raise ValueError("its shape is computed in a way that numlens cannot follow")
    return tuple(numbers.tolist())


def _renamed(use: Use, name: str) -> Use:
    return use._replace(node=replace(use.node, name=name, attributes={}, regions=[]))


def _without_tuple(use: Use) -> Use | None:
    """A call that gives one tuple of arrays, as in HLO, as a call with several results."""
    whole = use.node.results[0].type if len(use.node.results) == 1 else ""
    if whole.count("tuple<") != 1:
        return None
    types = whole.removeprefix("tuple<").removesuffix(">").split(", ")
    return use._replace(node=replace(use.node, results=[Variable(-1, x) for x in types if x]))


def _applied(use: Use, name: str, operands: Sequence[Datum]) -> Sequence[Datum]:
    try:
        results = RULES.get(name, _no_rule)(use, *operands)
    except NoRule:
        return _open(use, name, operands)
    return results if isinstance(results, (list, tuple)) else [results]


def _no_rule(*_: object) -> Array:
    raise NoRule


def _open(use: Use, name: str, operands: Sequence[Datum]) -> Sequence[Datum]:
    """A call that the user fills in. Its short attributes are its settings."""
    if any(x.type.startswith("tuple") for x in use.node.results) or any(
        UNKNOWN_SIZE in x.shape for x in use.types
    ):
        raise ValueError("numlens has no definition of it, and cannot tell what it gives")
    settings = _settings(use.attributes) | {
        f"function_{n}": operator_of(x) or "unknown" for n, x in enumerate(use.node.regions)
    }
    types = tuple((type_.shape, type_.dtype) for type_ in use.types)
    arrays = iter(
        open_call.bind(
            *jax.tree.leaves(operands), name=name, settings=tuple(settings.items()), types=types
        )
    )
    return [next(arrays) if tensor_type(each.type) else None for each in use.node.results]


def _settings(attributes: Mapping[str, object]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in attributes.items():
        if isinstance(value, dict) and key.endswith("backend_config"):
            found |= _settings(value)
        elif (
            isinstance(value, (int, float, str))
            and "." not in key
            and key not in _INCIDENTAL
            and value != ""
        ):
            found[key] = value
    return found


_INCIDENTAL = ("api_version", "call_target_name", "callee", "has_side_effect")


def _check(declared: str, result: Datum) -> None:
    """Raise unless a result has the type that the module gives it."""
    type_ = tensor_type(declared)
    if type_ is None or isinstance(result, (Narrow, Sizes, Stretched)):
        return
    sizes = zip(type_.shape, result.shape, strict=True)
    if result.dtype != type_.dtype or any(x != UNKNOWN_SIZE and x != y for x, y in sizes):
        raise ValueError(f"it gives {result.dtype}{list(result.shape)} in JAX, and not {declared}")
