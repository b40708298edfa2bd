"""The decompiler: read a program into the IR, simplify it, find idioms, and write it as Python."""

from numlens._decompile.api import decompile, decompile_hlo, decompile_jaxpr, write
from numlens._decompile.program import Program

__all__ = ["Program", "decompile", "decompile_hlo", "decompile_jaxpr", "write"]
