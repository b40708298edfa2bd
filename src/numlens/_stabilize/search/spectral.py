"""The second kind of proposal: ``V f(w) V.T`` from ``eigh``, where eigenvalues repeat.

The eigenvectors have no derivative there, but the function has: in the eigenbasis, each entry of
the change is scaled by a divided difference of ``f`` (Daleckii and Krein).
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numlens._decompile.execute import Operand, Runner
from numlens._explain.faults import FaultKind, Repair
from numlens._explain.precision import precision_of
from numlens._explain.shadow.frames import ShadowFrame
from numlens._ir import Atom, Graph, Operation, Value
from numlens._ir.rewrite import dependents
from numlens._jax.trace.live import read_function
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import Expr, leaves
from numlens._stabilize.algebra.numeric import evaluate
from numlens._stabilize.search.inlined import InlinedProgram
from numlens._stabilize.search.lifting import Lifting, is_elementwise
from numlens._stabilize.search.locate import LocatedFault
from numlens._stabilize.search.proposal import Proposal

_REASON = "the matrix function gets its own derivative, which needs no derivative of eigenvectors"


class _Replacement(NamedTuple):
    """``root`` can be computed by ``graph`` from ``args``."""

    root: Operation
    graph: Graph
    args: list[Atom]

    def made(self, old: Value) -> tuple[Graph, list[Atom]]:
        return self.graph, self.args


def matrix_functions(located: LocatedFault) -> Iterator[Proposal]:
    """For each ``eigh`` whose derivative fails: its matrix functions, with their own derivative."""
    if located.cause.kind != FaultKind.LINEAR_ALGEBRA or not located.cause.in_derivative:
        return
    repair = Repair(
        fault=located.fault,
        rules=("matrix-function",),
        description=_REASON,
        nearby=located.nearby,
        error_before=np.inf,
        error_after=np.nan,
    )
    for eigh, body, frame in located.executed("eigh"):
        if found := list(_replacements(body.graph, eigh, frame)):
            apply = partial(_splice_all, located.program, body.graph, found)
            yield Proposal(repair, apply, needs_slope_check=True)


def _splice_all(program: InlinedProgram, graph: Graph, found: list[_Replacement]) -> None:
    for replacement in found:
        program.splice(graph, replacement.root, replacement.made)


def _replacements(graph: Graph, eigh: Operation, frame: ShadowFrame) -> Iterator[_Replacement]:
    """Each product after ``eigh`` that equals ``V f(w) V.T`` at a random matrix."""
    [matrix], (vectors, values) = eigh.inputs, eigh.outputs
    if matrix.type.family != "float" or len(matrix.type.shape) != 2:
        return
    known = _at_random_matrix(graph, eigh, frame)
    v = np.asarray(known[vectors])
    tolerance = thresholds.MATRIX_ROUNDINGS * precision_of(matrix.type.dtype).eps
    for place, root in enumerate(graph.operations):
        if root.primitive != "dot_general" or root.outputs[0] not in known:
            continue
        if root.type.dtype_shape != matrix.type.dtype_shape:
            continue
        product = np.asarray(known[root.outputs[0]])
        for expr, parts in _functions_of(values, graph.operations[:place]):
            args = [leaf.atom for leaf in parts[1:]]
            if any(atom in known or atom.type.shape or not atom.type.inexact for atom in args):
                continue
            f = partial(_evaluated, expr, parts)
            diagonal = np.asarray(f(known[values], *(frame.pair(atom).actual for atom in args)))
            if np.abs(v * diagonal @ v.T - product).max() <= tolerance * np.abs(product).max():
                types = [atom.type for atom in (matrix, *args)]
                function = _with_derivative(f, "L" if eigh.params["lower"] else "U")
                yield _Replacement(root, read_function(function, types), [matrix, *args])
                break


def _evaluated(expr: Expr, parts: list[Expr], *args: Operand) -> Array:
    return evaluate(expr, dict(zip(parts, args, strict=True)))


def _at_random_matrix(graph: Graph, eigh: Operation, frame: ShadowFrame) -> dict[Atom, Operand]:
    """All that depends on ``eigh``, for a positive definite matrix with distinct eigenvalues.

    Those lie between 0.3 and 0.8, where every elementary function but ``acosh`` has a value.
    """
    [matrix] = eigh.inputs
    factor = np.random.default_rng(0).normal(size=matrix.type.shape) / matrix.type.shape[0]
    spread = np.diag(np.linspace(0.3, 0.7, len(factor))) + factor @ factor.T / 16
    after = [eigh, *dependents(graph.operations, eigh.outputs, lambda op: not op.effectful)]
    made: dict[Atom, None] = {value: None for operation in after for value in operation.outputs}
    used = dict.fromkeys(atom for operation in after for atom in operation.inputs)
    inputs = [atom for atom in used if isinstance(atom, Value) and atom not in made]
    args = [spread.astype(x.type.dtype) if x is matrix else frame.pair(x).actual for x in inputs]
    return dict(zip(made, Runner().run(Graph(inputs, after, list(made)), args), strict=True))


def _functions_of(values: Value, operations: list[Operation]) -> Iterator[tuple[Expr, list[Expr]]]:
    """Elementwise functions of the eigenvalues, each with its leaves, the eigenvalues first."""
    chosen = list(dependents(operations, [values], is_elementwise))
    reached = [values, *(operation.outputs[0] for operation in chosen)]
    lifting = Lifting(Graph([], chosen, []), chosen, {}, {})
    first = lifting.of(values)
    for expr in dict.fromkeys(map(lifting.of, reversed(reached))):
        if expr.shape == first.shape:
            parts = list(dict.fromkeys([first, *leaves(expr)]))
            yield from ((form, parts) for form in (expr, 1 / expr, expr**2))


def _with_derivative(f: Callable[..., Array], triangle: str) -> Callable[..., Array]:
    decompose = partial(jnp.linalg.eigh, UPLO=triangle, symmetrize_input=False)

    @jax.custom_jvp
    def matrix_function(matrix: Array, *scalars: Array) -> Array:
        w, v = decompose(matrix)
        return jnp.matmul(v * f(w, *scalars), v.T)

    @matrix_function.defjvp
    def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        (matrix, *scalars), (change, *changes) = primals, tangents
        w, v = decompose(matrix)
        values, slopes = jax.jvp(lambda w: f(w, *scalars), (w,), (jnp.ones_like(w),))
        gap, rise = w[:, None] - w, values[:, None] - values
        # Where a difference would cancel, the mean of the two slopes is as accurate.
        small = precision_of(w.dtype).eps ** (1 / 3)
        level = (abs(rise) <= small * abs(values)) & (
            abs(slopes[:, None] - slopes) <= small * abs(slopes)
        )
        close = (abs(gap) <= small * abs(w)) | level
        divided = jnp.where(close, (slopes[:, None] + slopes) / 2, rise / jnp.where(close, 1, gap))
        inner = divided * (v.T @ change @ v)
        if scalars:
            inner += jnp.diag(jax.jvp(partial(f, w), scalars, changes)[1])
        return v * values @ v.T, v @ inner @ v.T

    return matrix_function
