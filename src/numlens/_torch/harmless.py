"""Whether a call's real arguments give the same result in any order of its work."""

from collections.abc import Callable
from enum import Enum

import torch
from torch import Tensor

from numlens._torch.operators import DispatchedCall
from numlens._torch.updates import Updates, updates_of

_CORNER = 4  # Elements along each dimension, which are tested before the whole tensor is.
_POOLED_DIMENSIONS = 3
_FEWEST_TO_REORDER = 3  # Two terms have the same sum in either order.


class Harmless(Enum):
    """Why the order makes no difference. Each value follows "in this run"."""

    EXACT = "its sums were exact in any order"
    UNIQUE = "no index repeated"
    ONE_VALUE = "each repeated index carried one value"
    INTEGERS = "it combined integers"
    EXTREME = "an extreme is the same in any order"
    NO_OVERLAP = "its windows did not overlap"
    IN_ORDER = "its stride of 1 picked a kernel that adds in order"
    NO_TIES = "no values were tied"
    COUNTS = "its bins held counts"


def why_harmless(call: DispatchedCall, outputs: list[Tensor]) -> Harmless | None:
    """The reason why this call gives the same outputs in any order, if there is one."""
    if (updates := updates_of(call)) is not None:
        return _of_updates(updates, outputs[0])
    if call.operator.kernel == "avg_pool3d_backward" and _slides_by_one(call):
        return Harmless.IN_ORDER
    reason, holds = _REASONS.get(call.operator.kernel, (None, None))
    return reason if holds and holds(call, outputs[0]) else None


def _of_updates(updates: Updates, result: Tensor) -> Harmless | None:
    values = updates.values()
    if not updates.repeats():
        return Harmless.UNIQUE
    if values is not None and updates.overwrites():
        kept = updates.read_back(result)
        same = (kept == values.to(kept)) | (kept.isnan() & values.to(kept).isnan())
        return Harmless.ONE_VALUE if same.all() else None
    if values is None or not (values.is_floating_point() or values.is_complex()):
        return Harmless.INTEGERS
    reduction = updates.call.get("reduce", "sum")
    if reduction in ("amax", "amin"):
        return Harmless.EXTREME
    if _all(values, lambda part: part == values[(0,) * values.dim()]):
        return Harmless.EXACT
    is_sum = reduction in ("sum", "add")
    return Harmless.EXACT if is_sum and _small_whole(values) and _small_whole(result) else None


def _all(values: Tensor, test: Callable[[Tensor], Tensor]) -> bool:
    """Whether a test holds of every element. A corner of the tensor nearly always settles it."""
    if values.numel() == 0:
        return True
    corner = values[(slice(_CORNER),) * values.dim()]
    return bool(test(corner).all() and test(values).all())


def _small_whole(values: Tensor) -> bool:
    """Whether the values are whole numbers, so small that no partial sum is rounded."""
    if not values.is_floating_point():
        return False
    if not _all(values, lambda part: part == part.trunc()):
        return False
    return bool(values.abs().sum(dtype=torch.float64) < 1 / torch.finfo(values.dtype).eps)


def _fixed_windows_apart(call: DispatchedCall, result: Tensor) -> bool:
    def spread(sizes: list[int]) -> list[int]:
        return sizes * _POOLED_DIMENSIONS if len(sizes) == 1 else sizes

    kernel = spread(list(call["kernel_size"]))
    stride = spread(list(call["stride"])) or kernel
    dilation = spread(list(call["dilation"])) if "dilation" in call else spread([1])
    return all(s > (k - 1) * d for k, s, d in zip(kernel, stride, dilation, strict=True))


def _slides_by_one(call: DispatchedCall) -> bool:
    return set(call["stride"] or call["kernel_size"]) == {1} and not any(call["padding"])


def _adaptive_windows_apart(call: DispatchedCall, result: Tensor) -> bool:
    sizes = zip(call["self"].shape, call["grad_output"].shape, strict=True)
    return all(after == 0 or before % after == 0 for before, after in sizes)


def _no_ties(call: DispatchedCall, result: Tensor) -> bool:
    values, picked, dim = call["self"], result, call["dim"]
    if values.dim() == 0:
        return True
    picked = picked if call["keepdim"] else picked.unsqueeze(dim)
    return bool(((values == picked).sum(dim) <= 1).all())


def _scan_is_exact(call: DispatchedCall, result: Tensor) -> bool:
    return result.numel() < _FEWEST_TO_REORDER or _small_whole(result)


def _counts_are_exact(call: DispatchedCall, result: Tensor) -> bool:
    return not result.is_floating_point() or _small_whole(result.max())


_ADAPTIVE = [
    "_adaptive_avg_pool2d_backward",
    "_adaptive_avg_pool3d_backward",
    "adaptive_max_pool2d_backward",
    "adaptive_max_pool3d_backward",
]
# For the kernels that take no indices: the reason, and its test of the call and its first output.
_REASONS: dict[str, tuple[Harmless, Callable[[DispatchedCall, Tensor], bool]]] = {
    **dict.fromkeys(_ADAPTIVE, (Harmless.NO_OVERLAP, _adaptive_windows_apart)),
    **dict.fromkeys(["median", "nanmedian", "kthvalue"], (Harmless.NO_TIES, _no_ties)),
    "avg_pool3d_backward": (Harmless.NO_OVERLAP, _fixed_windows_apart),
    "max_pool3d_with_indices_backward": (Harmless.NO_OVERLAP, _fixed_windows_apart),
    "cumsum": (Harmless.EXACT, _scan_is_exact),
    "histc": (Harmless.COUNTS, _counts_are_exact),
}
