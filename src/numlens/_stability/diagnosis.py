"""Running a traced function at its arguments, and finding the faults that reach its result."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax

from numlens._decompiler.read.function import Traced
from numlens._errors import NumlensError
from numlens._ir import Graph
from numlens._stability.blame.cause import Cause
from numlens._stability.blame.symptoms import Symptoms
from numlens._stability.blame.wording import describe
from numlens._stability.faults import Explanation, Fault
from numlens._stability.run.frames import start


@dataclass
class Diagnosis:
    """A run's faults, with what ``stabilize`` needs to repair them."""

    symptoms: Symptoms
    causes: list[Cause]
    faults: list[Fault]


class Examiner:
    """Diagnoses a traced function, and rewritten graphs of it. Use it inside ``undisturbed()``."""

    def __init__(self, traced: Traced, stem: str = "result") -> None:
        self.traced = traced
        self.leaves = traced.leaves()
        if any(isinstance(leaf, (jax.core.Tracer, jax.ShapeDtypeStruct)) for leaf in self.leaves):
            raise NumlensError(
                f"cannot run {traced.title}: an argument has no value. Pass actual arrays, and "
                "call numlens outside jit, grad and vmap."
            )
        tree = traced.result.unflatten(range(len(traced.graph.outputs)))
        self._outputs = _names(stem, tree)
        self._inputs = [
            name
            for argument in traced.arguments or ()
            for name, used in zip(
                _names(argument.name, argument.value), argument.traced, strict=True
            )
            if used
        ]

    def examine(self, graph: Graph | None = None, leaves: Sequence[Any] | None = None) -> Diagnosis:
        graph = graph or self.traced.graph
        try:
            frame = start(graph, self.leaves if leaves is None else leaves)
        except jax.errors.JaxRuntimeError as error:
            reason = str(error).strip().partition("\n")[0]
            raise NumlensError(f"cannot run {self.traced.title}: {reason}") from error
        symptoms = Symptoms(frame, self._outputs)
        causes = symptoms.causes()
        inputs = dict(zip(graph.inputs, self._inputs, strict=True))
        return Diagnosis(symptoms, causes, [describe(cause, inputs) for cause in causes])

    def explanation(self, faults: Sequence[Fault]) -> Explanation:
        return Explanation(title=self.traced.title, faults=tuple(faults))


def _names(stem: str, tree: Any) -> list[str]:
    """What the user would write for each leaf, such as ``params["w"]``."""
    return [stem + "".join(map(_key, path)) for path, _ in jax.tree.flatten_with_path(tree)[0]]


def _key(key: Any) -> str:
    if isinstance(key, jax.tree_util.DictKey) and isinstance(key.key, str):
        return f"[{json.dumps(key.key, ensure_ascii=False)}]"
    return str(key)
