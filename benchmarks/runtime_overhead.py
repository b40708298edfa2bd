"""What ``run``, ``compare``, ``trace`` and ``replay`` cost on one training step of nequip.

    pip install nequip==0.19.1
    python benchmarks/runtime_overhead.py [--cells 4] [--rounds 15] [--threads 1 --cpu-time]
    python benchmarks/runtime_overhead.py --memory

The step trains a two-layer model on energies and forces with Adam, so it has two backward passes.
The batch is two frames of rock salt, with 8 * cells**3 atoms each. Exits 1 if a ratio is over its
limit.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack, nullcontext
from functools import partial

import torch
from ase.build import bulk
from nequip.data import AtomicDataDict, compute_neighborlist_, from_ase
from nequip.model import NequIPGNNModel
from nequip.utils.global_state import set_global_state

import numlens

NUMLENS = (sys.executable, "-m", "numlens")
# `run` is set beside deterministic mode, with room for the noise between two processes. The block
# is `with numlens.trace()`, which has no limit.
LIMITS = {"run": 1.05, "compare": 1.3, "trace": 1.6, "replay": 4.0}
MEMORY_LIMIT = 1.1
MEMORY_STEPS = 40
RADIUS = 4.0
SHAPE = {"num_layers": 2, "l_max": 1, "num_features": 16, "radial_mlp_width": 16}


def frame(cells, seed):
    crystal = bulk("NaCl", "rocksalt", a=5.4, cubic=True) * cells
    crystal.rattle(0.05, seed=seed)
    data = from_ase(crystal)
    kinds = [("Na", "Cl").index(symbol) for symbol in crystal.symbols]
    data[AtomicDataDict.ATOM_TYPE_KEY] = torch.tensor(kinds)
    return compute_neighborlist_(data, RADIUS)


def training_step(cells):
    set_global_state()
    with warnings.catch_warnings(action="ignore"):
        model = NequIPGNNModel(
            seed=0,
            model_dtype="float32",
            type_names=["Na", "Cl"],
            r_max=RADIUS,
            avg_num_neighbors=12.0,
            **SHAPE,
        ).train()
    batch = AtomicDataDict.batched_from_list([frame(cells, seed) for seed in range(2)])
    targets = (AtomicDataDict.TOTAL_ENERGY_KEY, AtomicDataDict.FORCE_KEY)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)

    def step():
        model.zero_grad()
        predicted = model({name: tensor.clone() for name, tensor in batch.items()})
        sum(predicted[name].square().mean() for name in targets).backward()
        optimizer.step()

    return step


def seconds(step, watch, clock):
    """The time of a step in the middle of a run, when each line has been seen before."""
    with watch():
        step()
        start = clock()
        step()
        return clock() - start


def ask(process):
    """Have a copy of this script, started with --serve, time a step."""
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def time_ratios(step, clock, rounds):
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())

        def timer(*launcher, options=()):
            pipes = {
                "stdin": subprocess.PIPE,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.DEVNULL,
            }
            script = [*sys.argv, "--serve", *options]
            words = [shlex.join(script)] if "compare" in launcher else script
            process = subprocess.Popen([*launcher, *words], text=True, **pipes)
            stack.callback(process.communicate)
            ask(process)  # Nothing is timed while it loads.
            return partial(ask, process)

        plain = timer(sys.executable)
        pairs = {
            "run": (timer(sys.executable, options=["--deterministic"]), timer(*NUMLENS, "run")),
            "compare": (plain, timer(*NUMLENS, "compare", "--save", f"{folder}/run")),
            "trace": (plain, timer(*NUMLENS, "trace")),
            "block": [
                partial(seconds, step, watch, clock) for watch in (nullcontext, numlens.trace)
            ],
            "replay": (plain, timer(*NUMLENS, "replay", "--save", f"{folder}/recording")),
        }
        # Each ratio is of two neighbours in time, which share the machine's other load.
        return {
            name: statistics.median(watched() / base() for _ in range(rounds))
            for name, (base, watched) in pairs.items()
        }


def peak_memory(command, steps):
    script = [__file__, "--cells", "1", "--steps", str(steps)]
    words = [shlex.join(script)] * 2 if command == "compare" else script
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([*NUMLENS, command, *words], **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1), command
    return usage.ru_maxrss


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cells", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    parser.add_argument("--memory", action="store_true", help="the peak at ten times the steps")
    parser.add_argument("--steps", type=int, help="only train, for --memory")
    parser.add_argument("--serve", action="store_true", help="time a step for each line of input")
    parser.add_argument("--deterministic", action="store_true", help="for --serve")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    torch.set_num_threads(options.threads)
    step, ratios, limits = training_step(options.cells), {}, LIMITS
    if options.steps:
        for _ in range(options.steps):
            step()
    elif options.serve:
        if options.deterministic:
            torch.use_deterministic_algorithms(True)
        for _ in sys.stdin:
            print(seconds(step, nullcontext, clock), flush=True)
    elif options.memory:
        ratios = {
            x: peak_memory(x, 10 * MEMORY_STEPS) / peak_memory(x, MEMORY_STEPS) for x in LIMITS
        }
        limits = dict.fromkeys(LIMITS, MEMORY_LIMIT)
    else:
        ratios = time_ratios(step, clock, options.rounds)
    for name, ratio in ratios.items():
        print(f"{name:<8} {ratio:.2f}x" + (f" (at most {limits[name]})" if name in limits else ""))
    return int(any(ratio > limits.get(name, ratio) for name, ratio in ratios.items()))


if __name__ == "__main__":
    sys.exit(main())
