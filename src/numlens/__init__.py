"""Why a number is wrong (JAX), and why it is not the same twice (PyTorch).

The public names load on first use, so importing this package loads neither JAX nor PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from numlens._errors import NoStableForm, NumlensError, Unsupported
from numlens._extras import require as _require

if TYPE_CHECKING:
    from numlens._decompiler import Program, decompile, decompile_jaxpr
    from numlens._linter import lint
    from numlens._report import Finding, Note
    from numlens._runtime import TraceReport, assert_reproducible, trace
    from numlens._stability import (
        Explanation,
        Fault,
        FaultKind,
        Repair,
        StableProgram,
        explain,
        stabilize,
    )

__version__ = "0.1.0"

__all__ = [
    "Explanation",
    "Fault",
    "FaultKind",
    "Finding",
    "NoStableForm",
    "Note",
    "NumlensError",
    "Program",
    "Repair",
    "StableProgram",
    "TraceReport",
    "Unsupported",
    "assert_reproducible",
    "decompile",
    "decompile_jaxpr",
    "explain",
    "lint",
    "stabilize",
    "trace",
]

# Each package, with the extra that importing it needs, and the public names that it holds.
_PACKAGES = {
    "_decompiler": ("jax", "Program decompile decompile_jaxpr"),
    "_stability": ("jax", "Explanation Fault FaultKind Repair StableProgram explain stabilize"),
    "_linter": (None, "lint"),
    "_report": (None, "Finding Note"),
    "_runtime": (None, "TraceReport assert_reproducible trace"),
}

if not TYPE_CHECKING:  # A type checker that saw __getattr__ would accept every misspelt name.

    def __getattr__(name: str) -> Any:
        for package, (extra, names) in _PACKAGES.items():
            if name in names.split():
                if extra:
                    _require(extra, f"numlens.{name}")
                value = globals()[name] = getattr(import_module(f"numlens.{package}"), name)
                return value
        raise AttributeError(f"module 'numlens' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
