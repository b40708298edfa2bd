"""Where two saved runs part, and what is named there."""

import json

import pytest
from click.testing import CliRunner

from numlens._cli import cli
from tests.compare.programs import TRAIN, save


@pytest.fixture
def compared(source):
    script = source(TRAIN)

    def run(first, second, *options):
        names = save(script, "one.run", *first), save(script, "other.run", *second)
        result = CliRunner().invoke(cli, ["compare", "--format=json", *options, *names])
        result.report = json.loads(result.stdout)
        lines = script.path.read_text().splitlines()
        result.found = [
            (each["op"], lines[each["line"] - 1].rpartition("# ")[2])
            for each in result.report["findings"]
        ]
        return result

    return run


@pytest.mark.parametrize(
    ("lost", "step", "found"),
    [
        ([], None, []),
        (["optimizer"], 3, [("rate", "step"), ("optimizer state", "step")]),
        (["schedule"], 4, [("rate", "step")]),
        (["order"], 3, [("batch", "net")]),
        (["dropout"], 3, [("generator", "drop")]),
    ],
)
def test_a_resumed_run(compared, lost, step, found):
    run = compared([], ["resume", *lost])
    assert (run.exit_code, run.found) == (bool(found), found)
    comparison = run.report["comparison"]
    assert (comparison["first_steps"], comparison["steps"], comparison["parted_at"]) == (
        [3, 1],
        4,
        step,
    )


def test_the_loader_that_lost_its_order_is_named(compared):
    (finding,) = compared([], ["resume", "order"]).report["findings"]
    assert "shuffles by a generator of its own" in finding["notes"][1]["message"]


def test_either_run_may_be_the_resumed_one_and_weights_may_stand_still(compared):
    compared(["warm"], ["warm"])
    run = compared(["warm", "resume"], ["warm"])
    assert (run.exit_code, run.report["comparison"]["first_steps"]) == (0, [1, 3])


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ("renamed", []),
        ("eps", [("output", "norm")]),
        ("abs", [("input", "norm")]),
        ("target", [("gradient", "last")]),
        ("nesterov", [("weights", "step")]),
        ("momentum", [("buffers", "norm")]),
        ("test", [("batch", "test")]),
    ],
)
def test_a_change_is_found_among_rounding(compared, change, found):
    run = compared([], ["sigmoid", change], "--rtol", "1e-3")
    assert (run.exit_code, run.found) == (bool(found), found)


def test_rounding_is_a_difference_by_default(compared):
    run = compared([], ["sigmoid"])
    assert run.found == [("input", "norm")]
    assert "--rtol" in run.report["findings"][0]["help"]


def test_two_precisions(compared):
    assert compared(["no dropout"], ["double"], "--rtol", "1e-4").exit_code == 0
    assert compared(["no dropout"], ["double"]).found[0][0] == "starting weights"


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [([], ["other seed"], "neither starts from"), (["short"], ["resume"], "share no step")],
)
def test_runs_that_cannot_be_lined_up_do_not_pass(compared, first, second, words):
    run = compared(first, second, "--rtol", "1e-2")
    assert (run.exit_code, words in run.report["errors"][0]["message"]) == (2, True)


def test_steps_that_only_one_run_has_are_named(compared):
    run = compared([], ["short"])
    assert (run.exit_code, run.report["evidence"]["not_seen"]) == (
        0,
        ["the last 4 steps of run 1."],
    )


def test_the_page_plots_the_steps_and_the_layers(compared):
    compared([], ["eps"])
    page = CliRunner().invoke(cli, ["compare", "--format=html", "one.run", "other.run"]).stdout
    assert page.count("<svg") == 2
    assert "step 6, gradients: " in page and "first, outputs: 0.0e+00" in page
