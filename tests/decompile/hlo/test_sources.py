"""Artifacts, bytecode, dumps that leave things out, and modules that are damaged."""

import json
import random
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner

import numlens
from numlens._cli import cli
from numlens._jax.hlo import sources
from tests.decompile.checks import assert_same, normal, round_trip

X = normal(4, 3)


def scaled(x):
    return jnp.tanh(x) * 2


LOWERED = jax.jit(scaled).lower(X)
EXPORTED = jax.export.export(jax.jit(scaled))(X)


@pytest.mark.parametrize(
    "given",
    [
        EXPORTED,
        EXPORTED.serialize(),
        EXPORTED.mlir_module_serialized,
        LOWERED.as_text().encode("utf-16"),
        LOWERED.compiler_ir("hlo").as_serialized_hlo_module_proto(),
        f"Here it is:\r\n```mlir\r\n{LOWERED.as_text()}```\r\nAny ideas?",
        LOWERED.as_text().replace("func.func", "\x1b[1mfunc.func\x1b[0m"),
        f"$ cat dump.txt\n{LOWERED.as_text('hlo')}$ ",
    ],
    ids=[
        "exported",
        "artifact",
        "bytecode",
        "UTF-16",
        "proto",
        "pasted MLIR",
        "colour",
        "pasted HLO",
    ],
)
def test_every_form(given):
    program = numlens.decompile_hlo(given)
    assert "return jnp.tanh(x) * 2.0" in program.source and program.name == "scaled"


def test_the_files_of_a_dump(tmp_path):
    options = {
        "xla_dump_to": str(tmp_path),
        "xla_dump_hlo_as_proto": True,
        "xla_dump_hlo_as_text": True,
    }
    LOWERED.compile(options)
    files = [*tmp_path.glob("*optimizations.txt"), *tmp_path.glob("*optimizations.hlo.pb")]
    assert len(files) == 4
    for file in files:
        assert_same(scaled(X), numlens.decompile_hlo(file.read_bytes())(X), 1e-6)


def test_an_artifact_keeps_its_symbolic_sizes_its_keys_and_its_unused_arguments():
    def function(x, unused, key):
        return x.reshape(-1).mean(), x[1:] + jax.random.normal(key, (3,))

    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), jnp.float32)
    args = 1.0, jax.random.key(0)
    exported = jax.export.export(jax.jit(function), platforms=["tpu", "cpu"])(batch, *args)
    program = numlens.decompile_hlo(exported.serialize())
    for rows in (2, 5):
        assert_same(function(normal(rows, 3), *args), program(normal(rows, 3), *args), 1e-6)


def test_an_exported_call_within_a_function_is_written_out():
    source = round_trip(lambda x: EXPORTED.call(x + 1).sum(), X, tolerance=1e-6).source
    assert "def scaled(x):" in source


def test_a_constant_that_a_dump_leaves_out_is_a_parameter():
    table = np.linspace(0, 1, 60, dtype=np.float32).reshape(20, 3)
    text = jax.jit(lambda x: x @ table.T).lower(X).compile().as_text()
    assert "{...}" in text
    assert "leaves out the data of one constant" in numlens.decompile_hlo(text).source
    shape = (20, 3) if "f32[20,3]{1,0} constant" in text else (3, 20)
    data = table if shape == (20, 3) else table.T
    assert_same(X @ table.T, numlens.decompile_hlo(text)(data, X), 1e-6)
    assert_same(X @ table.T, numlens.decompile_hlo(text, [data])(X), 1e-6)


def test_an_elided_resource_is_a_parameter_too():
    program = numlens.decompile_hlo("""
        func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
          %0 = stablehlo.constant dense_resource<__elided__> : tensor<2xf32>
          %1 = stablehlo.subtract %0, %x : tensor<2xf32>
          return %1 : tensor<2xf32>
        }""")
    assert_same(jnp.full(2, 2.0, "float32"), program(jnp.full(2, 3.0, "float32"), jnp.ones(2)))


def test_an_unknown_custom_call_is_left_open():
    def function(x):
        return (
            jax.ffi.ffi_call("smooth", jax.ShapeDtypeStruct(x.shape, x.dtype))(x, width=np.int32(4))
            + 1
        )

    program = numlens.decompile_hlo(jax.jit(function).lower(X).as_text())
    assert_same(X * 4 + 1, program(X, smooth=lambda x, width, **_: x * width))
    with pytest.raises(numlens.NumlensError, match="no definition of smooth"):
        program(X)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("", "holds no StableHLO or HLO"),
        (LOWERED.as_text()[:-40], r"line \d+, column \d+: it is not StableHLO"),
        (LOWERED.as_text().replace("tanh %arg0", "tanh %arg7"), "line 3, .*undeclared"),
        (LOWERED.as_text("hlo").replace("tanh(", "tanh(("), r"line \d+, .*not HLO"),
        (EXPORTED.mlir_module_serialized[:60], "not MLIR bytecode"),
        (
            "func.func @main(%x: tensor<f32>) { call @main(%x) : (tensor<f32>) -> ()\n return }",
            "never end",
        ),
        (LOWERED, "but got a Lowered"),
    ],
    ids=["empty", "cut short", "undefined", "bad HLO", "bad bytecode", "recursive", "no text"],
)
def test_a_bad_module_gets_a_message(given, message):
    with pytest.raises(numlens.NumlensError, match=message):
        numlens.decompile_hlo(given)


def test_a_module_that_crashes_the_parser_does_not_end_this_process():
    rng, refused = random.Random(0), 0
    for original in (
        bytes(EXPORTED.serialize()),
        LOWERED.compiler_ir("hlo").as_serialized_hlo_module_proto(),
    ):
        for _ in range(15):
            damaged = bytearray(original)
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
            try:
                numlens.decompile_hlo(damaged)
            except numlens.NumlensError:
                refused += 1
    assert refused and "tanh" in numlens.decompile_hlo(EXPORTED).source


def test_the_size_limit(monkeypatch):
    monkeypatch.setattr(sources, "MAX_BYTES", 100)
    with pytest.raises(numlens.NumlensError, match="larger than"):
        numlens.decompile_hlo(LOWERED.as_text())


def test_the_command_reads_an_artifact(tmp_path):
    (tmp_path / "model.bin").write_bytes(EXPORTED.serialize())
    arguments = ["decompile", str(tmp_path / "model.bin"), "-o", str(tmp_path / "out.py")]
    assert CliRunner().invoke(cli, arguments).exit_code == 0
    assert_same(scaled(X), runpy.run_path(str(tmp_path / "out.py"))["scaled"](X), 1e-6)


@pytest.mark.parametrize("form", ["stablehlo", "hlo", "located"])
def test_explain_points_into_the_text_or_at_the_source(tmp_path, form):
    def softplus(x):
        return jnp.log(1 + jnp.exp(x))

    lowered = jax.jit(jax.grad(softplus)).lower(1.0)
    text = lowered.as_text(debug_info=True) if form == "located" else lowered.as_text(form)
    (tmp_path / "f.txt").write_text(text)
    run = CliRunner().invoke(cli, ["explain", str(tmp_path / "f.txt"), "100.0", "--format", "json"])
    fault = json.loads(run.stdout)["faults"][0]
    with open(fault["path"]) as file:
        assert "exp" in file.readlines()[fault["line"] - 1]
    assert (run.exit_code, fault["kind"], fault["path"] == __file__) == (
        1,
        "overflow",
        form == "located",
    )
