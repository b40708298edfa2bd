"""The way a person would write an operation, used only once retracing it gives that operation."""

from numlens._decompile.idioms.plan import Idioms

__all__ = ["Idioms"]
