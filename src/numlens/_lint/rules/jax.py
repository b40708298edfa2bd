"""ND501, ND502, ND504: JAX operations whose threads race on a GPU."""

from collections.abc import Iterator

from numlens._lint.rules import jax_gathers
from numlens._lint.rules.check import Checker, Violation
from numlens._lint.rules.conditions import may_repeat
from numlens._lint.rules.jax_gathers import CURE
from numlens._lint.semantic.arguments import Arguments
from numlens._lint.semantic.dataflow import is_read_at
from numlens._lint.semantic.values import AbstractValue, External
from numlens._lint.semantic.views import CallSite, Expression

_UPDATES = ("add", "subtract", "multiply", "mul", "divide")
# Each scatter, with the positions of its values and, if it takes them so, of its indices.
_SCATTERS: dict[str, tuple[int, int | None]] = {
    **{f"jax.ops.segment_{word}": (0, 1) for word in ("sum", "prod")},
    **{f"jraph.segment_{word}": (0, 1) for word in ("sum", "mean", "softmax", "variance")},
    **{f"jax.lax.scatter_{word}": (2, 1) for word in ("add", "sub", "mul")},
    **{f"e3nn_jax.scatter_{word}": (0, None) for word in ("sum", "mean")},
    "e3nn_jax.index_add": (1, 0),
    **{f"jax.experimental.pallas.{part}atomic_add": (2, None) for part in ("", "triton.")},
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
    if checker.cuda_devices:
        for violation in (*_scatters(checker), *jax_gathers.check(checker)):
            yield violation._replace(devices=checker.cuda_devices, safe_with="xla-deterministic")


def _scatters(checker: Checker) -> Iterator[Violation]:
    words = {name.rpartition(".")[2] for name in (*_SCATTERS, *_POOLS)}
    for call in checker.project.judged_calls_of({*words, "bincount"}):
        for target in checker.model.targets(call)[:1]:
            name, arguments = target.name, target.arguments
            if name in _SCATTERS:
                values, indices = map(arguments.at, _SCATTERS[name])
                written = arguments.find(_SCATTERS[name][0])
                if values.guessed and written is not None and not written.word:
                    values = values._replace(dtype=None)  # A count times a value is a value.
                if not values.uniform:  # Equal terms give one sum in any order.
                    yield from _scatter(call, values, indices, arguments)
            elif name == "jax.numpy.bincount" and (weights := arguments.get(1, "weights")):
                yield from _scatter(call, weights, AbstractValue("jax"), arguments)
            elif name in _POOLS and _is_overlapping_max(name, arguments):
                yield _violation(call, "ND502", "the gradient of {} adds overlapping windows")
    for call in checker.project.calls_near_indexed_updates():
        if call.word in _UPDATES and (update := call.indexed_update):
            values, indices = map(checker.model.value, update)
            arguments = checker.model.arguments(call)
            if arguments.at(0).literal is ... and not arguments.at(0).uniform:
                yield from _scatter(call, values, indices, arguments)
        elif call.word == "set" and (update := call.indexed_update):
            yield from _write(checker, call, update[1])


def _write(checker: Checker, call: CallSite, index: Expression) -> Iterator[Violation]:
    arguments, selector = checker.model.arguments(call), checker.model.value(index)
    written, values = arguments.find(0, "values"), arguments.at(0, "values")
    if written is None or values.kind == "number" or values.uniform or is_read_at(written, index):
        return
    arrays = _repeating(selector, arguments)
    if any(part.kind != "unknown" or part.is_several_integers for part in arrays):
        yield Violation(
            call,
            "ND504",
            ".at[...].set lets any one of the values for a repeated index win",
            "Make the indices unique, and pass unique_indices=True. Or combine with .max().",
            op="set",
            doubts=("it varies only if an index repeats",),
            phase="forward",
        )


def _repeating(index: AbstractValue, arguments: Arguments) -> list[AbstractValue]:
    """The arrays in an index, if the positions that it selects may repeat."""
    if arguments.at(None, "unique_indices").literal is True or not may_repeat(index):
        return []
    arrays = [part for part in index.index_parts if part.kind not in ("number", "slice", "none")]
    return [] if any(part.unique or part.dtype == "bool" for part in arrays) else arrays


def _scatter(
    call: CallSite, values: AbstractValue, index: AbstractValue, arguments: Arguments
) -> Iterator[Violation]:
    arrays = _repeating(index, arguments)
    if values.dtype in ("int", "bool") or not arrays:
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
    return Violation(call, code, message, CURE, op=word, phase="backward")
