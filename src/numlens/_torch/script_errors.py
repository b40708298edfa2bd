"""Recognising an exception that is the watched program's, though it arose in numlens's frames."""

import signal
import traceback

_FATAL_ON_A_GPU = ("device-side assert", "illegal memory access")


def has_ended_the_gpu(error: BaseException) -> bool:
    """Whether a kernel has failed so that no tensor on the GPU can be read any more."""
    return isinstance(error, RuntimeError) and any(text in str(error) for text in _FATAL_ON_A_GPU)


def belongs_to_script(error: Exception) -> bool:
    """Whether the program's own recursion, kernel or signal handler raised ``error``.

    Python runs a handler inside whichever frame is active, as for a timeout by ``signal.alarm``.
    The failure of a GPU's kernel is raised by whichever call next waits for the device.
    """
    if isinstance(error, RecursionError) or has_ended_the_gpu(error):
        return True
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def _code_of(handler: object) -> object:
    """The code that calling a function, a method, a ``partial`` or an instance runs first."""
    handler = getattr(handler, "func", handler)
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)
