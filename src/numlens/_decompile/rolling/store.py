"""The new operations of one function, and where each of its arrays is to be found."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from numlens._decompile.emit.naming import label
from numlens._decompile.emit.primitives.rolled import python_operation
from numlens._decompile.rolling.containers import Container, Part, TreeLayout
from numlens._decompile.syntax import Code, as_array
from numlens._ir import TREE, Atom, Operation, Value


class Collector(Protocol):
    """A loop, as later operations see it. It collects in a list whatever they ask for."""

    def collected(self, slots: tuple[int, ...], layout: TreeLayout, iteration: int) -> Part:
        """One iteration's item, in a list whose items hold these slots in this layout."""

    def saved(self, slot: int, iteration: int) -> Code:
        """Code for one value."""

    def operations(self) -> list[Operation]:
        """The loop itself, once nothing more will be asked of it."""


class ValueStore:
    """Gathers operations. A *hidden* value has no variable yet: it is in a container or a loop."""

    def __init__(self) -> None:
        self.containers: list[Container] = []
        self.hidden: set[Atom] = set()
        self.in_loops: dict[Atom, tuple[Collector, int, int]] = {}  # With the slot and iteration.
        self.stand_ins: dict[Value, Value] = {}  # For the values of all iterations, the body's own.
        self.model = Operation("", [], [])  # New operations take their origin from this one.
        self._homes: dict[Atom, list[tuple[Container, int]]] = {}
        self._added: list[Operation | Collector] = []

    def add(self, operation: Operation | Collector) -> None:
        if isinstance(operation, Operation) and not self.hidden.isdisjoint(operation.inputs):
            for atom in operation.inputs:
                self.available(atom)
        self._added.append(operation)

    def operations(self) -> list[Operation]:
        return [
            operation
            for each in self._added
            for operation in ([each] if isinstance(each, Operation) else each.operations())
        ]

    def computed(self, code: Code, name: str | None = None, hint: str | None = None) -> Value:
        """A new container. With a name it gets a statement of its own, and with a hint it may."""
        value = Value(TREE, name, hint=hint)
        self.add(python_operation(code, value, self.model))
        return value

    def register(self, container: Container, hides: bool = False) -> Container:
        """Note what a container holds. With ``hides``, those values are nowhere else."""
        self.containers.append(container)
        for position, atom in enumerate(container.leaves):
            if atom is not None:
                self._homes.setdefault(atom, []).append((container, position))
        if hides:
            self.hidden.update(filter(None, container.leaves))
        return container

    def available(self, atom: Atom) -> Atom:
        """``atom``, after an operation that takes it from where it is, if it was hidden."""
        if atom in self.hidden and isinstance(atom, Value):
            self.hidden.remove(atom)
            if homes := self._homes.get(atom):
                container, position = homes[0]
                code = [*container.parts_around(position)][-1].code
            else:
                loop, slot, iteration = self.in_loops[atom]
                code = loop.saved(slot, iteration)
            self.read(atom, code)
        return atom

    def read(self, value: Value, code: Code) -> None:
        """Let ``code``, which only looks into a container, stand for ``value``."""
        if value.producer:
            value.name, value.hint, value.primal = None, label(value, {}), None
        self.add(python_operation(code, value, self.model, is_access=True))

    def code(self, atom: Atom) -> Code:
        return as_array(self.available(atom))

    def homes(self, atom: Atom) -> Sequence[tuple[Container, int]]:
        """The containers that hold an atom, oldest first, each with the leaf's number."""
        return self._homes.get(atom, ())

    def positions(self, atoms: Sequence[Atom]) -> Mapping[Container, list[int]]:
        """For each container that holds all these atoms, where it does."""
        found = {container: list[int]() for container, _ in self.homes(atoms[0])}
        for count, atom in enumerate(atoms):
            for container, position in self.homes(atom):
                if container in found and len(found[container]) == count:
                    found[container].append(position)
        return {
            container: places for container, places in found.items() if len(places) == len(atoms)
        }

    def parts_with(self, atoms: Sequence[Atom]) -> Iterator[Part]:
        """The subtrees whose leaves are just these atoms, outermost first."""
        for container, position in self.homes(atoms[0]):
            if container.leaves[position : position + len(atoms)] == tuple(atoms):
                for part in container.parts_around(position):
                    if part.start == position and part.layout.size == len(atoms):
                        yield part

    def subtrees(self, size: int) -> Iterator[Part]:
        """The subtrees with this many leaves, oldest and outermost first."""
        for container in self.containers:
            pending = [container.root]
            for part in pending:
                if part.layout.size == size:
                    yield part
                children = enumerate(part.layout.children)
                pending += [part.child(n) for n, child in children if child.size >= size]
