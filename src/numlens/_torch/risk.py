"""Whether one call, with its real arguments and settings, would vary."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from numlens._torch import internals
from numlens._torch.catalog_match import ActiveEntry
from numlens._torch.harmless import Harmless, why_harmless
from numlens._torch.operators import DispatchedCall, tensors
from numlens._torch.updates import updates_of

GRAIN = 32768
"""Below this many elements, PyTorch's CPU kernels keep to one thread."""
_FEW_ROWS = 3072  # Up to this many indices, CUDA sums an embedding's gradient in order.
_SHORT_SCAN = 4096  # A scan of this length repeated on a GPU, whose blocks take thousands each.


class Risk(IntEnum):
    DORMANT = 1  # It would race on a CPU, given more data or more threads.
    POSSIBLE = 2
    CERTAIN = 3


class RiskAssessment(NamedTuple):
    risk: Risk
    reason: str = ""
    """Why it is only possible."""


def assess(active: ActiveEntry, call: DispatchedCall, result: object) -> RiskAssessment | None:
    """The risk that a call that has run varies as the entry says, or None if it cannot."""
    entry, behaviour = active
    first = next(tensors([*call.args, *call.kwargs.values()]))
    if first.is_meta or (first.is_cuda and "cuda" not in entry.devices) or _fixed_by_mode(active):
        return None
    outputs = list(tensors([result]))
    if not all(_NEEDS[need](call, outputs) for need in behaviour.needs if need in _NEEDS):
        return None
    harmless = why_harmless(call, outputs)
    if harmless and behaviour.mode == "raises":
        reason = f"in this run {harmless.value}, but deterministic mode refuses it"
        return RiskAssessment(Risk.POSSIBLE, reason)
    if harmless and not (harmless is Harmless.EXACT and call.backward):
        return None
    if "threads" in behaviour.needs and not _is_threaded(call):
        return None if harmless else RiskAssessment(Risk.DORMANT)
    if harmless:  # Exact gradients come from a stand-in loss, such as a plain sum.
        reason = f"in this run {harmless.value}; with other gradients they are not"
        return RiskAssessment(Risk.POSSIBLE, reason)
    if "kernel" in behaviour.needs:
        reason = "it depends on the kernel that PyTorch picks on the GPU"
        return RiskAssessment(Risk.POSSIBLE, reason)
    return RiskAssessment(Risk.CERTAIN)


def _fixed_by_mode(active: ActiveEntry) -> bool:
    """Whether deterministic mode is on, and makes the operation repeat."""
    if active.behaviour.mode != "fixed" or not torch.are_deterministic_algorithms_enabled():
        return False
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    return not (warns and active.entry.warn_only_varies)


def _is_threaded(call: DispatchedCall) -> bool:
    updates = updates_of(call)
    return torch.get_num_threads() > 1 and (updates is None or updates.count() >= GRAIN)


def _scans_whole_tensor(call: DispatchedCall, outputs: list[Tensor]) -> bool:
    return outputs[0].dim() > 0 and outputs[0].numel() == outputs[0].size(call["dim"])


def _varying_kernel_possible(call: DispatchedCall, outputs: list[Tensor]) -> bool:
    """Whether CUDA could pick the kernel that varies, for these arguments and settings."""
    kernel, cudnn = call.operator.kernel, torch.backends.cudnn
    if kernel.startswith("convolution"):
        # cuDNN's forward algorithms all repeat. A transposed convolution runs a backward one.
        backward = kernel == "convolution_backward" or call["transposed"]
        return bool(backward and cudnn.enabled and not cudnn.deterministic)
    if kernel == "embedding_dense_backward":
        return bool(call["indices"].numel() > _FEW_ROWS or call["scale_grad_by_freq"])
    if kernel.endswith("for_cpu_backward"):
        return bool(call["query"].dtype != torch.float64)
    return True


# The test for each word in an entry's ``needs``. Repeats, ties and differing values are in
# harmless.py, and the other words are settled by which kernel runs.
_NEEDS: dict[str, Callable[[DispatchedCall, list[Tensor]], bool]] = {
    "float": lambda call, outputs: any(t.is_floating_point() or t.is_complex() for t in outputs),
    "float32": lambda call, outputs: outputs[0].dtype == torch.float32,
    "one-dimensional": _scans_whole_tensor,
    "long": lambda call, outputs: outputs[0].numel() > _SHORT_SCAN,
    "uncoalesced": lambda call, outputs: internals.has_duplicates(call.args[0]),
    "sparse": lambda call, outputs: any(t.layout is not torch.strided for t in tensors(call.args)),
    "quantized": lambda call, outputs: bool(call.args[0].is_quantized),
    "kernel": _varying_kernel_possible,
}
