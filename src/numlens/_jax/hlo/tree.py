"""An MLIR module as plain data, which can pass from one process to another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Variable(NamedTuple):
    """An SSA value. Its ``number`` is unique in the module, and its ``type`` is as it prints."""

    number: int
    type: str


class Dense(NamedTuple):
    """An attribute that holds a tensor: as an array, or else as it prints."""

    type: str
    data: np.ndarray | str


@dataclass(eq=False, slots=True)
class Node:
    """An operation. An attribute that is no number, string, list, dict or tensor is its text."""

    name: str  # Without its dialect: ``add`` for ``stablehlo.add`` and for ``mhlo.add``.
    operands: list[int]
    results: list[Variable]
    attributes: dict[str, Any]
    regions: list[MlirRegion]
    location: str


@dataclass(eq=False, slots=True)
class MlirRegion:
    """A function's body, or a region of an operation, which may use what is defined around it."""

    arguments: list[Variable]
    locations: list[str]  # Of the arguments.
    nodes: list[Node]
    results: list[int]

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.all_nodes()


class ExportedSignature(NamedTuple):
    """What a ``jax.export`` artifact says beside its module. Types are as JAX prints them."""

    name: str
    inputs: list[str]
    outputs: list[str]
    kept: list[int]  # The inputs that the module takes. ``jit`` drops those that nothing reads.
    platforms: list[str]
    constraints: list[str]  # On the symbolic sizes.


@dataclass
class MlirModule:
    name: str
    functions: dict[str, Node]
    exported: ExportedSignature | None = None
