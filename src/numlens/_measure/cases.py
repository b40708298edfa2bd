"""For each entry of the catalog that can be measured, a call that is most likely to vary."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

# So many updates to so few slots keep all of a GPU's threads in conflict.
_MANY = 1 << 20
_SLOTS = 16
_HEADS = (8, 8, 1024, 16)  # Attention's batch, heads, length and width: long enough to be split.


class CaseData:
    """Makes the same arguments on every device."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype
        self.leaves: list[Tensor] = []
        self._generator = torch.Generator().manual_seed(0)

    def noise(self, *shape: int) -> Tensor:
        # Numbers that were drawn in float32 would add up exactly in float64, in any order.
        drawn = torch.randn(shape, generator=self._generator, dtype=torch.float64)
        return drawn.to(self.device, self.dtype)

    def x(self, *shape: int) -> Tensor:
        """An input whose gradient is taken, if the entry is about the backward pass."""
        self.leaves.append(self.noise(*shape))
        return self.leaves[-1]

    def index(self, high: int = _SLOTS, *shape: int) -> Tensor:
        return torch.randint(high, shape or (_MANY,), generator=self._generator).to(self.device)

    def signal(self) -> Tensor:
        return self.x(4, 8, 4099)

    def image(self) -> Tensor:
        return self.x(4, 8, 61, 67)

    def volume(self) -> Tensor:
        return self.x(2, 4, 19, 23, 29)

    def tied(self) -> Tensor:
        return self.index(8, 64, 4096).to(self.dtype)


Case = Callable[[CaseData], Callable[[], object]]
"""Makes the arguments, and gives the call to repeat."""


def _updating(function: Callable[..., Tensor], *more: object, **options: object) -> Case:
    """A call like ``scatter_add(slots, 0, index, values)``."""
    return lambda d: partial(function, d.x(_SLOTS), 0, d.index(), d.x(_MANY), *more, **options)


def _multiplying(function: Callable[..., Tensor], *more: object, **options: object) -> Case:
    """The same with factors near 1, whose product stays finite."""
    return lambda d: partial(
        function, d.x(_SLOTS), 0, d.index(), 1 + d.noise(_MANY) / 1000, *more, **options
    )


def _on(
    make: Callable[[CaseData], Tensor],
    function: Callable[..., object],
    *more: object,
    **options: object,
) -> Case:
    """A call whose first argument ``make`` gives."""
    return lambda d: partial(function, make(d), *more, **options)


def _index_put(accumulate: bool) -> Case:
    return lambda d: partial(torch.index_put, d.x(_SLOTS), (d.index(),), d.x(_MANY), accumulate)


def _put(accumulate: bool) -> Case:
    return lambda d: partial(torch.put, d.x(_SLOTS), d.index(), d.x(_MANY), accumulate)


def _take(d: CaseData) -> Callable[[], object]:
    return partial(torch.take, d.x(_SLOTS), d.index())


def _fractional(d: CaseData) -> Callable[[], object]:
    # F.fractional_max_pool2d would draw other windows for each run.
    samples = d.noise(4, 8, 2).sigmoid()
    return partial(torch.ops.aten.fractional_max_pool2d, d.image(), [5, 5], [40, 40], samples)


def _grid_sample(by_cudnn: bool) -> Case:
    def case(d: CaseData) -> Callable[[], object]:
        if by_cudnn and d.dtype == torch.bfloat16:
            raise RuntimeError("PyTorch gives cuDNN no bfloat16 to sample")
        grid = d.noise(4, 96, 96, 2).tanh()
        return partial(F.grid_sample, d.x(4, 8, 8, 8), grid, align_corners=by_cudnn)

    return case


def _stft(center: bool) -> Case:
    def case(d: CaseData) -> Callable[[], object]:
        window = torch.hann_window(256, device=d.device, dtype=d.dtype)
        stft = partial(torch.stft, d.x(8, 16384), 256, 32, window=window, return_complex=True)
        return lambda: torch.view_as_real(stft(center=center))

    return case


def _ctc(d: CaseData) -> Callable[[], object]:
    scores, targets = d.x(500, 16, 8), d.index(7, 16, 60) + 1
    return lambda: F.ctc_loss(scores.log_softmax(2), targets, [500] * 16, [60] * 16)  # type: ignore[arg-type]


def _rnn(d: CaseData) -> Callable[[], object]:
    layers, sequence = torch.nn.LSTM(32, 32, 2).to(d.device, d.dtype), d.x(32, 16, 32)
    return lambda: layers(sequence)[0]


_SIGNAL, _IMAGE, _VOLUME = CaseData.signal, CaseData.image, CaseData.volume
_SPATIAL = {1: _SIGNAL, 2: _IMAGE, 3: _VOLUME}
# A reflected signal's element gets three terms only where both borders reach it.
_BORDERS = {("reflect", 1): 4000}

CASES: dict[str, Case] = {
    # Indexing
    "scatter_add": _updating(torch.scatter_add),
    "scatter": _updating(torch.scatter),
    "scatter_multiply": _multiplying(torch.scatter, reduce="multiply"),
    "scatter_reduce_sum_mean": _updating(torch.scatter_reduce, "sum"),
    "scatter_reduce_prod": _multiplying(torch.scatter_reduce, "prod"),
    "scatter_reduce_min_max": _updating(torch.scatter_reduce, "amax"),
    "gather": lambda d: partial(torch.gather, d.x(_SLOTS), 0, d.index()),
    "index_add": _updating(torch.index_add),
    "index_copy": _updating(torch.index_copy),
    "index_reduce": _updating(torch.index_reduce, "mean"),
    "index_select": lambda d: partial(torch.index_select, d.x(_SLOTS), 0, d.index()),
    "index_put_overwrite": _index_put(accumulate=False),
    "index_put_accumulate": _index_put(accumulate=True),
    "getitem": lambda d: partial(d.x(_SLOTS).__getitem__, d.index()),
    "repeat_interleave": lambda d: partial(torch.repeat_interleave, d.x(256), d.index(2048, 256)),
    "put_overwrite": _put(accumulate=False),
    "put_accumulate": _put(accumulate=True),
    "put_accumulate_cpu": _put(accumulate=True),
    "take": _take,
    "take_cpu": _take,
    # Pooling
    "avg_pool3d": _on(_VOLUME, F.avg_pool3d, 3, 2),
    "lp_pool3d": lambda d: partial(lambda x: F.lp_pool3d(x, 2, 3, 2), d.volume()),
    "local_response_norm": _on(_IMAGE, F.local_response_norm, 5),
    "adaptive_avg_pool": _on(_IMAGE, F.adaptive_avg_pool2d, (40, 40)),
    "adaptive_max_pool_1d2d": _on(_IMAGE, F.adaptive_max_pool2d, (40, 40)),
    "adaptive_max_pool3d": _on(_VOLUME, F.adaptive_max_pool3d, (16, 16, 16)),
    "max_pool3d": _on(_VOLUME, F.max_pool3d, 3, 1),
    "max_pool3d_with_indices": _on(_VOLUME, F.max_pool3d, 3, 1, return_indices=True),
    "fractional_max_pool": _fractional,
    "max_unpool": lambda d: partial(
        F.max_unpool2d, d.image(), d.index(_SLOTS, 4, 8, 61, 67), (2, 2)
    ),
    "max_avg_pool_1d2d": _on(_IMAGE, F.max_pool2d, 3, 1),
    # Padding and resampling
    **{
        f"{name}_pad{rank}d": _on(make, F.pad, [_BORDERS.get((mode, rank), 15)] * 2 * rank, mode)
        for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
        for rank, make in _SPATIAL.items()
    },
    **{
        f"interpolate_{mode}": _on(_SPATIAL[rank], F.interpolate, scale_factor=1.7, mode=mode)
        for mode, rank in (
            *(("linear", 1), ("bilinear", 2), ("bicubic", 2)),
            *(("trilinear", 3), ("area", 2), ("nearest", 2)),
        )
    },
    "interpolate_antialias": _on(_IMAGE, F.interpolate, 40, mode="bilinear", antialias=True),
    "grid_sample": _grid_sample(by_cudnn=False),
    "grid_sample_cudnn": _grid_sample(by_cudnn=True),
    "stft": _stft(center=True),
    "stft_frames": _stft(center=False),
    # Layers and losses
    "convolution": lambda d: partial(F.conv2d, d.x(32, 1, 28, 28), d.x(8, 1, 5, 5)),
    "attention": lambda d: partial(
        F.scaled_dot_product_attention, d.x(*_HEADS), d.x(*_HEADS), d.x(*_HEADS)
    ),
    "rnn": _rnn,
    "embedding": lambda d: partial(F.embedding, d.index(_SLOTS, 16384), d.x(_SLOTS, 32)),
    "embedding_bag_max": lambda d: partial(
        F.embedding_bag, d.index(_SLOTS, 8192, 4), d.x(_SLOTS, 32), mode="max"
    ),
    "nll_loss_spatial": lambda d: partial(
        F.cross_entropy, d.x(256, 4, 32, 32), d.index(4, 256, 32, 32)
    ),
    "ctc_loss": _ctc,
    "bmm_sparse": lambda d: partial(
        torch.bmm, d.noise(4, 64, 1024).relu().to_sparse(), d.noise(4, 1024, 32)
    ),
    "sparse_product": lambda d: partial(
        torch.sparse.mm, d.noise(64, 4096).relu().to_sparse(), d.x(4096, 32)
    ),
    "sparse_to_dense": lambda d: (
        torch.sparse_coo_tensor(d.index()[None], d.noise(_MANY), (_SLOTS,)).to_dense
    ),
    "lstsq": lambda d: partial(torch.linalg.lstsq, d.noise(64, 32), d.noise(64, 4)),
    # Reductions
    "cumsum": lambda d: partial(torch.cumsum, d.x(_MANY), 0),
    "cumprod_logcumsumexp": lambda d: partial(torch.logcumsumexp, d.x(_MANY), 0),
    "cummax_cummin": lambda d: partial(torch.cummax, d.x(_MANY // 4), 0),
    "histc": lambda d: partial(torch.histc, d.noise(_MANY)),
    "bincount": lambda d: partial(torch.bincount, d.index(), d.noise(_MANY)),
    "median_dim": _on(CaseData.tied, torch.median, 1),
    "kthvalue": _on(CaseData.tied, torch.kthvalue, 2048),
    "topk": _on(CaseData.tied, torch.topk, 256),
    "sort": _on(CaseData.tied, torch.sort),
}

# One call that the catalog describes in two entries, one for each device.
TWINS = {"put_accumulate": "put_accumulate_cpu", "take": "take_cpu"}
