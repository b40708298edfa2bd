"""JAX's functions that leave no call in a jaxpr, found by the shape of their last operations."""

from collections.abc import Iterator

from numlens._decompile.idioms.operands import ancestor, axis_argument, through
from numlens._decompile.syntax import Code, call
from numlens._ir import Atom, Operation
from numlens._ir.rewrite import made_by


def _shifted_sum(total: Atom) -> tuple[Atom, tuple[int, ...]] | None:
    """The ``x`` and the axes, if ``total`` is a sum of ``exp(x - something)``."""
    summed = made_by(
        through(total, "reshape", "broadcast_in_dim", "abs", "convert_element_type"), "reduce_sum"
    )
    power = summed and made_by(through(summed.inputs[0], "convert_element_type"), "exp")
    shift = power and ancestor(power, "sub")
    return (shift.inputs[0], summed.params["axes"]) if summed and shift else None


def _softmax(op: Operation) -> Iterator[Code]:
    if made_by(op.inputs[0], "exp") and (found := _shifted_sum(op.inputs[1])):
        x, axes = found
        last = axes == (len(x.type.shape) - 1,)
        yield call("jax.nn.softmax", x, axis=None if last else axes[0] if len(axes) == 1 else axes)


def _logsumexp(op: Operation) -> Iterator[Code]:
    logarithm = made_by(op.inputs[0], "log")
    if logarithm and (found := _shifted_sum(logarithm.inputs[0])):
        x, axes = found
        kept = len(op.type.shape) == len(x.type.shape) or None
        yield call(
            "jax.nn.logsumexp", x, axis=axis_argument(axes, len(x.type.shape)), keepdims=kept
        )


def _gelu(op: Operation) -> Iterator[Code]:
    if (half := made_by(op.inputs[1], "mul")) and ancestor(half, "add", "tanh"):
        yield call("jax.nn.gelu", op.inputs[0])


def _exact_gelu(op: Operation) -> Iterator[Code]:
    if ancestor(op, "mul", "erfc") and (half := ancestor(op, "mul", "mul")):
        yield call("jax.nn.gelu", half.inputs[1], approximate=False)


def _categorical(op: Operation) -> Iterator[Code]:
    noisy = made_by(op.inputs[0], "add")
    if (
        noisy
        and (noise := made_by(noisy.inputs[0], "jit"))
        and noise.params["graph"].name == "_gumbel"
    ):
        key, (axis,) = through(noise.inputs[0], "random_wrap"), op.params["axes"]
        last = axis == len(noisy.type.shape) - 1
        yield call("jax.random.categorical", key, noisy.inputs[1], axis=None if last else axis)


PROPOSERS = (
    (("div",), _softmax),
    (("add",), _logsumexp),
    (("mul",), _gelu),
    (("copy",), _exact_gelu),
    (("argmax",), _categorical),
)
