"""From a call that reached the dispatcher to the catalog's entries for it."""

import ast
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import torch

from numlens._catalog import Behaviour, Operation, Version, nearest, operations, parse_version
from numlens._catalog.model import Test
from numlens._runtime.watch.operators import Call, Operator, Origin, kernel_of

# Kernels that only a CPU runs, with the one that CUDA would run in their place.
_ON_CUDA = {
    "_scaled_dot_product_flash_attention_for_cpu_backward": (
        "_scaled_dot_product_flash_attention_backward"
    ),
}
# Arguments that reach the dispatcher as numbers.
_ENUMS = {"mode": ("sum", "mean", "max"), "reduction": ("none", "mean", "sum")}
_TESTS: dict[str, Callable[[Any], bool]] = {
    "given": lambda value: value is not None,
    "absent": lambda value: value is None,
    "tensor": lambda value: isinstance(value, torch.Tensor),
}


class Suspect(NamedTuple):
    """An entry of the catalog, and what it says of the installed PyTorch."""

    operation: Operation
    behaviour: Behaviour


@cache
def torch_version() -> Version:
    return nearest(parse_version(torch.__version__))


def suspects_of(operator: Operator) -> tuple[Suspect, ...]:
    """The entries whose varying work this operator may be doing."""
    kernel = _ON_CUDA.get(operator.kernel, operator.kernel)
    overload = operator.overload.removesuffix("_out").removesuffix("_values")
    return _by_kernel().get((kernel, overload)) or _by_kernel().get((kernel, ""), ())


def suspect(operation_id: str) -> Suspect | None:
    """The entry with this id, if it varies in the installed PyTorch."""
    operation = operations()[operation_id]
    behaviour = operation.at(torch_version())
    return Suspect(operation, behaviour) if behaviour and behaviour.varies else None


@cache
def _by_kernel() -> dict[tuple[str, str], tuple[Suspect, ...]]:
    index: dict[tuple[str, str], tuple[Suspect, ...]] = {}
    for found in filter(None, map(suspect, operations())):
        if "unwritten" in found.behaviour.needs:  # Allocating is no fault; replay sees the reading.
            continue
        for name in found.operation.aten:
            # A library's wrapper around PyTorch's operator is seen as that operator.
            if found.operation.library == "torch" or "::" in name:
                base, _, overload = name.partition(".")
                key = (kernel_of(base), overload)
                if found not in index.get(key, ()):
                    index[key] = (*index.get(key, ()), found)
    return index


def applies(candidate: Suspect, call: Call) -> bool:
    """Whether a call's arguments pass an entry's tests."""
    return all(_passes(call, name, test) for name, test in candidate.behaviour.when.items())


def choose(suspects: tuple[Suspect, ...], call: Call, origin: Origin, text: str) -> list[Suspect]:
    """The entry that describes a call best, for each set of devices.

    One kernel serves several entries: ``index_add`` is also the gradient of ``index_select``.
    ``text`` is the source of the call at the origin.
    """
    hints = list(_hints(origin, text))

    def fit(candidate: Suspect) -> list[bool]:
        forward = candidate.operation.phase != "backward"
        called, via, operator = (hint in _spellings(candidate.operation.id) for hint in hints)
        named = [called, via, via or operator]
        return [*named, forward] if call.backward else [forward, *named]

    best: dict[tuple[str, ...], Suspect] = {}
    for candidate in suspects:
        if applies(candidate, call):
            devices = candidate.operation.devices
            best[devices] = max(best.get(devices, candidate), candidate, key=fit)
    # A gradient that an entry names is not also a call of the operator that computes it.
    named = [candidate for candidate in best.values() if spelling(candidate, origin, text)]
    return named or list(best.values())


def spelling(found: Suspect, origin: Origin, text: str) -> str | None:
    """The name under which the user called an entry's operation, if the origin is such a call."""
    name = next((h for h in _hints(origin, text) if h in _spellings(found.operation.id)), None)
    # Pooling layers call these forms whether or not they return the indices.
    return name.removesuffix("_with_indices") if name and name != _called(text) else name


def _hints(origin: Origin, text: str) -> Iterator[str]:
    yield _called(text)
    yield origin.stack.via.strip("_")
    yield origin.name


@cache
def _spellings(operation_id: str) -> frozenset[str]:
    operation = operations()[operation_id]
    return frozenset([operation.id, *(name.rpartition(".")[2] for name in operation.calls)])


@cache
def _called(text: str) -> str:
    """The last name of what the source calls. A subscript can only be read or assigned."""
    try:
        node = ast.parse(f"({text})", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ""
    if isinstance(node, ast.Call):
        return str(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))
    return "__setitem__" if isinstance(node, ast.Subscript) else ""


def _passes(call: Call, name: str, test: Test) -> bool:
    """Try a test of the catalog. If the kernel lacks the argument, its choice has settled it."""
    if name not in call:
        return True
    value = call[name]
    if isinstance(test, bool):
        return bool(value) is test
    if isinstance(test, str):
        return test not in _TESTS or _TESTS[test](value)
    return (_ENUMS[name][value] if name in _ENUMS and isinstance(value, int) else value) in test
