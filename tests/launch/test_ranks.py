"""Telling ranks apart, and merging what they found."""

import pytest

from numlens._catalog.finding import Finding, Note
from numlens._launch.outcome import RunOutcome, merge
from numlens._launch.ranks import Ranks


@pytest.mark.parametrize(
    "variables",
    [
        {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"},
        {"PALS_RANKID": "3"},
        {"PMIX_RANK": "3"},
        {
            "FLUX_TASK_RANK": "3",
            "FLUX_JOB_SIZE": "4",
            "SLURM_PROCID": "0",
            "SLURM_STEP_NUM_TASKS": "2",
        },
    ],
)
def test_another_launcher_gets_a_file_a_rank(monkeypatch, tmp_path, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    ranks = Ranks()
    assert ranks.reports and ranks.output(tmp_path / "out.json").name == "out.rank3.json"


def test_merging_sums_calls_and_joins_callers():
    def outcome(caller, phase):
        place = {"path": "a.py", "line": 1, "column": 1, "end_line": 1, "end_column": 2}
        note = Note(message="called from here", path="b.py", line=caller)
        finding = Finding(
            **place, code="ND101", message="m", help="h", phase=phase, calls=2, notes=(note,)
        )
        sent = RunOutcome(findings=[finding], remarks=["r"], operations=5)
        return RunOutcome.from_json(sent.to_json())

    merged = merge([(0, outcome(7, "forward")), (2, outcome(8, "backward"))])
    (finding,) = merged.findings
    assert (finding.calls, finding.ranks, finding.phase) == (4, (0, 2), "both")
    assert [note.line for note in finding.notes] == [7, 8]
    assert (merged.remarks, merged.operations) == (["r"], 10)
