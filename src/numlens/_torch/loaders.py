"""Noticing that a program begins a pass over a DataLoader."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from torch.utils.data import DataLoader

from numlens._patching import replaced

Loader = DataLoader[object]


def noticing_loaders(listener: Callable[[Loader], None]) -> AbstractContextManager[None]:
    """Give ``listener`` each loader that the block iterates, before it draws anything."""

    def iterate(original: Callable[..., object], loader: Loader) -> object:
        listener(loader)
        return original(loader)

    return replaced(DataLoader, "__iter__", iterate)


def is_unordered(loader: Loader) -> bool:
    """Whether it yields its batches in the order in which its workers finish them."""
    return getattr(loader, "num_workers", 0) > 1 and not getattr(loader, "in_order", True)
