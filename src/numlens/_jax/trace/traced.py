"""What tracing a call gives: a graph, and how the call's arguments and results map to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jax.tree_util import PyTreeDef
from numpy.typing import ArrayLike

from numlens._errors import Unsupported
from numlens._ir import Graph
from numlens._jax.invocation import Function
from numlens._jax.pytrees import KeyPath, flatten, is_data
from numlens._jax.trace.arguments import (
    ArgumentCopies,
    ArgumentPart,
    TracedArgument,
    call_with,
)


class StaticLeaf(NamedTuple):
    """A leaf that is no array, such as a function or a string."""

    value: object


class TreeTemplate(NamedTuple):
    """A pytree that the function made. An integer among the leaves is the place of an output."""

    structure: PyTreeDef
    leaves: list[int | StaticLeaf | ArgumentPart]


class ArgumentUpdate(NamedTuple):
    """The function stores ``value`` at ``part``."""

    part: ArgumentPart
    value: TreeTemplate


class OutputPath(NamedTuple):
    """Where an output is after the call: in the result, or in the object called ``owner``."""

    owner: str | None
    path: KeyPath


@dataclass
class Traced:
    """A graph, with all that is needed to write it as a function.

    The graph's outputs are the arrays of the result, and then those that were stored in place.
    A jaxpr has no ``function``: each input is a parameter, and the outputs are the result.
    """

    graph: Graph
    name: str
    title: str  # The first words of the docstring.
    notes: list[str] = field(default_factory=list)  # Further paragraphs of the docstring.
    transformed: bool = False  # Whether the title names a result, as "gradient of f" does.
    function: Function | None = None
    arguments: list[TracedArgument] = field(default_factory=list)
    result: PyTreeDef | None = None  # The structure of the whole result.
    returned: TreeTemplate | None = None  # The result, with an argument in it as one leaf.
    updates: list[ArgumentUpdate] = field(default_factory=list)
    outputs: list[OutputPath] = field(default_factory=list)
    # Pairs of parts of the arguments that are one NNX object.
    ties: list[tuple[ArgumentPart, ArgumentPart]] = field(default_factory=list)
    # Why no source can do what the function does, if none can. The graph can still be run.
    obstacle: str | None = None

    @property
    def is_pure(self) -> bool:
        """Whether the function changes nothing in place, and returns nothing but arrays."""
        leaves = self.returned.leaves if self.returned else []
        changes = self.updates or self.ties or self.obstacle
        return not changes and all(isinstance(leaf, int) for leaf in leaves)

    def leaves(self) -> list[ArrayLike]:
        """The values of the graph's inputs."""
        return [leaf for argument in self.arguments for _, leaf in argument.inputs()]

    def check_writable(self) -> None:
        """Raise ``Unsupported`` if source would leave out something that the function does."""
        if self.obstacle:
            raise Unsupported(f"cannot write {self.title} as source: {self.obstacle}")

    def outputs_of(self, function: Function, inputs: Sequence[ArrayLike]) -> list[ArrayLike]:
        """What an equivalent function gives for each output, on arguments that hold ``inputs``."""
        values = ArgumentCopies(self.arguments, inputs).values
        trees: dict[str | None, object] = {None: call_with(function, self.arguments, values)}
        trees.update(zip([argument.name for argument in self.arguments], values, strict=True))
        leaves = {owner: dict(flatten(tree)[0]) for owner, tree in trees.items()}
        return list(filter(is_data, (leaves[owner][path] for owner, path in self.outputs)))
