"""ND501, ND502: JAX operations that XLA compiles to atomic additions on a GPU."""

import re
from collections.abc import Iterator

from numlens._lint.rules.check import Checker, Violation
from numlens._lint.rules.environment import XLA_FLAGS, assignments, known_text
from numlens._lint.semantic.arguments import Arguments
from numlens._lint.semantic.values import AbstractValue, External
from numlens._lint.semantic.views import CallSite

_FLAG = re.compile(r"--xla_gpu_(deterministic_ops|exclude_nondeterministic_ops)(?!=(?i:false|0))")
_CURE = "Set XLA_FLAGS=--xla_gpu_deterministic_ops=true before JAX first computes."
_UPDATES = ("add", "subtract", "multiply", "mul", "divide")
# Each scatter, with the positions of its values and of its indices.
_SCATTERS = {
    **{f"jax.ops.segment_{word}": (0, 1) for word in ("sum", "prod")},
    **{f"jraph.segment_{word}": (0, 1) for word in ("sum", "mean", "softmax", "variance")},
    **{f"jax.lax.scatter_{word}": (2, 1) for word in ("add", "sub", "mul")},
}
# Each max-pool, with the positions and names of its window and its strides.
_POOLS = {
    "flax.linen.max_pool": (1, "window_shape", 2, "strides"),
    "flax.nnx.max_pool": (1, "window_shape", 2, "strides"),
    "haiku.max_pool": (1, "window_shape", 2, "strides"),
    "haiku.MaxPool": (0, "window_shape", 1, "strides"),
    "jax.lax.reduce_window": (3, "window_dimensions", 4, "window_strides"),
    **{f"equinox.nn.MaxPool{rank}d": (0, "kernel_size", 1, "stride") for rank in (1, 2, 3)},
}


def check(checker: Checker) -> Iterator[Violation]:
    flags = (checker.model.value(store.value) for store in assignments(checker, XLA_FLAGS))
    if "cuda" not in checker.devices or any(_FLAG.search(known_text(flag)) for flag in flags):
        return
    words = {name.rpartition(".")[2] for name in (*_SCATTERS, *_POOLS)}
    for call in checker.project.calls_of({*words, "bincount"}):
        for target in checker.model.targets(call)[:1]:
            name, arguments = target.name, target.arguments
            if name in _SCATTERS:
                values, indices = map(arguments.at, _SCATTERS[name])
                yield from _scatter(call, values, indices, arguments)
            elif name == "jax.numpy.bincount" and (weights := arguments.get(1, "weights")):
                yield from _scatter(call, weights, AbstractValue("jax"), arguments)
            elif name in _POOLS and _is_overlapping_max(name, arguments):
                yield _violation(call, "ND502", "the gradient of {} adds overlapping windows")
    for call in checker.project.calls_near_indexed_updates():
        if call.word in _UPDATES and (update := call.indexed_update):
            values, indices = map(checker.model.value, update)
            yield from _scatter(call, values, indices, checker.model.arguments(call))


def _scatter(
    call: CallSite, values: AbstractValue, index: AbstractValue, arguments: Arguments
) -> Iterator[Violation]:
    if values.dtype in ("int", "bool") or arguments.at(None, "unique_indices").literal is True:
        return
    parts = index.items or () if index.kind == "tuple" else (index,)
    arrays = [part for part in parts if part.kind not in ("number", "slice", "none")]
    if not arrays or any(part.unique or part.dtype == "bool" for part in arrays):
        return
    violation = _violation(call, "ND501", "{} combines the values for a repeated index")
    if violation.op in _UPDATES and all(part.kind == "unknown" for part in arrays):
        violation = violation._replace(
            doubts=("it varies only if the index is an array that repeats",)
        )
    yield violation._replace(phase="forward")


def _is_overlapping_max(name: str, arguments: Arguments) -> bool:
    if name == "jax.lax.reduce_window":
        reducers = arguments.at(2, "computation").options
        if External("jax.lax.max") not in reducers and External("jax.lax.min") not in reducers:
            return False
    places = _POOLS[name]
    window, strides = _extents(arguments.at(*places[:2])), _extents(arguments.at(*places[2:]))
    if window is None or strides is None or len(window) != len(strides):
        return True
    return any(extent > stride for extent, stride in zip(window, strides, strict=True))


def _extents(value: AbstractValue) -> list[int] | None:
    literals = [item.literal for item in value.items or (value,)]
    extents = [literal for literal in literals if isinstance(literal, int)]
    return extents if len(extents) == len(literals) else None


def _violation(call: CallSite, code: str, what: str) -> Violation:
    word = call.word
    message = what.format(f".at[...].{word}" if word in _UPDATES else word) + " in no fixed order"
    return Violation(call, code, message, _CURE, op=word, devices=("cuda",), phase="backward")
