"""The parts of the repair search: regions, scores, branch points, the beam and its patch."""

import subprocess
import sys
from math import e, exp, inf

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import numlens
from numlens import FaultKind
from numlens._explain.api import fault_finder_of
from numlens._explain.jax_backend import allowing_nans
from numlens._ir import Type
from numlens._jax.invocation import Invocation
from numlens._jax.trace.live import read_function
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import absolute, call, leaves, node, number, walk, where
from numlens._stabilize.api import stable_program
from numlens._stabilize.search.beam import Search
from numlens._stabilize.search.branches import critical_rows
from numlens._stabilize.search.budget import Budget
from numlens._stabilize.search.driver import RepairDriver
from numlens._stabilize.search.evaluation import RegionFunction
from numlens._stabilize.search.inlined import InlinedProgram
from numlens._stabilize.search.primal import RepairTarget
from numlens._stabilize.search.regions import Regions
from numlens._stabilize.search.scoring import Scorer
from numlens._stabilize.search.subject import GraphSubject
from numlens._stabilize.search.verification import refute


@pytest.fixture(autouse=True)
def _nans_are_allowed():
    with allowing_nans():
        yield


def softplus(x):
    return jnp.log(1 + jnp.exp(x))


def regions(function, blamed, *shapes):
    types = [Type(np.dtype("float32"), shape) for shape in shapes]
    program = InlinedProgram(read_function(function, types))
    operation = next(op for op in program.graph.operations if op.primitive == blamed)
    return list(Regions(program.graph, operation, program).each(masks_first=False))


def operators(expr):
    return sorted(part.op for part in walk(expr) if part.args)


def scorer_of(function, blamed, *rows):
    """For the largest region of a function of numbers, with the rows as seeds."""
    found = regions(function, blamed, *[()] * len(rows[0]))
    region = max(found, key=lambda region: len(walk(region.expr)))
    sampled = RegionFunction(region, [leaf.atom for leaf in leaves(region.expr)])
    samples = sampled.samples([[np.asarray(x, np.float32) for x in row] for row in rows])
    return Scorer(sampled, samples, len(rows))


def score(scorer, expr):
    return scorer.score(expr, (), scorer.function.values(expr, scorer.samples.columns))


def test_a_region_takes_in_the_rest_of_its_formula():
    first, *_ = regions(lambda x: (1 - jnp.cos(x)) / x**2, "sub", ())
    assert operators(first.expr) == ["cos", "div", "pow", "sub"]


def test_what_only_feeds_a_formula_is_first_a_leaf():
    small, larger, *_ = regions(lambda a, b: softplus(a * b + a), "exp", (), ())
    assert len(leaves(small.expr)) == 1 and len(leaves(larger.expr)) == 2


def test_a_region_reaches_the_twin_of_the_blamed_operation():
    found = regions(lambda x: jnp.exp(x) / jnp.exp(x).sum(), "exp", (3,))
    assert ["div", "exp", "sum"] in [operators(region.expr) for region in found]


def test_regions_of_one_formula_have_one_signature():
    first, second = (regions(softplus, "exp", (3,))[0] for _ in range(2))
    other = regions(lambda x: jnp.log(2 + jnp.exp(x)), "exp", (3,))[0]
    assert first.signature() == second.signature() != other.signature()


def test_the_textbook_softplus_is_worse_at_its_kink():
    scorer = scorer_of(softplus, "exp", [100], [0], [-3])
    [x] = scorer.function.leaves
    textbook = call("max", x, 0) + call("log1p", call("exp", -absolute(x)))
    assert scorer.wrong(scorer.before).tolist() == [True, False, False]
    assert score(scorer, textbook).worse.tolist() == [False, True, False]
    assert not score(scorer, node("softplus", x)).worse.any()


def test_a_small_slope_is_judged_on_its_own_scale():
    scorer = scorer_of(lambda a, b: jnp.exp(a) - jnp.exp(b), "sub", [1.0001, 1], [0, 20])
    a, b = scorer.function.leaves
    rewritten = (call("exp", a) + call("exp", b)) * call("tanh", (a - b) / 2)
    assert score(scorer, rewritten).worse.tolist() == [False, True]


def test_a_value_outside_the_domain_is_invented():
    scorer = scorer_of(lambda a, b: jnp.log(a * b), "mul", [1e-30, 1e-30], [-2, 3])
    a, b = scorer.function.leaves
    summed = call("log", absolute(a)) + call("log", absolute(b))
    assert score(scorer, summed).invented.tolist() == [False, True]


def test_a_branch_is_sampled_on_its_boundary_and_on_both_sides():
    scorer = scorer_of(softplus, "exp", [100])
    [x], original = scorer.function.leaves, scorer.function.original
    rewritten = where(node("gt", 3 * x, number(22.5)), x, original)
    sampled = {
        float(row[0]) for row in critical_rows(scorer.function, rewritten, scorer.samples.row(0))
    }
    near = sorted(value for value in sampled if abs(value - 7.5) < 1e-5)
    assert near[0] < 7.5 < near[-1] and 7.5 in near


def test_a_rewrite_that_is_wrong_at_one_point_is_refuted_there():
    scorer = scorer_of(softplus, "exp", [100])
    [x], seed = scorer.function.leaves, scorer.samples.row(0)
    found = refute(scorer, where(node("eq", x, number(7.5)), 0, node("softplus", x)), (), seed)
    assert set(found.samples.columns[0].tolist()) == {7.5}
    assert refute(scorer, node("softplus", x), (), seed) is None


def search_at(x):
    return Search(scorer_of(softplus, "exp", [x]), FaultKind.OVERFLOW, True, True, Budget(inf))


def test_the_search_prefers_the_shortest_right_formula():
    search = search_at(100)
    winner = search.best()
    assert operators(winner.expr) == ["softplus"] and search.solves(winner)
    assert search.errors_at_seeds(winner) == (np.inf, 0)


def test_there_is_nothing_to_search_for_where_no_seed_fails():
    assert search_at(1).best() is None


def scaled_softplus(x, gain):
    scaled = gain * x
    return jnp.log(1 + jnp.exp(scaled))


def test_a_repair_keeps_its_formula_and_its_place():
    target = RepairTarget(Invocation(scaled_softplus, (50.0, 2.0), {}, (), ()))
    finder = fault_finder_of(scaled_softplus, target.whole)
    driver = RepairDriver(
        GraphSubject(target, finder), finder.leaves, finder.diagnose(), Budget(inf)
    )
    driver.repair()
    [change] = driver.changes
    first = scaled_softplus.__code__.co_firstlineno
    [(root, expr, _)] = change.patch.replacements
    assert operators(expr) == ["softplus"] and root.origin.line == first + 2


class EndsAtTheSecondFault(Budget):
    def check(self):
        self.seconds = 0 if self.task.endswith(str(SECOND_FAULT)) else inf
        super().check()


def two_faults(x, y):
    first = jnp.log(1 + jnp.exp(x))
    return first, jnp.log(2 + jnp.exp(y))


SECOND_FAULT = two_faults.__code__.co_firstlineno + 2


def test_a_spent_budget_keeps_the_repairs_that_were_found():
    call = Invocation(two_faults, (100.0, 100.0), {}, (), ())
    program = stable_program(call, EndsAtTheSecondFault(inf))
    assert [fault.line for fault in program.remaining] == [SECOND_FAULT]
    assert [float(x) for x in program(100.0, 100.0)] == [100, inf]


def test_a_search_that_was_cut_short_says_so():
    with pytest.raises(numlens.NoStableForm, match="ended after 1e-09 seconds; a larger timeout"):
        numlens.stabilize(softplus, timeout=1e-9)(100.0)


def test_a_search_tells_of_its_progress(monkeypatch):
    monkeypatch.setattr(thresholds, "PROGRESS_SECONDS", 0)
    told = []
    stable_program(Invocation(softplus, (100.0,), {}, (), ()), Budget(600, told.append))
    assert told[0].startswith("searching for a repair at") and told[0].endswith("at most 600)")


def test_the_logarithmic_mean_of_equal_numbers_is_not_made_up():
    def log_mean(a, b):
        return (a - b) / (jnp.log(a) - jnp.log(b))

    program = numlens.stabilize(log_mean)(300.01, 300.0)
    assert program(300.01, 300.0) == pytest.approx(300.005, rel=1e-6)
    at_tie = float(program(300.0, 300.0))
    assert np.isnan(at_tie) or at_tie == pytest.approx(300)


def test_a_repaired_difference_keeps_its_small_slope():
    program = numlens.stabilize(lambda a, b: jnp.exp(a) - jnp.exp(b))(1.0001, 1.0)
    assert program(1.0001, 1.0) == pytest.approx(exp(np.float32(1.0001)) - e, rel=1e-5)
    assert jax.grad(program)(0.0, 20.0) == pytest.approx(1, rel=1e-5)


def test_the_logarithm_of_a_negative_product_stays_nan():
    program = numlens.stabilize(lambda p: jnp.log(p.prod()))(jnp.full(3, 1e-20))
    assert np.isnan(program(jnp.array([0.5, -0.5, 0.5])))
    assert program(jnp.array([-0.5, -0.5, 4])) == pytest.approx(0, abs=1e-6)


IN_ORDER = """
import sys, jax.numpy as jnp, numlens
formulas = {
    "long": lambda x: jnp.log(jnp.exp(x) + 3 * jnp.exp(2 * x) + 5),
    "short": lambda x: jnp.log(5 + 7 * jnp.exp(x)),
}
sources = {(name, numlens.stabilize(formulas[name])(100.0).source) for name in sys.argv[1:]}
print(sorted(sources))
"""


def test_the_source_does_not_depend_on_what_was_repaired_before():
    first, second = (
        subprocess.run([sys.executable, "-c", IN_ORDER, *order], capture_output=True, check=True)
        for order in (["long", "short", "long"], ["short", "long"])
    )
    assert first.stdout == second.stdout and first.stdout.count(b"def f(x)") == 2
