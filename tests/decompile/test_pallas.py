"""Pallas kernels are written as kernels. ``interpret=True`` runs them on the CPU."""

import jax
import jax.numpy as jnp
import pytest

import numlens
from tests.decompile.checks import assert_tidy, normal, round_trip

pl = pytest.importorskip("jax.experimental.pallas")
pltpu = pytest.importorskip("jax.experimental.pallas.tpu")


def matmul_kernel(x_ref, y_ref, z_ref, total_ref):
    @pl.when(pl.program_id(2) == 0)
    def _():
        total_ref[...] = jnp.zeros_like(total_ref)

    total_ref[...] += x_ref[...] @ y_ref[...]

    @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
    def _():
        z_ref[...] = total_ref[...]


def matmul(x, y):
    return pl.pallas_call(
        matmul_kernel,
        jax.ShapeDtypeStruct((4, 4), x.dtype),
        grid=(2, 2, 2),
        in_specs=[
            pl.BlockSpec((2, 2), lambda i, j, k: (i, k)),
            pl.BlockSpec((2, 2), lambda i, j, k: (k, j)),
        ],
        out_specs=pl.BlockSpec((2, 2), lambda i, j, k: (i, j)),
        scratch_shapes=[pltpu.VMEM((2, 2), jnp.float32)],
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel",) * 2 + ("arbitrary",)
        ),
        interpret=True,
    )(x, y)


def test_a_kernel_with_its_grid_blocks_and_conditions():
    source = round_trip(matmul, normal(4, 4), normal(4, 4, seed=1)).source
    assert_tidy(source)
    for line in (
        "def matmul_kernel(x_ref, y_ref, z_ref, total_ref):",
        "@pl.when(program_id == 0)",
        "total_ref[...] = total_ref[...] + x_ref[...] @ y_ref[...]",
        "pl.BlockSpec((2, 2), lambda i, j, k: (i, k)),",
        '"parallel", "parallel", "arbitrary"',
    ):
        assert line in source


def test_under_vmap_the_kernel_counts_the_new_axis_of_its_grid():
    assert (
        "pl.program_id(3)"
        in round_trip(jax.vmap(matmul), normal(3, 4, 4), normal(3, 4, 4, seed=1)).source
    )


def test_a_read_stays_before_the_write_that_follows_it():
    def kernel(x_ref, out_ref):
        out_ref[...] = x_ref[...]
        out_ref[...], out_ref[0] = out_ref[...] * 2, out_ref[1] + 1

    round_trip(
        lambda x: pl.pallas_call(kernel, jax.ShapeDtypeStruct((3,), x.dtype), interpret=True)(x),
        normal(3),
    )


def test_prefetched_indices_and_an_aliased_result():
    def kernel(rows_ref, x_ref, out_ref):
        out_ref[...] = x_ref[...] * 2

    def double(rows, x):
        row = pl.BlockSpec((None, 4), lambda j, rows: (rows[j], 0))
        spec = pltpu.PrefetchScalarGridSpec(1, grid=(2,), in_specs=[row], out_specs=row)
        like = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return pl.pallas_call(
            kernel, like, grid_spec=spec, input_output_aliases={1: 0}, interpret=True
        )(rows, x)

    round_trip(double, jnp.array([3, 1]), normal(4, 4))


def test_masked_loads_and_stores_that_reach_past_the_end():
    softmax = pytest.importorskip("jax.experimental.pallas.ops.gpu.softmax", exc_type=ImportError)
    assert (
        "plgpu.load("
        in round_trip(lambda x: softmax.softmax(x, interpret=True), normal(2, 10)).source
    )


def test_a_printed_kernel_can_be_read_though_its_grid_is_lost():
    source = numlens.decompile_jaxpr(str(jax.make_jaxpr(matmul)(normal(4, 4), normal(4, 4)))).source
    assert "no definition of pallas_call" in source and " @ " in source
