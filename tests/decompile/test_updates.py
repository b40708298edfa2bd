"""What a function changes in place is changed by its source too, or the function is refused."""

import dataclasses
import runpy
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import numlens
from tests.decompile.checks import assert_same, assert_tidy, normal

X = normal(3)
TOOLS = [numlens.decompile, numlens.stabilize]


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Counter:
    total: jax.Array
    calls: jax.Array


def swap(state, x):
    state["a"], state["b"] = state["b"] + x, state["a"]
    return state["b"]


def replace_a_subtree(state, x):
    state["inner"] = {"m": 0.9 * state["inner"]["m"] + x, "v": state["inner"]["m"]}
    return state


def count(counters, x):
    counters[1].total += x
    counters[1].calls += 1
    counters[0] = counters[0] * 2


def log(metrics, x):
    metrics["sum"], metrics["phase"] = x.sum(), "train"


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    ("step", "make"),
    [
        (swap, lambda: {"a": X, "b": np.ones(3, "f")}),
        (replace_a_subtree, lambda: {"inner": {"m": X, "v": X}, "rate": 0.5}),
        (count, lambda: [X, Counter(X, jnp.int32(0))]),
    ],
)
def test_containers_are_changed_as_the_original_changes_them(tool, step, make, tmp_path):
    example = make()
    program = tool(step)(example, X)
    assert_same(make(), example)
    assert_tidy(program.source)
    program.save(tmp_path / "saved.py")
    for function in (program, runpy.run_path(str(tmp_path / "saved.py"))[program.name]):
        ours, theirs = make(), make()
        for _ in range(3):
            got, want = function(ours, X), step(theirs, X)
            assert_same((want, theirs), (got, ours), tolerance=1e-6)
            assert (got is ours) == (want is theirs)


def test_a_dict_may_gain_entries():
    metrics = {}
    program = numlens.decompile(log)(metrics, X)
    assert metrics == {}
    program(metrics, X)
    assert metrics == {"sum": X.sum(), "phase": "train"}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_change_that_no_assignment_makes_is_refused(tool):
    history = [X]
    with pytest.raises(numlens.Unsupported, match="changes history in place.*gains or loses"):
        tool(lambda history, x: history.append(x))(history, X)
    assert len(history) == 1
    state = {"a": X, "b": X}
    with pytest.raises(numlens.Unsupported, match="passed twice"):
        tool(lambda state, same: swap(state, X) + same["a"])(state, state)


def test_a_container_that_is_only_read_may_be_passed_twice():
    params = {"w": X}
    program = numlens.decompile(lambda online, target: online["w"] - target["w"])(params, params)
    assert_same(X - 2 * X, program(params, {"w": 2 * X}))


class Trainer:
    __slots__ = ("__dict__", "weights")

    def __init__(self):
        self.weights, self.history = X, []

    def step(self, x):
        self.weights = self.weights - jnp.log(x)
        self.history.append(self.weights)
        return x.sum()


@pytest.mark.parametrize("tool", TOOLS)
def test_state_in_self_is_refused_and_left_alone(tool):
    trainer = Trainer()
    for function, args in (
        (trainer.step, ()),
        (jax.jit(trainer.step), ()),
        (Trainer.step, [trainer]),
    ):
        with pytest.raises(numlens.Unsupported, match=r"self\.weights.*as an argument"):
            tool(function)(*args, X)
        assert trainer.weights is X and trainer.history == []


def test_state_in_a_closure_or_a_global_is_refused_and_left_alone():
    total, box = X, types.SimpleNamespace(items={})

    def accumulate(x):
        nonlocal total
        total = total + x

    def remember(x):
        box.items["last"] = x

    scope = {"KEY": X}
    exec("def advance(x):\n    global KEY\n    KEY = KEY * x", scope)
    for function, name in (
        (accumulate, "total"),
        (remember, "box.items"),
        (scope["advance"], "KEY"),
    ):
        with pytest.raises(numlens.Unsupported, match=name):
            numlens.decompile(lambda x, function=function: function(x))(X)
    assert total is X and box.items == {} and scope["KEY"] is X


def test_python_state_is_refused_only_if_the_result_depends_on_it():
    state = {"calls": 0}

    def function(x, scaled):
        state["calls"] += 1
        return x / state["calls"] if scaled else x

    with pytest.raises(numlens.Unsupported, match="alters its next call"):
        numlens.decompile(function, static_argnums=1)(X, True)
    assert "also changes state" in numlens.decompile(function, static_argnums=1)(X, False).source
    assert state == {"calls": 0}


def test_a_fault_that_is_only_stored_is_explained():
    def step(state, x):
        state["w"] -= jnp.log(x)
        return x.sum()

    trainer, zeros = Trainer(), jnp.zeros(3)
    assert 'state["w"]' in str(numlens.explain(step)({"w": X}, zeros))
    assert "self.weights" in str(numlens.explain(trainer.step)(zeros))
    assert trainer.weights is X
    assert numlens.explain(lambda seen, x: seen.append(jnp.log(x)))([X], zeros).faults


def test_arrays_in_an_object_that_is_no_pytree_are_refused():
    for function in (lambda x: types.SimpleNamespace(y=x + 1), lambda x: lambda: x):
        with pytest.raises(numlens.NumlensError, match="is no pytree"):
            numlens.decompile(function)(X)
