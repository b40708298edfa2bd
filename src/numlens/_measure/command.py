"""``numlens measure``: measure the chosen entries, and list those that could not be."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from numlens._catalog import Entry, operations
from numlens._error_messages import error_message
from numlens._measure.measurement import Measurement, MeasureSetup


@dataclass
class MeasureResults:
    setup: MeasureSetup
    measurements: list[Measurement] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    """Why an operation could not be measured, by its id."""


def measure_all(
    chosen: Sequence[Entry] | None,
    *,
    device: str | None,
    dtype: str,
    runs: int,
    progress: Callable[[int, int, str], None],
) -> MeasureResults:
    """Measure the ``chosen`` entries, or all that can be. ``progress`` gets done, total, next."""
    # Up to torch 2.9, deterministic mode refuses every matrix product on CUDA without it.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    from numlens._measure import benchmark
    from numlens._measure.cases import CASES, TWINS
    from numlens._torch.catalog_match import torch_version

    target = benchmark.choose_device(device)
    results = MeasureResults(benchmark.describe(target, dtype, runs))
    twin = TWINS if target.type == "cpu" else {cpu: other for other, cpu in TWINS.items()}
    wanted = CASES if chosen is None else [entry.id for entry in chosen]
    entries = [operations()[name] for name in dict.fromkeys(twin.get(n, n) for n in wanted)]
    # A name also finds the entries that describe it in other releases.
    current = [(entry, row) for entry in entries if (row := entry.at(torch_version()))]
    if entries and not current:
        results.errors[entries[0].id] = "the catalog says nothing of it in this release of PyTorch."
    measurable = [(entry, row) for entry, row in current if entry.id in CASES]
    covered = {call for entry, _ in measurable for call in entry.calls}
    for entry, _ in current:
        if entry.id not in CASES and not covered.issuperset(entry.calls):
            results.errors[entry.id] = "numlens has no benchmark for it. Try numlens replay."
    for done, (entry, row) in enumerate(measurable):
        progress(done, len(measurable), entry.id)
        try:
            results.measurements.append(benchmark.measure(entry, row, results.setup))
        except Exception as error:  # noqa: BLE001 - the other entries are still reported
            results.errors[entry.id] = error_message(error)
    return results
