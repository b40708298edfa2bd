import json
import marshal

import pytest

from numlens._catalog.finding import Finding, Note, finding_from_data, finding_to_data

FINDING = Finding(
    path="a.ipynb",
    line=2,
    column=3,
    end_line=4,
    end_column=5,
    code="ND101",
    message="it varies",
    help="Replace it.",
    devices=("cpu", "cuda"),
    cell=7,
    notes=(Note(message="called here", path="b.py", line=1), Note(message="no place")),
    impact=1e-7,
    ranks=(0, 1),
)


@pytest.mark.parametrize("format", [json, marshal])
def test_a_finding_survives_being_stored(format):
    restored = finding_from_data(format.loads(format.dumps(finding_to_data(FINDING))))
    assert restored == FINDING
    assert hash(restored) == hash(FINDING)
