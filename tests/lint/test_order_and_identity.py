"""The order in which people see findings, and how a finding is known again in a later run."""

import json
import re

CONVOLUTION = "import torch\ntorch.nn.Conv2d(3, 3, {})\n"
MIXED = """\
import os, torch
def f(x: torch.Tensor, i):
    x.index_add(0, i, x)
    x.index_add(0, i, -x)
    torch.sparse.mm(x, x)
    torch.histc(x)
    return os.listdir(".")[0]
"""
RELEASE = ("--torch-version", "2.13")


def test_text_leads_with_what_to_do_first_and_folds_a_cause(project, run):
    project({"a.py": MIXED})
    text = run(*RELEASE).stdout
    assert re.findall(r"(-->|also:) a.py:(\d)", text) == [
        *[("-->", line) for line in "7653"],
        ("also:", "4"),
    ]
    assert re.findall(r"== (.*) \((\d)\)", text) == [
        ("Change the data or the model", "1"),
        ("Would raise an error", "1"),
        ("Need a change of code", "1"),
        ("Cured by one line", "2"),
    ]
    assert "also:" not in run(*RELEASE, "--verbose").stdout


def test_html_has_the_same_order_and_json_that_of_the_lines(project, run):
    project({"a.py": MIXED})
    page = run(*RELEASE, "--format", "html").stdout
    assert re.findall(r"<code>a.py:(\d)", page) == list("76534")
    findings = json.loads(run(*RELEASE, "--format", "json").stdout)["findings"]
    assert [finding["line"] for finding in findings] == [3, 4, 5, 6, 7]


def test_a_baseline_holds_as_a_finding_that_is_reported_once_moves(project, run):
    project({"pkg/__init__.py": "", "pkg/b.py": CONVOLUTION.format(3)})
    run(*RELEASE, "--baseline", "base.json", "--update-baseline")
    project({"pkg/a.py": CONVOLUTION.format(5), "pkg/b.py": ""})
    assert run(*RELEASE).exit_code == 1
    assert run(*RELEASE, "--baseline", "base.json").exit_code == 0


def test_an_entry_that_knows_such_a_finding_by_its_text_holds_too(project, run):
    entry = {"path": "pkg/b.py", "code": "ND105", "fingerprint": "c025ec61b514b755", "count": 1}
    project({"pkg/__init__.py": "", "base.json": json.dumps({"version": 1, "accepted": [entry]})})
    project({"pkg/a.py": CONVOLUTION.format(5), "pkg/b.py": CONVOLUTION.format(3)})
    assert run(*RELEASE, "--baseline", "base.json").exit_code == 0
    project({"pkg/b.py": ""})
    assert run(*RELEASE, "--baseline", "base.json").exit_code == 1


def test_sarif_fingerprints_survive_moved_lines_and_tell_twins_apart(project, run):
    def fingerprints(source):
        project({"a.py": source})
        (only,) = json.loads(run(*RELEASE, "--format", "sarif").stdout)["runs"]
        return [r["partialFingerprints"]["primaryLocationLineHash"] for r in only["results"]]

    twins = MIXED.replace("-x", "x")
    before = fingerprints(twins)
    assert len(set(before)) == 5 and fingerprints("\n\n" + twins.replace(", ", ",")) == before
