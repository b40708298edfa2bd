"""Running one operation many times, with deterministic mode and without."""

import platform
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from numlens._catalog import Behaviour, Entry
from numlens._catalog.model import DeterministicMode
from numlens._errors import NumlensError
from numlens._measure.cases import CASES, CaseData
from numlens._measure.measurement import Measurement, MeasureSetup, disagreement, expectation
from numlens._phrases import counted, first_line
from numlens._torch import digests
from numlens._torch.differences import relative_change
from numlens._torch.operators import tensors


class _RunStatistics(NamedTuple):
    """Of repeated runs, the fields of ``Measurement`` that they give."""

    distinct: int
    share: float
    largest: float
    seconds: float


def choose_device(name: str | None) -> torch.device:
    """The device with this name; by default CUDA, if there is one."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.ones(1, device=device).item()
    except Exception as error:  # noqa: BLE001 - each backend has its own way to be absent
        reason = first_line(error).partition(". ")[0]
        raise NumlensError(f"cannot use the device {name}: {reason}. Try --device cpu.") from None
    return device


def describe(device: torch.device, dtype: str, runs: int) -> MeasureSetup:
    """The conditions of a measurement, as the report gives them."""
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        hardware = f"{platform.machine()}, {counted(torch.get_num_threads(), 'thread')}"
    version = str(torch.__version__)
    return MeasureSetup(
        torch_version=version, device=str(device), hardware=hardware, dtype=dtype, runs=runs
    )


def measure(entry: Entry, behaviour: Behaviour, setup: MeasureSetup) -> Measurement:
    """Run an entry's case, and compare with the catalog. Raises ``NumlensError`` on failure."""
    device = torch.device(setup.device)
    try:
        with warnings.catch_warnings(action="ignore"):
            run = _prepare(entry, CaseData(device, getattr(torch, setup.dtype)))
            with _deterministic_mode("default"):
                plain = _repeat(run, setup.runs, device)
            strict = _repeat_in_mode(run, setup.runs, device)
    except (RuntimeError, AttributeError) as error:
        raise NumlensError(f"cannot run it here: {first_line(error)}.") from error
    mode: DeterministicMode | None = "fixed" if plain.distinct > 1 else None
    if strict is None or strict.distinct > 1:
        mode = "raises" if strict is None else "unaffected"
    should_vary, expected_mode = expectation(entry, behaviour, device.type, setup.dtype)
    return Measurement(
        op=entry.id,
        distinct_results=plain.distinct,
        share_differing=plain.share,
        largest_difference=plain.largest,
        deterministic_mode=mode,
        seconds=plain.seconds,
        deterministic_seconds=strict.seconds if strict else None,
        catalog_varies=should_vary,
        catalog_mode=expected_mode,
        disagreement=disagreement(plain.distinct > 1, mode, should_vary, expected_mode),
    )


def _prepare(entry: Entry, data: CaseData) -> Callable[[], list[Tensor]]:
    """A function that gives the results of the passes in which the entry varies."""
    call = CASES[entry.id](data)
    if entry.phase == "forward":
        return lambda: list(tensors([call()]))
    for leaf in data.leaves:
        leaf.requires_grad_()
    upstream = data.noise(*next(tensors([call()])).shape)

    def run() -> list[Tensor]:
        output = next(tensors([call()]))
        gradients = list(torch.autograd.grad(output, data.leaves, upstream))
        return [output.detach(), *gradients] if entry.phase == "both" else gradients

    return run


def _repeat_in_mode(
    run: Callable[[], list[Tensor]], runs: int, device: torch.device
) -> _RunStatistics | None:
    """The statistics under deterministic mode, or None if the mode refuses the operation."""
    try:
        with _deterministic_mode("error"):
            return _repeat(run, runs, device)
    except RuntimeError:
        with _deterministic_mode("warn"):
            run()  # A refusal is only a warning here, and any other error is raised again.
        return None


def _repeat(run: Callable[[], list[Tensor]], runs: int, device: torch.device) -> _RunStatistics:
    run()  # The first call loads kernels and picks algorithms.
    times, seen, largest = [], set(), 0.0
    first: list[Tensor] = []
    differing: list[Tensor] = []
    for _ in range(runs):
        _synchronise(device)
        start = time.perf_counter()
        results = run()
        _synchronise(device)
        times.append(time.perf_counter() - start)
        results = [result.cpu() for result in results]
        if not first:
            first, differing = results, [torch.zeros_like(r, dtype=torch.bool) for r in results]
        if (digest := digests.of_values(results)) not in seen:
            seen.add(digest)
            for mask, one, other in zip(differing, first, results, strict=True):
                mask |= (one != other) & ~(one.isnan() & other.isnan())
                largest = max(
                    largest, relative_change(one.double().numpy(), other.double().numpy())
                )
    share = sum(int(mask.sum()) for mask in differing) / sum(mask.numel() for mask in differing)
    return _RunStatistics(len(seen), share, largest, min(times))


def _synchronise(device: torch.device) -> None:
    """Wait for the device, whose kernels run after the calls that start them have returned."""
    if device.type != "cpu":
        getattr(torch, device.type).synchronize(*([] if device.index is None else [device]))


@contextmanager
def _deterministic_mode(level: str) -> Iterator[None]:
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(level)
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)
