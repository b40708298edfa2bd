"""What to do about each kind of fault, in PyTorch's terms."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import torch

from numlens._explain.faults import FaultKind
from numlens._watch.for_torch.elements import Element
from numlens._watch.for_torch.tape import Record, View

CLAMP = "clamp the operand to just inside the edge, as in x.clamp(-1 + 1e-6, 1 - 1e-6)"
MASK_THE_OPERAND = (
    "zero times nan or inf is nan, so mask the operand as well as the result: "
    "torch.where(ok, f(torch.where(ok, x, 1.0)), other)"
)
MASK_ARITHMETIC = (
    "keep the infinity out of this arithmetic and its gradient: replace it first, as in "
    "x.masked_fill(mask, 0.0), or mask with torch.finfo(x.dtype).min"
)
ALL_MASKED = (
    "give a row that is all masked its own result, or mask with torch.finfo(x.dtype).min in "
    "place of -inf"
)
MASKED_TARGET = "the loss reads a position that is masked: leave it out, or correct the mask"
WRITTEN_NAN = "select the other elements before any arithmetic, as in x[~x.isnan()]"
DATA = "clean the data, or select its finite elements before any arithmetic, as in x[x.isfinite()]"
WORKER = "; with num_workers=0, numlens shows the line inside the data set"
UNINITIALISED = (
    "fill it before it is used: after to_empty, call reset_parameters() on each module or load "
    "every weight; otherwise use torch.zeros"
)
COMPILED = "run with TORCH_COMPILE_DISABLE=1, so that numlens sees the operations"
CUDA_GRAPH = "run without CUDA graphs, so that numlens sees the operations"
UPDATE = "check that the learning rate is finite and not too high, and clip the gradients"
RECEIVED = "look at the report of the rank that made it"

_LOG_SPACE = (
    "stay in log space, or subtract the largest exponent first: F.softplus, F.log_softmax, "
    "F.logsigmoid and torch.logsumexp do so"
)
_WIDER = (
    "float16 ends at 65504: use bfloat16, compute this part in float32 outside autocast, or "
    "scale the input down"
)
_SCALE = "divide by the largest magnitude first, and scale the result back"
_FROM_LOGITS = {
    "_softmax": "take the logarithm in the same step, from the logits: F.log_softmax(logits, dim)",
    "sigmoid": "compute it from the logits: torch.sigmoid(-z) for 1 - p, F.logsigmoid(z) for "
    "log(p), or F.binary_cross_entropy_with_logits",
}
_VARIANCE = (
    "do not subtract nearly equal numbers: for a variance, centre the data first, as torch.var "
    "does; otherwise use expm1 or log1p, or clamp the difference to the range it must lie in"
)
_SLOPES = {
    "sqrt": "for a length use torch.linalg.vector_norm, whose slope at 0 is 0; otherwise clamp "
    "the operand first, as in x.clamp(min=1e-12).sqrt()",
    **dict.fromkeys(("acos", "asin", "acosh", "atanh"), CLAMP),
    **dict.fromkeys(
        ("_linalg_eigh", "linalg_eig", "_linalg_svd"),
        "eigenvalues or singular values repeat: differentiate only the values, with eigvalsh or "
        "svdvals",
    ),
}
_ANY_SLOPE = "keep the operand away from the singular point, as in x.clamp(min=1e-12)"
_EXPONENTIALS = ("exp", "exp2", "expm1", "sinh", "cosh")
_LOOKED_BACK = 8  # Operations behind a lost number, among which to look for a probability.


class KnownFault(NamedTuple):
    """An operator's own way to fail, and the test of whether a call of it is such a case."""

    kind: FaultKind
    message: str
    help: str
    applies: Callable[[Record], bool] = lambda _: True


def _averages_at_most(count: int) -> Callable[[Record], bool]:
    """A test of whether a reduction has at most so many elements for each result."""

    def applies(record: Record) -> bool:
        operand, result = record.args[0], record.results[0]
        return isinstance(operand, View) and prod(operand.shape) <= count * prod(
            result.shape if result else ()
        )

    return applies


OPERATORS = {
    **dict.fromkeys(
        ("nll_loss_forward", "nll_loss2d_forward"),
        KnownFault(
            FaultKind.DIVISION_BY_ZERO,
            "every label of the batch is ignored, so the mean loss is 0 / 0",
            'skip such a batch, or use reduction="sum" and divide by the number of labels, '
            "clamped to at least 1",
        ),
    ),
    **{
        name: KnownFault(
            FaultKind.DIVISION_BY_ZERO,
            f"{name} of a single sample divides by n - 1 = 0",
            "pass correction=0, or drop a last batch that holds one sample",
            _averages_at_most(1),
        )
        for name in ("std", "var", "std_mean", "var_mean")
    },
    "mean": KnownFault(
        FaultKind.DIVISION_BY_ZERO,
        "the mean of no elements is 0 / 0",
        "skip such a batch, or write x.sum() / max(x.numel(), 1)",
        _averages_at_most(0),
    ),
    "_ctc_loss": KnownFault(
        FaultKind.DOMAIN,
        "an input of ctc_loss is too short for its target, so no alignment exists",
        "drop such examples, subsample less, or pass zero_infinity=True",
    ),
}


def for_epsilon(guard: Element) -> str:
    if guard.record and "adam" in guard.record.origin.stack.via.lower():
        return (
            "keep the weights in float32 and use torch.autocast, or pass eps=1e-4 to the optimizer"
        )
    smallest = torch.finfo(guard.view.dtype).tiny
    return f"use an epsilon of at least {smallest:.1e}, or compute this part in float32"


def for_lost(root: Element) -> str:
    """For a number that underflowed or cancelled at ``root``."""
    near = [root]
    for element in near:
        if element.operator in _FROM_LOGITS:
            return _FROM_LOGITS[element.operator]
        near += element.sources() if element.operands and len(near) < _LOOKED_BACK else []
    if not _is_tiny(root):
        return _VARIANCE
    if root.operator in _EXPONENTIALS:
        return _LOG_SPACE
    return "compute this part in float32" if root.view.dtype == torch.float16 else _SCALE


def _is_tiny(element: Element) -> bool:
    return 0 < abs(element.want or 0) < torch.finfo(element.view.dtype).tiny


def for_overflow(bad: Element) -> str:
    if bad.operator in _EXPONENTIALS:
        return _LOG_SPACE
    return _WIDER if bad.view.dtype == torch.float16 else _SCALE


def for_slope(forward: str) -> str:
    return _SLOPES.get(forward, _ANY_SLOPE)


def for_pole(bad: Element) -> str:
    if bad.operator.startswith("log"):
        return "for x * log(x) use torch.xlogy; otherwise keep the operand above 0"
    return (
        "give the case of a zero divisor its own result, or keep the divisor from zero, as in "
        "a / b.clamp(min=1e-12); for a count, b.clamp(min=1)"
    )


def for_domain(bad: Element) -> str:
    if bad.operator == "pow":
        return "a negative base needs a whole exponent: take abs of it first"
    if "linalg" in bad.operator:
        return "find out why the matrix is degenerate; if by rounding, add a small multiple of I"
    return "keep the operand inside the function's domain, with clamp if it is only just outside"
