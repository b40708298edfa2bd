"""One spelling for each external name, whichever module it was imported from."""

import re
from functools import cache

from numlens import _catalog
from numlens._lint import conventions

# Libraries whose objects are never tensors.
FOREIGN_LIBRARIES = frozenset(
    """
    pandas polars xarray dask cupy scipy sklearn matplotlib seaborn plotly mpi4py asyncio queue
    multiprocessing threading concurrent lmdb h5py redis requests tensorflow mxnet paddle ray
    mindspore keras PIL cv2 pathlib os re json argparse io horovod
    """.split()  # noqa: SIM905
)
_SPELLINGS = (
    (r"torch\.nn\.(?:modules|parameter)\.(?:[a-z_]+\.)?([A-Z].*)", r"torch.nn.\1"),
    (r"torch\._C\._nn\.(\w+)", r"torch.nn.functional.\1"),
    (r"torch\.(?:functional|random|_VF|_C\._VariableFunctions)\.(\w+)", r"torch.\1"),
    (r"torch\.ops\.aten\.(\w+)(?:\.\w+)?", r"torch.\1"),
    (r"torch\.utils\.data\.[a-z_]+\.(\w+)", r"torch.utils.data.\1"),
    (r"torch_geometric\.(nn|utils|loader)\.(?:[a-z_0-9]+\.)+(\w.*)", r"torch_geometric.\1.\2"),
    (r"(torch_scatter|torchvision\.ops|openequivariance)\.(?:[a-z_0-9]+\.)+(\w+)", r"\1.\2"),
    (r"(sklearn|xformers\.ops|cuequivariance_torch|trl)\.(?:[a-z_0-9]+\.)+(\w+)", r"\1.\2"),
    (r"flash_attn(?:_interface|_3)?\.(?:flash_attn_interface\.)?(\w+)", r"flash_attn.\1"),
    (r"torchvision\.transforms\.v2\.functional\.(\w+)", r"torchvision.transforms.functional.\1"),
    (r"(?:pytorch_lightning|lightning_fabric|lightning)\.(?:[a-z_]+\.)*(\w.*)", r"lightning.\1"),
    (r"transformers\.(?:[a-z_0-9]+\.)*Seq2Seq(TrainingArguments)", r"transformers.\1"),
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
    """The spelling that the catalog and the rules use for an external dotted name."""
    for package, members in _catalog.packages().items():
        if name.startswith(f"{package}.") and re.fullmatch(members, name[len(package) + 1 :]):
            return package
    for pattern, spelling in _SPELLINGS:
        if match := re.fullmatch(pattern, name):
            return match.expand(spelling)
    return name


def is_layer(name: str) -> bool:
    """Whether a spelling of the catalog builds an object, which runs when it is called later."""
    return conventions.is_class(name.rpartition(".")[2]) or name in _catalog.packages()


def is_exported(module: str, name: str) -> bool:
    """Whether ``from module import *`` is known to bring ``name``."""
    full = canonical(f"{module}.{name}")
    return full in _catalog.by_call() or full in _EXPORTED
