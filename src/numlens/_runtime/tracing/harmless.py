"""When a call's real arguments leave nothing for an order to change."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from numlens._runtime.tracing.updates import Updates, updates_of
from numlens._runtime.watch.operators import Call

EXACT = "its sums were exact in any order"
_UNIQUE = "no index repeated"
_APART = "its windows did not overlap"
_SAMPLE = 4


def why_harmless(call: Call, result: Any) -> str | None:
    """The reason why this call gives the same result in any order, if there is one."""
    if (updates := updates_of(call)) is not None:
        return _of_updates(updates, result)
    reason, holds = _REASONS.get(call.operator.kernel, (None, None))
    return reason if holds and holds(call, result) else None


def _of_updates(updates: Updates, result: Tensor) -> str | None:
    values = updates.values()
    if not updates.repeats():
        return _UNIQUE
    if values is not None and updates.overwrites():
        kept = updates.read_back(result)
        same = (kept == values.to(kept)) | (kept.isnan() & values.to(kept).isnan())
        return "each repeated index carried one value" if same.all() else None
    if values is None or not (values.is_floating_point() or values.is_complex()):
        return "it combined integers"
    reduction = updates.call.get("reduce", "sum")
    if reduction in ("amax", "amin"):
        return "an extreme is the same in any order"
    if _all(values, lambda part: part == values[(0,) * values.dim()]):
        return EXACT
    is_sum = reduction in ("sum", "add")
    return EXACT if is_sum and _small_whole(values) and _small_whole(result) else None


def _all(values: Tensor, test: Callable[[Tensor], Tensor]) -> bool:
    """Whether a test holds of every element. A corner of the tensor nearly always settles it."""
    if values.numel() == 0:
        return True
    corner = values[(slice(_SAMPLE),) * values.dim()]
    return bool(test(corner).all() and test(values).all())


def _small_whole(values: Tensor) -> bool:
    """Whether the values are whole numbers, so small that no partial sum is rounded."""
    if not values.is_floating_point():
        return False
    if not _all(values, lambda part: part == part.trunc()):
        return False
    return bool(values.abs().sum(dtype=torch.float64) < 1 / torch.finfo(values.dtype).eps)


def _fixed_windows_apart(call: Call, result: Any) -> bool:
    def spread(sizes: list[int]) -> list[int]:
        return sizes * 3 if len(sizes) == 1 else sizes

    kernel = spread(list(call["kernel_size"]))
    stride = spread(list(call["stride"])) or kernel
    dilation = spread(list(call["dilation"])) if "dilation" in call else [1, 1, 1]
    return all(s > (k - 1) * d for k, s, d in zip(kernel, stride, dilation, strict=True))


def _adaptive_windows_apart(call: Call, result: Any) -> bool:
    sizes = zip(call["self"].shape, call["grad_output"].shape, strict=True)
    return all(after == 0 or before % after == 0 for before, after in sizes)


def _no_ties(call: Call, result: Any) -> bool:
    values, picked, dim = call["self"], result[0], call["dim"]
    if values.dim() == 0:
        return True
    picked = picked if call["keepdim"] else picked.unsqueeze(dim)
    return bool(((values == picked).sum(dim) <= 1).all())


_ADAPTIVE = [
    "_adaptive_avg_pool2d_backward",
    "_adaptive_avg_pool3d_backward",
    "adaptive_max_pool2d_backward",
    "adaptive_max_pool3d_backward",
]
_REASONS: dict[str, tuple[str, Callable[[Call, Any], bool]]] = {
    **dict.fromkeys(_ADAPTIVE, (_APART, _adaptive_windows_apart)),
    **dict.fromkeys(["median", "nanmedian", "kthvalue"], ("no values were tied", _no_ties)),
    "avg_pool3d_backward": (_APART, _fixed_windows_apart),
    "max_pool3d_with_indices_backward": (_APART, _fixed_windows_apart),
    "cumsum": (EXACT, lambda call, result: result.numel() < 3 or _small_whole(result)),
    "histc": ("its bins held counts", lambda call, result: True),
}
