from pathlib import Path

import pytest
from click.testing import CliRunner

from numlens import NumlensError, _catalog
from numlens._catalog import pages, reference
from numlens._catalog.measured import measurements
from numlens._catalog.model import NEEDS, TESTS
from numlens._cli import cli
from numlens._measure.measurement import disagreement, expectation

OPERATIONS = _catalog.operations()


@pytest.mark.parametrize("name", OPERATIONS)
def test_entry_is_well_formed(name):
    operation = OPERATIONS[name]
    assert operation.code in _catalog.rules()
    assert operation.devices and set(operation.devices) <= {"cpu", "cuda", "rocm", "mps"}
    assert operation.phase in ("forward", "backward", "both")
    assert operation.cure.endswith(".") and not operation.why.endswith(".")
    signatures = [_catalog.signatures().get(call) for call in operation.calls]
    parameters = {p for s in signatures if s for p in (*s.positional, *s.keyword_only)}
    for earlier, later in zip(operation.history, operation.history[1:], strict=False):
        assert earlier.until < later.since
    for row in operation.history:
        assert row.since <= row.until
        assert row.mode in ("fixed", "raises", "unaffected", None)
        assert row.evidence in ("observed", "code", "documented")
        assert set(row.needs) <= set(NEEDS) and set(row.when) <= parameters
        assert all(test in TESTS for test in row.when.values() if isinstance(test, str))


@pytest.mark.parametrize(
    ("name", "release", "mode"),
    [
        ("scatter_add", "1.9", "raises"),
        ("scatter_add", "1.13", "fixed"),
        ("interpolate_bilinear", "2.0", "raises"),
        ("interpolate_bilinear", "2.1", "fixed"),
        ("cumsum", "2.5", "raises"),
        ("cumsum", "2.6.1+cu124", "fixed"),
        ("vision_atomics", "2.13", "raises"),
        ("vision_atomics", "2.14", "unaffected"),
    ],
)
def test_behaviour_follows_the_release(name, release, mode):
    assert OPERATIONS[name].at(_catalog.parse_version(release)).mode == mode


def test_early_releases_are_marked_as_documented():
    assert OPERATIONS["kthvalue"].at((1, 12)).evidence == "documented"
    assert OPERATIONS["kthvalue"].at((1, 13)).evidence == "code"
    assert OPERATIONS["cumsum"].at((1, 12)) is None


def test_versions():
    assert [_catalog.nearest(v) for v in [(0, 4), (1, 20), (2, 3), (9, 9)]] == [
        (1, 9),
        (1, 13),
        (2, 3),
        (2, 14),
    ]
    with pytest.raises(NumlensError, match="banana"):
        _catalog.parse_version("banana")


def test_spellings_and_signatures_are_pytorchs_own():
    torch = pytest.importorskip("torch")
    import inspect
    from functools import reduce

    checked = 0
    for name in (name for name in _catalog.by_call() if name.startswith("torch.")):
        function = reduce(getattr, name.split(".")[1:], torch)
        ours = _catalog.signatures().get(name)
        if ours and name.startswith("torch.nn.") and not inspect.isbuiltin(function):
            theirs = inspect.signature(function).parameters
            names = [parameter for parameter in theirs if parameter != "self"]
            if "args" not in names:
                assert list(ours.positional) == names[: len(ours.positional)], name
                assert all(theirs[key].default == value for key, value in ours.defaults.items())
                checked += 1
    assert checked > 20


def rule(*words):
    return CliRunner().invoke(cli, ["rule", *words])


def test_rule_says_from_when_an_operation_is_safe():
    assert "from 2.10:     safe" in rule("kthvalue").output


@pytest.mark.parametrize(
    "word", ["F.interpolate", "nn.Upsample", "Upsample", "aten::upsample_linear1d_backward"]
)
def test_rule_knows_other_spellings(word):
    assert "interpolate_linear (ND102)" in rule(word).output


def test_rule_lists_and_suggests():
    assert all(code in rule().output for code in _catalog.rules())
    assert "ND401" in rule("nd4").output and "ND101" not in rule("nd4").output
    result = rule("kthvalu")
    assert result.exit_code == 2 and "Did you mean kthvalue" in result.stderr


def test_every_page_fits_the_terminal():
    for topic in [*_catalog.rules(), *OPERATIONS]:
        assert max(map(len, pages.page(topic, False).splitlines())) <= 80, topic


@pytest.mark.parametrize("name", ["rules.md", "operations.md"])
def test_reference_is_current(name):
    text = (Path(__file__).parents[2] / "docs" / name).read_text(encoding="utf-8")
    assert text == reference.documents()[name], "run: python -m numlens._catalog.reference docs"


@pytest.mark.parametrize("name", measurements())
def test_the_entry_agrees_with_what_a_gpu_did(name):
    seen, entry = measurements()[name], OPERATIONS[name]
    row = entry.at(_catalog.parse_version(seen["torch_version"]))
    varied = seen["distinct_results"] != "1"
    expected = expectation(entry, row, seen["device"], seen["dtype"])
    assert disagreement(varied, seen["deterministic_mode"] or None, *expected) is None
    assert expected[0] or not varied, "it varied, so it has to be reported"
