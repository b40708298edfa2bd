"""Running, saving and showing a program, and the errors on the way to one."""

import os
import runpy
import traceback
from contextlib import suppress

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

import numlens
from tests.decompile.checks import assert_same, assert_tidy, body, normal, round_trip

X = normal(20)
TABLE = np.asarray(normal(20, 20))
HALVES = normal(100, dtype=jnp.bfloat16)


def project(x):
    return (
        x @ TABLE,
        HALVES * x[0].astype(jnp.bfloat16),
        x[:2] + np.array([np.nan, -0.0], np.float32),
    )


def softplus(x):
    grown = jnp.exp(x)
    return jnp.log(1 + grown)


def test_the_founding_gradient():
    program = numlens.decompile(jax.grad(lambda x: jnp.log(1 + jnp.exp(x))))(100.0)
    assert body(program) == "exp_x = jnp.exp(x)\nreturn 1.0 / (1.0 + exp_x) * exp_x"
    assert jnp.isnan(program(100.0))
    assert program(0.0) == 0.5


def test_large_constants_travel_beside_the_module(tmp_path):
    program = round_trip(project, X)
    assert_tidy(program.source)
    (tmp_path / "old").mkdir()
    program.save(tmp_path / "old" / "f.py")
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert_same(project(X), runpy.run_path(str(moved / "f.py"))[program.name](X))
    with np.load(moved / "f.npz", allow_pickle=False) as saved:
        assert sorted(saved) == ["HALVES", "TABLE", "numlens_format"]


def test_the_first_call_may_come_under_jit():
    program = numlens.decompile(project)(X)
    assert_same(jax.jit(program)(X), program(X), tolerance=1e-5)


def test_saving_writes_both_files_or_neither(tmp_path):
    (tmp_path / "f.py").mkdir()
    with pytest.raises(numlens.NumlensError, match="cannot write"):
        numlens.decompile(project)(X).save(tmp_path / "f.py")
    assert [path.name for path in tmp_path.iterdir()] == ["f.py"]


def test_saving_never_overwrites_the_users_own_arrays(tmp_path):
    np.savez(tmp_path / "model.npz", weights=TABLE)
    program = numlens.decompile(project)(X)
    with pytest.raises(numlens.NumlensError, match="Choose another name"):
        program.save(tmp_path / "model.py")
    assert list(np.load(tmp_path / "model.npz")) == ["weights"]
    for _ in range(2):
        program.save(tmp_path / "other.py")


def test_the_same_input_gives_the_same_bytes(tmp_path):
    for name in "ab":
        numlens.decompile(project)(X).save(tmp_path / f"{name}.py")
    for suffix in (".py", ".npz"):
        assert (tmp_path / f"a{suffix}").read_bytes() == (tmp_path / f"b{suffix}").read_bytes()


def test_a_traceback_shows_the_source():
    program = numlens.decompile(lambda x: x.reshape(4, 5))(X)
    with pytest.raises(TypeError) as caught:
        program(X[:3])
    assert "return x.reshape(4, 5)" in "".join(traceback.format_exception(caught.value))


def test_jupyter_gets_highlighted_and_escaped_source():
    html = numlens.decompile(lambda p: p["<b>"] + 1)({"<b>": X})._repr_html_()
    assert "<span" in html
    assert "<b>" not in html


def test_options_add_shapes_and_source_lines():
    program = numlens.decompile(softplus, shapes=True, lines=True, name="smooth")(X)
    line = softplus.__code__.co_firstlineno
    assert program.name == "smooth"
    assert body(program).splitlines() == [
        f"# test_program.py:{line + 1}: grown = jnp.exp(x)",
        "grown = jnp.exp(x)  # f32[20]",
        f"# test_program.py:{line + 2}: return jnp.log(1 + grown)",
        "return jnp.log(1.0 + grown)  # f32[20]",
    ]


def test_literal_mode_has_a_statement_for_each_equation():
    function = jax.grad(softplus)
    statements = body(round_trip(function, 1.0, literal=True)).splitlines()
    assert sum("lax." in line for line in statements) == len(jax.make_jaxpr(function)(1.0).eqns)


def test_an_unknown_primitive_is_refused_at_the_users_line():
    mystery = jax.extend.core.Primitive("mystery")
    mystery.def_abstract_eval(lambda x: x)

    def function(x):
        return mystery.bind(x)

    with pytest.raises(numlens.Unsupported, match=r"`mystery` at .*test_program\.py") as caught:
        numlens.decompile(function)(X)
    assert caught.value.primitive == "mystery"
    assert caught.value.line == function.__code__.co_firstlineno + 1


def test_python_control_flow_gets_a_cure():
    with pytest.raises(numlens.NumlensError, match=r"test_program\.py:\d+: .*lax\.cond"):
        numlens.decompile(lambda x: x if x > 0 else -x)(1.0)


@pytest.mark.parametrize("length", [3000, pytest.param(100_000, marks=pytest.mark.exhaustive)])
def test_nothing_recurses_on_a_programs_length(length):
    def chain(x):
        for _ in range(length // 2):
            x = jax.lax.add(jax.lax.sin(x), 1.0)
        return x

    round_trip(chain, X)


def test_saving_over_a_read_only_file_is_up_to_the_system(tmp_path):
    program, path = numlens.decompile(jnp.sin)(1.0), tmp_path / "saved.py"
    path.write_text("kept")
    path.chmod(0o444)
    with suppress(numlens.NumlensError):
        program.save(path)
    assert path.read_text() == (program.source if os.access(path, os.W_OK) else "kept")
    assert path.stat().st_mode & 0o777 == 0o444
