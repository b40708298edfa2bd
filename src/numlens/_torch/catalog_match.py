"""From a dispatched call to the catalog's entries for it, named as the user knows them."""

import ast
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import torch

from numlens._catalog import (
    Behaviour,
    Entry,
    Version,
    nearest,
    operations,
    parse_version,
    signatures,
    wording,
)
from numlens._catalog.model import Test
from numlens._torch.operators import CallOrigin, DispatchedCall, Operator, kernel_of
from numlens._torch.releases import ATTENTION_HAS_OWN_SOFTMAX
from numlens._torch.sites import CallStack, StackLocator

_FUSED_ATTENTION = "_scaled_dot_product_flash_attention_backward"
_FUSED_BACKENDS = ("flash_sdp_enabled", "mem_efficient_sdp_enabled", "cudnn_sdp_enabled")
# Kernels that only a CPU runs, with the one that CUDA would run in their place.
_ON_CUDA = {"_scaled_dot_product_flash_attention_for_cpu_backward": _FUSED_ATTENTION}
# Common operators whose derivatives only add, multiply and move elements.
_SIMPLE = frozenset(
    """_local_scalar_dense _to_copy _unsafe_view addmm alias cat copy detach empty empty_like expand
    fill full mean mm new_empty new_empty_strided new_zeros ones ones_like permute select
    select_backward slice slice_backward split split_with_sizes squeeze stack sum t transpose unbind
    unsqueeze view zero zeros zeros_like""".split()  # noqa: SIM905
)
# Arguments that reach the dispatcher as numbers, with the word for each number.
_ENUMS = {"mode": ("sum", "mean", "max"), "reduction": ("none", "mean", "sum")}
_TESTS: dict[str, Callable[[object], bool]] = {
    "given": lambda value: value is not None,
    "absent": lambda value: value is None,
    "tensor": lambda value: isinstance(value, torch.Tensor),
}


class ActiveEntry(NamedTuple):
    """An entry of the catalog that varies in the installed PyTorch, and how it behaves there."""

    entry: Entry
    behaviour: Behaviour


class Match(NamedTuple):
    """An entry that describes one call."""

    active: ActiveEntry
    origin: CallOrigin
    name: str
    """The operation, as the user knows it."""
    subject: str
    """The start of a sentence that the entry's ``why`` ends."""


class _CallNames(NamedTuple):
    """The names that one call goes by, from the user's source inwards."""

    in_source: str
    in_pytorch: str
    """The innermost of PyTorch's Python functions that it went through."""
    operator: str


class CatalogMatcher:
    """Finds the catalog's entries for calls, and remembers them by origin."""

    def __init__(self, locator: StackLocator) -> None:
        self._locator = locator
        self._candidates: dict[Operator, tuple[ActiveEntry, ...]] = {}
        self._known: dict[tuple[object, ...], list[Match]] = {}
        self._unfused_attention: set[CallOrigin] = set()
        self._latest_product: CallStack | None = None

    def of(self, call: DispatchedCall) -> list[Match]:
        """The entries that a call's arguments satisfy: at most one for each set of devices."""
        operator = call.operator
        if operator.name == "bmm" and not ATTENTION_HAS_OWN_SOFTMAX:
            self._latest_product = call.origin().stack
        if (candidates := self._candidates.get(operator)) is None:
            candidates = self._candidates[operator] = _candidates_for(operator)
        if not candidates:
            return self._of_unfused_attention(call) if "softmax" in operator.name else []
        passing = [_applies(candidate, call) for candidate in candidates]
        key = (operator, call.origin(), call.backward, *passing)
        if (matches := self._known.get(key)) is None:
            applying = [c for c, passes in zip(candidates, passing, strict=True) if passes]
            matches = self._known[key] = self._matches(applying, call)
        return matches

    def _matches(self, candidates: list[ActiveEntry], call: DispatchedCall) -> list[Match]:
        origin = call.origin()
        called = _called_name(self._locator.text(origin.stack.site))
        names = _CallNames(called, origin.stack.via.strip("_"), origin.name)
        matches = []
        for active in _best_fitting(candidates, names, call.backward):
            name = _users_name(active.entry, names)
            subject = wording.subject(name or origin.name)
            if name is None and call.backward and active.entry.phase == "forward":
                subject = f"the gradient of {subject} calls {call.operator.kernel}, which"
            matches.append(Match(active, origin, name or origin.name, subject))
        return matches

    def _of_unfused_attention(self, call: DispatchedCall) -> list[Match]:
        """With dropout a CPU computes attention step by step, where CUDA picks a fused kernel.

        The gradient of its softmax then stands for that kernel.
        """
        known, name = self._unfused_attention, "scaled_dot_product_attention"
        if self._is_attentions_softmax(call):
            if call.args[0].is_cpu and _cuda_could_fuse(call.args[0].dtype):
                known.add(call.origin())
        elif known and call.operator.name == "_softmax_backward_data" and call.origin() in known:
            fused = _by_kernel().get((_FUSED_ATTENTION, ""), ())
            return [Match(active, call.origin(), name, name) for active in fused]
        return []

    def _is_attentions_softmax(self, call: DispatchedCall) -> bool:
        """Where it is the ordinary one, it follows a product within one call from Python."""
        if ATTENTION_HAS_OWN_SOFTMAX:
            return call.operator.name == "_safe_softmax"
        return call.operator.name == "_softmax" and call.origin().stack == self._latest_product


@cache
def torch_version() -> Version:
    """The release in the catalog that is nearest to the installed one."""
    return nearest(parse_version(torch.__version__))


@cache
def active_entries() -> Mapping[str, ActiveEntry]:
    """The entries that vary in the installed PyTorch, by id."""
    return {
        name: ActiveEntry(entry, behaviour)
        for name, entry in operations().items()
        if (behaviour := entry.at(torch_version())) and behaviour.varies
    }


def never_varies(operator: Operator) -> bool:
    """Whether neither an operator nor any of its derivatives can have an entry."""
    is_simple = "pointwise" in operator.tags or operator.kernel.startswith("_foreach_")
    return (is_simple or operator.kernel in _SIMPLE) and not _candidates_for(operator)


def _candidates_for(operator: Operator) -> tuple[ActiveEntry, ...]:
    """The entries whose varying work this operator may be doing."""
    kernel = _ON_CUDA.get(operator.kernel, operator.kernel)
    overload = operator.overload.removesuffix("_out").removesuffix("_values")
    return _by_kernel().get((kernel, overload)) or _by_kernel().get((kernel, ""), ())


@cache
def _by_kernel() -> dict[tuple[str, str], tuple[ActiveEntry, ...]]:
    """The active entries by kernel and overload. An overload of ``""`` stands for any."""
    index: dict[tuple[str, str], tuple[ActiveEntry, ...]] = {}
    for active in active_entries().values():
        if "unwritten" in active.behaviour.needs:  # Allocating is no fault; replay sees the reads.
            continue
        for name in active.entry.aten:
            # A library's wrapper around PyTorch's operator is seen as that operator.
            if active.entry.library == "torch" or "::" in name:
                base, _, overload = name.partition(".")
                key = (kernel_of(base), overload)
                if active not in index.get(key, ()):
                    index[key] = (*index.get(key, ()), active)
    return index


def _applies(candidate: ActiveEntry, call: DispatchedCall) -> bool:
    """Whether a call's arguments pass an entry's tests."""
    tests = candidate.behaviour.when.items()
    return all(_passes(call, name, test, candidate.entry) for name, test in tests)


def _passes(call: DispatchedCall, name: str, test: Test, entry: Entry) -> bool:
    """Try one test. If the kernel lacks the argument, PyTorch chose it by that, and it passes."""
    if name not in call:
        return True
    value = call[name]
    if isinstance(test, bool):
        return bool(value) is test
    if isinstance(test, str):
        return test not in _TESTS or _TESTS[test](value)
    if value is None and (signature := signatures().get(entry.calls[0])):
        value = signature.defaults.get(name)  # The kernel then picks that itself.
    return (_ENUMS[name][value] if name in _ENUMS and isinstance(value, int) else value) in test


def _best_fitting(
    candidates: list[ActiveEntry], names: _CallNames, backward: bool
) -> list[ActiveEntry]:
    """The entry that describes a call best, for each set of devices.

    One kernel serves several entries: ``index_add`` is also the gradient of ``index_select``.
    """

    def fit(candidate: ActiveEntry) -> list[bool]:
        forward = candidate.entry.phase != "backward"
        in_source, in_pytorch, operator = (n in _spellings(candidate.entry.id) for n in names)
        named = [in_source, in_pytorch, in_pytorch or operator]
        return [*named, forward] if backward else [forward, *named]

    best: dict[tuple[str, ...], ActiveEntry] = {}
    for candidate in candidates:
        devices = candidate.entry.devices
        best[devices] = max(best.get(devices, candidate), candidate, key=fit)
    # A gradient that an entry names is not also a call of the operator that computes it.
    named = [candidate for candidate in best.values() if _users_name(candidate.entry, names)]
    return named or list(best.values())


def _users_name(entry: Entry, names: _CallNames) -> str | None:
    """The first of a call's names that is a spelling of the entry, if any is."""
    name = next((name for name in names if name in _spellings(entry.id)), None)
    # Pooling layers call these forms whether or not they return the indices.
    return name.removesuffix("_with_indices") if name and name != names.in_source else name


@cache
def _spellings(entry_id: str) -> frozenset[str]:
    """An entry's id, and the last part of each of its Python names."""
    entry = operations()[entry_id]
    return frozenset([entry.id, *(name.rpartition(".")[2] for name in entry.calls)])


@cache
def _called_name(text: str) -> str:
    """The last name of what an expression calls; ``__setitem__`` for a subscript; or ``""``."""
    try:
        node = ast.parse(f"({text})", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ""
    if isinstance(node, ast.Call):
        return str(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))
    return "__setitem__" if isinstance(node, ast.Subscript) else ""


def _cuda_could_fuse(dtype: torch.dtype) -> bool:
    """Whether CUDA could pick a fused attention kernel, under the present settings."""
    switches = (getattr(torch.backends.cuda, name, None) for name in _FUSED_BACKENDS)
    return dtype != torch.float64 and any(enabled and enabled() for enabled in switches)
