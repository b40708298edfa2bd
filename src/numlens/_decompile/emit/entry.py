"""The main function: the one that takes and returns what the original did."""

from collections.abc import Sequence
from typing import NamedTuple

import jax

from numlens._decompile.emit.docstring import docstring
from numlens._decompile.emit.module import Module
from numlens._decompile.emit.outer_jit import JitDecorator
from numlens._decompile.emit.result_names import suggest_result_names
from numlens._decompile.emit.scope import Scope, indented
from numlens._decompile.emit.signature import (
    InputLeaf,
    flat_signature,
    tree_signature,
    variadic_signature,
)
from numlens._decompile.emit.sizes import sizes_in, unknown_size
from numlens._decompile.emit.steps import Function, Step, packed
from numlens._decompile.emit.trees import ResultBuilder, TreePart, reach, store
from numlens._decompile.syntax import Code, NoLiteral, Slot, call, dotted, expression, named
from numlens._errors import Unsupported
from numlens._ir import Atom, Graph, Operation, Value, all_operations
from numlens._jax.trace.arguments import ArgumentPart
from numlens._jax.trace.live import DRAWING
from numlens._jax.trace.traced import ArgumentUpdate, StaticLeaf, Traced, TreeTemplate

# With a JAX array on the other side, these operators are JAX's whatever the first side is.
_BINARY = frozenset(
    {"add", "sub", "mul", "div", "pow", "einsum", "eq", "ne", "lt", "le", "gt", "ge"}
)


class MainGraph(NamedTuple):
    """A graph, and how its outputs are returned and stored. A jaxpr's are just returned."""

    graph: Graph
    returned: TreeTemplate | None
    updates: Sequence[ArgumentUpdate]
    # After the arrays, a rolled graph takes the whole argument at each of these positions.
    wholes: Sequence[int] = ()
    is_variadic: bool = False  # Whether it takes a jaxpr's arguments as one tuple.


class MainFunction:
    """Writes a graph as the function that takes the arguments of ``traced``."""

    def __init__(self, module: Module, traced: Traced, jit: JitDecorator | None) -> None:
        self._module, self._traced, self._jit = module, traced, jit
        graph = self._graph = traced.graph
        self.name = module.names.claim(module.options.name or traced.name)
        for need in sizes_in(graph.inputs):
            module.names.hold(need.text)
        if traced.function is None:
            self.signature = flat_signature(module, graph.inputs)
        else:
            self.signature = tree_signature(module, traced.arguments, graph.inputs)
        self.signature.unconverted = self._unconverted_positions()
        required = [
            TreePart(self.signature.roots[position], argument.value)
            for position, argument in enumerate(traced.arguments)
            if self.signature.default_of(position) is None
        ]
        self.results = ResultBuilder(module, required)
        self._wholes: dict[Value, int] = {}
        # These are read into variables first, so that no statement sees a new value.
        self._overwritten: dict[Value, InputLeaf] = {}

    def laid_out(self, main: MainGraph) -> Function:
        """The steps, which end with the updates in place, and the result."""
        module, traced = self._module, self._traced
        graph = self._graph = module.prepared(main.graph)
        count = len(self.signature.leaves)
        if main.is_variadic:
            self.signature = variadic_signature(module, graph.inputs[:count])
        if main.is_variadic or traced.function:
            self._wholes = dict(zip(graph.inputs[count:], main.wholes, strict=True))
        updated = {update.part for update in traced.updates}
        for leaf, value in zip(self.signature.leaves, graph.inputs, strict=False):
            leaf.value = value
            if updated and leaf.part and not updated.isdisjoint(leaf.part.ancestry()):
                self._overwritten[value] = leaf
            if not main.is_variadic:
                value.name = leaf.label
            module.widths[value] = len(leaf.label if self._is_read_first(leaf) else leaf.text)
        if not graph.is_scheduled:
            suggest_result_names(traced, graph, self.signature.leaves)
        result = self._tree(main.returned) if main.returned else packed(graph.outputs)
        updates = [self._update(update) for update in main.updates]
        if updates:
            updates[0] = updates[0]._replace(comment="Updates in place")
        return module.laid_out(graph, self.name, (), result, updates)

    def _is_read_first(self, leaf: InputLeaf) -> bool:
        return leaf.value in self._overwritten or bool(self.signature.variadic and leaf.value.name)

    def body(self, function: Function) -> list[str]:
        """The statements, not yet indented."""
        module = self._module
        scope = Scope(module, function)
        self._bind(scope)
        reads = self._reads(scope)
        statements = scope.body()
        opening = [*reads, *self._size_statements(scope)]
        if module.definitions_are_local:
            opening += [line for lines in module.definitions for line in ("", *lines, "")]
            module.definitions.clear()
        return opening + statements

    def lines(self, body: Sequence[str]) -> list[str]:
        """The whole definition, with its decorators and its docstring."""
        module, keywords = self._module, list(self._module.keywords)
        decorators = []
        if _draws_the_old_way(self._traced.graph):
            decorators.append(call("jax.threefry_partitionable", False))
        if self._jit and self._jit.traces_numbers and keywords:
            decorators.append(call("partial", self._jit.code, static_argnames=keywords))
        elif self._jit:
            decorators.append(self._jit.code)
        notes = [*self._traced.notes, *module.notes]
        return [
            *(f"@{module.text(code)}" for code in decorators),
            f"def {self.name}({self.signature.text(keywords)}):",
            *indented([*docstring(self._traced.title, self.signature, notes), *body]),
        ]

    def unconverted_arguments(self) -> frozenset[int | str]:
        """The positions and names of the arguments that a copy made of arrays cannot replace."""
        positions = self.signature.unconverted
        return frozenset({*positions, *(self._traced.arguments[n].name for n in positions)})

    def _unconverted_positions(self) -> set[int]:
        traced = self._traced
        parts = [update.part for update in traced.updates] + [x for tie in traced.ties for x in tie]
        if traced.returned:
            parts += [leaf for leaf in traced.returned.leaves if isinstance(leaf, ArgumentPart)]
        parts += [leaf.part for leaf in self.signature.static_leaves]
        return {part.position for part in parts}

    def _tree(self, template: TreeTemplate) -> Code:
        leaves: list[Atom | Code] = []
        for leaf in template.leaves:
            if isinstance(leaf, int):
                leaves.append(self._graph.outputs[leaf])
            elif isinstance(leaf, StaticLeaf):
                leaves.append(self.results.static(leaf.value))
            else:
                leaves.append(self._reach(leaf).code)
        return self.results.build(template.structure, leaves)

    def _update(self, update: ArgumentUpdate) -> Step:
        (position, (*path, entry)), template = update
        owner = self._reach(ArgumentPart(position, tuple(path)))
        first = template.leaves[0] if template.structure.node_data() is None else None
        new = self._graph.outputs[first].type if isinstance(first, int) else None
        old = next((v.type for v, x in self._overwritten.items() if x.part == update.part), None)
        same_type = bool(new and old and new.dtype_shape_weak == old.dtype_shape_weak)
        try:
            statement = store(owner, entry, self._tree(template), same_type)
        except NoLiteral:
            raise self._unreachable(update.part) from None
        return Step(None, statement, operation=Operation("update", [], [], effectful=True))

    def _reach(self, part: ArgumentPart) -> TreePart:
        argument = self._traced.arguments[part.position]
        found = reach(self.signature.roots[part.position], argument.value, part.path)
        if found is None:
            raise self._unreachable(part)
        return found

    def _unreachable(self, part: ArgumentPart) -> Unsupported:
        return Unsupported(
            f"cannot write {self._traced.title} as source: it changes or returns "
            f"{part.text(self._traced.arguments)}, and no attribute or index leads there. "
            "Pass that part as an argument of its own."
        )

    def _bind(self, scope: Scope) -> None:
        """A parameter that is one array is a variable like any other: its name may be reused."""
        signature = self.signature
        whole = {leaf.text: leaf.value for leaf in signature.leaves if leaf.text == leaf.parameter}
        names = (*signature.positional, signature.variadic, *signature.keyword, signature.rest)
        for name in filter(None, names):
            if name in whole:
                scope.name(whole[name], wanted=name)
            else:
                scope.names.hold(name)
        for leaf in signature.leaves:
            scope.texts[leaf.value], scope.labels[leaf.value] = leaf.text, leaf.label
        for value, position in self._wholes.items():
            scope.texts[value] = scope.text(signature.roots[position])

    def _reads(self, scope: Scope) -> list[str]:
        """The opening statements, which read the leaves that will be overwritten.

        They also make JAX arrays of those that would bring Python's or NumPy's arithmetic.
        """
        leaves = self.signature.leaves
        hosts = {leaf.value for leaf in leaves if leaf.on_host}
        is_jitted = self._jit and self._jit.traces_numbers
        exposed = _exposed(scope, self._graph, hosts) & hosts if hosts and not is_jitted else set()
        used = scope.function.used
        wholes = {position for value, position in self._wholes.items() if value in used}
        converted: dict[str, None] = {}
        statements = []
        for leaf in leaves:
            value, position = leaf.value, leaf.part.position if leaf.part else 0
            is_inside = leaf.text != leaf.parameter
            is_convertible = is_inside and position not in self.signature.unconverted
            is_exposed = value in used and value in exposed
            if is_convertible and (
                is_exposed or position in wholes and leaf.on_host and not is_jitted
            ):
                converted[leaf.parameter], is_exposed = None, False
            if is_exposed or (value in used and self._is_read_first(leaf)):
                text = scope.text(call("jnp.asarray", value) if is_exposed else expression(value))
                target = scope.name(value, wanted=leaf.label) if is_inside else leaf.parameter
                statements.append(f"{target} = {text}")
        to_arrays = (call("jax.tree.map", dotted("jnp.asarray"), named(x)) for x in converted)
        pairs = zip(converted, to_arrays, strict=True)
        return [f"{name} = {scope.text(code)}" for name, code in pairs] + statements

    def _size_statements(self, scope: Scope) -> list[str]:
        needed = {need for need in self._module.free_names if need.kind == "dimension"}
        sizes = sizes_in([leaf.value for leaf in self.signature.leaves])
        for need in sorted(needed):
            if sizes.get(need) is None:
                raise unknown_size(need)
        return [
            f"{n.text} = {scope.text(code)}" for n, code in sizes.items() if code and n in needed
        ]


def _draws_the_old_way(graph: Graph) -> bool:
    """Whether the program draws random numbers while the setting that changes them is off."""
    if jax.threefry_partitionable.value:
        return False
    return any(op.primitive in DRAWING for op in all_operations(graph))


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
        nests = (
            "graph" in op.params
            or "template" in op.params
            or "branches" in op.params
            or "body" in op.params
        )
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
