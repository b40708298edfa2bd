"""A matrix function written with ``eigh``, as ``V f(w) V.T``, whose eigenvalues repeat.

The eigenvectors have no derivative there, but the function has: in the eigenbasis, each entry of
the change is scaled by a divided difference of ``f`` (Daleckii and Krein).
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from numlens._decompiler.read.live import read_function
from numlens._ir import Atom, Constant, Graph, Operation, Value
from numlens._stability.algebra.expression import Expr, leaves
from numlens._stability.algebra.numeric import evaluate
from numlens._stability.precision import precision_of
from numlens._stability.repair.lifting import Lifting, is_elementwise
from numlens._stability.run.arithmetic import Array
from numlens._stability.run.frames import Frame
from numlens._stability.run.traceable import Runner

REASON = "the matrix function gets its own derivative, which needs no derivative of eigenvectors"


class Spectral(NamedTuple):
    """``root`` can be computed by ``graph`` from ``args``."""

    root: Operation
    graph: Graph
    args: list[Atom]


def matrix_functions(graph: Graph, eigh: Operation, frame: Frame) -> Iterator[Spectral]:
    """Each product after ``eigh`` that equals ``V f(w) V.T`` at a random matrix."""
    [matrix], (vectors, values) = eigh.inputs, eigh.outputs
    if matrix.type.family != "float" or len(matrix.type.shape) != 2:
        return
    known = _at_random_matrix(graph, eigh, frame)
    v, tolerance = np.asarray(known[vectors]), 100 * precision_of(matrix.type.dtype).eps
    for root in graph.operations:
        if (
            root.primitive != "dot_general"
            or root.outputs[0] not in known
            or root.type[:2] != matrix.type[:2]
        ):
            continue
        product = np.asarray(known[root.outputs[0]])
        for expr, parts in _functions_of(values, graph.operations[: graph.operations.index(root)]):
            args = [leaf.param.atom for leaf in parts[1:]]
            if any(atom in known or atom.type.shape or not atom.type.inexact for atom in args):
                continue
            f = partial(_evaluated, expr, parts)
            diagonal = np.asarray(f(known[values], *(frame.pair(atom).actual for atom in args)))
            if np.abs(v * diagonal @ v.T - product).max() <= tolerance * np.abs(product).max():
                types = [atom.type for atom in (matrix, *args)]
                function = _with_derivative(f, "L" if eigh.params["lower"] else "U")
                yield Spectral(root, read_function(function, types), [matrix, *args])
                break


def _evaluated(expr: Expr, parts: list[Expr], *args: Array) -> Array:
    return evaluate(expr, dict(zip(parts, args, strict=True)))


def _at_random_matrix(graph: Graph, eigh: Operation, frame: Frame) -> dict[Atom, Array]:
    """All that depends on ``eigh``, for a positive definite matrix with distinct eigenvalues."""
    [matrix] = eigh.inputs
    factor = np.random.default_rng(0).normal(size=matrix.type.shape) / matrix.type.shape[0]
    spread = np.diag(np.linspace(0.3, 0.7, len(factor))) + factor @ factor.T / 16
    after: list[Operation] = []
    made: dict[Atom, None] = {}
    for operation in graph.operations:
        if (
            operation is eigh
            or not made.keys().isdisjoint(operation.inputs)
            and not operation.effectful
        ):
            after.append(operation)
            made.update(dict.fromkeys(operation.outputs))
    used = (
        atom for operation in after for atom in operation.inputs if not isinstance(atom, Constant)
    )
    inputs: list[Value] = list(dict.fromkeys(atom for atom in used if atom not in made))
    args = [spread.astype(x.type.dtype) if x is matrix else frame.pair(x).actual for x in inputs]
    return dict(zip(made, Runner().run(Graph(inputs, after, list(made)), *args), strict=True))


def _functions_of(values: Value, operations: list[Operation]) -> Iterator[tuple[Expr, list[Expr]]]:
    """Elementwise functions of the eigenvalues, each with its leaves, the eigenvalues first."""
    reached: list[Atom] = [values]
    chosen = []
    for operation in operations:
        if is_elementwise(operation) and any(atom in reached for atom in operation.inputs):
            chosen.append(operation)
            reached += operation.outputs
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
        return v * f(w, *scalars) @ v.T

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
