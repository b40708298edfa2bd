"""What ``measure`` finds out about one operation, and whether the catalog agrees."""

from dataclasses import dataclass

from numlens._catalog import Behaviour, Entry
from numlens._catalog.model import DeterministicMode


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The fields of the JSON and CSV formats."""

    op: str
    distinct_results: int
    share_differing: float
    """Of the elements, those that were not the same in all runs."""
    largest_difference: float
    """Relative to the largest magnitude in the result."""
    deterministic_mode: DeterministicMode | None
    """None if the operation repeated both with the mode and without it."""
    seconds: float
    """Of the fastest run, which other load on the machine has disturbed least."""
    deterministic_seconds: float | None
    catalog_varies: bool | None
    catalog_mode: DeterministicMode | None
    disagreement: str | None


@dataclass(frozen=True, kw_only=True)
class MeasureSetup:
    """The conditions that all measurements of one command share."""

    torch_version: str
    device: str
    hardware: str
    dtype: str
    runs: int


def expectation(
    entry: Entry, behaviour: Behaviour, device: str, dtype: str
) -> tuple[bool | None, DeterministicMode | None]:
    """Whether the catalog says that it varies on this device, and what the mode then does."""
    if device not in ("cpu", "cuda"):
        return None, None
    if device not in entry.devices or ("float32" in behaviour.needs and dtype != "float32"):
        return False, "unaffected"
    return behaviour.varies, behaviour.mode


def disagreement(
    varied: bool,
    mode: DeterministicMode | None,
    should_vary: bool | None,
    expected_mode: DeterministicMode | None,
) -> str | None:
    """How what was seen contradicts the catalog. Equal results contradict nothing."""
    if mode == "raises" and expected_mode not in ("raises", None):
        return "deterministic mode raises, where the catalog says that it does not"
    if mode != "raises" and expected_mode == "raises":
        return "deterministic mode does not raise, where the catalog says that it does"
    if (varied or mode == "unaffected") and should_vary is False:
        return "it varies, where the catalog says that it does not"
    if mode == "unaffected" and expected_mode == "fixed":
        return "it varies in deterministic mode, where the catalog says that the mode fixes it"
    return None
