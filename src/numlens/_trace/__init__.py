"""``trace``: the operations that really ran and would vary, and by how much.

Importing this package does not import PyTorch, since a script may set the environment first.
"""

from numlens._trace.block import TraceReport, trace

__all__ = ["TraceReport", "trace"]
