"""What can make two machines compute differently."""

import platform
import sys
from collections.abc import Set

import numpy
import torch

from numlens._torch.releases import allows_tf32

_FIRST_WITH_TF32 = (8, 0)  # A compute capability.

FRAMEWORKS = {
    "Lightning": ("lightning.pytorch.trainer", "pytorch_lightning.trainer"),
    "Transformers": ("transformers.trainer",),
    "Hydra": ("hydra",),
}
"""The libraries in whose terms a cure can be given, with the modules that show their use."""


def describe_setup(devices: Set[str] | None = None) -> dict[str, str]:
    """The releases, the hardware and the settings, as this process has them now.

    ``devices`` are the kinds that the program has computed on, if that is known.
    """
    has_gpu = torch.cuda.is_initialized() and (devices is None or "cuda" in devices)
    used = [name for name, modules in FRAMEWORKS.items() if sys.modules.keys() & modules]
    setup = {
        "torch": str(torch.__version__),
        "numpy": numpy.__version__,
        "Python": platform.python_version(),
        "processor": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "thread count": str(torch.get_num_threads()),
        "GPU": torch.cuda.get_device_name() if has_gpu else "none",
        "TF32": _uses_of_tf32() if has_gpu else "off",
        "deterministic mode": "on" if torch.are_deterministic_algorithms_enabled() else "off",
        "frameworks": ", ".join(used) or "none",
    }
    return setup if devices is None else setup | {"device": ", ".join(sorted(devices)) or "cpu"}


def _uses_of_tf32() -> str:
    """Where the GPU rounds float32 operands to 11 bits. By default, it does in convolutions."""
    if torch.cuda.get_device_capability() < _FIRST_WITH_TF32:
        return "off"
    cudnn = torch.backends.cudnn
    settings = {
        "convolutions": getattr(cudnn, "conv", cudnn),
        "products": torch.backends.cuda.matmul,
    }
    uses = [name for name, setting in settings.items() if allows_tf32(setting)]
    return f"on for {' and '.join(uses)}" if uses else "off"
