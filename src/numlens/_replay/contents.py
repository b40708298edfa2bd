"""A digest of any object's contents, such as a checkpoint or what a function returns."""

import os
import types
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from enum import Enum

import numpy
import torch

from numlens._torch import digests, internals
from numlens._torch.operators import dispatches_itself

_SCALARS = (type(None), bool, int, float, complex, range, slice, Enum, torch.dtype)
_NAMED = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType)
_MODULUS = 1 << 64
_PICKLE_PROTOCOL = 4
_UNREAD = 1


class ContentDigester:
    """Equal contents get equal digests in any process. A set's or a mapping's order is no content.

    ``saw`` is given each tensor. With ``started``, the time at which the run began, the path of one
    of the run's own output files counts for nothing outside a list, since many programs number or
    date those.
    """

    def __init__(
        self, saw: Callable[[torch.Tensor], None] = lambda _: None, started: float | None = None
    ) -> None:
        self.unread: dict[str, None] = {}
        """The kinds of object whose contents could not be read."""
        self.skipped_paths = False
        self._saw = saw
        self._started = started
        self._known: dict[int, tuple[int, object]] = {}

    def of(self, value: object) -> int:
        try:
            return self._of(value, in_list=False)
        except RecursionError:
            self.unread[f"a deeply nested {type(value).__name__}"] = None
            return _UNREAD

    def _of(self, value: object, in_list: bool) -> int:
        if isinstance(value, (str, os.PathLike)):
            text = os.fsdecode(value)
            return digests.of_text("" if not in_list and self._is_own_output(text) else repr(text))
        if isinstance(value, (*_SCALARS, bytes, bytearray)):
            return digests.of_text(repr(value))
        if isinstance(value, _NAMED):
            return digests.of_text(getattr(value, "__qualname__", ""))
        if id(value) not in self._known:
            self._known[id(value)] = (0, value)  # For an object that refers to itself.
            self._known[id(value)] = (self._of_object(value, in_list), value)
        return self._known[id(value)][0]

    def _of_object(self, value: object, in_list: bool) -> int:
        if isinstance(value, torch.Tensor):
            return self._of_tensor(value)
        if isinstance(value, (numpy.ndarray, numpy.generic)):
            if value.dtype.hasobject or value.dtype.names or value.dtype.char in "gG":
                return self._of(value.tolist(), True)  # Their bytes hold addresses or padding.
            return digests.of_bytes(value.tobytes(), digests.of_text(f"{value.dtype}{value.shape}"))
        if isinstance(value, torch.nn.Module):
            settings = {name: each for name, each in vars(value).items() if name[0] != "_"}
            children = dict(value.named_children())
            return self._in_order([settings, *internals.own_tensors(value), children], in_list)
        if isinstance(value, Mapping):
            return sum(self._in_order(item, False) for item in list(value.items())) % _MODULUS
        if isinstance(value, Set):
            return sum(self._of(member, True) for member in value) % _MODULUS
        if isinstance(value, (list, tuple)):
            return self._in_order(value, True)
        return self._in_order([type(value), *self._state(value)], in_list)

    def _in_order(self, parts: Iterable[object], in_list: bool) -> int:
        return digests.of_text(str([self._of(part, in_list) for part in parts]))

    def _of_tensor(self, tensor: torch.Tensor) -> int:
        if inner := internals.inner_tensors(tensor):
            return self._in_order(inner, False)
        with suppress(RuntimeError), internals.without_overrides():
            if not dispatches_itself(type(tensor)) and digests.is_readable(tensor):
                self._saw(tensor)
                return digests.of_tensor(tensor.detach().resolve_conj().resolve_neg())
        self.unread[f"a {type(tensor).__name__}"] = None
        return _UNREAD

    def _state(self, value: object) -> list[object]:
        """What pickle would store of an object or, if it cannot, the object's attributes."""
        try:
            reduced = value.__reduce_ex__(_PICKLE_PROTOCOL)
        except Exception:  # noqa: BLE001 - a class may refuse with any error
            if not hasattr(value, "__dict__"):
                self.unread[f"a {type(value).__name__}"] = None
            return [getattr(value, "__dict__", None)]
        if isinstance(reduced, str):
            return [reduced]
        _, arguments, *rest = reduced
        return [*arguments, *rest[:1], *(list(items or ()) for items in rest[1:3])]

    def _is_own_output(self, text: str) -> bool:
        if self._started is None or not os.path.isabs(text):
            return False
        for path in (text, os.path.dirname(text)):  # A file may be named before it is written.
            with suppress(OSError, ValueError):
                is_new = os.stat(path).st_mtime >= self._started
                self.skipped_paths |= is_new
                return is_new
        return False
