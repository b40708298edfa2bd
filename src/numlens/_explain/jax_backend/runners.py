"""Running graphs with JAX as ``explain`` needs them: in wider types, and with loops that end."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from numlens._decompile import execute
from numlens._decompile.execute import Operand, Runner
from numlens._decompile.plain import plain_graph
from numlens._explain.precision import is_float
from numlens._explain.shadow.integers import ARITHMETIC, can_wrap
from numlens._explain.shadow.moves import MOVES
from numlens._explain.shadow.primitives import only_tells
from numlens._explain.thresholds import ENDLESS_STEPS
from numlens._ir import Atom, Call, Constant, Operation, While, subgraphs
from numlens._ir.rewrite import prune
from numlens._jax import internals

# The parameters by which a primitive is told the dtype of its result.
_DTYPE_PARAMETERS = ("new_dtype", "preferred_element_type", "dtype", "out_dtype")
# In these, all the integers but the first operand of select_n are data, and none is an index.
_TAKE_WIDE_INTEGERS = (ARITHMETIC | MOVES) - {"dynamic_slice", "dynamic_update_slice"}

_LoopState = tuple[jax.Array, jax.Array, list[Operand]]


def on_host(values: Sequence[Operand]) -> list[np.ndarray]:
    """NumPy arrays. Random keys, references and tokens stay as they are, in place of arrays."""
    return [np.asarray(value) if _is_numeric(value) else value for value in values]  # type: ignore[misc]


def _is_numeric(value: object) -> bool:
    return isinstance(value, jax.Array) and not jnp.issubdtype(value.dtype, jax.dtypes.extended)


class EndingRunner(Runner):
    """Runs graphs as the program does, but prints nothing, and leaves an endless ``while``."""

    def operation(self, operation: Operation, args: list[Operand]) -> Sequence[Operand]:
        return [] if only_tells(operation) else super().operation(operation, args)

    def call(self, call: Call, args: list[Operand]) -> Sequence[Operand]:
        return self.run(call.body, call.arguments(args))

    def while_(self, loop: While, args: list[Operand]) -> Sequence[Operand]:
        return self.run_while(loop, args)[2]

    def run_while(self, loop: While, args: list[Operand]) -> _LoopState:
        """The number of steps, whether the loop was left early, and the last carries."""
        may_stall = not _only_counts(loop)

        def goes_on(state: _LoopState) -> jax.Array:
            return (state[1] < ENDLESS_STEPS) & self.is_running(loop, args, state[2]).any()

        def step(state: _LoopState) -> _LoopState:
            count, stalled, before = state
            after = self.while_step(loop, args, before)
            if may_stall:
                stalled = jnp.where(_stalls(before, after), stalled + 1, 0)
            return count + 1, stalled, after

        start = jnp.zeros((), np.int32)
        initial: _LoopState = (start, start, loop.split_operands(args)[2])
        count, stalled, carries = lax.while_loop(goes_on, step, initial)
        return count, stalled == ENDLESS_STEPS, carries


def _only_counts(loop: While) -> bool:
    """Whether the test reads only integers of the loop's state, so that no NaN can decide it."""
    test = loop.test
    read = {atom for op in prune(test.operations, test.outputs) for atom in op.inputs}
    carries = set(test.inputs[len(loop.test_consts) :]) & {*read, *test.outputs}
    return all(value.type.family in ("int", "uint") for value in carries)


def _stalls(before: Sequence[Operand], after: Sequence[Operand]) -> jax.Array:
    """Whether a step changes nothing, or ends with NaNs and replaces none."""
    pairs = [pair for pair in zip(before, after, strict=True) if _is_numeric(pair[1])]
    unchanged = jnp.array([jnp.array_equal(old, new) for old, new in pairs]).all()
    had, has = (sum(jnp.isnan(pair[side]).sum() for pair in pairs) for side in (0, 1))
    return unchanged | ((has > 0) & (has >= had))


class WideRunner(EndingRunner):
    """Runs graphs with floats in float64 and integers in int64. Use it in JAX's 64-bit mode."""

    def constant(self, constant: Constant) -> Operand:
        if constant.type.family == "float" and constant.type.kind == "array":
            return jnp.asarray(constant.data.astype(np.float64))
        if isinstance(constant.data, np.ndarray):
            return widened(jnp.asarray(constant.data), constant)
        return super().constant(constant)

    def primitive(self, operation: Operation, args: list[Operand]) -> Sequence[Operand]:
        if operation.primitive == "copy":
            return args
        if _needs_own_dtypes(operation):
            narrow = [
                jnp.asarray(arg, atom.type.dtype) if _is_wide(atom) else arg
                for arg, atom in zip(args, operation.inputs, strict=True)
            ]
            results = execute.apply(operation, narrow)
            results = [x.astype(np.float64) if is_float(x.dtype) else x for x in results]
        elif (equation := operation.shortcut) is None:
            return self.run(plain_graph(operation), args)
        else:
            params = dict(equation.params)
            keeps_wide = operation.primitive in _TAKE_WIDE_INTEGERS
            for key in _DTYPE_PARAMETERS:
                if params.get(key) is not None and operation.type.family == "float":
                    params[key] = np.dtype(np.float64)
                elif params.get(key) is not None and keeps_wide and can_wrap(operation.type):
                    params[key] = np.dtype(np.int64)
            operands = [
                jnp.asarray(arg, atom.type.dtype) if can_wrap(atom.type) and not keeps_wide else arg
                for arg, atom in zip(args, operation.inputs, strict=True)
            ]
            results = internals.bind(equation.replace(params=params), *operands)
        return list(map(widened, results, operation.outputs))


def widened(array: Operand, atom: Atom) -> Operand:
    """An integer array as ``WideRunner`` takes it. Any other stays as it is."""
    return array.astype(np.int64) if can_wrap(atom.type) else array


def _is_wide(atom: Atom) -> bool:
    return atom.type.family == "float" or can_wrap(atom.type)


def _needs_own_dtypes(operation: Operation) -> bool:
    """Whether wider operands would change an operation's meaning, or not fit its other parts."""
    atoms = (*operation.inputs, *operation.outputs)
    return (
        operation.primitive in ("bitcast_convert_type", "pure_callback", "io_callback", "ffi_call")
        or any(subgraphs(operation))
        or any(atom.type.family == "complex" for atom in atoms)
    )
