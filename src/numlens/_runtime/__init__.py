"""Observing a running PyTorch program.

Importing this package does not import PyTorch: a script may set the environment first.
"""

from numlens._runtime.replaying.assertion import assert_reproducible
from numlens._runtime.tracing.block import TraceReport, trace

__all__ = ["TraceReport", "assert_reproducible", "trace"]
