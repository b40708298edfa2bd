"""Running a module's operations on JAX's tracers, which turns the module into a jaxpr.

Each equation is made in a named scope with the number of its operation, which leads back to that.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax import lax
from jax.extend.random import threefry2x32_p

from numlens._jax.dtypes import is_available
from numlens._jax.hlo import elementwise, layout, reductions  # noqa: F401 - these define rules
from numlens._jax.hlo.broadcasts import BROADCASTING, as_stretched, implied
from numlens._jax.hlo.data import Datum, NeedsX64, as_shape, as_tensor, as_traced, check_type
from numlens._jax.hlo.integers import Narrow, as_narrow, as_sizes
from numlens._jax.hlo.linear_algebra import call_routine
from numlens._jax.hlo.rules import RULES, Array, NoRule, RuleInput
from numlens._jax.hlo.tree import MlirModule, MlirRegion, Node, Variable
from numlens._jax.hlo.unknown import left_open

SCOPE = "operation "
# Finds the public function of JAX that a function of the module is, from its name and operands.
Recogniser = Callable[[str, MlirRegion, Sequence[Array]], Callable[..., list[Array]] | None]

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
        self._jitted: dict[str, Callable[..., Sequence[Datum]]] = {}
        functions = module.functions.values()
        arguments = (x for each in functions for region in each.regions for x in region.arguments)
        self._has_sizes = any("?" in each.type for each in arguments)

    def run(self, region: MlirRegion, known: dict[int, Datum], *args: Datum) -> list[Datum]:
        """``known`` has what is defined around the region, and receives what it defines."""
        known.update(zip((each.number for each in region.arguments), args, strict=True))
        for node in region.nodes:
            self.nodes.append(node)
            try:
                with jax.named_scope(f"{SCOPE}{len(self.nodes) - 1}"):
                    results = self._node(node, [known[n] for n in node.operands], known)
                for variable, result in zip(node.results, results, strict=True):
                    check_type(variable.type, result)
                    known[variable.number], self._sources[variable.number] = result, node
            except (NeedsX64, Untranslatable, RecursionError):
                raise
            except Exception as error:
                raise Untranslatable(node) from error
        return [known[number] for number in region.results]

    def arrays(self, region: MlirRegion, known: dict[int, Datum], *args: Datum) -> list[Datum]:
        """A region's results, as JAX can trace them."""
        return [as_traced(each) for each in self.run(region, known, *args)]

    def _tensors(self, region: MlirRegion, known: dict[int, Datum], *args: Datum) -> list[Array]:
        return [as_tensor(each) for each in self.run(region, known, *args)]

    def _node(self, node: Node, args: list[Datum], known: dict[int, Datum]) -> Sequence[Datum]:
        if node in self.given:
            return [self.given[node]]
        use = RuleInput(node, [partial(self._tensors, region, known) for region in node.regions])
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
        return _applied(
            use, node.name, [*map(as_traced, args[:first]), *map(as_shape, args[first:])]
        )

    def _on_tuple(self, use: RuleInput, args: list[Datum], known: object) -> Sequence[Datum]:
        return [list(args)]

    def _on_get_tuple_element(
        self, use: RuleInput, args: list[Datum], known: object
    ) -> Sequence[Datum]:
        (items,) = args
        assert isinstance(items, list)  # The parser has checked it.
        return [items[int(use.attributes["index"])]]

    def _on_create_token(self, use: RuleInput, args: list[Datum], known: object) -> Sequence[Datum]:
        return [None]

    _on_after_all = _on_create_token

    def _on_fusion(
        self, use: RuleInput, args: list[Datum], known: dict[int, Datum]
    ) -> Sequence[Datum]:
        return self.run(use.node.regions[0], known, *args)

    def _on_composite(self, use: RuleInput, args: list[Datum], known: object) -> Sequence[Datum]:
        dialect, _, name = use.attributes["name"].partition(".")
        if dialect == "chlo" and name in RULES:
            return _applied(_renamed(use, name), name, list(map(as_traced, args)))
        return self.run(
            self._module.functions[use.attributes["decomposition"]].regions[0], {}, *args
        )

    def _on_call(self, use: RuleInput, args: list[Datum], known: object) -> Sequence[Datum]:
        symbol = use.attributes["callee"]
        name, regions = function_name(symbol), self._module.functions[symbol].regions
        if not regions:
            return left_open(use, name, list(map(as_traced, args)))
        if not self._recogniser or self._has_sizes or _UNNAMED.fullmatch(name):
            return self.run(regions[0], {}, *args)
        args = list(map(as_traced, args))
        if symbol not in self._jitted:

            def function(*inner: Datum) -> list[Datum]:
                return self.arrays(regions[0], {}, *inner)

            function.__name__ = function.__qualname__ = name
            self._jitted[symbol] = self._recogniser(
                name, regions[0], jax.tree.leaves(args)
            ) or jax.jit(function)
        return self._jitted[symbol](*args)

    def _on_custom_call(self, use: RuleInput, args: list[Datum], known: object) -> Sequence[Datum]:
        target = use.attributes["call_target_name"]
        if flat := _without_tuple(use):
            return [list(self._on_custom_call(flat, args, known))]
        if target == "shape_assertion":
            return []
        if _ANNOTATIONS.fullmatch(target):
            return args
        if not all(is_available(type_.dtype) for type_ in use.types):
            raise NeedsX64
        operands: list[Array] = jax.tree.leaves(list(map(as_traced, args)))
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
            return left_open(use, target, operands)

    def _on_while(
        self, use: RuleInput, args: list[Datum], known: dict[int, Datum]
    ) -> Sequence[Datum]:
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

    def _on_case(
        self, use: RuleInput, args: list[Datum], known: dict[int, Datum]
    ) -> Sequence[Datum]:
        """XLA takes the last branch for any index out of range, and JAX the nearest."""
        branches = [partial(self.arrays, region, known) for region in use.node.regions]
        index, last = as_tensor(args[0]), len(branches) - 1
        if isinstance(index, np.ndarray):
            return branches[int(index) if 0 <= index <= last else last]()
        source = self._sources.get(use.node.operands[0])
        inner = known[source.operands[0]] if source and source.operands else None
        is_test = isinstance(inner, jax.Array) and inner.dtype == np.bool_
        if source and source.name == "convert" and last == 1 and is_test:
            return list(lax.cond(inner, *reversed(branches)))
        if source and source.name == "clamp" and isinstance(inner, np.ndarray) and inner == 0:
            high = known[source.operands[2]]
            is_whole = isinstance(high, np.ndarray) and high == last
            index = as_tensor(known[source.operands[1]]) if is_whole else index
        else:
            index = lax.select(index < 0, np.array(last, index.dtype), index)
        return list(lax.switch(index, branches))

    def _on_if(self, use: RuleInput, args: list[Datum], known: dict[int, Datum]) -> Sequence[Datum]:
        return list(lax.cond(args[0], *(partial(self.arrays, x, known) for x in use.node.regions)))

    def _on_manual_computation(
        self, use: RuleInput, args: list[Datum], known: object
    ) -> Sequence[Datum]:
        raise ValueError("it runs on several devices. Decompile the function itself")


def _renamed(use: RuleInput, name: str) -> RuleInput:
    return use._replace(node=replace(use.node, name=name, attributes={}, regions=[]))


def _without_tuple(use: RuleInput) -> RuleInput | None:
    """A call that gives one tuple of arrays, as in HLO, as a call with several results."""
    whole = use.node.results[0].type if len(use.node.results) == 1 else ""
    if whole.count("tuple<") != 1:
        return None
    types = whole.removeprefix("tuple<").removesuffix(">").split(", ")
    return use._replace(node=replace(use.node, results=[Variable(-1, x) for x in types if x]))


def _applied(use: RuleInput, name: str, operands: Sequence[object]) -> Sequence[Datum]:
    try:
        results = RULES.get(name, _no_rule)(use, *operands)
    except NoRule:
        return left_open(use, name, operands)
    return results if isinstance(results, Sequence) else [results]


def _no_rule(*_: object) -> Array:
    raise NoRule
