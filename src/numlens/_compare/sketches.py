"""A few numbers that stand for a tensor, from which the distance between two can be estimated.

Each element is added, with a fixed random sign, to one of 16 sums. That is linear and keeps lengths
on average, so the sums of two tensors are about as far apart as the tensors: as a rule, within a
factor of two.
"""

import base64
import math
import struct
import sys
from collections.abc import Iterable
from functools import cache
from hashlib import shake_128
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from numlens._stored import natural, typed

_SUMS = 16
_MOST_SIGNS = 1 << 13  # A longer array is first folded, by adding its sixteenths with signs.
# Ten plus and six minus, so that a constant keeps its length too.
_FOLDING_SIGNS = (1, -1, 1, 1, -1, 1, 1, -1, 1, -1, 1, 1, -1, 1, -1, 1)
_LAYOUT = struct.Struct(f"<{_SUMS + 1}d")  # In a file: the sums, and then the norm.
_MODULUS = 1 << 64
_ROUNDING = sys.float_info.epsilon / 2  # The least distance of two tensors that are not equal.
_FAR = 1.0  # That of two tensors that cannot be set side by side.

Sums = NDArray[np.float64]
_Numbers = NDArray[np.float32 | np.float64 | np.int64]


class Sketch(NamedTuple):
    digest: int
    """Of all the bits."""
    discrete: int
    """A digest of what has no rounding: integers, and where the numbers are not finite."""
    size: int
    norm: float
    sums: Sums

    def distance(self, other: "Sketch", least_norm: float = 0.0) -> float:
        """The length of the difference, over the larger length or ``least_norm``."""
        if self.digest == other.digest:
            return 0.0
        if (self.size, self.discrete) != (other.size, other.discrete):
            return _FAR
        scale = max(self.norm, other.norm, least_norm)
        apart = math.dist(self.sums.tolist(), other.sums.tolist()) / scale if scale else 0.0
        return max(apart, _ROUNDING) if math.isfinite(apart) else _FAR

    def to_data(self) -> list[object]:
        numbers = _LAYOUT.pack(*self.sums.tolist(), self.norm)
        return [self.digest, self.discrete, self.size, base64.b64encode(numbers).decode()]

    @classmethod
    def from_data(cls, data: object) -> "Sketch":
        digest, discrete, size, text = typed(data, list)
        numbers = np.frombuffer(base64.b64decode(text, validate=True), "<f8").reshape(_SUMS + 1)
        return cls(
            typed(digest, int),
            typed(discrete, int),
            natural(size),
            float(numbers[-1]),
            numbers[:-1],
        )


NOTHING = Sketch(0, 0, 0, 0.0, np.zeros(_SUMS))


def sketch_of(values: _Numbers, digest: int) -> Sketch:
    """The sketch of a flat array, of float32, float64 or int64."""
    if values.dtype.kind != "f":
        return Sketch(digest, xxh3_64_intdigest(values.data), values.size, 0.0, NOTHING.sums)
    discrete = 0
    with np.errstate(all="ignore"):
        norm, sums = math.sqrt(np.einsum("i,i", values, values)), _sums(values)
        if not 0 < norm < math.inf and values.any():  # The squares may be out of range.
            finite = np.isfinite(values)
            if not finite.all():
                kinds = np.where(finite, 0, np.nan_to_num(values, nan=1, posinf=2, neginf=3))
                discrete = xxh3_64_intdigest(kinds.astype(np.uint8).data)
            wide = np.where(finite, values, 0).astype(np.float64)
            scale = float(np.abs(wide).max()) or 1.0
            norm, sums = scale * float(np.linalg.norm(wide / scale)), _sums(wide)
    return Sketch(digest, discrete, values.size, norm, sums)


def together(sketches: Iterable[Sketch]) -> Sketch:
    """One sketch for several tensors, whatever their order."""
    parts = list(sketches)
    if len(parts) <= 1:
        return parts[0] if parts else NOTHING
    digests, discretes, sizes, norms, sums = zip(*parts, strict=True)
    return Sketch(
        sum(digests) % _MODULUS,
        sum(discretes) % _MODULUS,
        sum(sizes),
        math.hypot(*norms),
        sum(sums, NOTHING.sums),
    )


def _sums(values: _Numbers) -> Sums:
    # einsum, unlike a matrix product, starts no threads that would compete with PyTorch's.
    while values.size > _MOST_SIGNS:
        whole = values.size - values.size % _SUMS
        signs = np.array(_FOLDING_SIGNS, values.dtype)
        folded = np.einsum("i,ij->j", signs, values[:whole].reshape(_SUMS, -1))
        values = np.append(folded, values[whole:]) if whole < values.size else folded
    signed = np.zeros(-(-values.size // _SUMS) * _SUMS)
    np.multiply(values, _signs()[: values.size], out=signed[: values.size])
    sums: Sums = np.einsum("ij->j", signed.reshape(-1, _SUMS))
    return sums


@cache
def _signs() -> Sums:
    """The same with every release of NumPy, since saved runs depend on them."""
    bits = np.unpackbits(np.frombuffer(shake_128(b"numlens").digest(_MOST_SIGNS // 8), np.uint8))
    return bits * 2.0 - 1.0
