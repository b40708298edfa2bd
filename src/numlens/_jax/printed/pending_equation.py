"""An equation on its way to being an operation, and what the text lost."""

from dataclasses import dataclass, field
from typing import Any

from numlens._ir import Atom, Graph, Value

# What printing loses. Each is said once, in this order, in the decompiled function's docstring.
LOSSES = {
    "types": "The text has no types, so its inputs are taken to be {inputs}.",
    "constants": "The text leaves out the data of {constants}, so {parameters}.",
    "rules": (
        "The text leaves out custom derivative rules. A function that prints exactly as one of "
        "JAX's own has JAX's rule, and any other raises when it is differentiated."
    ),
    "random": (
        "The text does not record jax_threefry_partitionable, which changes random values. "
        "It was False by default before JAX 0.5.0, and is True since."
    ),
    "callbacks": "The text leaves out the functions of its host callbacks.",
    "messages": "The text leaves out the messages of its checks.",
    "policy": "The text leaves out a remat policy, which changes memory use but no value.",
    "accuracy": "The text leaves out a requested accuracy, so the default is used.",
    "devices": "The text does not fully say on which devices values live, so that is left to JAX.",
    "strides": "The text leaves out the strides of slices of a Ref. They are taken to be 1.",
    "homonym": "The text uses inf or nan as a variable. Each such operand is taken to mean it.",
    "more": "The text holds more than one jaxpr. This is the first.",
}


@dataclass
class PendingEquation:
    """An equation whose words are read, but whose form may still be that of an old JAX."""

    primitive: str
    params: dict[str, Any]
    inputs: list[Atom]
    outputs: list[Value]
    losses: set[str] = field(default_factory=set)
    has_guessed_types: bool = False  # Whether its results have no printed type, and none by a rule.

    def become_call(self, graph: Graph) -> None:
        """Stand for ``graph``, which the simplifier then puts in this place."""
        self.primitive, self.params = "closed_call", {"graph": graph}

    def become_identity(self) -> None:
        values = [Value(atom.type) for atom in self.inputs]
        self.become_call(Graph(values, [], list(values)))

    def drop(self, *keys: str) -> None:
        for key in keys:
            self.params.pop(key, None)
