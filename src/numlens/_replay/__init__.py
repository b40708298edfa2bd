"""``replay``: recording runs, and finding and explaining their differences.

Importing this package does not import PyTorch, since a script may set the environment first.
"""

from numlens._replay.assertion import assert_reproducible

__all__ = ["assert_reproducible"]
