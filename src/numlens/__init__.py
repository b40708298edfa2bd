"""Why a number is wrong (JAX and PyTorch), and why it is not the same twice (PyTorch).

The public names load on first use, so importing this package loads neither JAX nor PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from numlens._errors import NumlensError, Unsupported
from numlens._extras import require as _require
from numlens._no_stable_form import NoStableForm

if TYPE_CHECKING:
    from numlens._catalog.finding import Finding, Note
    from numlens._decompile import Program, decompile, decompile_hlo, decompile_jaxpr
    from numlens._explain.api import explain
    from numlens._explain.faults import Explanation, Fault, FaultKind, Repair
    from numlens._lint import lint
    from numlens._replay import assert_reproducible
    from numlens._stabilize.api import stabilize
    from numlens._stabilize.stable_program import StableProgram
    from numlens._trace import TraceReport, trace
    from numlens._watch.block import watch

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
    "decompile_hlo",
    "decompile_jaxpr",
    "explain",
    "lint",
    "stabilize",
    "trace",
    "watch",
]

# Each package, with the extra that importing it needs, and the public names that it holds.
_PACKAGES = {
    "_decompile": ("jax", "Program decompile decompile_hlo decompile_jaxpr"),
    "_explain.api": ("jax", "explain"),
    "_explain.faults": (None, "Explanation Fault FaultKind Repair"),
    "_stabilize.api": ("jax", "stabilize"),
    "_stabilize.stable_program": ("jax", "StableProgram"),
    "_watch.block": (None, "watch"),
    "_lint": (None, "lint"),
    "_catalog.finding": (None, "Finding Note"),
    "_trace": (None, "TraceReport trace"),
    "_replay": (None, "assert_reproducible"),
}

if not TYPE_CHECKING:  # A type checker that saw __getattr__ would accept every misspelt name.

    def __getattr__(name: str) -> object:
        for package, (extra, names) in _PACKAGES.items():
            if name in names.split():
                if extra:
                    _require(extra, f"numlens.{name}")
                value = globals()[name] = getattr(import_module(f"numlens.{package}"), name)
                return value
        raise AttributeError(f"module 'numlens' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
