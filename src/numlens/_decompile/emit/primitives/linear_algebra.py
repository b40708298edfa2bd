"""Contractions, decompositions, solvers and Fourier transforms."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.registry import (
    SPELLINGS,
    Spelt,
    call_with,
    forwarding,
    spells,
)
from numlens._decompile.emit.steps import Parameter, Step, packed
from numlens._decompile.syntax import Code, attribute, call, index
from numlens._ir import Atom, Graph, Operation, Value

_NAMESAKES = """
    cholesky_update hessenberg householder_product lu ormqr qr triangular_solve tridiagonal_solve
"""
SPELLINGS.update({name: forwarding(f"lax.linalg.{name}") for name in _NAMESAKES.split()})
SPELLINGS.update(
    dot_general=forwarding("lax.dot_general", "dimension_numbers"),
    fft=forwarding("lax.fft", "fft_type", "fft_lengths"),
    lu_pivots_to_permutation=forwarding("lax.linalg.lu_pivots_to_permutation", "permutation_size"),
    ragged_dot_general=forwarding("lax.ragged_dot_general", "ragged_dot_dimension_numbers"),
    symmetric_product=forwarding("lax.linalg.symmetric_product"),
    tridiagonal=forwarding("lax.linalg.tridiagonal"),
)


@spells("einsum")
def _einsum(module: Module, op: Operation, subscripts: str, **params: object) -> Code:
    return call_with(op, "jnp.einsum", subscripts, *op.inputs, **params)


@spells("scaled_dot")
def _scaled_dot(module: Module, op: Operation, **params: object) -> Code:
    lhs, rhs, lhs_scale, rhs_scale = op.inputs
    return call_with(
        op, "lax.scaled_dot", lhs, rhs, lhs_scale=lhs_scale, rhs_scale=rhs_scale, **params
    )


@spells("cholesky")
def _cholesky(module: Module, op: Operation) -> list[Step]:
    """Unlike the public function, the primitive leaves the upper triangle as it was, or NaN."""
    (matrix,), factor, corner = (
        op.inputs,
        Value(op.type, hint="factor"),
        Value(op.type, hint="corner"),
    )
    upper = call("lax.stop_gradient", call("jnp.where", call("jnp.isnan", corner), corner, matrix))
    lower = call("jnp.tri", op.type.shape[-1], dtype=np.dtype(bool))
    return [
        Step(factor, call("lax.linalg.cholesky", matrix, symmetrize_input=False)),
        Step(corner, index(factor, ..., slice(1), slice(1))),
        Step(op.outputs[0], call("jnp.where", lower, factor, upper)),
    ]


@spells("eigh")
def _eigh(module: Module, op: Operation, algorithm: object = None, **params: object) -> Code:
    params |= {"symmetrize_input": False, "implementation": algorithm}
    return call_with(op, "lax.linalg.eigh", *op.inputs, **params)


@spells("eig", "schur")
def _listed_results(module: Module, op: Operation, **params: object) -> Step:
    function = f"lax.linalg.{op.primitive}"
    return Step(tuple(op.outputs), call_with(op, function, *op.inputs, **params))


@spells("svd")
def _svd(module: Module, op: Operation, **params: object) -> Step:
    values, *vectors = op.outputs
    target = (vectors[0], values, vectors[1]) if vectors else values
    return Step(target, call_with(op, "lax.linalg.svd", *op.inputs, **params))


@spells("geqrf")
def _geqrf(module: Module, op: Operation) -> Spelt:
    transposed = Value(op.type, hint="reflectors")
    return [
        Step((transposed, op.outputs[1]), call("jnp.linalg.qr", *op.inputs, mode="raw")),
        Step(op.outputs[0], attribute(transposed, "mT")),
    ]


@spells("custom_linear_solve")
def _linear_solve(
    module: Module, op: Operation, const_lengths: Sequence[int], jaxprs: Sequence[Graph | None]
) -> Step:
    ends = list(accumulate(const_lengths, initial=0))
    rhs = op.inputs[ends[-1] :]

    def shaped(results: Sequence[Atom]) -> object:
        solution, extra = packed(results[: len(rhs)]), packed(results[len(rhs) :])
        return solution if extra is None else (solution, extra)

    def function(place: int, name: str, *ignored: Parameter) -> Code | None:
        if (graph := jaxprs[place]) is None:
            return None
        captured = dict(zip(graph.inputs, op.inputs[ends[place] : ends[place + 1]], strict=False))
        parameters = [*ignored, Parameter("vector", packed(graph.inputs[len(captured) :]))]
        return module.nested(graph, name, parameters, shaped(graph.outputs), captured)

    operator = Parameter("matvec", None)
    code = call(
        "lax.custom_linear_solve",
        function(0, "matvec"),
        packed(rhs),
        function(2, "solve", operator),
        transpose_solve=function(3, "transpose_solve", operator),
        symmetric=jaxprs[0] is jaxprs[1] or None,
        has_aux=len(op.outputs) > len(rhs) or None,
    )
    solution, extra = packed(op.outputs[: len(rhs)]), packed(op.outputs[len(rhs) :])
    return Step(solution if extra is None else (solution, extra), code)
