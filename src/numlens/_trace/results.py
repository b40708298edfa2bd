"""A script's results: the values that leave PyTorch, to be printed, saved or used in Python."""

import functools
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import torch

from numlens._launch.jobs import writing_temporary_files
from numlens._torch.operators import READING_METHODS, DispatchedCall, is_plain, tensors
from numlens._torch.watcher import Observer, Watcher

_KEPT = 1 << 16  # Evenly spaced elements of each result, so that the file stays small.


class _ResultCapture:
    """An observer around another. It appends each result to ``path`` as a pickled array."""

    def __init__(self, path: Path, watcher: Watcher, observer: Observer) -> None:
        self._path = path
        self._watcher = watcher
        self._observer = observer
        self._thread = (os.getpid(), threading.get_ident())
        self._has_floats = False
        self._latest: torch.Tensor | None = None

    def __call__(self, call: DispatchedCall) -> object:
        result = self._observer(call)
        if call.operator.name == "_local_scalar_dense":
            # PyTorch reads numbers for itself too, such as Adam's step.
            if call.origin().stack.via in ("", "__format__"):
                self._add(call.args[0])
        elif not self._has_floats and not call.operator.is_view:
            floats = (t for t in tensors([result]) if t.is_floating_point() and is_plain(t))
            self._latest = next(floats, self._latest)
        return result

    def close(self) -> None:
        """If no value left PyTorch, the last one computed stands for the result."""
        if not self._has_floats and self._latest is not None:
            self._add(self._latest)

    def capturing(self, method: Callable[..., object]) -> Callable[..., object]:
        """A method of ``Tensor`` that also adds its tensor to the results."""

        @functools.wraps(method)
        def wrapper(tensor: torch.Tensor, *args: object, **kwargs: object) -> object:
            result = method(tensor, *args, **kwargs)
            if type(tensor) in (torch.Tensor, torch.nn.Parameter):
                with self._watcher.guarded():
                    self._add(tensor)
            return result

        return wrapper

    def _add(self, tensor: torch.Tensor) -> None:
        if self._thread != (os.getpid(), threading.get_ident()) or not is_plain(tensor):
            return
        flat = tensor.detach().reshape(-1)
        flat = flat[:: len(flat) // _KEPT + 1]
        flat = torch.view_as_real(flat.resolve_conj()) if flat.is_complex() else flat
        sample = flat.to("cpu", torch.float64, copy=True).contiguous()
        with writing_temporary_files(), open(self._path, "ab") as file:
            pickle.dump(np.from_dlpack(sample).copy(), file)
        self._has_floats |= tensor.is_floating_point() or tensor.is_complex()


@contextmanager
def capturing_results(path: Path, watcher: Watcher, observer: Observer) -> Iterator[None]:
    """Watch the block with ``observer``, and write each of its results to ``path``."""
    capture = _ResultCapture(path, watcher, observer)
    with ExitStack() as stack:
        for name in READING_METHODS:
            method = getattr(torch.Tensor, name)
            stack.callback(setattr, torch.Tensor, name, method)
            setattr(torch.Tensor, name, capture.capturing(method))
        with watcher.watching(capture):
            yield
    capture.close()
