"""What reading a text needs to know of primitives. The decompiler's spellings define them."""

from typing import Protocol

from numlens._ir import Graph, Operation, Type


class PrintedDefinitions(Protocol):
    def knows(self, primitive: str) -> bool:
        """Whether a primitive has a definition."""

    def result_types(self, operation: Operation) -> list[Type]:
        """The types that an operation gives, whatever its outputs say."""

    def check(self, graph: Graph) -> None:
        """Raise ``Malformed`` at the first operation whose types do not fit."""
