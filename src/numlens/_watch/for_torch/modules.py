"""The parameters and buffers of all the modules in the process, by the names that users know."""

import gc
import sys
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import torch

from numlens._source.frames import Owner, owner_of

_MOST_PARTS = 6


class ModuleTensor(NamedTuple):
    name: str
    tensor: torch.Tensor
    is_parameter: bool


class Modules:
    """Finding the modules takes a pass over all objects, so only ``refresh`` does that."""

    def __init__(self) -> None:
        self._roots: list[tuple[weakref.ref[torch.nn.Module], str]] = []

    def refresh(self) -> None:
        modules = [each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module)]
        modules = [module for module in modules if "_modules" in vars(module)]
        names = _variable_names()
        inner = {id(child) for module in modules for child in module.children()}
        roots = [module for module in modules if id(module) in names or id(module) not in inner]
        # A tensor gets the first name that it has: through the largest module with a variable.
        roots.sort(key=lambda root: (id(root) not in names, -len(list(root.modules()))))
        self._roots = [(weakref.ref(x), names.get(id(x), type(x).__name__)) for x in roots]

    def tensors(self) -> Iterator[ModuleTensor]:
        """Each tensor once."""
        seen: set[int] = set()
        for reference, stem in self._roots:
            if (root := reference()) is None:
                continue
            for is_parameter, named in (
                (True, root.named_parameters()),
                (False, root.named_buffers()),
            ):
                for path, tensor in named:
                    if id(tensor) not in seen and not torch.nn.parameter.is_lazy(tensor):
                        seen.add(id(tensor))
                        yield ModuleTensor(_name(stem, path), tensor, is_parameter)


def _variable_names() -> dict[int, str]:
    """By the id of each module that a variable of the user's running code holds, that name."""
    namespaces = [vars(sys.modules["__main__"])]
    frame = sys._getframe().f_back
    while frame is not None:
        if owner_of(frame.f_code.co_filename) is Owner.USER:
            namespaces.append(dict(frame.f_locals))
        frame = frame.f_back
    return {
        id(value): name
        for namespace in reversed(namespaces)
        for name, value in reversed(namespace.items())
        if issubclass(type(value), torch.nn.Module) and name != "self"
    }


def _name(stem: str, path: str) -> str:
    """``model[0].weight`` for ``0.weight``. Of a long path, only the end is shown."""
    parts = [f"[{part}]" if part.isdecimal() else f".{part}" for part in path.split(".")]
    if len(parts) <= _MOST_PARTS:
        return stem + "".join(parts)
    return "..." + "".join(parts[1 - _MOST_PARTS :]).lstrip(".")
