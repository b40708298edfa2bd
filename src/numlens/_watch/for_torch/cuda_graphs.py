"""Training steps that were captured in a CUDA graph, and are made each time that it is replayed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from weakref import WeakKeyDictionary

from torch.cuda import CUDAGraph
from torch.optim import Optimizer

from numlens._patching import replaced
from numlens._torch import internals
from numlens._torch.watcher import Watcher, patch_when_imported


class CudaGraphs:
    """After each replay, gives ``on_replay`` the optimizers whose updates that graph holds."""

    def __init__(self, watcher: Watcher, on_replay: Callable[[Sequence[Optimizer]], None]) -> None:
        self._watcher, self._on_replay = watcher, on_replay
        self._being_captured: list[Optimizer] = []
        self._optimizers: WeakKeyDictionary[CUDAGraph, list[Optimizer]] = WeakKeyDictionary()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(replaced(CUDAGraph, "capture_end", self._end_capture))
            stack.enter_context(replaced(CUDAGraph, "replay", self._replay))
            # Inductor raises if anything else keeps a tensor of its graphs, as the tape would.
            patch = partial(internals.running_cuda_graphs, self._watcher.run_unobserved)
            patch_when_imported(stack, internals.INDUCTOR_CUDA_GRAPHS, patch)
            yield

    def saw_update(self, optimizer: Optimizer) -> None:
        """Note that the graph which is being captured holds an update."""
        self._being_captured.append(optimizer)

    def _end_capture(self, method: Callable[..., object], graph: CUDAGraph, /) -> object:
        self._optimizers[graph], self._being_captured = self._being_captured, []
        return method(graph)

    def _replay(self, method: Callable[..., object], graph: CUDAGraph, /) -> object:
        result = method(graph)
        self._on_replay(self._optimizers.get(graph, ()))
        return result
