"""``with numlens.watch() as explanation``."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import NoReturn

from numlens._errors import NumlensError
from numlens._explain.faults import Explanation
from numlens._watch.outcome import WatchOutcome, explanation_of
from numlens._watch.session import WatchSession

_TITLE = "the block"


class _FaultFound(BaseException):
    """Leaves the block. The program's own ``except Exception`` does not catch it."""


def _leave() -> NoReturn:
    raise _FaultFound


@contextmanager
def watch(*, from_step: int = 0) -> Iterator[Explanation]:
    """Watch a block of JAX or PyTorch code for its first NaN or infinity that matters::

        with numlens.watch() as explanation:
            train(model)
        print(explanation.faults)

    At a fault the block is left, the report is printed to standard error, and the code after the
    block goes on. The explanation is filled in when the block ends. Steps before ``from_step`` run
    unchecked. If numlens itself fails, the block runs on, and then ``NumlensError`` is raised.
    """
    session = WatchSession(from_step, _leave)
    explanation = explanation_of(_TITLE, WatchOutcome())
    try:
        with session.watching():
            try:
                yield explanation
            finally:
                session.conclude(sys.exception())
    except _FaultFound:
        pass
    finally:
        final = explanation_of(_TITLE, session.outcome)
        for field in fields(Explanation):  # The caller holds the object already.
            object.__setattr__(explanation, field.name, getattr(final, field.name))
        if explanation.faults:
            print(explanation, file=sys.stderr)
    if session.outcome.errors and not explanation.faults:
        raise NumlensError(" ".join(session.outcome.errors))
