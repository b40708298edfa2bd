"""Sparse matrices come back as calls of ``jax.experimental.sparse``."""

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import sparse
from jax.experimental.sparse.linalg import spsolve

import numlens
from tests.decompile.checks import (
    assert_differentiates_alike,
    assert_same,
    assert_tidy,
    body,
    normal,
    round_trip,
)

DENSE = jnp.where(normal(4, 4) > 0.2, normal(4, 4), 0) + 3 * jnp.eye(4)
NSE = int((DENSE != 0).sum())
PRODUCT = (((1,), (0,)), ((), ()))


def bcoo(dense, **options):
    return sparse.BCOO.fromdense(dense, nse=NSE, **options)


def buffers(matrix):
    return tuple(jax.tree.leaves(matrix))


def compressed(kind, dense):
    return kind.fromdense(dense, nse=NSE)


CASES = {
    "matvec": lambda a: bcoo(a) @ a[0],
    "transposed product": lambda a: a @ bcoo(a),
    "transpose": lambda a: (2 * bcoo(a).T).todense(),
    "batched": lambda a: jax.vmap(lambda m: bcoo(m) @ m)(jnp.stack([a, -a])),
    "permuted": lambda a: bcoo(a.reshape(2, 2, 4)).transpose((1, 0, 2)).todense(),
    "dense rows": lambda a: buffers(bcoo(a, n_dense=1, index_dtype=jnp.int16)),
    "sparse product": lambda a: (bcoo(a) @ bcoo(a.T)).todense(),
    "sorted": lambda a: buffers(bcoo(a).T.sort_indices()),
    "summed": lambda a: buffers((bcoo(a) + bcoo(a)).sum_duplicates(nse=NSE)),
    "extracted": lambda a: sparse.bcoo_extract(bcoo(a), a * a).data,
    "sampled": lambda a: sparse.bcoo_dot_general_sampled(
        a, a, bcoo(a).indices, dimension_numbers=PRODUCT
    ),
    "any format": lambda a: (sparse.todense(bcoo(a)), sparse.todense(compressed(sparse.CSR, a))),
    "bcsr": lambda a: (compressed(sparse.BCSR, a) @ a, compressed(sparse.BCSR, a).todense()),
    "bcsr extract": lambda a: sparse.bcsr_extract(*buffers(compressed(sparse.BCSR, a))[1:], a),
    "coo": lambda a: (compressed(sparse.COO, a) @ a, compressed(sparse.COO, a).T @ a[0]),
    "coo dense": lambda a: compressed(sparse.COO, a).todense(),
    "csr": lambda a: (compressed(sparse.CSR, a) @ a, compressed(sparse.CSR, a).T @ a[0]),
    "csr dense": lambda a: compressed(sparse.CSR, a).todense(),
    "solve": lambda a: spsolve(*buffers(compressed(sparse.CSR, a)), a[0]),
    "gradient": jax.grad(lambda a: ((bcoo(a) @ a) ** 2).sum()),
}


@pytest.mark.parametrize("name", CASES)
def test_round_trip(name):
    assert_tidy(round_trip(CASES[name], DENSE, tolerance=1e-6).source)


@pytest.mark.parametrize("name", ["matvec", "sparse product", "bcsr", "coo", "csr", "solve"])
def test_printed(name):
    program = numlens.decompile_jaxpr(str(jax.make_jaxpr(CASES[name])(DENSE)))
    assert_same(CASES[name](DENSE), program(DENSE), tolerance=1e-6)


def test_a_new_matrix_is_used_whole():
    program = round_trip(lambda a, x: bcoo(a) @ x, DENSE, normal(4))
    assert body(program) == f"return sparse.BCOO.fromdense(a, nse={NSE}) @ x"


def test_differentiates_alike():
    assert_differentiates_alike(CASES["matvec"], round_trip(CASES["matvec"], DENSE), DENSE)


def test_a_matrix_as_argument_and_result():
    program = numlens.decompile(lambda m, x: (m @ x, m.T))(bcoo(DENSE), DENSE)
    product, transposed = program(bcoo(-DENSE), DENSE)
    assert_same((-DENSE @ DENSE, -DENSE.T), (product, transposed.todense()), tolerance=1e-6)
