"""``numlens measure``, and its cases against the catalog."""

import csv
import io
import itertools
import json

import pytest
import torch
from click.testing import CliRunner

import numlens
from numlens._catalog import operations
from numlens._cli import cli
from numlens._measure import benchmark, cases
from numlens._measure.measurement import disagreement
from numlens._torch.catalog_match import active_entries


def measure(*arguments, stdin=None):
    return CliRunner().invoke(cli, ["measure", "--runs", "3", *arguments], input=stdin)


def rows(result):
    return {row["op"]: row for row in json.loads(result.stdout)["measurements"]}


@pytest.fixture(autouse=True)
def small(monkeypatch, source):
    monkeypatch.setattr(cases, "_MANY", 1 << 16)


@pytest.fixture
def varying(monkeypatch):
    """Makes ``index_add`` vary in one element of four, unless deterministic mode is on."""
    calls = itertools.count()

    def call():
        steady = torch.are_deterministic_algorithms_enabled()
        return torch.tensor([8.0, 0, 0, 0 if steady else next(calls) % 2])

    monkeypatch.setitem(cases.CASES, "index_add", lambda data: call)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in cases.CASES if name in active_entries()])
def test_trace_reports_each_case_that_the_catalog_says_varies(name):
    torch.set_num_threads(2)
    run = benchmark._prepare(operations()[name], cases.CaseData(torch.device("cpu"), torch.float32))
    with numlens.trace() as report:
        run()
    assert {*operations()[name].devices} <= {d for f in report.findings for d in f.devices}
    assert not [remark for remark in report.remarks if "the values of" in remark]


def test_pytorchs_own_varying_operations_have_cases():
    own = {name for name, active in active_entries().items() if active.entry.library == "torch"}
    own = {name for name in own if not name.startswith(("mps_", "rocm_"))}  # They share CUDA's.
    assert own - set(cases.CASES) == {
        "compile",
        "resize_quantized",
        "sparse_operand",
        "uninitialised",
    }


@pytest.mark.exhaustive
def test_the_catalog_agrees_with_this_cpu():
    measured = rows(measure("--all", "--device", "cpu", "--format", "json"))
    assert len(measured) > 50
    assert {op: row["disagreement"] for op, row in measured.items() if row["disagreement"]} == {}


def test_variation_is_measured_and_a_disagreement_flagged(varying):
    result = measure("index_add", "--device", "cpu", "--format", "json")
    row = rows(result)["index_add"]
    assert (row["distinct_results"], row["share_differing"]) == (2, 0.25)
    assert (row["largest_difference"], row["deterministic_mode"]) == (0.125, "fixed")
    assert row["disagreement"] == "it varies, where the catalog says that it does not"
    assert result.exit_code == 1


def test_the_table_fits_and_the_csv_parses(varying):
    table = measure("index_add", "max_unpool2d", "--device", "cpu").stdout
    assert max(map(len, table.splitlines())) <= 80
    assert "25.0%  1.2e-01  fixed" in table and "DISAGREES" in table and "raises" in table
    (row,) = csv.DictReader(io.StringIO(measure("index_add", "--format", "csv").stdout))
    assert (row["op"], row["distinct_results"], row["runs"]) == ("index_add", "2", "3")


def test_a_bug_in_one_case_leaves_the_others_measured(monkeypatch):
    monkeypatch.setitem(cases.CASES, "index_add", lambda data: {}["absent"])
    result = measure("index_add", "histc", "--device", "cpu", "--format", "json")
    assert (result.exit_code, list(rows(result))) == (2, ["histc"])
    assert "index_add: numlens itself failed" in result.stderr


def test_a_steady_operation_exits_0_and_leaves_the_mode_off():
    assert measure("torch.Tensor.scatter_add_", "--device", "cpu").exit_code == 0
    assert not torch.are_deterministic_algorithms_enabled()


def test_the_operations_of_a_lint_report_are_measured(source):
    source("def f(x, i): return F.avg_pool3d(x, 3), torch.take(x, i), random.random()")
    report = CliRunner().invoke(cli, ["lint", "--no-cache", "--format", "json", "script.py"]).stdout
    result = measure("--from", "-", "--device", "cpu", "--format", "json", stdin=report)
    assert set(rows(result)) == {"avg_pool3d", "take_cpu"}


@pytest.mark.parametrize(
    ("arguments", "stdin", "words"),
    [
        (["index_ad"], None, "Did you mean index_add?"),
        (["index_add", "--device", "abacus"], None, "cannot use the device abacus"),
        (["index_add", "--device", "meta"], None, "cannot use the device meta"),
        (["torch.compile"], None, "no benchmark"),
        (["stft", "--dtype", "bfloat16", "--device", "cpu"], None, "cannot run it here"),
        (["--from", "absent.json"], None, "cannot read absent.json"),
        (["--from", "-"], "[1]", "it is not a report"),
        (["--from", "-"], '{"version": 1, "findings": [{"op": 3, "code": "ND101"}]}', "not a rep"),
        (["--from", "-"], '{"version": 2}', "Update numlens"),
        ([], None, "name some operations"),
    ],
)
def test_refusals(arguments, stdin, words):
    result = measure(*arguments, stdin=stdin)
    assert (result.exit_code, words in " ".join(result.stderr.split())) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("varied", "mode", "should_vary", "expected", "words"),
    [
        (False, None, True, "fixed", None),
        (True, "fixed", None, "unaffected", None),
        (True, "raises", True, None, None),
        (True, "raises", True, "fixed", "mode raises"),
        (False, None, True, "raises", "does not raise"),
        (True, "unaffected", True, "fixed", "varies in deterministic mode"),
    ],
)
def test_what_counts_as_a_disagreement(varied, mode, should_vary, expected, words):
    found = disagreement(varied, mode, should_vary, expected)
    assert found is None if words is None else words in found
