"""Which releases of PyTorch numlens has been run with, and where they differ for a watch."""

import torch

from numlens._catalog import Version, parse_version, show_version
from numlens._errors import NumlensError

_OLDEST_RUN: Version = (2, 4)
_NEWEST_RUN: Version = (2, 14)


def _installed() -> Version:
    return parse_version(torch.__version__)


ATTENTION_HAS_OWN_SOFTMAX = _installed() >= (2, 5)
"""Whether attention that is computed step by step can be told by an operator that only it calls."""

SUBCLASSING_FAILS_UNDER_A_MODE = _installed() < (2, 7)
"""Whether ``Tensor.as_subclass`` raises while any dispatch mode is on."""


def allows_tf32(settings: object) -> bool:
    """Of a backend's settings. From 2.9, the older flag raises once the newer one has been set."""
    flag, value = ("fp32_precision", "tf32") if _installed() >= (2, 9) else ("allow_tf32", True)
    return bool(getattr(settings, flag) == value)


def release_remarks() -> list[str]:
    """A sentence if the installed release lies outside those that numlens has been run with."""
    if _OLDEST_RUN <= _installed() <= _NEWEST_RUN:
        return []
    return [
        f"numlens has been run with torch {show_version(_OLDEST_RUN)} to "
        f"{show_version(_NEWEST_RUN)}, and this is {torch.__version__}. Its operations may have "
        "other names, and one that numlens does not recognise is not reported."
    ]


def require_lasting_storages(job: str) -> None:
    """Raise where a weak reference to a tensor's storage would crash the process."""
    if _installed() < (2, 2):
        raise NumlensError(
            f"{job} needs torch 2.2 or later, and this is {torch.__version__}, in which a tensor's "
            "memory cannot be followed. lint, run, trace and compare work with it."
        )
