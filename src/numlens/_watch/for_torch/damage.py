"""What a NaN or an infinity has spoilt in a PyTorch program, and the faults that go with it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import isfinite
from typing import NamedTuple

import torch

from numlens._explain.divergence import divergence_in
from numlens._explain.faults import RANGE_FAULTS, Fault, FaultKind
from numlens._explain.number_text import index_text
from numlens._phrases import few
from numlens._source import Location
from numlens._torch.operators import is_plain, tensors
from numlens._torch.sites import NOWHERE, StackLocator
from numlens._watch.for_torch.follower import Follower
from numlens._watch.for_torch.labels import Birth, Label, first_of, number_at
from numlens._watch.for_torch.modules import Modules
from numlens._watch.for_torch.wording import absolute, describe
from numlens._watch.history import History
from numlens._watch.places import at_learning_rate, located

_MOST_FAULTS = 3
_WEIGHTS = "the weights, for all later steps"


class Sighting(NamedTuple):
    """A bad element of the tensor called ``name``, as it was seen in some step."""

    labels: tuple[Label, ...]
    name: str
    element: tuple[int, ...]
    value: float
    step: int


class Damage:
    """Collects what is spoilt. Use it while the follower is paused."""

    def __init__(self, follower: Follower, locator: StackLocator, folder: str) -> None:
        self.has_optimizer = False
        self._labels, self._locator, self._folder = follower.labels, locator, folder
        self._modules, self._next_refresh = Modules(), 0
        self._tape, self._named_at = follower.tape, -1
        self._history = History()
        self._update_site: Location | None = None
        self._faults: dict[Label, Fault] = {}  # By the label of the root.
        self._spoilt: dict[str, list[str]] = {}  # What is spoilt, and the names of its tensors.

    @property
    def is_found(self) -> bool:
        return bool(self._faults)

    @property
    def is_received(self) -> bool:
        return all(label.source is Birth.RECEIVED for label in self._faults)

    def sighting(
        self, tensor: torch.Tensor, name: str, step: int, masks: bool = False
    ) -> Sighting | None:
        """None if the tensor is finite or, without ``masks``, holds only masks."""
        tensor = tensor.detach()
        parts = [part for part in self._labels.parts_of(tensor) if masks or not part[0].is_mask]
        if not parts:
            return None
        parts.sort(key=lambda part: part[0].root.record.number if part[0].root.record else 0)
        element = first_of(parts[0][1])
        labels = tuple(label for label, _ in parts)
        return Sighting(labels, name, element, number_at(tensor, element), step)

    def add(self, sighting: Sighting, what: str, is_named: bool = False) -> None:
        """Note that ``what`` is spoilt. The cause is found now, before more is overwritten."""
        self._spoilt.setdefault(what, []).extend([sighting.name] if is_named else [])
        for label in sighting.labels:
            if label.root not in self._faults and len(self._faults) < _MOST_FAULTS:
                self._faults[label.root] = self.fault_of(sighting._replace(labels=(label,)))

    def fault_of(self, sighting: Sighting) -> Fault:
        """The fault behind a sighting's first label."""
        fault = describe(sighting.labels[0], self._folder, self._name_of_storage)
        source = sighting.labels[0].source
        if source is Birth.UPDATE or (source is Birth.IN_GRAPH and fault.path is None):
            fault = located(fault, self._update_site)
        output = sighting.name + index_text(sighting.element)
        return replace(fault, output=output, value=sighting.value, step=sighting.step)

    def look_at_update(
        self, optimizer: torch.optim.Optimizer, step: int, scale: Callable[[], float] | None
    ) -> None:
        """Check what an optimizer's step has left. ``scale`` gives a ``GradScaler``'s."""
        weights = weights_of(optimizer)
        site = self._locator.stack(sys._getframe()).site
        self._update_site = None if site == NOWHERE else absolute(site, self._folder)
        if scale is not None and self._labels.any_computed():
            self._look_at_gradients(weights, step, scale)
        self.look_at_weights(weights, step)
        if not self._labels.any_computed():
            return
        for weight in weights if _WEIGHTS not in self._spoilt else ():
            for tensor in tensors(optimizer.state.get(weight, {}).values()):
                if self._is_marked(tensor):
                    self._note(tensor, weight, step, "the optimizer's state", "the state for {}")
        self._labels.clear_finite()

    def look_at_weights(self, weights: Sequence[torch.Tensor], step: int) -> None:
        """Check some weights, and all modules, at the end of a step."""
        for weight in self.note_sizes(weights, step + 1):
            if self.has_optimizer and self._labels.marks_of(weight) is None:
                self._label_unobserved_update(weight)
            self._note(weight, weight, step, _WEIGHTS)
        self.look_at_state(step)

    def _label_unobserved_update(self, weight: torch.Tensor) -> None:
        if weight.grad is not None and (parts := self._labels.parts_of(weight.grad)):
            self._labels.mark(weight, [(parts[0][0], None)], computed=True)
        else:
            self._labels.adopt(weight, Birth.UPDATE)

    def note_sizes(self, weights: Sequence[torch.Tensor], step: int) -> list[torch.Tensor]:
        """Add to the history the weights with which a step begins. Gives those not finite."""
        sizes = list(map(_largest, weights))
        self._history.add(step, max(filter(isfinite, sizes), default=0))
        return [weight for weight, size in zip(weights, sizes, strict=True) if not isfinite(size)]

    def _look_at_gradients(
        self, weights: list[torch.Tensor], step: int, scale: Callable[[], float]
    ) -> None:
        """A scaler overflows gradients by design. A lower scale cures that, and nothing else."""
        for weight in weights:
            if weight.grad is None or not self._is_marked(weight.grad):
                continue
            if (sighting := self.sighting(weight.grad, "", step)) is None:
                continue
            is_by_design = not self.is_found and scale() > 1
            if not is_by_design or self.fault_of(sighting).kind != FaultKind.OVERFLOW:
                name = f"the gradient of {self._name_of(weight)}"
                self.add(sighting._replace(name=name), "this step, which GradScaler skips")
            return

    def look_at_state(self, step: int, at_once: bool = False) -> None:
        """Check the parameters and buffers of all modules."""
        if not self._labels.any_computed():
            return
        if at_once or self.is_found and self._named_at < 0 or step >= self._next_refresh:
            self._modules.refresh()
            self._next_refresh = 2 * step + 1
        for name, tensor, is_parameter in self._modules.tensors():
            if self._is_marked(tensor) and (sighting := self.sighting(tensor, name, step)):
                self.add(
                    sighting, _WEIGHTS if is_parameter else "buffers, for all later steps", True
                )

    def _is_marked(self, tensor: torch.Tensor) -> bool:
        """Whether its storage has a label that arithmetic put there."""
        marks = self._labels.marks_of(tensor)
        return marks is not None and marks.is_computed

    def _note(
        self, tensor: torch.Tensor, weight: torch.Tensor, step: int, what: str, form: str = "{}"
    ) -> None:
        if sighting := self.sighting(tensor, "", step):
            self.add(sighting._replace(name=form.format(self._name_of(weight))), what, True)

    def _name_of(self, weight: torch.Tensor) -> str:
        return self._name_of_storage(id(weight.untyped_storage())) or "a weight"

    def _name_of_storage(self, storage: int) -> str | None:
        if self._named_at != self._tape.count:
            self._named_at = self._tape.count
            self._modules.refresh()
        tensors = (each for each in self._modules.tensors() if is_plain(each.tensor))
        return next((x.name for x in tensors if id(x.tensor.untyped_storage()) == storage), None)

    def faults(self) -> list[Fault]:
        """The faults, root cause first, each with all that is spoilt."""
        spoilt = [
            f"{what}: {few(names)}" if names else what for what, names in self._spoilt.items()
        ]
        if self.has_optimizer and _WEIGHTS not in self._spoilt:
            spoilt.append("the weights are still finite")
        places: dict[object, Fault] = {}
        for fault in self._faults.values():
            places.setdefault((fault.path, fault.line), replace(fault, spoilt=tuple(spoilt)))
        first, *others = places.values()
        # Unseen code passes on a NaN that it is given, so only its first counts.
        others = [fault for fault in others if fault.kind != FaultKind.UNSEEN]
        divergence = divergence_in(self._history.until(first.step or 0), "the weights")
        if divergence is None or first.kind == FaultKind.INPUT:
            return [first, *others]
        diverged = at_learning_rate(divergence.fault(first, trains=True), self._update_site)
        diverged = replace(diverged, spoilt=(_WEIGHTS,))
        return [diverged] if first.kind in RANGE_FAULTS else [diverged, first, *others]


def weights_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    return [x for x in weights if not torch.nn.parameter.is_lazy(x) and is_plain(x)]


def leaves_of(loss: torch.Tensor) -> list[torch.Tensor]:
    """The tensors to which a loss's backward pass gives gradients."""
    nodes = [loss.grad_fn] if loss.grad_fn else []
    seen = set(nodes)
    for node in nodes:
        new = {earlier for earlier, _ in node.next_functions if earlier} - seen
        seen |= new
        nodes += new
    leaves = (getattr(node, "variable", None) for node in nodes)
    return [leaf for leaf in leaves if leaf is not None and is_plain(leaf)]


def _largest(weight: torch.Tensor) -> float:
    if not weight.numel() or not weight.is_floating_point():
        return 0.0
    low, high = torch.aminmax(weight.detach())
    return max(high.item(), -low.item())
