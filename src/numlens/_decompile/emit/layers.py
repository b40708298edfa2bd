"""Telling values of the same name apart by the layer that computes them.

A call is taken for a layer if all the weights that it reads belong together, as ``norm_scale`` and
``norm_bias`` do. Two variances are then ``norm_var`` and ``final_norm_var``, and need no counter.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from numlens._decompile.emit.naming import is_cotangent, is_vague, label
from numlens._decompile.emit.steps import ACCESS
from numlens._decompile.idioms.operands import through
from numlens._ir import TREE, Atom, Operation, Origin, Value

WEIGHT = re.compile(r"(?:(\w+)_)?(?:b|beta|bias|embedding|gamma|kernel|offset|scale|w|weight)")
_DEEPEST = 4  # A layer's own function, and the helpers that it calls.
_LONGEST = 44  # A longer name leaves no room on its line.


class Layers:
    """The layers among the operations of one function."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self._operations = operations

    def label(self, value: Value, known: Mapping[Atom, str]) -> str:
        """A value's label, with its layer if all that can be said of it is "product"."""
        own = label(value, known)
        return (
            self.qualified(value, own) if is_vague(value, own) and not is_cotangent(value) else own
        )

    def qualified(self, value: Value, name: str) -> str:
        """``name`` with the layer's name before it, if the value has a layer."""
        layer = self._layers.get(value.producer) if value.producer else None
        if not layer or layer in name or len(layer + name) >= _LONGEST:
            return name
        if name.endswith("_term") and name != "d_term":
            return f"{name.removesuffix('_term')}_via_{layer}"
        return f"d_{layer}_{name[2:]}" if name.startswith("d_") else f"{layer}_{name}"

    @cached_property
    def _layers(self) -> dict[Operation, str]:
        # For each operation, the owners of the weights that each call around it reads.
        calls: dict[Operation, list[set[str]]] = {}
        open_calls: list[tuple[Origin, set[str]]] = []
        for op in self._operations:
            if op.origin is None or op.primitive == ACCESS:
                continue
            callers = list(op.origin.outwards())[:0:-1]
            pairs = enumerate(zip(open_calls, callers, strict=False))
            depth = next((n for n, (old, new) in pairs if old[0] is not new), len(callers))
            del open_calls[depth:]
            open_calls += [(caller, set()) for caller in callers[len(open_calls) :]]
            calls[op] = [owners for _, owners in reversed(open_calls)]
            found = {owner for atom in op.inputs if (owner := _owner(atom)) is not None}
            for distance, owners in enumerate(calls[op] if found else ()):
                owners.update(found if distance < _DEEPEST else [""])
        innermost = {op: next(filter(None, each[:_DEEPEST]), set()) for op, each in calls.items()}
        layers = {op: min(owners) for op, owners in innermost.items() if len(owners) == 1}
        return layers if len(set(layers.values()) - {""}) > 1 else {}  # One needs no telling apart.


def _owner(atom: Atom) -> str | None:
    """The layer that a weight belongs to, or "" if that is unknown. None for what is no weight."""
    atom = through(atom, "reshape", "broadcast_in_dim", "convert_element_type")
    if atom.type == TREE:
        return ""
    if not isinstance(atom, Value) or (atom.producer and atom.producer.primitive != ACCESS):
        return None
    found = WEIGHT.fullmatch(label(atom, {}))
    return found[1] or "" if found else None
