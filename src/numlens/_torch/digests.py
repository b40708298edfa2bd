"""Digests of tensors and of plain arguments, the same in every process."""

import ctypes
import sys
from collections.abc import Iterable

import torch
from xxhash import xxh3_64_intdigest

from numlens._torch.operators import is_plain

# Tensor.numpy() would give the bytes too, but would stop the tensor from ever being resized.
_RawBytes = ctypes.c_char * sys.maxsize
_NUMBERS = (bool, int, float, complex)
_PLAIN_VALUES = (*_NUMBERS, str, bytes, torch.dtype)


def of_tensor(tensor: torch.Tensor, seed: int = 0) -> int:
    """A digest of the shape and the elements, whatever their layout in memory."""
    if not is_plain(tensor):
        return of_values(parts_of(tensor), seed)
    seed = xxh3_64_intdigest(f"{tensor.dtype}{tuple(tensor.shape)}".encode(), seed)
    if not tensor.is_cpu:
        tensor = tensor.cpu()
    if not tensor.is_contiguous():
        tensor = tensor.contiguous()
    data = raw_bytes(tensor)
    return xxh3_64_intdigest(data, seed) if data else seed


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    """The memory of a contiguous tensor on the CPU, valid for as long as the tensor lives."""
    address, size = tensor.data_ptr(), tensor.numel() * tensor.element_size()
    if not address or not size:  # Autograd's zeros have no memory.
        return memoryview(b"")
    return memoryview(_RawBytes.from_address(address))[:size]


def is_readable(tensor: torch.Tensor) -> bool:
    """False for a lazy module's tensor, and for one whose memory a sharded model has freed."""
    if torch.nn.parameter.is_lazy(tensor):
        return False
    return not (is_plain(tensor) and tensor.numel() and not tensor.untyped_storage().nbytes())


def of_values(values: Iterable[object], seed: int = 0) -> int:
    """A digest of an operator's results: tensors, numbers and lists of them."""
    for value in values:
        if isinstance(value, torch.Tensor):
            seed = of_tensor(value, seed)
        elif isinstance(value, (list, tuple)):
            seed = of_values(value, seed)
        elif isinstance(value, _NUMBERS):
            seed = of_text(repr(value), seed)
    return seed


def of_arguments(values: Iterable[object]) -> int:
    """A digest of the arguments that are not tensors. Devices and generators are left out."""
    return of_text(repr(_plain_values(values)))


def of_bytes(data: bytes | memoryview, seed: int = 0) -> int:
    return xxh3_64_intdigest(data, seed)


def of_text(text: str, seed: int = 0) -> int:
    return xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"), seed)


def _plain_values(values: Iterable[object]) -> list[object]:
    """The values whose ``repr`` is the same in every process, in their lists."""
    return [
        value if isinstance(value, _PLAIN_VALUES) else _plain_values(value)
        for value in values
        if isinstance(value, (*_PLAIN_VALUES, list, tuple))
    ]


def parts_of(tensor: torch.Tensor) -> list[object]:
    """The plain tensors that hold the contents of a sparse, nested or otherwise special one."""
    if tensor.is_meta:
        return list(tensor.shape)
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.is_quantized:
        return [tensor.int_repr()]
    if tensor.is_mkldnn:
        return [tensor.to_dense()]
    if tensor.layout is torch.sparse_coo:
        merged = tensor.coalesce()
        return [merged.indices(), merged.values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
