"""Turning whatever stops a command into a message and an exit status.

No failure may end in a traceback, whose status of 1 would read as "findings".
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from numlens._cli.output import FAILED, note
from numlens._error_messages import error_message

# What a shell reports for a process that SIGINT or SIGPIPE has ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


@contextmanager
def failures_reported() -> Iterator[None]:
    """Report a failure of the block, and leave through Click with the status for it."""
    try:
        try:
            yield
        except click.exceptions.Exit:
            sys.stdout.flush()
            raise
    except click.exceptions.Exit:
        raise
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except BrokenPipeError:
        status = _PIPE_CLOSED
    except (Exception, SystemExit) as error:  # noqa: BLE001 - each is reported
        status = FAILED
        with suppress(OSError):  # Standard error may be what failed.
            _report(error)
    else:
        return
    _drop_unwritable_output()
    raise click.exceptions.Exit(status)


def open_closed_streams() -> None:
    """Give each standard stream that the shell closed, as ``>&-`` does, the null device.

    Otherwise the next file to be opened would take its descriptor. Input and output are opened in
    the wrong direction, so that using them fails as it should. Notes are simply dropped.
    """
    for name, flags, mode in (
        ("stdin", os.O_WRONLY, "r"),
        ("stdout", os.O_RDONLY, "w"),
        ("stderr", os.O_WRONLY, "w"),
    ):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, flags)
            setattr(sys, name, open(descriptor, mode, errors="backslashreplace"))  # noqa: SIM115


def _report(error: BaseException) -> None:
    if isinstance(error, click.ClickException):
        error.show()
    elif isinstance(error, SystemExit):
        note(f"the code that numlens ran exited with status {error.code}.", label="error")
    else:
        note(error_message(error), label="error")


def _drop_unwritable_output() -> None:
    """Python flushes both streams on its way out, and a failure there would change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
