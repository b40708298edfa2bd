"""``numlens stabilize SCRIPT``: the script runs to its fault, and again with each patch."""

import pytest

TRAIN = """\
    import sys

    import jax
    from model import loss

    w = 0.0
    for step in range(int(sys.argv[1])):
        value, slope = jax.jit(jax.value_and_grad(loss))(w, 30.0 * step)
        w -= 0.01 * slope
    print("finished", bool(w == w))
    """
IMPORTS = "import jax\nimport jax.numpy as jnp\n\n\n"
SOFTPLUS = "def loss(w, x):\n    return jnp.log(1 + jnp.exp(w + x))\n"


@pytest.fixture
def stabilize(project):
    project.write("train.py", TRAIN)
    return lambda *words: project.python("-m", "numlens", "stabilize", *words)


def test_the_default_is_a_diff(project, stabilize):
    project.write("model.py", IMPORTS, SOFTPLUS)
    before = project.files()
    result = stabilize("train.py", "6")
    assert (result.returncode, project.files()) == (1, before)
    assert result.stdout.startswith("--- model.py\n")
    assert "+    return jax.nn.softplus(w + x)\n" in result.stdout
    assert "--fix makes this change" in result.stderr


def test_a_fault_that_another_hid_is_repaired_too(project, stabilize):
    source = """\
        def loss(w, x):
            early = jnp.log(1 + jnp.exp(w + x))
            return early + jnp.log(jnp.cosh(w + x / 2))
        """
    project.write("model.py", IMPORTS, source)
    result = stabilize("--fix", "train.py", "9")
    assert result.returncode == 0 and result.stderr.count("repaired:") == 2, result.stderr
    assert project.python("train.py", "9").stdout == "finished True\n"


@pytest.mark.parametrize(
    "source, steps, status, words",
    [
        (SOFTPLUS, "2", 0, "nothing is changed"),
        ("def loss(w, x):\n    return w / (x - 60)\n", "4", 1, "remains:"),
    ],
    ids=["healthy", "a true pole"],
)
def test_a_script_with_no_repair_is_left_alone(project, stabilize, source, steps, status, words):
    project.write("model.py", IMPORTS, source)
    before = project.files()
    result = stabilize("--fix", "train.py", steps)
    assert (result.returncode, result.stdout, project.files()) == (status, "", before)
    assert words in result.stderr


def test_a_script_that_fails_by_itself_is_not_called_clean(project, stabilize):
    project.write("model.py", IMPORTS, "def loss(w, x):\n    raise KeyError('label')\n")
    result = stabilize("--fix", "train.py", "4")
    assert result.returncode == 2 and "nothing is changed" not in result.stderr


def test_a_loop_is_rescaled_and_its_logarithm_is_then_taken(project, stabilize):
    source = """\
        def loss(w, x):
            def step(total, _):
                return total / (1 + x + w * w), None

            total, _ = jax.lax.scan(
                step,
                1.0,  # Certain at first.
                length=30,
            )
            return -jnp.log(total)
        """
    path = project.write("model.py", IMPORTS, source)
    result = stabilize("--fix", "train.py", "3")
    assert result.returncode == 0, result.stderr
    assert "(1.0, 0.0),  # Certain at first." in path.read_text()
    assert "    return -(log_scale + jnp.log(scaled))\n" in path.read_text()


def test_a_step_on_several_devices_is_patched(project, stabilize):
    script = """\
        import jax

        jax.config.update("jax_num_cpu_devices", 2)
        from model import loss

        step = jax.pmap(lambda w, x: w - jax.lax.pmean(jax.grad(loss)(w, x), "d"), "d")
        print(step(jax.numpy.zeros(2), jax.numpy.array([1.0, 100.0])))
        """
    project.write("train.py", script)
    path = project.write("model.py", IMPORTS, SOFTPLUS)
    assert stabilize("--fix", "train.py").returncode == 0
    assert "return jax.nn.softplus(w + x)" in path.read_text()
