"""Operators that send values to indexed slots: finding repeats, and running them shuffled."""

from collections.abc import Callable
from math import prod

import torch
from torch import Tensor

from numlens._torch.operators import DispatchedCall

_SAMPLE = 256  # Indices that are sorted first. If any index repeats, one of these usually does.


class Updates:
    """The updates that one call makes."""

    def __init__(self, call: DispatchedCall) -> None:
        self.call = call

    def values(self) -> Tensor | None:
        """What is written or added; None if it is ones."""
        raise NotImplementedError

    def slots(self) -> Tensor:
        """A number for each destination. Equal ones are the same slot only along the last axis."""
        raise NotImplementedError

    def count(self) -> int:
        """How many elements are sent."""
        return self.slots().numel()

    def overwrites(self) -> bool:
        """Whether a value replaces what its slot holds, and is not combined with it."""
        return False

    def read_back(self, result: Tensor) -> Tensor:
        """What ``result`` holds where each value was sent. Only for calls that overwrite."""
        raise NotImplementedError

    def run_shuffled(self, shuffle: Callable[[int], Tensor]) -> object:
        """Run the call with its updates in the order that ``shuffle(number)`` gives."""
        raise NotImplementedError

    def repeats(self) -> bool:
        """Whether two updates go to the same slot."""
        if (slots := self.slots()).numel() == 0:
            return False
        # An expanded index is the same all along a dimension of stride 0.
        slots = slots[tuple(0 if step == 0 else slice(None) for step in slots.stride()[:-1])]
        return _any_equal(slots[..., :_SAMPLE]) or (slots.size(-1) > _SAMPLE and _any_equal(slots))


class ScatterUpdates(Updates):
    """``scatter`` and its kin: an index for each element."""

    def values(self) -> Tensor:
        index, source = torch.atleast_1d(self.call["index"], self.call["src"])
        values: Tensor = source[tuple(map(slice, index.shape))]
        return values

    def slots(self) -> Tensor:
        slots: Tensor = torch.atleast_1d(self.call["index"]).movedim(self.call["dim"], -1)
        return slots

    def overwrites(self) -> bool:
        return self.call.operator.kernel == "scatter" and "reduce" not in self.call

    def read_back(self, result: Tensor) -> Tensor:
        return result.gather(self.call["dim"], self.call["index"])

    def run_shuffled(self, shuffle: Callable[[int], Tensor]) -> object:
        dim, index = self.call["dim"], self.call["index"]
        order = shuffle(index.size(dim))
        return self.call.run_with(
            index=index.index_select(dim, order), src=self.values().index_select(dim, order)
        )


class RowUpdates(Updates):
    """``index_add`` and its kin: an index for each slice along one dimension."""

    def values(self) -> Tensor:
        source: Tensor = self.call["source"]
        return source

    def slots(self) -> Tensor:
        slots: Tensor = self.call["index"].reshape(-1)
        return slots

    def overwrites(self) -> bool:
        return self.call.operator.kernel == "index_copy"

    def read_back(self, result: Tensor) -> Tensor:
        return result.index_select(self.call["dim"], self.slots())

    def run_shuffled(self, shuffle: Callable[[int], Tensor]) -> object:
        order = shuffle(len(self.slots()))
        source = self.values().index_select(self.call["dim"], order)
        return self.call.run_with(index=self.slots()[order], source=source)


class PutUpdates(Updates):
    """``put``: an index into the flattened tensor."""

    def values(self) -> Tensor:
        source: Tensor = self.call["source"].reshape(-1)
        return source

    def slots(self) -> Tensor:
        slots: Tensor = self.call["index"].reshape(-1) % max(self.call["self"].numel(), 1)
        return slots

    def overwrites(self) -> bool:
        return not self.call["accumulate"]

    def read_back(self, result: Tensor) -> Tensor:
        return result.take(self.slots())

    def run_shuffled(self, shuffle: Callable[[int], Tensor]) -> object:
        order = shuffle(self.count())
        return self.call.run_with(index=self.slots()[order], source=self.values()[order])


class SubscriptUpdates(Updates):
    """``x[indices] = values``, and the gradient of ``x[indices]``."""

    def values(self) -> Tensor:
        values: Tensor = self.call["values"]
        return values

    def slots(self) -> Tensor:
        target = self.call["self"]
        slots = torch.zeros((), dtype=torch.long, device=target.device)
        for dim, index in self._by_dimension().items():
            size = max(target.size(dim), 1)
            slots = slots * size + index.to(target.device) % size
        return slots.reshape(-1)

    def repeats(self) -> bool:
        indices = [index for index in self.call["indices"] if index is not None]
        return not all(map(_is_mask, indices)) and super().repeats()

    def count(self) -> int:
        indexed = self._by_dimension()
        others = [size for dim, size in enumerate(self.call["self"].shape) if dim not in indexed]
        return int(
            prod(others) * prod(torch.broadcast_shapes(*(i.shape for i in indexed.values())))
        )

    def overwrites(self) -> bool:
        return not self.call["accumulate"]

    def read_back(self, result: Tensor) -> Tensor:
        found: Tensor = torch.ops.aten.index(result, self.call["indices"])
        return found

    def run_shuffled(self, shuffle: Callable[[int], Tensor]) -> object:
        target = self.call["self"]
        numbered = torch.arange(target.numel(), device=target.device).view(target.shape)
        slots, values = torch.broadcast_tensors(self.read_back(numbered), self.values())
        order = shuffle(slots.numel())
        flat = target.flatten().clone()
        flat.index_put_(
            (slots.flatten()[order],), values.flatten().to(flat)[order], self.call["accumulate"]
        )
        result = target if "self" in self.call.operator.written else torch.empty_like(target)
        return result.copy_(flat.view(target.shape))

    def _by_dimension(self) -> dict[int, Tensor]:
        """The integer index for each indexed dimension. A mask stands for one or several."""
        spread: list[Tensor | None] = []
        for index in self.call["indices"]:
            is_mask = index is not None and _is_mask(index)
            spread.extend(index.nonzero().unbind(1) if is_mask else [index])
        return {dim: index for dim, index in enumerate(spread) if index is not None}


class UnpoolUpdates(Updates):
    """``max_unpool``: an index into each plane of the result."""

    def values(self) -> Tensor:
        return self._planes(self.call["self"])

    def slots(self) -> Tensor:
        return self._planes(self.call["indices"])

    def overwrites(self) -> bool:
        return True

    def read_back(self, result: Tensor) -> Tensor:
        return self._planes(result).gather(-1, self.slots())

    def run_shuffled(self, shuffle: Callable[[int], Tensor]) -> object:
        order, shape = shuffle(self.slots().size(-1)), self.call["self"].shape
        values, slots = (part[..., order].reshape(shape) for part in (self.values(), self.slots()))
        return self.call.run_with(self=values, indices=slots)

    def _planes(self, tensor: Tensor) -> Tensor:
        return tensor.flatten(-len(self.call["output_size"]))


class BincountUpdates(Updates):
    """``bincount``: each element is the index of a bin."""

    def values(self) -> Tensor | None:
        weights: Tensor | None = self.call["weights"]
        return weights

    def slots(self) -> Tensor:
        slots: Tensor = self.call["self"]
        return slots

    def run_shuffled(self, shuffle: Callable[[int], Tensor]) -> object:
        order, weights = shuffle(self.count()), self.values()
        weights = None if weights is None else weights[order]
        return self.call.run_with(self=self.slots()[order], weights=weights)


class EmbeddingUpdates(Updates):
    """An embedding's gradient: an index for each row of the table."""

    def values(self) -> Tensor:
        gradient: Tensor = self.call["grad_output"]
        return gradient

    def slots(self) -> Tensor:
        rows: Tensor = self.call["indices"].reshape(-1)
        return rows[rows != self.call["padding_idx"]]

    def run_shuffled(self, shuffle: Callable[[int], Tensor]) -> object:
        rows = self.call["indices"].reshape(-1)
        order = shuffle(len(rows))
        gradient = self.values().reshape(len(rows), -1)[order]
        return self.call.run_with(grad_output=gradient, indices=rows[order])


_BY_KERNEL: dict[str, type[Updates]] = {
    **dict.fromkeys(["scatter", "scatter_add", "scatter_reduce"], ScatterUpdates),
    **dict.fromkeys(["index_add", "index_copy", "index_reduce"], RowUpdates),
    **dict.fromkeys(["max_unpool2d", "max_unpool3d"], UnpoolUpdates),
    "put": PutUpdates,
    "index_put": SubscriptUpdates,
    "bincount": BincountUpdates,
    "embedding_dense_backward": EmbeddingUpdates,
}


def updates_of(call: DispatchedCall) -> Updates | None:
    """The call's updates, if its operator is one that sends values to indexed slots."""
    kind = _BY_KERNEL.get(call.operator.kernel)
    return kind(call) if kind else None


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _any_equal(slots: Tensor) -> bool:
    """Whether two numbers along the last dimension are equal."""
    ordered = slots.sort(-1).values
    return bool((ordered[..., 1:] == ordered[..., :-1]).any())
