"""Functions of a matrix that go through a decomposition, with derivatives of their own.

Eigenvectors and singular vectors have no derivative where values repeat, but these functions have:
in the basis of the vectors, each entry of a change is scaled by a divided difference of ``f``
(Daleckii and Krein). ``f`` acts on each value, and may take further scalars.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from numlens._explain.precision import precision_of

Function = Callable[..., Array]
Arrays = tuple[Array, ...]


def of_eigenvalues(f: Function, triangle: str) -> Function:
    """``V f(w) V.T``, for a symmetric matrix."""
    decompose = partial(jnp.linalg.eigh, UPLO=triangle, symmetrize_input=False)

    @jax.custom_jvp
    def matrix_function(matrix: Array, *scalars: Array) -> Array:
        w, v = decompose(matrix)
        return jnp.matmul(v * f(w, *scalars), v.T)

    @matrix_function.defjvp
    def _(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
        w, v = decompose(primals[0])
        values, divided = _divided_differences(f, w, primals[1:])
        inner = _with_scalars(divided * (v.T @ tangents[0] @ v), f, w, primals, tangents)
        return v * values @ v.T, v @ inner @ v.T

    return matrix_function


def of_singular_values(f: Function) -> Function:
    """``U f(s) V.T``. With an ``f`` of 1, it is the nearest orthogonal matrix."""

    @jax.custom_jvp
    def matrix_function(matrix: Array, *scalars: Array) -> Array:
        u, s, vt = jnp.linalg.svd(matrix, full_matrices=False)
        return jnp.matmul(u * f(s, *scalars), vt)

    @matrix_function.defjvp
    def _(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
        u, s, vt = jnp.linalg.svd(primals[0], full_matrices=False)
        values, divided = _divided_differences(f, s, primals[1:])
        above, below = values[:, None] + values, s[:, None] + s
        vanishes = (above == 0) & (below == 0)
        summed = jnp.where(vanishes, divided, above / jnp.where(vanishes, 1, below))
        change = tangents[0]
        p = u.T @ change @ vt.T
        inner = divided * (p + p.T) / 2 + summed * (p - p.T) / 2
        total = u @ _with_scalars(inner, f, s, primals, tangents) @ vt
        if len(u) > len(s):  # The vectors of a matrix that is not square also leave their span.
            total += (change @ vt.T - u @ p) * jnp.diagonal(summed) @ vt
        if vt.shape[1] > len(s):
            total += u * jnp.diagonal(summed) @ (u.T @ change - p @ vt)
        return u * values @ vt, total

    return matrix_function


def of_right_vectors(f: Function) -> Function:
    """``V f(s) V.T``, such as the square root of ``A.T @ A``."""

    @jax.custom_jvp
    def matrix_function(matrix: Array, *scalars: Array) -> Array:
        _, s, vt = jnp.linalg.svd(matrix, full_matrices=False)
        return jnp.matmul(vt.T * f(s, *scalars), vt)

    @matrix_function.defjvp
    def _(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
        u, s, vt = jnp.linalg.svd(primals[0], full_matrices=False)
        values, divided = _divided_differences(f, s, primals[1:])
        projected = u.T @ tangents[0]
        p = projected @ vt.T
        inner = divided / (s[:, None] + s) * (s[:, None] * p + p.T * s)
        total = vt.T @ _with_scalars(inner, f, s, primals, tangents) @ vt
        if vt.shape[1] > len(s):
            outside = vt.T * (values / s) @ (projected - p @ vt)
            total += outside + outside.T
        return vt.T * values @ vt, total

    return matrix_function


def _divided_differences(f: Function, w: Array, scalars: Arrays) -> tuple[Array, Array]:
    """``f(w)``, and ``(f(a) - f(b)) / (a - b)`` for each pair of values."""
    values, slopes = jax.jvp(lambda w: f(w, *scalars), (w,), (jnp.ones_like(w),))
    gap, rise = w[:, None] - w, values[:, None] - values
    # Where a difference would cancel, the mean of the two slopes is as accurate.
    small = precision_of(w.dtype).eps ** (1 / 3)
    level = (abs(rise) <= small * abs(values)) & (
        abs(slopes[:, None] - slopes) <= small * abs(slopes)
    )
    close = (abs(gap) <= small * abs(w)) | level
    mean = (slopes[:, None] + slopes) / 2
    return values, jnp.where(close, mean, rise / jnp.where(close, 1, gap))


def _with_scalars(inner: Array, f: Function, w: Array, primals: Arrays, tangents: Arrays) -> Array:
    """A change in the basis of the vectors, with that which is due to the scalars."""
    if len(primals) == 1:
        return inner
    return inner + jnp.diag(jax.jvp(partial(f, w), primals[1:], tangents[1:])[1])
