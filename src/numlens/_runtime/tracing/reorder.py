"""Imitating a GPU's atomic additions: the same sums, in another order."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from numlens._runtime.tracing.charges import Charges
from numlens._runtime.tracing.updates import updates_of
from numlens._runtime.watch.operators import Call, is_plain
from numlens._runtime.watch.watcher import Watcher

_PARTS = 3


class Reorderer:
    """Runs every suspect call in a fixed order, and those of ``target`` in a shuffled one."""

    def __init__(self, watcher: Watcher, target: tuple[str, int, int, str] | None) -> None:
        self.reordered = False
        self._target = target
        self._charges = Charges(watcher)
        self._generator = torch.Generator().manual_seed(0)

    def __call__(self, call: Call) -> Any:
        if not (charges := self._charges.of(call)):
            return call.run()
        targeted = any((*c.origin.stack.site[:3], c.name) == self._target for c in charges)
        with _no_races():
            return self._reordered(call) if targeted else call.run()

    def _reordered(self, call: Call) -> Any:
        first, kernel = call.args[0], call.operator.kernel
        if not is_plain(first) or not first.numel():
            return call.run()
        if (updates := updates_of(call)) is not None:
            self.reordered = True
            if updates.slots().numel() < 2:
                return call.run()
            return updates.run_shuffled(lambda size: self._shuffle(size, first))
        if kernel == "nll_loss2d_forward":
            self.reordered = True
            return self._shuffle_pixels(call)
        linear = "_backward" in kernel or kernel == "cumsum"
        if linear and first.is_floating_point() and not call.operator.written:
            self.reordered = True
            return self._in_parts(call)
        return call.run()

    def _shuffle(self, size: int, like: Tensor) -> Tensor:
        return torch.randperm(size, generator=self._generator).to(like.device)

    def _shuffle_pixels(self, call: Call) -> Any:
        scores, target = call["self"], call["target"]
        order = self._shuffle(scores.size(2) * scores.size(3), scores)
        moved = {
            name: tensor.flatten(-2)[..., order].reshape(tensor.shape)
            for name, tensor in (("self", scores), ("target", target))
        }
        return call.run_with(**moved)

    def _in_parts(self, call: Call) -> Any:
        """For a kernel that is linear in its first argument: sum random parts of that apart."""
        first, name = call.args[0], next(iter(call.operator.positions))
        lots = torch.randint(_PARTS, first.shape, generator=self._generator).to(first.device)
        results = [call.run_with(**{name: first.where(lots == n, 0)}) for n in range(_PARTS)]
        if isinstance(results[0], Tensor):
            return sum(results[1:], results[0])
        return tuple(
            None if head is None else sum(rest, head) for head, *rest in zip(*results, strict=True)
        )


@contextmanager
def _no_races() -> Iterator[None]:
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(mode or "warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
