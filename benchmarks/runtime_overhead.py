"""How much ``trace`` and ``replay`` slow one training step of nequip, against the plain step.

    pip install nequip==0.19.1
    python benchmarks/runtime_overhead.py [--cells 4] [--rounds 9] [--threads 1 --cpu-time]

The step trains a two-layer model on energies and forces, so it has two backward passes. The batch
is two frames of rock salt, with 8 * cells**3 atoms each. Exits 1 if a ratio is over its limit.
"""

import argparse
import statistics
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from ase.build import bulk
from nequip.data import AtomicDataDict, compute_neighborlist_, from_ase
from nequip.model import NequIPGNNModel
from nequip.utils.global_state import set_global_state

import numlens
from numlens._replay.recorder import Recorder
from numlens._replay.recording import RecordingHeader, RecordingWriter
from numlens._torch.watcher import Watcher

LIMITS = {"traced": 1.6, "recorded": 4.0}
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

    def step():
        model.zero_grad()
        predicted = model({name: tensor.clone() for name, tensor in batch.items()})
        sum(predicted[name].square().mean() for name in targets).backward()

    return step


@contextmanager
def recording():
    with tempfile.TemporaryDirectory() as folder:
        writer = RecordingWriter(Path(folder, "recording"), RecordingHeader())
        with Recorder(Watcher(folder), writer, RecordingHeader()).recording():
            yield


def seconds(step, watch, clock):
    """The time of a step in the middle of a run, when each line has been seen before."""
    with watch():
        step()
        start = clock()
        step()
        return clock() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cells", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    torch.set_num_threads(options.threads)
    step = training_step(options.cells)
    watches = {"plain": nullcontext, "traced": numlens.trace, "recorded": recording}
    # Taking turns spreads the machine's other load over all three.
    rounds = [[seconds(step, w, clock) for w in watches.values()] for _ in range(options.rounds)]
    times = dict(zip(watches, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    print(f"plain     {times['plain'] * 1000:7.1f} ms")
    ratios = {name: times[name] / times["plain"] for name in LIMITS}
    for name, ratio in ratios.items():
        print(f"{name:<9} {times[name] * 1000:7.1f} ms  {ratio:.2f}x (at most {LIMITS[name]})")
    return int(any(ratios[name] > limit for name, limit in LIMITS.items()))


if __name__ == "__main__":
    sys.exit(main())
