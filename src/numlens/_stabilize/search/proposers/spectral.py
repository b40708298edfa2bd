"""A matrix function that is computed through ``eigh`` or ``svd``, where values repeat.

It is recognised by its result at random matrices, and replaced by one with its own derivative.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from numlens._decompile.execute import Operand, Runner
from numlens._explain.faults import FaultKind
from numlens._explain.precision import precision_of
from numlens._explain.shadow.frames import ShadowFrame
from numlens._ir import Atom, Graph, Operation, Value
from numlens._ir.rewrite import dependents
from numlens._jax.trace.live import read_function
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import ONE, Expr, leaves
from numlens._stabilize.algebra.numeric import evaluate
from numlens._stabilize.search.inlined import InlinedProgram
from numlens._stabilize.search.lifting import Lifting, is_elementwise
from numlens._stabilize.search.live import LiveGraph
from numlens._stabilize.search.locate import LocatedFault
from numlens._stabilize.search.proposal import Proposal
from numlens._stabilize.search.proposers.matrix_derivatives import (
    Function,
    of_eigenvalues,
    of_right_vectors,
    of_singular_values,
)

_REASON = "the matrix function gets its own derivative, which needs no derivative of {}"
_VECTORS = {"eigh": "eigenvectors", "svd": "singular vectors"}

_Known = dict[Atom, Operand]


class _MatrixFunction(NamedTuple):
    """``root`` can be computed by ``graph`` from ``args``."""

    root: Operation
    graph: Graph
    args: list[Atom]

    def made(self, old: Value) -> tuple[Graph, list[Atom]]:
        return self.graph, self.args


class _Product(NamedTuple):
    """``left * f(values) @ right.T``, and what makes that function of the matrix from ``f``."""

    left: np.ndarray
    right: np.ndarray
    make: Callable[[Function], Function]


def matrix_functions(located: LocatedFault) -> Iterator[Proposal]:
    """For each decomposition whose derivative fails: its matrix functions, with their own."""
    if located.cause.kind != FaultKind.LINEAR_ALGEBRA or not located.cause.in_derivative:
        return
    for primitive, vectors in _VECTORS.items():
        for operation, body, frame in located.executed(primitive):
            if found := list(_functions_after(body.graph, operation, frame)):
                apply = partial(_splice_all, located.program, body.graph, found)
                repair = located.repair("matrix-function", _REASON.format(vectors))
                yield Proposal(repair, apply, needs_slope_check=True)


def _splice_all(program: InlinedProgram, graph: Graph, found: list[_MatrixFunction]) -> None:
    for function in found:
        program.splice(graph, function.root, function.made)


def _functions_after(
    graph: Graph, decomposition: Operation, frame: ShadowFrame
) -> Iterator[_MatrixFunction]:
    """Each product after a decomposition that equals a matrix function at random matrices."""
    [matrix], outputs = decomposition.inputs, decomposition.outputs
    if matrix.type.family != "float" or len(matrix.type.shape) != 2 or len(outputs) < 2:
        return
    values = outputs[decomposition.primitive == "eigh"]
    runs = [_run(graph, decomposition, frame, each) for each in _random_matrices(decomposition)]
    later = LiveGraph(graph).following(outputs)
    products = list(zip(*(_products(decomposition, known) for known in runs), strict=True))
    tolerance = thresholds.MATRIX_ROUNDINGS * precision_of(matrix.type.dtype).eps

    def equals(root: Operation, product: _Product, diagonal: Array, known: _Known) -> bool:
        got = np.asarray(known[root.outputs[0]])
        want = product.left * np.asarray(diagonal) @ product.right.T
        return want.shape == got.shape and bool(abs(want - got).max() <= tolerance * abs(got).max())

    def matches(root: Operation, before: list[Operation]) -> Iterator[_MatrixFunction]:
        for expr, parts in _functions_of(values, before):
            args = [leaf.atom for leaf in parts[1:]]
            if any(
                x in later or x not in runs[0] or x.type.shape or not x.type.inexact for x in args
            ):
                continue
            f = partial(_evaluated, expr, parts)
            diagonals = [f(run[values], *(run[atom] for atom in args)) for run in runs]
            for each in products:
                if all(map(partial(equals, root), each, diagonals, runs)):
                    types = [atom.type for atom in (matrix, *args)]
                    yield _MatrixFunction(
                        root, read_function(each[0].make(f), types), [matrix, *args]
                    )

    for place, root in enumerate(graph.operations):
        is_product = root.primitive == "dot_general" and root.outputs[0] in later & runs[0].keys()
        if is_product and root.type.dtype == matrix.type.dtype:
            yield from filter(None, [next(matches(root, graph.operations[:place]), None)])


def _products(decomposition: Operation, known: _Known) -> list[_Product]:
    outputs = [np.asarray(known[value]) for value in decomposition.outputs]
    if decomposition.primitive == "eigh":
        triangle = "L" if decomposition.params["lower"] else "U"
        return [_Product(outputs[0], outputs[0], partial(of_eigenvalues, triangle=triangle))]
    count = len(outputs[0])
    u, v = outputs[1][:, :count], outputs[2][:count].T
    return [
        _Product(u, v, of_singular_values),
        _Product(v, u, lambda f: partial(_of_transpose, of_singular_values(f))),
        _Product(v, v, of_right_vectors),
        _Product(u, u, lambda f: partial(_of_transpose, of_right_vectors(f))),
    ]


def _of_transpose(function: Function, matrix: Array, *scalars: Array) -> Array:
    return function(matrix.T, *scalars)


def _evaluated(expr: Expr, parts: list[Expr], *args: Operand) -> Array:
    if expr is ONE:
        return jnp.ones_like(args[0])
    return evaluate(expr, dict(zip(parts, args, strict=True)))


def _random_matrices(decomposition: Operation) -> list[np.ndarray]:
    """With distinct values from 0.3 to 0.7, where every elementary function but one has a value.

    For ``svd`` there is one with each sign of determinant, as a rotation is no function of ``s``.
    """
    random, shape = np.random.default_rng(0), decomposition.inputs[0].type.shape
    left, right = (np.linalg.qr(random.normal(size=(size, min(shape))))[0] for size in shape)
    spread = left * np.linspace(0.3, 0.7, min(shape))
    if decomposition.primitive == "eigh":
        return [spread @ left.T]
    return [spread @ right.T, spread * np.where(np.arange(min(shape)), 1, -1) @ right.T]


def _run(graph: Graph, decomposition: Operation, frame: ShadowFrame, given: np.ndarray) -> _Known:
    """All that depends on a decomposition, and all that that uses, for another matrix.

    Other variables get random values too, since a factor of 1 in this run is none in the next.
    """
    [matrix], random = decomposition.inputs, np.random.default_rng(0)
    varying = LiveGraph(graph).following(graph.inputs)
    known: _Known = {matrix: given.astype(matrix.type.dtype)}
    reached: set[Atom] = set()
    for operation in (decomposition, *dependents(graph.operations, decomposition.outputs)):
        others = [atom for atom in operation.inputs if atom not in known]
        can_run = all(x.type.family == "float" or x not in varying for x in others)
        if can_run and reached.isdisjoint(others) and not operation.effectful:
            for atom in others:
                actual = frame.pair(atom).actual
                drawn = np.asarray(random.uniform(0.5, 0.9, actual.shape), actual.dtype)
                known[atom] = drawn if atom in varying else actual
            results = Runner().operation(operation, [known[atom] for atom in operation.inputs])
            known.update(zip(operation.outputs, results, strict=True))
        reached.update(operation.outputs)
    return known


def _functions_of(values: Value, operations: list[Operation]) -> Iterator[tuple[Expr, list[Expr]]]:
    """Elementwise functions of the values, each with its leaves, the values first."""
    chosen = list(dependents(operations, [values], is_elementwise))
    reached = [values, *(operation.outputs[0] for operation in chosen)]
    lifting = Lifting(Graph([], chosen, []), chosen, {}, {})
    first = lifting.of(values)
    for expr in dict.fromkeys(map(lifting.of, reversed(reached))):
        if expr.shape == first.shape:
            parts = list(dict.fromkeys([first, *leaves(expr)]))
            yield from ((form, parts) for form in (expr, 1 / expr, expr**2))
    yield ONE, [first]
