"""All that ``explain`` asks of JAX. This package implements ``shadow.backend.Backend``."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np

from numlens._decompile import execute
from numlens._decompile.execute import Operand, Runner
from numlens._errors import NumlensError
from numlens._explain.jax_backend.loops import JaxLoop
from numlens._explain.jax_backend.products import product_precision as product_precision
from numlens._explain.jax_backend.runners import WideRunner, on_host, widened
from numlens._explain.shadow.arithmetic import MP, Arithmetic
from numlens._explain.shadow.frames import given
from numlens._explain.thresholds import SHADOW_BITS
from numlens._ir import Graph, Operation, Scan, While
from numlens._phrases import first_line


@contextmanager
def allowing_nans() -> Iterator[None]:
    """The settings for a run: NumPy and JAX let NaNs pass, and mpmath is precise enough."""
    with (
        np.errstate(all="ignore"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        MP.workprec(SHADOW_BITS),
    ):
        yield


@contextmanager
def reporting_failure(title: str) -> Iterator[None]:
    """Turn an error of JAX's runtime, such as a callback that raises, into a ``NumlensError``."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        raise NumlensError(f"cannot run {title}: {first_line(error)}") from error


def has_value(leaf: object) -> bool:
    """Whether an argument is data, and not only a type."""
    return not isinstance(leaf, (jax.core.Tracer, jax.ShapeDtypeStruct))


def apply(operation: Operation, args: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The results as the program itself computes them."""
    if operation.primitive == "foreign":  # Another library's code may count on JAX's arrays.
        return on_host(execute.apply(operation, jax.device_put(list(args))))
    return on_host(execute.apply(operation, args))


def in_float64(
    system: Arithmetic, operation: Operation, args: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The results, computed by JAX in float64. Floats come and go as numbers of ``system``."""
    atoms = (*operation.inputs, *operation.outputs)
    if not any(atom.type.family == "float" for atom in atoms):
        return apply(operation, args)
    wide: list[Operand] = [
        system.view(arg) if atom.type.family == "float" else widened(arg, atom)
        for arg, atom in zip(args, operation.inputs, strict=True)
    ]
    with jax.enable_x64(True):
        results = on_host(WideRunner().operation(operation, jax.device_put(wide)))
    return [
        system.lift(result) if value.type.family == "float" else given(result, value)
        for result, value in zip(results, operation.outputs, strict=True)
    ]


def stack(rows: Sequence[np.ndarray]) -> np.ndarray:
    """The rows as one array. They may be random keys, which NumPy cannot hold."""
    return np.stack(rows) if isinstance(rows[0], np.ndarray) else on_host([jnp.stack(rows)])[0]


def compiled_loop(loop: Scan | While, wide: bool) -> JaxLoop:
    """A quick way to run many steps of a loop; in wider types if ``wide``."""
    return JaxLoop(loop, wide)


def compiled_results(graph: Graph, args: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """The results, with each ``jit`` compiled as a whole. None if the user's code has no ``jit``.

    Also None if running the graph again would repeat an effect.
    """
    jitted = (op for op in graph.operations if op.primitive == "jit" and op.shortcut)
    has_effects = any(operation.effectful for operation in graph.operations)
    if has_effects or all(op.params["graph"].library for op in jitted):
        return None
    return on_host(Runner().run(graph, args))
