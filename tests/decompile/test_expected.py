"""The gradients of five models and a training step, as files to read.

Set NUMLENS_UPDATE=1 to write them again.
JAX's releases differentiate a little differently, so each series has its own folder.
"""

import os
import runpy
from pathlib import Path

import jax
import pytest

import numlens
from tests.decompile.checks import assert_same, assert_tidy, round_trip

EXAMPLES = Path(__file__).parents[2] / "examples"
MODELS = runpy.run_path(str(EXAMPLES / "models.py"))
EXPECTED = Path(__file__).with_name("expected") / "jax-{}.{}".format(*jax.__version_info__)


@pytest.mark.parametrize(
    "name", ["mlp_loss", "attention_loss", "cnn_loss", "rnn_loss", "lennard_jones"]
)
def test_a_gradient_reads_as_expected(name):
    inputs = MODELS[f"{name.removesuffix('_loss')}_inputs"]()
    source = round_trip(jax.grad(MODELS[name]), *inputs, tolerance=1e-5).source
    compare(name, source)


def test_a_transformers_training_step_reads_as_expected():
    pytest.importorskip("flax.linen")
    example = runpy.run_path(str(EXAMPLES / "transformer.py"))
    step, inputs = example["train_step"], example["step_inputs"]()
    program = numlens.decompile(step)(*inputs)
    assert_same(step(*inputs), program(*inputs), tolerance=1e-5)
    compare("train_step", program.source)


def compare(name, source):
    assert_tidy(source)
    assert "# Backward pass" in source
    if os.environ.get("NUMLENS_UPDATE"):
        EXPECTED.mkdir(exist_ok=True)
        (EXPECTED / f"{name}.py").write_text(source, encoding="utf-8")
    if not EXPECTED.exists():
        pytest.skip(f"no expected text for JAX {jax.__version__}; the results were right")
    assert source == (EXPECTED / f"{name}.py").read_text(encoding="utf-8")
