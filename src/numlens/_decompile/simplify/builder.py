"""Building a graph so that each operation is rewritten as it is added, and none is added twice."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

from numlens._ir import Atom, Constant, Operation, Type, Value
from numlens._ir.rewrite import is_sharded, made_by, repeat_key

# A rule gives a simpler atom for the single result of an operation, or None to leave it be.
Rule = Callable[["Builder", Operation], Atom | None]


class Builder:
    def __init__(self, rules: Mapping[str, Sequence[Rule]] | None) -> None:
        """Without ``rules``, each operation is added just as it is."""
        self.backward = self.moved = False
        self.operations: list[Operation] = []
        self.model = Operation("", [], [])  # New operations take their origin from this one.
        self._rules = rules
        self._known: dict[Hashable, list[Value]] = {}
        self._scalars: dict[Hashable, Constant] = {}

    def add(self, primitive: str, inputs: Sequence[Atom], type_: Type, **params: object) -> Atom:
        return self.add_all(primitive, inputs, [type_], params)[0]

    def add_all(
        self,
        primitive: str,
        inputs: Sequence[Atom],
        types: Sequence[Type],
        params: dict[str, object],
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
            model.traced_as,
            model.printed,
            self.moved,
        )
        if self._rules is None:
            self.operations.append(operation)
            return operation.outputs
        if not is_sharded(operation):
            for rule in self._rules.get(primitive, ()):
                if (simpler := rule(self, operation)) is not None:
                    return [simpler]
        if (key := repeat_key(operation, operation.inputs)) is not None:
            known = self._known.setdefault(key, operation.outputs)
            if known is not operation.outputs:
                return known
        self.operations.append(operation)
        return operation.outputs

    def _shared(self, atom: Atom) -> Atom:
        """One object for equal scalars, so that equal operations have equal inputs."""
        if not isinstance(atom, Constant) or not atom.is_scalar:
            return atom
        return self._scalars.setdefault((atom.type, atom.data.tobytes()), atom)


def uniform_value(atom: Atom) -> Constant | None:
    """The scalar constant that fills ``atom``, if one does."""
    if spread := made_by(atom, "broadcast_in_dim"):
        atom = spread.inputs[0]
    return atom if isinstance(atom, Constant) and atom.is_scalar else None
