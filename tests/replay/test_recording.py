"""The recording's format: whatever a file holds, reading it gives a result or a clear refusal."""

import json
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from numlens import NumlensError
from numlens._catalog.report import FindingReport
from numlens._replay.recording import Recording, RecordingWriter
from numlens._replay.records import (
    DrawKind,
    EventFlow,
    RecordedStep,
    RecordingEnd,
    RecordingHeader,
    ResultPart,
)
from numlens._replay.verdict import RunJudge, unwritten_reads
from numlens._report import FORMATS, render
from numlens._source import Location

SITE = Location("größe\udcff.py", 3, 1, 3, 9)
STEP = RecordedStep("index_add", "index_add", "computes", False, SITE, (SITE,), 7, "index_add")
END = RecordingEnd("finished", {"torch": "2.13.0"}, ["a remark"])
FUZZ = settings(
    derandomize=True,
    max_examples=300,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


def write(path, results=(1, 2, 3)):
    writer = RecordingWriter(path, RecordingHeader())
    step, wrap = writer.define(STEP), writer.define(STEP._replace(role="wraps"))
    writer.unwritten(step, wrap)
    for block, result in enumerate(results):
        flow = EventFlow(reads=[block], writes_whole=[block + 1], writes_part=[], freed=[block])
        writer.event(step, (result, 0, 0), [[5, wrap, 6, 0]], flow)
    writer.draw(step, DrawKind.RANDOM, result)
    writer.read(step, [block])
    writer.result(
        writer.define(STEP._replace(role="saves")), "a.pt", [ResultPart("w", result, [block + 1])]
    )
    writer.end(END)
    return path


def use(path, sound):
    """All that ``--against`` does with a file, in either role."""
    try:
        recording = Recording(path, "the recording")
        recording.check()
    except NumlensError as error:
        assert str(error).startswith(f"cannot read {path}: ")
        return
    other = Recording(sound, "run 1")
    for pair in ((recording, other), (other, recording)):
        diagnoses = RunJudge(pair[:1], pair[1:], same_source=False).judge().diagnoses
        findings = [diagnosis.finding for diagnosis in diagnoses] + unwritten_reads(pair[1:])
        report = FindingReport(command="replay", findings=findings)
        assert all(render(report, name) for name in FORMATS if report.findings)


def test_a_round_trip(tmp_path):
    recording = Recording(write(tmp_path / "a", [1, 2**64 - 1]), "a")
    events = list(recording.events())
    assert [(event.step, event.result) for event in events] == [(STEP, 1), (STEP, 2**64 - 1)]
    assert (recording.end, recording.operations) == (END, 2)


def test_a_file_that_passed_through_windows_is_read(tmp_path):
    path = write(tmp_path / "a")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    recording = Recording(path, "a")
    recording.check()
    assert recording.operations == 3


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data.replace(b'"version": 2', b'"version": 3'), "version 3 of the format"),
        (lambda data: data[:-9], "cut short"),
        (lambda data: data.replace(b"[0,2,", b"[9,2,"), "line 6 is damaged"),
        (lambda data: data.replace(b"[0,2,", b"[" * 99_999), "line 6 is damaged"),
        (lambda data: b"", "not a recording"),
        (lambda data: b"\x80\x04pickle" * 999_999, "not a recording"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, change, words):
    path = write(tmp_path / "a")
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(NumlensError, match=words):
        Recording(path, "a").check()


@FUZZ
@given(st.integers(0, 1200), st.integers(0, 20), st.binary(max_size=6))
def test_damaged_bytes(tmp_path, start, length, patch):
    data = write(tmp_path / "sound").read_bytes()
    (tmp_path / "damaged").write_bytes(data[:start] + patch + data[start + length :])
    use(tmp_path / "damaged", write(tmp_path / "sound", [1, 2, 4]))


@FUZZ
@given(st.lists(st.integers(0, 99), min_size=1, max_size=5), VALUES)
def test_a_wrong_value_anywhere(tmp_path, route, value):
    lines = [json.loads(line) for line in write(tmp_path / "sound").read_bytes().splitlines()]
    holder, key = None, None
    inner = lines
    for turn in route:
        if isinstance(inner, (list, dict)) and inner:
            keys = list(inner) if isinstance(inner, dict) else range(len(inner))
            holder, key = inner, keys[turn % len(keys)]
            inner = holder[key]
    holder[key] = value
    (tmp_path / "damaged").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    use(tmp_path / "damaged", write(tmp_path / "sound", [1, 2, 4]))


def test_memory_does_not_grow_with_the_length_of_a_run(tmp_path):
    def peak(length):
        tracemalloc.start()
        paths = [write(tmp_path / str(start), range(start, start + length)) for start in (0, 1)]
        assert len(RunJudge(*([Recording(path, "run")] for path in paths)).judge().diagnoses) == 1
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    assert peak(8_000) < 250_000  # The events alone would take ten times that.
