"""Imitating a GPU's atomic additions: the same sums, in another order."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

import torch
from torch import Tensor

from numlens._torch.catalog_match import CatalogMatcher, Match
from numlens._torch.operators import DispatchedCall, is_plain, tensors
from numlens._torch.updates import updates_of
from numlens._torch.watcher import Watcher
from numlens._trace.target import ReorderTarget

_PARTS = 3  # The fewest terms whose sum depends on their order.


class Reorderer:
    """An observer that runs the calls of ``target`` shuffled, and all others in a fixed order."""

    def __init__(self, watcher: Watcher, target: ReorderTarget | None) -> None:
        self.reordered = False
        self._target = target
        self._matcher = CatalogMatcher(watcher.locator)
        self._generator = torch.Generator().manual_seed(0)

    def __call__(self, call: DispatchedCall) -> object:
        if not (matches := self._matcher.of(call)):
            return call.run()
        targeted = any(_target_of(match) == self._target for match in matches)
        with _deterministic_mode():
            return self._reordered(call) if targeted else call.run()

    def _reordered(self, call: DispatchedCall) -> object:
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

    def _shuffle_pixels(self, call: DispatchedCall) -> object:
        """Run a loss over images with the pixels in another order."""
        scores, target = call["self"], call["target"]
        order = self._shuffle(scores.size(2) * scores.size(3), scores)
        moved = {
            name: tensor.flatten(-2)[..., order].reshape(tensor.shape)
            for name, tensor in (("self", scores), ("target", target))
        }
        return call.run_with(**moved)

    def _in_parts(self, call: DispatchedCall) -> object:
        """Run a kernel that is linear in its first argument on random parts of that, and add up."""
        first, name = call.args[0], next(iter(call.operator.positions))
        part_of = torch.randint(_PARTS, first.shape, generator=self._generator).to(first.device)
        results = [call.run_with(**{name: first.where(part_of == n, 0)}) for n in range(_PARTS)]
        return _added(results)


def _target_of(match: Match) -> ReorderTarget:
    site = match.origin.stack.site
    return ReorderTarget(site.path, site.line, site.column, match.name)


def _added(results: Sequence[object]) -> object:
    """The sum of several results of one operator, each a tensor, None, or a tuple of those."""
    if isinstance(results[0], tuple):
        parts = [result for result in results if isinstance(result, tuple)]
        return tuple(_added(outputs) for outputs in zip(*parts, strict=True))
    terms = list(tensors(results))
    return reduce(torch.add, terms) if terms else None


@contextmanager
def _deterministic_mode() -> Iterator[None]:
    """Turn the mode on for the block, without having it raise where the script would not."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(mode or "warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
