"""Finding the tensors in a batch or an output, and sketching each only once."""

import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from numlens._compare.sketches import NOTHING, Sketch, sketch_of, together
from numlens._torch import digests, internals
from numlens._torch.operators import dispatches_itself, is_plain

_DEPTH = 5  # Levels of containers and attributes: enough for a batch of graphs in a dictionary.
_SKETCHES_KEPT = 1 << 13
_AS_NUMPY = {torch.float32: np.float32, torch.float64: np.float64, torch.int64: np.int64}
_HOLD_NO_DATA = (torch.nn.Module, str, bytes, int, float, type)


def tensors_in(value: object, path: str = "", depth: int = _DEPTH) -> Iterator[tuple[str, Tensor]]:
    """Each tensor, after the keys that lead to it."""
    if isinstance(value, Tensor):
        yield path, value
    elif depth and not isinstance(value, _HOLD_NO_DATA):
        if isinstance(value, (list, tuple)):
            is_of_numbers = len(value) > 0 and isinstance(value[0], (int, float, str))
            parts = {} if is_of_numbers and len(value) > 100 else dict(enumerate(value))
        else:
            parts = dict(value) if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for key, part in parts.items():
            name = key if isinstance(key, (str, int)) else type(key).__name__
            yield from tensors_in(part, f"{path}.{name}" if path else str(name), depth - 1)


class Sketcher:
    def __init__(self) -> None:
        self.unread: dict[str, None] = {}
        """The kinds of tensor whose values could not be read."""
        self._known: dict[int, tuple[weakref.ref[Tensor], int | None, Sketch]] = {}
        # Weights, buffers and inputs recur unchanged, and a digest costs less than a sketch.
        self._by_digest: dict[int, Sketch] = {}

    def forget(self) -> None:
        self._known.clear()

    def remembered(self, tensor: Tensor) -> Sketch:
        """For what passes from one module to the next, unless it has changed on the way."""
        version, known = internals.version_of(tensor), self._known.get(id(tensor))
        if known is None or known[0]() is not tensor or version is None or known[1] != version:
            known = self._known[id(tensor)] = (weakref.ref(tensor), version, self.of(tensor))
        return known[2]

    def of(self, tensor: Tensor) -> Sketch:
        if inner := internals.inner_tensors(tensor):
            return together(map(self.of, inner))
        with suppress(RuntimeError, ValueError), internals.without_overrides():
            if not dispatches_itself(type(tensor)) and digests.is_readable(tensor):
                return self._sketched(tensor.detach())
        self.unread[type(tensor).__name__] = None
        return NOTHING

    def _sketched(self, tensor: Tensor) -> Sketch:
        if not is_plain(tensor):
            parts = digests.parts_of(tensor)
            return together(self._sketched(part) for part in parts if isinstance(part, Tensor))
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor.resolve_conj())
        tensor = tensor.cpu().resolve_neg().contiguous()
        digest = digests.of_bytes(digests.raw_bytes(tensor), digests.of_text(str(tensor.dtype)))
        if (sketch := self._by_digest.get(digest)) is None:
            if tensor.dtype not in _AS_NUMPY:
                tensor = tensor.float() if tensor.is_floating_point() else tensor.long()
            values = np.frombuffer(digests.raw_bytes(tensor), _AS_NUMPY[tensor.dtype])
            if len(self._by_digest) == _SKETCHES_KEPT:
                self._by_digest.clear()
            sketch = self._by_digest[digest] = sketch_of(values, digest)
        return sketch
