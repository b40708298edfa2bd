"""What can make two machines compute differently."""

import platform
import sys

import numpy
import torch

FRAMEWORKS = {
    "Lightning": ("lightning.pytorch.trainer", "pytorch_lightning.trainer"),
    "Transformers": ("transformers.trainer",),
    "Hydra": ("hydra",),
}
"""The libraries in whose terms a cure can be given, with the modules that show their use."""


def describe_setup() -> dict[str, str]:
    """The releases, the hardware and the settings, as this process has them now."""
    used = [name for name, modules in FRAMEWORKS.items() if sys.modules.keys() & modules]
    return {
        "torch": str(torch.__version__),
        "numpy": numpy.__version__,
        "Python": platform.python_version(),
        "processor": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "thread count": str(torch.get_num_threads()),
        "GPU": torch.cuda.get_device_name() if torch.cuda.is_initialized() else "none",
        "deterministic mode": "on" if torch.are_deterministic_algorithms_enabled() else "off",
        "frameworks": ", ".join(used) or "none",
    }
