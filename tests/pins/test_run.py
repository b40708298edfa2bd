"""``numlens run``."""

import json
import subprocess
import sys

import pytest

from numlens._pins.advice import line_to_add
from numlens._pins.pins import Pin
from tests.releases import since

DRAWS = """
import json, multiprocessing, os, random, subprocess, sys, tempfile
import numpy as np

def draws(name):
    seedless = [np.random.default_rng().random(), random.Random().random()]
    drawn = [random.random(), np.random.rand(), *seedless, hash("text")]
    print(json.dumps([name, drawn]), flush=True)

if __name__ == "__main__":
    draws(sys.argv[-1])
    if sys.argv[-1] != "child":
        for method in multiprocessing.get_all_start_methods():
            for _ in range(2):
                process = multiprocessing.get_context(method).Process(target=draws, args=(method,))
                process.start(), process.join()
        subprocess.run([sys.executable, __file__, "child"], env={})
        os.system(f"{sys.executable} {__file__} child")
        print(os.path.basename(tempfile.mktemp()), file=sys.stderr)
"""


def drawn(run):
    assert run.returncode == 0, run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()]


def test_each_process_repeats_with_a_stream_of_its_own(tmp_path, numlens_command, environment):
    (tmp_path / "draws.py").write_text(DRAWS)
    first, again = (numlens_command("run", "draws.py") for _ in range(2))
    assert drawn(first) == drawn(again)
    assert first.said.split()[-1] != again.said.split()[-1]  # Temporary names are left alone.
    # A forked process has NumPy's state from its parent, as under python.
    numbers = [
        x for name, own in drawn(first) for x in (own[:4] if "fork" not in name else own[2:4])
    ]
    assert len(set(numbers)) == len(numbers) > 20
    other_seed = drawn(numlens_command("run", "--seed", "1", "draws.py", "child"))[0][1]
    environment["PALS_RANKID"] = "1"
    other_rank = drawn(numlens_command("run", "draws.py", "child"))[0][1]
    assert not set(drawn(first)[0][1]) & {*other_seed, *other_rank[:4]}


def test_the_scripts_own_seeds_and_status_win(source, numlens_command, tmp_path, environment):
    source("""
        import sys
        random.seed(5); np.random.seed(5); torch.manual_seed(5)
        print(random.random(), np.random.rand(), torch.rand(1), np.random.default_rng(5).random())
        print(hash("text"), sys.argv, sys.path, sorted(globals()), input())
        sys.exit(7)
    """)
    environment["PYTHONHASHSEED"] = "5"
    words = ("script.py", "--seed", "1")
    plain = subprocess.run(
        [sys.executable, *words],
        cwd=tmp_path,
        env=environment,
        input="a\n",
        capture_output=True,
        text=True,
    )
    run = numlens_command("run", *words, stdin="a\n")
    assert (run.returncode, run.stdout) == (7, plain.stdout)


@since("torch", "2.6")
def test_pytorch_is_pinned_and_what_cannot_be_is_said(source, numlens_command):
    source("""
        print(torch.initial_seed(), torch.are_deterministic_algorithms_enabled())
        torch.backends.cudnn.benchmark = True
        low_rank = torch.randn(5, 4, dtype=torch.float64) @ torch.randn(4, 5, dtype=torch.float64)
        fit = torch.linalg.lstsq(low_rank.requires_grad_(), low_rank)
        fit.solution.sum().backward(); print(fit.rank.item(), torch.backends.cudnn.benchmark)
        print(sum(torch.utils.data.DataLoader(range(3), num_workers=2, in_order=False)).item())
        torch.use_deterministic_algorithms(False)
        print(torch.are_deterministic_algorithms_enabled())
        torch.use_deterministic_algorithms(True)
        torch.ones(2).put_(torch.tensor([0]), torch.ones(1))
    """)
    run = numlens_command("run", "--seed", "3", "script.py")
    assert (run.returncode, run.stdout.split()) == (1, ["3", "True", "4", "False", "3", "True"])
    for words in (
        "pinned with seed 3: random,",
        "script.py:4 turns cudnn.benchmark on",
        'lstsq at script.py:6 runs with driver="gelsd"',
        "not pinned: the order of the batches at script.py:8",
        "script.py:9 turns deterministic mode off",
        "add --warn-only",
    ):
        assert words in run.said


def test_a_pin_can_be_left_out(tmp_path, numlens_command):
    (tmp_path / "plain.py").write_text("import random; print(random.random(), hash('text'))")
    one, other = (
        numlens_command("run", "--without", "random", "plain.py").stdout.split() for _ in "ab"
    )
    assert (one[0] != other[0], one[1]) == (True, other[1])


@pytest.mark.parametrize(
    ("frameworks", "pin", "line"),
    [
        (["Lightning", "Hydra"], Pin.DETERMINISTIC, "+trainer.deterministic=true"),
        (["Lightning", "Hydra"], Pin.NUMPY, "seed_everything(7, workers=True)"),
        (["Transformers"], Pin.TORCH, "set_seed(7)"),
        (["Transformers", "Hydra"], Pin.HASHES, "PYTHONHASHSEED=7"),
    ],
)
def test_advice_is_in_the_frameworks_terms(frameworks, pin, line):
    assert line in line_to_add(pin, 7, frameworks)
