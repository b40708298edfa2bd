"""``stabilize --diff`` and ``--fix``, for a function: the change to the user's own files."""

import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import numlens

IMPORTS = "import jax\nimport jax.numpy as jnp\n\n\n"
SOFTPLUS = "def f(x):\n    return jnp.log(1 + jnp.exp(x))\n"

# The arguments, and a file as a diff: "-" marks a line that goes, and "+" one that comes.
PATCHES = {
    "comments stay, and an unused variable goes": (
        "100.0 --grad",
        """\
         def f(x):
             # The softplus.
        -    grown = jnp.exp(x)  # Never negative.
        -    return 2 * jnp.log(1 + grown)  # Twice.
        +    # Never negative.
        +    return 2 * jax.nn.softplus(x)  # Twice.
        """,
    ),
    "a variable that others read stays": (
        "100.0",
        """\
         def f(x):
             grown = jnp.exp(x)
        -    return jnp.log(1 + grown), grown > 1
        +    return jax.nn.softplus(x), grown > 1
        """,
    ),
    "a method": (
        "100.0 --grad",
        """\
         class Head:
             sharpness = 2.0

             def __call__(self, x):
        -        return jnp.log(1 + jnp.exp(self.sharpness * x))
        +        return jax.nn.softplus(self.sharpness * x)


         f = Head()
        """,
    ),
    "of two right forms, the shorter": (
        "-100.0 --grad",
        """\
         def f(x):
        -    return 1 / (1 + jnp.exp(-x))
        +    return jax.nn.sigmoid(x)
        """,
    ),
    "a loop body": (
        "[1.0,100.0] --grad",
        """\
         def f(xs):
             def step(total, x):
        -        return total + jnp.log(1 + jnp.exp(x)), None
        +        return total + jax.nn.softplus(x), None

             return jax.lax.scan(step, 0.0, xs)[0]
        """,
    ),
    "a gradient inside a step": (
        "100.0",
        """\
         def loss(w):
        -    return jnp.log(1 + jnp.exp(w))
        +    return jax.nn.softplus(w)


         @jax.jit
         def f(w):
             return w - 0.1 * jax.grad(loss)(w)
        """,
    ),
    "the axis keeps its name": (
        "[[200.0,199.0],[0.0,1.0]]",
        """\
         def f(logits, axis=1):
        -    return jnp.log(jnp.sum(jnp.exp(logits), axis=axis))
        +    return jax.nn.logsumexp(logits, axis=axis)
        """,
    ),
    "no size is written": (
        "[200.0,199.0,0.0]",
        """\
         def f(weights):
        -    return jnp.log(jnp.mean(jnp.exp(weights)))
        +    return jax.nn.logsumexp(weights) - jnp.log(weights.size)
        """,
    ),
    "a setting stays a variable": (
        "100.0",
        """\
         BETA = 4.0


         def f(x):
        -    return jnp.log(1 + jnp.exp(BETA * x)) / BETA
        +    return jax.nn.softplus(BETA * x) / BETA
        """,
    ),
    "indexing stays as it is written": (
        "[[200.0,0.0],[0.0,1.0]] [1,0] --grad",
        """\
         def f(logits, labels):
        -    probs = jax.nn.softmax(logits)
        -    return -jnp.log(probs[jnp.arange(len(labels)), labels]).mean()
        +    return -jax.nn.log_softmax(logits)[jnp.arange(len(labels)), labels].mean()
        """,
    ),
    "a leading axis": (
        "[[200.0,0.0,1.0],[199.0,1.0,2.0]]",
        """\
         def f(x):
        -    return jnp.log(jnp.exp(x).sum(0))
        +    return jax.nn.logsumexp(x, axis=0)
        """,
    ),
    "a mask that comes later guards its operand": (
        "-2.0 --grad",
        """\
         def f(x):
        -    curved = jnp.sqrt(x)
        +    curved = jnp.sqrt(jnp.where(x > 1, x, 1.0))
             return jnp.where(x > 1, curved, x)
        """,
    ),
    "brackets that are no longer needed go": (
        "1e-9",
        """\
         def f(x):
        -    return 3 * (jnp.exp(x) - 1)
        +    return 3 * jnp.expm1(x)
        """,
    ),
    "the logit of a sigmoid": (
        "30.0",
        """\
         def f(x):
        -    p = 1 / (1 + jnp.exp(-x))
        -    return jnp.log(p) - jnp.log1p(-p)
        +    return x
        """,
    ),
    "the mean of nothing": (
        "[1.0,2.0] [False,False]",
        """\
         def f(x, mask):
        -    return jnp.where(mask, x, 0.0).sum() / mask.sum()
        +    count = mask.sum()
        +    return jnp.where(mask, x, 0.0).sum() / jnp.where(count == 0, 1.0, count)
        """,
    ),
    "a masked diagonal is guarded where it begins": (
        "[0.0,1.0,2.5] --grad",
        """\
         def f(x):
        -    r = jnp.sqrt((x[:, None] - x) ** 2)
        +    r = jnp.sqrt(jnp.where(1 - jnp.eye(len(x)) == 0, 1.0, (x[:, None] - x) ** 2))
             return jnp.sum((r**-12 - r**-6) * (1 - jnp.eye(len(x))))
        """,
    ),
    "the mask of triu": (
        "[0.0,1.0,2.5] --grad",
        """\
         def f(x):
             squared = (x[:, None] - x) ** 2
        -    inverse = 1 / squared
        +    inverse = 1 / jnp.where(~jnp.triu(jnp.ones_like(squared, bool), 1), 1.0, squared)
             return jnp.triu(inverse * (inverse - 1), 1).sum()
        """,
    ),
    "a negative binomial coefficient": (
        "3.0 3e7",
        """\
         def f(r, k):
        -    return jax.lax.lgamma(k + r) - jax.lax.lgamma(r) - jax.lax.lgamma(k + 1)
        +    return -jnp.log(k + r) - jax.scipy.special.betaln(r, k + 1)
        """,
    ),
    "two faults": (
        "100.0 1e-9",
        """\
         def f(x, y):
        -    first = jnp.log(1 + jnp.exp(x))
        -    return first, jnp.exp(y) - 1
        +    first = jax.nn.softplus(x)
        +    return first, jnp.expm1(y)
        """,
    ),
}


def sides(diff):
    """The file before and after."""
    lines = [line[8:] for line in diff.rstrip().splitlines()]
    return ("".join(f"{x[1:]}\n" for x in lines if x[:1] != sign) for sign in "+-")


@pytest.mark.parametrize("name", PATCHES)
def test_fix(project, name):
    words, diff = PATCHES[name]
    before, after = sides(diff)
    path = project.write("model.py", IMPORTS, before)
    result = project.stabilize("model.py:f", *words.split(), "--fix")
    assert path.read_text() == IMPORTS + after, result.stderr
    assert result.exit_code == 0 and "changed model.py." in result.stderr


@pytest.mark.parametrize(
    "imports, added, call",
    [
        ("import jax.numpy as np\n", "import jax\n", "jax.nn.softplus"),
        ("from jax import nn\nfrom jax import numpy as np\n", "", "nn.softplus"),
        ("import jax.numpy as np\nfrom jax.nn import softplus as sp\n", "", "sp"),
    ],
)
def test_the_files_own_imports_are_used(project, imports, added, call):
    head = '"""A model."""\n\nimport os\n\n'
    path = project.write("model.py", head, imports, "\nf = lambda x: np.log(1 + np.exp(x))\n")
    assert project.stabilize("model.py:f", "100.0", "--fix").exit_code == 0
    assert path.read_text() == f"{head}{added}{imports}\nf = lambda x: {call}(x)\n"


@pytest.mark.parametrize(
    "head, encoding, newline",
    [("", "utf-8-sig", "\r\n"), ("# coding: latin-1\n", "latin-1", "\n")],
)
def test_encoding_and_line_ends_are_kept(project, head, encoding, newline):
    def saved(text):
        return (head + text).replace("\n", newline).encode(encoding)

    path, body = project.folder / "model.py", "def f(größe):\n\treturn {}  # é\n"
    path.write_bytes(saved("import jax.numpy as jnp\n" + body.format("jnp.log(1+jnp.exp(größe))")))
    assert project.stabilize("model.py:f", "100.0", "--fix").exit_code == 0
    assert path.read_bytes() == saved(IMPORTS[:-2] + body.format("jax.nn.softplus(größe)"))


def test_diff_writes_nothing_and_names_the_file_with_the_fault(project):
    project.write("layers.py", IMPORTS, SOFTPLUS)
    project.write("model.py", "import layers\n\nloss = lambda x: 3 * layers.f(x)\n")
    before = project.files()
    result = project.stabilize("model.py:loss", "100.0", "--grad", "--diff")
    assert (result.exit_code, project.files()) == (1, before)
    assert [line for line in result.stdout.splitlines() if line[:1] in "+-"] == [
        "--- layers.py",
        "+++ layers.py",
        "-    return jnp.log(1 + jnp.exp(x))",
        "+    return jax.nn.softplus(x)",
    ]


def test_a_program_has_the_diff_and_leaves_the_function_alone(project):
    f = runpy.run_path(project.write("model.py", IMPORTS, SOFTPLUS))["f"]
    assert "+    return jax.nn.softplus(x)\n" in numlens.stabilize(jax.grad(f))(100.0).diff
    assert np.isinf(f(100.0))
    assert numlens.stabilize(f)(1.0).diff == ""


def test_a_patch_serves_other_sizes(project):
    source = "def f(x):\n    return jnp.mean(x**2, axis=-1) - jnp.mean(x, axis=-1) ** 2\n"
    path = project.write("model.py", IMPORTS, source)
    assert project.stabilize("model.py:f", "[[10000.0,10001.0]]", "--fix").exit_code == 0
    x = jnp.arange(30.0).reshape(2, 3, 5) + 1e4
    np.testing.assert_allclose(runpy.run_path(path)["f"](x), np.full((2, 3), 2), 1e-5)


def test_a_part_that_is_widened_is_rounded_back_once(project):
    source = "def f(x):\n    total = jnp.sum(x * x)\n    return jnp.sqrt(total)\n"
    path = project.write("model.py", IMPORTS, source)
    np.save("x.npy", np.float16([200, 180]))
    assert project.stabilize("model.py:f", "x.npy", "--grad", "--fix").exit_code == 0
    result = runpy.run_path(path)["f"](jnp.float16([3000, 4000]))
    assert (result, result.dtype) == (5000, jnp.float16)


def test_an_installed_library_is_never_changed(project, monkeypatch):
    library = project.write("env/site-packages/activations.py", IMPORTS, SOFTPLUS)
    monkeypatch.syspath_prepend(library.parent)
    project.write("model.py", "import activations\n\nloss = lambda x: activations.f(x)\n")
    before = project.files()
    result = project.stabilize("model.py:loss", "100.0", "--fix")
    assert (result.exit_code, project.files()) == (1, before)
    assert "+    return jax.nn.softplus(x)" in result.stdout
    assert "belongs to the installed library activations" in result.stderr


@pytest.mark.parametrize("loss", ["nll(predict(x, w))", "-jnp.log(predict(x, w))[1]"])
def test_a_cure_that_spans_two_functions_is_shown_and_not_written(project, loss):
    source = f"""\
        def predict(x, w):
            return jax.nn.softmax(x * w)


        def nll(probabilities):
            return -jnp.log(probabilities[1])


        def f(x, w):
            return {loss}
        """
    project.write("model.py", IMPORTS, source)
    before = project.files()
    result = project.stabilize("model.py:f", "[200.0,0.0]", "2.0", "--fix")
    assert (result.exit_code, project.files()) == (1, before)
    for text in ("log_softmax", "model.py:6, in predict", "spans these two functions"):
        assert text in result.stderr


@pytest.mark.parametrize(
    "x, status, words",
    [("1.0", 0, "nothing is changed"), ("nan", 1, "No rewrite can mend an input")],
)
def test_nothing_is_changed_where_no_formula_is_wrong(project, x, status, words):
    project.write("model.py", IMPORTS, SOFTPLUS)
    before = project.files()
    result = project.stabilize("model.py:f", x, "--fix")
    assert (result.exit_code, result.stdout, project.files()) == (status, "", before)
    assert words in result.stderr


def test_a_read_only_file_is_respected(project):
    project.write("model.py", IMPORTS, SOFTPLUS).chmod(0o444)
    before = project.files()
    result = project.python("-m", "numlens", "stabilize", "model.py:f", "100.0", "--fix")
    assert (result.returncode, project.files()) == (2, before)
    assert "read-only" in result.stderr
