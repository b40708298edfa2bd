"""A generated module, and running its source."""

import hashlib
import io
import linecache
import os
import tempfile
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial, update_wrapper
from pathlib import Path

import jax
import numpy as np
from jax.tree_util import PyTreeDef

from numlens._decompile.fixed_functions import FixedFunction
from numlens._jax.invocation import Function

# Stored in each .npz, beside the constants, whose names are in capitals.
FORMAT_KEY, _FORMAT_VERSION = "numlens_format", 1


@dataclass(frozen=True)
class GeneratedModule:
    """The source of a module, and what is needed beside it to run it."""

    source: str
    name: str
    arrays: dict[str, np.ndarray]  # The contents of its .npz file.
    keywords: dict[str, object]  # Values for the keyword parameters that stand for Python objects.
    # The positions and names of the arguments that must reach it as they are, and not as copies.
    unconverted: frozenset[int | str]
    x64: bool
    structure: PyTreeDef | None  # The result's true structure, where the module has a stand-in.
    fixed_functions: tuple[FixedFunction, ...] = ()

    @property
    def filename(self) -> str:
        return f"<{self.name}-{hashlib.sha256(self.source.encode()).hexdigest()[:8]}>"

    def load(self) -> Function:
        """Run the source, and give its main function with the keyword parameters filled in."""
        filename, lines = self.filename, self.source.splitlines(keepends=True)
        linecache.cache[filename] = len(self.source), None, lines, filename
        namespace: dict[str, object] = {"__name__": self.name}
        with tempfile.TemporaryDirectory() if self.arrays else nullcontext() as folder:
            if folder:
                namespace["__file__"] = os.path.join(folder, "program.py")
                Path(folder, "program.npz").write_bytes(self.archive())
            # The first call may come under jit, and the constants must outlive that trace.
            with self.precision(), jax.core.eval_context():
                exec(compile(self.source, filename, "exec"), namespace)
        function = namespace[self.name]
        assert callable(function)
        if not self.keywords:
            return function
        return update_wrapper(partial(function, **self.keywords), function)

    def precision(self) -> AbstractContextManager[object]:
        """A context in which JAX has 64-bit types, if the module needs them."""
        return jax.enable_x64(True) if self.x64 else nullcontext()

    def archive(self) -> bytes:
        """The bytes of the .npz file."""
        buffer = io.BytesIO()
        arrays = {FORMAT_KEY: np.asarray(_FORMAT_VERSION, np.int32), **self.arrays}
        np.savez(buffer, **arrays)  # type: ignore[arg-type]
        return buffer.getvalue()
