"""Running one operation many times, with deterministic mode and without."""

import platform
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from numlens._catalog import Behaviour, Operation
from numlens._errors import NumlensError
from numlens._report.finding import DeterministicMode
from numlens._runtime.differences import relative_change
from numlens._runtime.measuring.cases import CASES, Data
from numlens._runtime.measuring.measurement import Measurement, Setup, disagreement, expectation
from numlens._runtime.replaying import digests
from numlens._runtime.watch.operators import tensors


class _Series(NamedTuple):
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
        reason = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise NumlensError(f"cannot use the device {name}: {reason}. Try --device cpu.") from None
    return device


def describe(device: torch.device, dtype: str, runs: int) -> Setup:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        threads = torch.get_num_threads()
        hardware = f"{platform.machine()}, {threads} thread{'s' * (threads != 1)}"
    version = str(torch.__version__)
    return Setup(
        torch_version=version, device=str(device), hardware=hardware, dtype=dtype, runs=runs
    )


def measure(operation: Operation, behaviour: Behaviour, setup: Setup) -> Measurement:
    device = torch.device(setup.device)
    try:
        with warnings.catch_warnings(action="ignore"):
            run = _prepare(operation, Data(device, getattr(torch, setup.dtype)))
            with _mode(0):
                plain = _series(run, setup.runs, device)
            strict = _strict_series(run, setup.runs, device)
    except (RuntimeError, AttributeError) as error:
        raise NumlensError(f"cannot run it here: {str(error).splitlines()[0]}") from error
    mode: DeterministicMode | None = "fixed" if plain.distinct > 1 else None
    if strict is None or strict.distinct > 1:
        mode = "raises" if strict is None else "unaffected"
    should_vary, expected_mode = expectation(operation, behaviour, device.type, setup.dtype)
    return Measurement(
        op=operation.id,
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


def _prepare(operation: Operation, data: Data) -> Callable[[], list[Tensor]]:
    """A function that gives the results of the passes in which the entry varies."""
    call = CASES[operation.id](data)
    if operation.phase == "forward":
        return lambda: list(tensors([call()]))
    for leaf in data.leaves:
        leaf.requires_grad_()
    upstream = data.noise(*next(tensors([call()])).shape)

    def run() -> list[Tensor]:
        output = next(tensors([call()]))
        gradients = list(torch.autograd.grad(output, data.leaves, upstream))
        return [output.detach(), *gradients] if operation.phase == "both" else gradients

    return run


def _strict_series(run: Callable[[], list[Tensor]], runs: int, device: Any) -> _Series | None:
    try:
        with _mode(2):
            return _series(run, runs, device)
    except RuntimeError as error:
        if "deterministic" not in str(error).lower():
            raise
        return None


def _series(run: Callable[[], list[Tensor]], runs: int, device: torch.device) -> _Series:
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
    return _Series(len(seen), share, largest, min(times))


def _synchronise(device: torch.device) -> None:
    """Wait for the device, whose kernels run after the calls that start them have returned."""
    if device.type != "cpu":
        getattr(torch, device.type).synchronize(*([] if device.index is None else [device]))


@contextmanager
def _mode(level: int) -> Iterator[None]:
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(level)
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)
