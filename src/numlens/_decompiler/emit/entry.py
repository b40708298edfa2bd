"""The main function: the one that takes and returns what the original did."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax import tree_util

from numlens._decompiler.emit.describe import word
from numlens._decompiler.emit.docstring import docstring
from numlens._decompiler.emit.module import Module
from numlens._decompiler.emit.primitives.calls import decorator
from numlens._decompiler.emit.scope import Scope, indented
from numlens._decompiler.emit.signature import Leaf, Signature, flat_signature, tree_signature
from numlens._decompiler.emit.sizes import sizes_in, unknown_size
from numlens._decompiler.emit.steps import packed
from numlens._decompiler.emit.trees import ResultBuilder, key_of
from numlens._decompiler.read.function import Traced
from numlens._decompiler.read.live import DRAWING
from numlens._decompiler.syntax import Code, Slot, call, dotted, named
from numlens._ir import Atom, Graph, Value, all_operations

# With a JAX array on the other side, these operators are JAX's whatever the first side is.
_BINARY = frozenset(
    {"add", "sub", "mul", "div", "pow", "einsum", "eq", "ne", "lt", "le", "gt", "ge"}
)
_BOOLEAN_TESTS = {"True": "not {0}", "False": "{0}"}


class Entry:
    """Writes the main function of ``module``."""

    def __init__(self, module: Module, traced: Traced) -> None:
        self._module, self._traced = module, traced
        self._graph, self._jitted = _without_outer_jit(traced, module)
        self.name = module.names.claim(module.options.name or traced.name)
        self._sizes = sizes_in(self._graph.inputs)
        for need in self._sizes:
            module.names.hold(need.text)
        if traced.arguments is None:
            self.signature = flat_signature(module, self._graph.inputs)
        else:
            self.signature = tree_signature(module, traced.arguments, self._graph.inputs)
        self.results = ResultBuilder(module, self.signature.examples)

    def lines(self) -> list[str]:
        module, graph, signature = self._module, self._graph, self.signature
        for leaf in signature.leaves:
            leaf.value.name = leaf.label
        structure = self._traced.result
        result = packed(graph.outputs)
        if structure is not None:
            _suggest_result_names(structure, graph.outputs, signature.leaves)
            result = self.results.build(structure, graph.outputs)
        module.widths = {leaf.value: len(leaf.text) for leaf in signature.leaves}
        scope = Scope(module, module.laid_out(graph, self.name, (), result))
        self._bind(scope)
        opening = [*_guards(signature), *self._conversions(scope)]
        body = scope.body()
        opening += self._size_statements(scope)
        if module.definitions_are_local:
            opening += [line for lines in module.definitions for line in ("", *lines, "")]
            module.definitions.clear()
        keywords = list(module.keywords)
        decorators = (
            [call("jax.threefry_partitionable", False)] if _draws_the_old_way(graph) else []
        )
        if self._jitted:
            decorators.append(decorator("jax.jit", static_argnames=keywords or None))
        notes = [*self._traced.notes, *module.notes]
        return [
            *(f"@{module.text(code)}" for code in decorators),
            f"def {self.name}({signature.text(keywords)}):",
            *indented([*docstring(self._traced.title, signature, notes), *opening, *body]),
        ]

    def _bind(self, scope: Scope) -> None:
        """A parameter that is one array is a variable like any other: its name may be reused."""
        signature = self.signature
        whole = {leaf.text: leaf.value for leaf in signature.leaves if leaf.text == leaf.parameter}
        for name in filter(None, (*signature.positional, *signature.keyword, signature.rest)):
            if name in whole:
                scope.name(whole[name], wanted=name)
            else:
                scope.names.hold(name)
        for leaf in signature.leaves:
            scope.texts[leaf.value], scope.labels[leaf.value] = leaf.text, leaf.label

    def _conversions(self, scope: Scope) -> list[str]:
        """Make JAX arrays of the arguments that would bring Python's or NumPy's arithmetic."""
        hosts = {leaf.value: leaf for leaf in self.signature.leaves if leaf.on_host}
        exposed = _exposed(scope, self._graph, set(hosts)) if hosts and not self._jitted else set()
        statements = {}
        for value, leaf in hosts.items():
            if value not in exposed:
                continue
            target, code = leaf.parameter, call("jnp.asarray", value)
            if leaf.parameter in self.signature.mixed:
                code = Code((scope.text(code),))
                target = scope.name(value, wanted=leaf.label)
            elif leaf.text != leaf.parameter:
                code = call("jax.tree.map", dotted("jnp.asarray"), named(target))
            statements[target] = f"{target} = {scope.text(code)}"
        return list(statements.values())

    def _size_statements(self, scope: Scope) -> list[str]:
        needed = {need for need in self._module.needs if need.kind == "dimension"}
        for need in sorted(needed):
            if self._sizes.get(need) is None:
                raise unknown_size(need)
        return [
            f"{n.text} = {scope.text(code)}"
            for n, code in self._sizes.items()
            if code and n in needed
        ]


def _without_outer_jit(traced: Traced, module: Module) -> tuple[Graph, bool]:
    """The graph to write, and whether it is the body of one ``jit``, which becomes a decorator."""
    graph = module.prepared(traced.graph)
    if len(graph.operations) != 1 or not all(all(a.traced) for a in traced.arguments or ()):
        return graph, False
    (op,) = graph.operations
    plain_jit = op.primitive == "jit" and len(op.params) == 1 and not op.params["graph"].library
    if plain_jit and op.inputs == graph.inputs and op.outputs == graph.outputs:
        return op.params["graph"], True
    return graph, False


def _draws_the_old_way(graph: Graph) -> bool:
    """Whether the program draws random numbers while the setting that changes them is off."""
    if jax.threefry_partitionable.value:
        return False
    return any(op.primitive in DRAWING for op in all_operations(graph))


def _guards(signature: Signature) -> Iterator[str]:
    """A static argument shaped the program, so another value would give a wrong result."""
    tests = [
        _BOOLEAN_TESTS.get(value, "{0} != {1}").format(text, value)
        for text, value in signature.fixed
        if value is not None
    ]
    if tests:
        yield f"if {' or '.join(tests)}:"
        yield '    raise ValueError("a static argument differs from the one that was traced")'


def _exposed(scope: Scope, graph: Graph, hosts: set[Value]) -> set[Atom]:
    """The host values that meet an operator, a method or a ``return`` before any JAX function."""
    codes: list[Code] = [step.code for step in scope.function.steps] + [scope.function.result]
    bare = {p.atom for code in codes for p in code.parts if type(p) is Slot and p.precedence}
    exposed = set(graph.outputs)
    for op in graph.operations:
        if hosts.isdisjoint(op.inputs):
            continue
        traced = [
            a
            for a in op.inputs
            if isinstance(a, Value) and a not in hosts and not _is_view(a, hosts)
        ]
        nests = "graph" in op.params or "branches" in op.params or "body" in op.params
        if nests and op.primitive != "jit":
            exposed.update(op.inputs)
        elif not (op.primitive in _BINARY and traced):
            exposed.update(bare.intersection(op.inputs))
    return exposed


def _is_view(value: Value, hosts: set[Value]) -> bool:
    """Whether the code may name a host value here, leaving its promotion to the operator."""
    while value.producer and value.producer.primitive in ("convert_element_type", "reshape"):
        source = value.producer.inputs[0]
        if not isinstance(source, Value):
            return False
        value = source
    return value in hosts


def _suggest_result_names(structure: Any, results: Sequence[Atom], leaves: Sequence[Leaf]) -> None:
    """A gradient is named after the argument whose place it has in the tree, and others by key."""
    by_keys: dict[tuple[Any, ...], list[Leaf]] = {}
    for leaf in leaves:
        by_keys.setdefault((leaf.keys, leaf.value.type[:2]), []).append(leaf)
    paths = tree_util.tree_leaves_with_path(structure.unflatten(range(len(results))))
    for path, place in paths:
        result, keys = results[place], tuple(map(key_of, path))
        if not isinstance(result, Value) or result.producer is None:
            continue
        tails = (by_keys.get((keys[n:], result.type[:2]), ()) for n in range(len(keys) + 1))
        owners = next(filter(None, tails), ())
        if result.producer.backward and len(owners) == 1:
            result.primal = owners[0].value
        elif keys and isinstance(keys[-1], str):
            result.hint = ("new_" if owners and owners[0].keys else "") + word(keys[-1])
