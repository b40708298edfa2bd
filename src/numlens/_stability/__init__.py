"""Why a JAX function's result is wrong, and the same function rewritten to be right."""

from numlens._stability.explain import explain
from numlens._stability.faults import Explanation, Fault, FaultKind, Repair
from numlens._stability.stabilize import stabilize
from numlens._stability.stable_program import StableProgram

__all__ = ["Explanation", "Fault", "FaultKind", "Repair", "StableProgram", "explain", "stabilize"]
