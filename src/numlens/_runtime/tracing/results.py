"""A script's results: the values that leave PyTorch, to be printed, saved or used in Python."""

import functools
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from numlens._runtime.watch.operators import Call, is_plain, tensors
from numlens._runtime.watch.watcher import Observer

# item(), float() and formatting reach the dispatcher; these do not. torch.save pickles.
_EXITS = ("tolist", "numpy", "__repr__", "__reduce_ex__")
_KEPT = 1 << 16  # Elements of each result, evenly spaced.


class _Results:
    def __init__(self, file: BinaryIO, observer: Observer) -> None:
        self._file = file
        self._observer = observer
        self._owner = (os.getpid(), threading.get_ident())
        self._floats = 0
        self._latest: torch.Tensor | None = None

    def __call__(self, call: Call) -> Any:
        result = self._observer(call)
        if call.operator.name == "_local_scalar_dense":
            # PyTorch reads numbers for itself too, such as Adam's step.
            if call.origin().stack.via in ("", "__format__"):
                self.add(call.args[0])
        elif not self._floats and not call.operator.is_view:
            floats = (t for t in tensors([result]) if t.is_floating_point() and is_plain(t))
            self._latest = next(floats, self._latest)
        return result

    def add(self, tensor: torch.Tensor) -> None:
        if self._owner != (os.getpid(), threading.get_ident()) or not is_plain(tensor):
            return
        flat = tensor.detach().reshape(-1)
        flat = flat[:: len(flat) // _KEPT + 1]
        flat = torch.view_as_real(flat.resolve_conj()) if flat.is_complex() else flat
        sample = flat.to("cpu", torch.float64, copy=True).contiguous()
        self._file.write(pickle.dumps(np.from_dlpack(sample).copy()))
        self._floats += tensor.is_floating_point() or tensor.is_complex()

    def close(self) -> None:
        """If no value left PyTorch, the last one computed stands for the result."""
        if not self._floats and self._latest is not None:
            self.add(self._latest)

    def exit_through(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def leaving(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            result = method(tensor, *args, **kwargs)
            if type(tensor) in (torch.Tensor, torch.nn.Parameter):
                self.add(tensor)
            return result

        return leaving


@contextmanager
def capturing(path: Path, observer: Observer) -> Iterator[Observer]:
    """Write each result to ``path``. Gives the observer to watch with, in place of ``observer``."""
    with open(path, "wb", buffering=0) as file, ExitStack() as stack:
        results = _Results(file, observer)
        for name in _EXITS:
            method = getattr(torch.Tensor, name)
            stack.callback(setattr, torch.Tensor, name, method)
            setattr(torch.Tensor, name, results.exit_through(method))
        yield results
        results.close()
