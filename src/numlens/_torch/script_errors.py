"""Recognising an exception that is the watched program's, though it arose in numlens's frames."""

import signal
import traceback


def belongs_to_script(error: Exception) -> bool:
    """Whether the program's own recursion, or one of its signal handlers, raised ``error``.

    Python runs a handler inside whichever frame is active, as for a timeout by ``signal.alarm``.
    """
    if isinstance(error, RecursionError):
        return True
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def _code_of(handler: object) -> object:
    """The code that calling a function, a method, a ``partial`` or an instance runs first."""
    handler = getattr(handler, "func", handler)
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)
