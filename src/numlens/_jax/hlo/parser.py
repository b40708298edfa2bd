"""Asking the process that runs jaxlib's parsers. It starts once, and again if it has died."""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Literal

from numlens._jax.hlo.tree import MlirModule

Form = Literal["artifact", "hlo", "mlir", "proto"]
# A damaged module can keep a parser busy for ever. A sound one takes a small part of this time.
_SECONDS_TO_START = 300
_LEAST_SECONDS = 15
_BYTES_A_SECOND = 100_000


class Rejected(Exception):
    """The parser did not take the input. The message is the parser's own."""


class _ParserProcess:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        atexit.register(self._stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def parse(self, form: Form, data: str | bytes) -> MlirModule:
        with self._lock:
            if self._process is None:
                self._process = _started()
                self._ask("mlir", "", _SECONDS_TO_START)
            answer = self._ask(form, data, _LEAST_SECONDS + len(data) / _BYTES_A_SECOND)
        if isinstance(answer, str):
            raise Rejected(answer)
        return answer

    def _ask(self, form: Form, data: str | bytes, seconds: float) -> MlirModule | str:
        process = self._process
        assert process and process.stdin and process.stdout
        timer = threading.Timer(seconds, process.kill)
        timer.start()
        try:
            pickle.dump((form, data), process.stdin)
            process.stdin.flush()
            answer: MlirModule | str = pickle.load(process.stdout)
        except BaseException as error:
            self._stop()  # After an interrupt too, as its answer would go to the next question.
            if isinstance(error, (OSError, EOFError, pickle.UnpicklingError)):
                raise Rejected("jaxlib's parser crashed on it, or did not finish") from None
            raise
        finally:
            timer.cancel()
        return answer

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with suppress(OSError), process:
                pass  # Leaving the block closes the pipes, and waits.

    def _forget(self) -> None:
        self._process, self._lock = None, threading.Lock()


def _started() -> subprocess.Popen[bytes]:
    paths = os.pathsep.join(path for path in sys.path if path and path != os.getcwd())
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "numlens._jax.internals.mlir"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": paths},
    )


parse = _ParserProcess().parse
