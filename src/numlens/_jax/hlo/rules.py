"""How the meaning of an operation is declared: as a function that does the same with ``lax``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from numlens._ir import Type
from numlens._jax.hlo.attributes import integers, tensor_type
from numlens._jax.hlo.tree import MlirRegion, Node

Array = jax.Array | np.ndarray  # A constant stays a NumPy array, so a rule can read it.


class RuleInput(NamedTuple):
    """One operation as its rule sees it. ``functions`` run its regions."""

    node: Node
    functions: Sequence[Callable[..., list[Array]]]

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.node.attributes

    @property
    def types(self) -> list[Type]:
        return [type_ for each in self.node.results if (type_ := tensor_type(each.type))]

    @property
    def type(self) -> Type:
        return self.types[0]

    def integers(self, name: str, count: int = 0, default: int = 1) -> tuple[int, ...]:
        return integers(self.attributes.get(name), count, default)


class NoRule(Exception):
    """A rule does not cover this use of its operation, which is then left as an open call."""


Rule = Callable[..., Array | Sequence[Array]]
_R = TypeVar("_R", bound=Rule)
RULES: dict[str, Rule] = {}


def defines(*names: str) -> Callable[[_R], _R]:
    """A rule is called as ``rule(use, *operands)``."""

    def register(rule: _R) -> _R:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def operator_of(region: MlirRegion) -> str | None:
    """The name of the one operation that a region applies to its two arguments, if that is all."""
    if len(region.nodes) != 1 or len(region.arguments) != 2:
        return None
    (node,), arguments = region.nodes, [each.number for each in region.arguments]
    is_all = node.operands == arguments and [each.number for each in node.results] == region.results
    return node.name if is_all else None
