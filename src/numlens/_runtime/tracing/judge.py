"""Whether one call, with its real arguments and settings, would vary."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import torch

from numlens._runtime.tracing.harmless import EXACT, why_harmless
from numlens._runtime.tracing.suspects import Suspect
from numlens._runtime.tracing.updates import updates_of
from numlens._runtime.watch.operators import Call, tensors

_GRAIN = 32768  # Below this many elements, PyTorch's CPU kernels keep to one thread.
_FEW_ROWS = 3072  # Up to this many indices, an embedding's gradient is summed in order.


class Risk(IntEnum):
    DORMANT = 1  # It would race on a CPU, given more data or more threads.
    POSSIBLE = 2
    CERTAIN = 3


class Verdict(NamedTuple):
    risk: Risk
    reason: str = ""


def judge(suspect: Suspect, call: Call, result: Any) -> Verdict | None:
    """The verdict on a call that has run, or None if it is safe."""
    operation, behaviour = suspect
    first = next(tensors([*call.args, *call.kwargs.values()]))
    if first.is_meta or (first.is_cuda and "cuda" not in operation.devices) or _cured(suspect):
        return None
    if not all(_NEEDS[need](call, result) for need in behaviour.needs if need in _NEEDS):
        return None
    reason = why_harmless(call, result)
    if reason and behaviour.mode == "raises":
        return Verdict(Risk.POSSIBLE, f"in this run {reason}, but deterministic mode refuses it")
    if reason and not (reason == EXACT and call.backward):
        return None
    if "threads" in behaviour.needs and not _threaded(call):
        return None if reason else Verdict(Risk.DORMANT)
    if reason:  # Such gradients come from a stand-in loss, such as a plain sum.
        return Verdict(Risk.POSSIBLE, f"in this run {reason}; with other gradients they are not")
    if "kernel" in behaviour.needs:
        return Verdict(Risk.POSSIBLE, "it depends on the kernel that PyTorch picks on the GPU")
    return Verdict(Risk.CERTAIN)


def fused_attention_allowed(dtype: torch.dtype) -> bool:
    """Whether CUDA could pick a fused kernel, under the present settings."""
    cuda: Any = torch.backends.cuda
    names = ("flash_sdp_enabled", "mem_efficient_sdp_enabled", "cudnn_sdp_enabled")
    return dtype != torch.float64 and any(getattr(cuda, name, bool)() for name in names)


def _cured(suspect: Suspect) -> bool:
    if suspect.behaviour.mode != "fixed" or not torch.are_deterministic_algorithms_enabled():
        return False
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    return not (warns and suspect.operation.warn_only_varies)


def _threaded(call: Call) -> bool:
    updates = updates_of(call)
    return torch.get_num_threads() > 1 and (updates is None or updates.count() >= _GRAIN)


def _floating(call: Call, result: Any) -> bool:
    return any(tensor.is_floating_point() or tensor.is_complex() for tensor in tensors([result]))


def _whole_scan(call: Call, result: Any) -> bool:
    return bool(result.dim() > 0 and result.numel() == result.size(call["dim"]))


def _kernel_possible(call: Call, result: Any) -> bool:
    kernel = call.operator.kernel
    if kernel.startswith("convolution"):
        # cuDNN's forward algorithms all repeat. A transposed convolution runs a backward one.
        backward = kernel == "convolution_backward" or call["transposed"]
        return bool(backward and torch.backends.cudnn.enabled) and not (
            torch.backends.cudnn.deterministic
        )
    if kernel == "embedding_dense_backward":
        return bool(call["indices"].numel() > _FEW_ROWS or call["scale_grad_by_freq"])
    if kernel.endswith("for_cpu_backward"):
        return bool(call["query"].dtype != torch.float64)
    return True


# What the catalog may ask of the data. Repeats, ties and differing values are in harmless.py, and
# the rest is settled by which kernel runs.
_NEEDS: dict[str, Callable[[Call, Any], bool]] = {
    "float": _floating,
    "float32": lambda call, result: bool(result.dtype == torch.float32),
    "one-dimensional": _whole_scan,
    "sparse": lambda call, result: any(t.layout is not torch.strided for t in tensors(call.args)),
    "quantized": lambda call, result: bool(call.args[0].is_quantized),
    "kernel": _kernel_possible,
}
