"""The walk from a wrong element back to its cause, on graphs whose trail is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from numlens import FaultKind, explain
from numlens._explain.blame.cause import Cause
from numlens._explain.blame.points import RunPoint
from numlens._explain.blame.symptoms import Symptoms
from numlens._explain.blame.walk import BlameWalk, has_underflowed, is_masked_zero, zero_trail
from numlens._explain.diagnosis import start
from numlens._explain.jax_backend import allowing_nans
from numlens._ir import Type
from numlens._jax.trace.live import read_function


@pytest.fixture(autouse=True)
def _nans_are_allowed():
    with allowing_nans():
        yield


def run(function, *args):
    args = [np.asarray(arg, np.float32) for arg in args]
    return start(read_function(function, [Type(x.dtype, x.shape) for x in args]), args)


def result(frame, place=0):
    return RunPoint(frame, frame.graph.outputs[0], place)


def causes(function, *args, place=0):
    symptom = result(run(function, *args), place)
    return [Cause(trail, "result", symptom) for trail in BlameWalk().roots(symptom)]


def primitives(cause):
    return [point.primitive for point in cause.points]


def test_a_trail_runs_from_the_root_to_the_result():
    [cause] = causes(lambda x: jnp.sin(2 * jnp.exp(x)), 100)
    assert primitives(cause) == ["exp", "mul", "sin"]
    assert [point.got for point in cause.points[:2]] == [np.inf, np.inf]
    assert cause.points[0].want == pytest.approx(np.exp(100.0))


def test_a_trail_follows_one_element_through_moves():
    [cause] = causes(lambda x: jnp.log(x).T[::-1].reshape(-1), [[1, 2, -3], [4, 5, 6]])
    assert (cause.point.primitive, cause.point.place, cause.kind) == ("log", 2, FaultKind.DOMAIN)


def test_a_bad_value_that_is_discarded_is_not_blamed():
    def both(x):
        return jnp.where(x > 0, jnp.log(x), 0) + 1 / (x + 1)

    assert [cause.point.primitive for cause in causes(both, -1)] == ["div"]


def test_a_nan_of_two_infinities_has_two_roots():
    found = causes(lambda a, b: jnp.exp(a) - jnp.cosh(b), 100, 200)
    assert [(c.point.primitive, c.kind) for c in found] == [
        ("exp", FaultKind.OVERFLOW),
        ("cosh", FaultKind.OVERFLOW),
    ]


def test_a_walk_does_not_follow_a_trail_twice():
    symptom, walk = result(run(lambda x: jnp.log(x) + 1, -1)), BlameWalk()
    assert (len(walk.roots(symptom)), len(walk.roots(symptom))) == (1, 0)


@pytest.mark.parametrize(
    "function, x, primitive, kind",
    [
        (lambda x: jnp.log(3 * jnp.exp(x)), -200, "exp", FaultKind.UNDERFLOW),
        (lambda x: jnp.log(3 * x), 0, "log", FaultKind.DIVISION_BY_ZERO),
    ],
)
def test_a_pole_is_blamed_only_if_its_zero_is_exact(function, x, primitive, kind):
    [cause] = causes(function, x)
    assert (cause.point.primitive, cause.kind) == (primitive, kind)


def test_lost_digits_are_blamed_on_the_step_that_magnifies_the_error():
    [cause] = causes(lambda x: 5 * jnp.sqrt(1 - jnp.cos(x)), 1e-3)
    assert primitives(cause) == ["sub", "sqrt", "mul"] and cause.kind == FaultKind.CANCELLATION


def test_a_written_infinity_is_a_fault_only_once_it_makes_a_nan():
    def masked(x):
        return jnp.where(x > 0, x, -jnp.inf)

    assert causes(masked, -1) == []
    [cause] = causes(lambda x: masked(x) - masked(2 * x), -1)[:1]
    assert cause.point.primitive == "sub"


def test_a_trail_enters_a_loop_at_the_step_that_failed():
    def total(xs):
        return lax.scan(lambda sum_, x: (sum_ + jnp.log(x), None), 0.0, xs, reverse=True)[0]

    [cause] = causes(total, [1, 2, 0, 4, 5])
    assert (cause.point.primitive, cause.steps) == ("log", (2,))


def test_a_slope_is_blamed_on_the_function_that_it_belongs_to():
    [cause] = causes(jax.grad(lambda x: 3 * jnp.sqrt(x)), 0)
    assert cause.in_derivative and cause.primitive == "sqrt" and cause.primal.got == 0


def test_the_zero_of_a_mask_is_told_from_that_of_an_underflow():
    masked = result(run(lambda x: 2 * jnp.where(x > 0, x, 0), -1))
    vanished = result(run(lambda x: 2 * jnp.exp(x), -200))
    assert is_masked_zero(masked, backward=False) and not is_masked_zero(vanished, backward=False)
    assert [has_underflowed(point) for point in zero_trail(vanished)] == [False, True]


def test_one_expression_is_one_cause_however_many_elements_it_spoils():
    frame = run(lambda x: jnp.log(x), -np.arange(1, 50))
    assert len(Symptoms(frame, ["result"]).causes()) == 1


def test_an_element_near_zero_by_chance_is_no_symptom():
    rng = np.random.default_rng(0)
    frame = run(jnp.matmul, rng.normal(size=(200, 64)), rng.normal(size=(64, 200)))
    symptoms = Symptoms(frame, ["result"])
    assert symptoms.results[0].inaccurate.any() and symptoms.causes() == []


def test_a_carry_that_begins_as_minus_infinity_is_not_blamed_for_an_overflow():
    def total(xs):
        step = lambda log_sum, x: (jnp.log(jnp.exp(log_sum) + jnp.exp(x)), None)  # noqa: E731
        return jax.lax.scan(step, jnp.log(0 * xs[0]), xs)[0]

    [fault] = explain(total)(jnp.array([1.0, 100.0, 99.0])).faults
    assert fault.message.startswith("exp(100.0) overflows")


def test_a_long_product_of_probabilities_is_blamed_on_its_loop():
    def log_likelihood(logits):
        step = lambda total, p: (total * p, None)  # noqa: E731
        return jnp.log(jax.lax.scan(step, 1.0, jax.nn.softmax(logits))[0])

    [fault] = explain(log_likelihood)(jnp.zeros(50)).faults
    assert "accumulates a product" in fault.help
