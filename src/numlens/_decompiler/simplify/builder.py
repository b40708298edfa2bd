"""Building a graph so that each operation is rewritten as it is added, and none is added twice."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from numlens._ir import Atom, Constant, Operation, Type, Value, frozen

# A rule gives a simpler atom for the single result of an operation, or None to leave it be.
Rule = Callable[["Builder", Operation], Atom | None]

# Two of these with equal inputs may still differ, or must stay apart.
_UNREPEATABLE = frozenset({"rng_uniform", "optimization_barrier", "copy", "create_token"})
# Explicit sharding makes a layout operation mean more than its shapes say.
_SHARDING = frozenset({"sharding", "out_sharding"})


class Builder:
    def __init__(self, rules: Mapping[str, Sequence[Rule]] | None) -> None:
        """Without ``rules``, each operation is added just as it is."""
        self.backward = False
        self.operations: list[Operation] = []
        self.model = Operation("", [], [])  # New operations take their origin from this one.
        self._rules = rules
        self._known: dict[Hashable, list[Value]] = {}
        self._scalars: dict[Hashable, Constant] = {}

    def add(self, primitive: str, inputs: Sequence[Atom], type_: Type, **params: Any) -> Atom:
        return self.add_all(primitive, inputs, [type_], params)[0]

    def add_all(
        self,
        primitive: str,
        inputs: Sequence[Atom],
        types: Sequence[Type],
        params: dict[str, Any],
        effectful: bool = False,
    ) -> Sequence[Atom]:
        model = self.model
        operation = Operation(
            primitive,
            [atom if type(atom) is Value else self._shared(atom) for atom in inputs],
            [Value(type_) for type_ in types],
            params,
            model.origin,
            model.callee,
            self.backward,
            effectful,
            model.equation,
        )
        if self._rules is None:
            self.operations.append(operation)
            return operation.outputs
        if _SHARDING.isdisjoint(params):
            for rule in self._rules.get(primitive, ()):
                if (simpler := rule(self, operation)) is not None:
                    return [simpler]
        if not effectful and primitive not in _UNREPEATABLE and types and types[0].kind == "array":
            key = primitive, *operation.inputs, types[0][:3], frozen(params) if params else None
            known = self._known.setdefault(key, operation.outputs)
            if known is not operation.outputs:
                return known
        self.operations.append(operation)
        return operation.outputs

    def _shared(self, constant: Any) -> Constant:
        """One object for equal scalars, so that equal operations have equal inputs."""
        shared: Constant = constant
        if not shared.is_scalar:
            return shared
        return self._scalars.setdefault((shared.type, shared.data.tobytes()), shared)


def made_by(atom: Atom, *primitives: str) -> Operation | None:
    """The operation that made ``atom``, if it is one of ``primitives``."""
    producer = atom.producer if type(atom) is Value else None
    if producer is None or producer.primitive not in primitives:
        return None
    return producer if _SHARDING.isdisjoint(producer.params) else None


def uniform_value(atom: Atom) -> Constant | None:
    """The scalar constant that fills ``atom``, if one does."""
    if spread := made_by(atom, "broadcast_in_dim"):
        atom = spread.inputs[0]
    return atom if isinstance(atom, Constant) and atom.is_scalar else None
