"""``numlens replay`` on whole programs: their draws, processes, results and pins."""

import shutil

import pytest
import torch

from tests.releases import since
from tests.torch.scripts import JSON

VERSION_1 = """\
{"format": "numlens recording", "version": 1, "rank": 0, "ranks": 1, "max_ops": null}
{"step": ["arange", "arange", "computes", false, ["script.py", 2, 1, 2, 17], [], 1067474398, ""]}
[0,4657854698406656539,10233309744632244431,0,[]]
{"end": ["finished", {"torch": "2.13.0+cpu"}, []]}
"""


def named_lines(finding):
    return {place["line"] for place in (finding, *finding["notes"]) if place["path"] == "script.py"}


def test_each_draw_outside_pytorch_is_named(source, numlens_command):
    script = source("""
        import pickle, scipy.stats
        random.seed(0); random.random(); random.seed()
        samples = [torch.full((3,), n) for n in range(30)]
        random.shuffle(samples)  # here
        with open("split.pkl", "wb") as file: pickle.dump(samples, file)
        with open("split.pkl", "rb") as file: torch.stack(pickle.load(file))
        noise = scipy.stats.norm.rvs(size=9)  # here
        torch.tensor(noise)
        fresh = np.random.default_rng()  # here
        torch.tensor(fresh.random(9))
        np.random.seed(1); print(np.random.randn(), np.random.randn(2))
    """)
    run = numlens_command("replay", *JSON, "script.py")
    assert [named_lines(each) & {*script.marked} for each in run.findings] == [
        {n} for n in script.marked
    ]
    assert "likely cause is random.shuffle at script.py" in run.findings[0]["message"]
    assert run.findings[0]["reaches"] == ["split.pkl"]
    assert "1.6243453636632417 [-0.61175641 -0.52817175]" in run.said  # As without numlens.


def test_results_decide_and_a_clean_report_is_evidence(source, numlens_command):
    source("""
        import subprocess, time
        torch.tensor(time.perf_counter(), dtype=torch.float64)
        model = nn.Linear(3, 3)
        model(torch.tensor(np.random.rand(3)).float())
        torch.save(model.state_dict(), "model.pt")
        subprocess.run("true", shell=True)
    """)
    run = numlens_command("replay", "--pin", "--results", *JSON, "script.py")
    evidence = run.report["evidence"]
    assert (run.returncode, [finding["reaches"] for finding in run.findings]) == (0, [[]])
    assert [(x["name"], x["agrees"], len({*x["digests"]})) for x in evidence["results"]] == [
        ("the weights", True, 1),
        ("model.pt", True, 1),
    ]
    assert (evidence["commands"], evidence["runs"], evidence["pins"]["seed"]) == (
        ["script.py"],
        2,
        0,
    )
    assert (evidence["setup"]["torch"], evidence["setup"]["device"]) == (torch.__version__, "cpu")
    assert "true 1 (started at script.py:8)" in evidence["not_seen"][0]


def test_results_that_were_never_seen_are_no_pass(source, numlens_command, tmp_path):
    source("torch.arange(12)")
    (tmp_path / "old.rec").write_text(VERSION_1)
    assert numlens_command("replay", "--against", "old.rec", "script.py").returncode == 0
    run = numlens_command("replay", "--results", "--against", "old.rec", "script.py")
    assert (run.returncode, "holds no results" in run.said) == (2, True)


PROCESSES = """
    import multiprocessing, os, subprocess, sys
    def train(seed):
        torch.manual_seed(seed)
        return nn.Linear(3, 3)(torch.ones(3)).tolist()  # here
    if __name__ == "__main__":
        way, seed = sys.argv[1], os.getpid() if "vary" in sys.argv else 0
        if way == "child":
            train(seed)
        elif way == "subprocess":
            subprocess.run([sys.executable, __file__, "child", *sys.argv[2:]], env={}, check=True)
        elif way == "shell":
            os.system(f"true && {sys.executable} {__file__} child {' '.join(sys.argv[2:])}")
        elif way == "pool":
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(train, range(seed, seed + 9), 1)
        else:
            process = multiprocessing.get_context(way).Process(target=train, args=(seed,))
            process.start(), process.join()
"""
SLOW = ("spawn", "forkserver", "shell", "subprocess")


@pytest.mark.parametrize(
    "way", ["fork", "pool", *(pytest.param(way, marks=pytest.mark.exhaustive) for way in SLOW)]
)
def test_other_processes_are_followed(source, numlens_command, way):
    script = source(PROCESSES)
    assert numlens_command("replay", "--save", "run.rec", "script.py", way).returncode == 0
    same = numlens_command("replay", "--against", "run.rec", "script.py", way)
    assert same.returncode == 0, same.stdout + same.stderr
    other = numlens_command("replay", "--against", "run.rec", *JSON, "script.py", way, "vary")
    assert [(each["line"], each["code"]) for each in other.findings] == [(*script.marked, "ND201")]


def test_a_python_that_cannot_be_followed_is_no_pass(source, numlens_command):
    source(
        "import subprocess, sys\ntorch.ones(1)\nsubprocess.run([sys.executable, '-I', '-c', ''])"
    )
    run = numlens_command("replay", "script.py")
    assert (run.returncode, "could not follow python 1 (started at script.py:4)" in run.said) == (
        2,
        True,
    )


@since("torch", "2.6")
def test_a_workers_own_generator_and_an_unordered_loader_are_named(source, numlens_command):
    script = source("""
        import os, time
        slow = int(os.path.exists("warm")); open("warm", "w").close()
        class Noise(torch.utils.data.Dataset):
            def __len__(self): return 2
            def __getitem__(self, n): return np.random.default_rng().random(2)  # here
        class Shards(Noise):
            def __getitem__(self, n): return time.sleep(n == slow) or torch.full((2,), n)
        torch.manual_seed(0)
        for batch in torch.utils.data.DataLoader(Noise(), num_workers=1): batch + 1
        for batch in torch.utils.data.DataLoader(Shards(), num_workers=2, in_order=False):  # here
            batch * 2
    """)
    noise, order = numlens_command("replay", *JSON, "script.py").findings
    assert script.marked[0] in named_lines(noise) and "Pass a seed" in noise["help"]
    assert script.marked[1] in named_lines(order) and order["help"].startswith(
        "Leave in_order=True"
    )


@pytest.mark.exhaustive
def test_the_pins_that_are_needed_are_found(source, numlens_command):
    source("""
        torch.manual_seed(0)
        random.random()
        x = torch.tensor(np.random.rand(24, 3)).float()
        model = nn.Linear(3, 1)
        torch.zeros(3, 1).index_add(0, torch.arange(24) % 3, model(x)).square().sum().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    """)
    run = numlens_command("replay", "--find-pins", *JSON, "script.py")
    assert (run.returncode, run.report["evidence"]["pins"]["needed"]) == (
        1,
        ["numpy", "deterministic"],
    )
    assert [finding["help"] for finding in run.findings] == [
        "Add `numpy.random.seed(0)` at the start.",
        "Add `torch.use_deterministic_algorithms(True)` at the start.",
    ]


@pytest.mark.exhaustive
@pytest.mark.skipif(shutil.which("g++") is None, reason="Inductor needs a C++ compiler")
def test_a_compiled_region_is_seen(source, numlens_command, environment, tmp_path):
    environment["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / "cache")
    script = source("""
        def loss(table, tokens, weight):
            rows = F.embedding(tokens, table)  # here
            return F.dropout(rows * weight).sum()
        torch.manual_seed(0); torch.set_num_threads(4)
        table, compiled = nn.Embedding(4, 8), torch.compile(loss)
        table(torch.tensor(0))
        for _ in range(12):
            compiled(table.weight, torch.randint(4, (200_000,)), torch.randn(200_000, 8)).backward()
            torch.optim.SGD(table.parameters(), 1e-3).step()
    """)
    for command in ("replay", "trace"):
        (finding,) = numlens_command(command, *JSON, "script.py").findings
        assert (finding["code"], finding["line"], finding["phase"]) == (
            "ND305",
            *script.marked,
            "backward",
        )
    pinned = numlens_command("replay", "--pin", "script.py")
    assert pinned.returncode == 0, pinned.stdout
