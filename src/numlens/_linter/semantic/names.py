"""One spelling for each external name, whichever module it was imported from."""

import re
from functools import cache

from numlens import _catalog

_SPELLINGS = (
    (r"torch\.nn\.(?:modules|parameter)\.(?:[a-z_]+\.)?([A-Z].*)", r"torch.nn.\1"),
    (r"torch\._C\._nn\.(\w+)", r"torch.nn.functional.\1"),
    (r"torch\.(?:functional|random|_VF|_C\._VariableFunctions)\.(\w+)", r"torch.\1"),
    (r"torch\.ops\.aten\.(\w+)(?:\.\w+)?", r"torch.\1"),
    (r"torch\.utils\.data\.[a-z_]+\.(\w+)", r"torch.utils.data.\1"),
    (r"torch_geometric\.(nn|utils|loader)\.(?:[a-z_0-9]+\.)+(\w.*)", r"torch_geometric.\1.\2"),
    (r"(torch_scatter|torchvision\.ops|openequivariance)\.(?:[a-z_0-9]+\.)+(\w+)", r"\1.\2"),
    (r"e3nn\.nn\.models\..*\.(\w*Network\w*|Convolution|MessagePassing)", "e3nn.nn.models"),
    (r"(?:pytorch_lightning|lightning_fabric|lightning)\.(?:[a-z_]+\.)*(\w+)", r"lightning.\1"),
    (r"(transformers|accelerate|monai|timm|mmengine|ignite)\.(?:[a-z_]+\.)+(\w+)", r"\1.\2"),
)
# Beside the catalog's, the names that a star import can be known to bring.
_EXPORTED = frozenset(
    [f"torch.nn.{name}" for name in ("Module", "Parameter", "Sequential", "ModuleList")]
    + [f"torch.{name}" for name in ("manual_seed", "use_deterministic_algorithms", "nn", "Tensor")]
    + [f"random.{name}" for name in ("seed", "shuffle", "random", "choice", "sample", "randint")]
)


@cache
def canonical(name: str) -> str:
    for pattern, spelling in _SPELLINGS:
        if match := re.fullmatch(pattern, name):
            return match.expand(spelling)
    return name


def is_exported(module: str, name: str) -> bool:
    """Whether ``from module import *`` is known to bring ``name``."""
    full = canonical(f"{module}.{name}")
    return full in _catalog.by_call() or full in _EXPORTED
