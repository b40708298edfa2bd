"""On which of the devices to judge for an operation may run, and vary."""

from numlens import _catalog
from numlens._catalog import Entry
from numlens._lint.rules.check import Checker
from numlens._lint.rules.conditions import Use

MPS_CURE = "Run it on the CPU, or see with numlens measure --device mps whether it repeats."


def varying_devices(checker: Checker, use: Use, entry: Entry) -> tuple[str, ...]:
    return tuple(name for name in _possible(checker, use, entry) if _holds_on(name, use, entry))


def is_assumed_for_mps(devices: tuple[str, ...], entry: Entry) -> bool:
    """Whether all that is known is what it does on CUDA."""
    return devices == ("mps",) and "mps" not in entry.devices


def _possible(checker: Checker, use: Use, entry: Entry) -> tuple[str, ...]:
    tensors = use.tensors()
    first, seen = tensors[0].device, {value.device for value in tensors}
    others = [use.values(entry)] if entry.values else []
    known = {value.device for value in tensors if value.dtype != "int"} | {first}
    if "mps" in seen:  # The source names it, so it counts without being asked for.
        return ("mps",) if "mps" in checker.devices or len(checker.devices) > 1 else ()
    if "cuda" in seen:  # PyTorch calls AMD's GPUs so too.
        return checker.cuda_devices
    if "cpu" in known or (first == "default" and all(value.device for value in others)):
        return tuple(name for name in checker.devices if name == "cpu")
    return checker.devices


def _holds_on(device: str, use: Use, entry: Entry) -> bool:
    """An entry for CUDA holds on another GPU, unless the call has an entry for that one."""
    if device in entry.devices:
        return True
    if device == "cpu" or "cuda" not in entry.devices:
        return False
    if any(
        device in other.devices and other.code == entry.code
        for other in _catalog.by_call()[use.name]
    ):
        return False
    # AMD's kernels are translated from CUDA's. Apple's are its own, and chosen otherwise.
    return device == "rocm" or (device == "mps" and "kernel" not in entry.history[-1].needs)
