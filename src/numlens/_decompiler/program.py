"""A decompiled function: its source, and running or saving exactly that source."""

import hashlib
import io
import linecache
import os
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cached_property, partial, update_wrapper
from pathlib import Path
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from numlens._decompiler.emit.page import Page
from numlens._errors import NumlensError
from numlens._files import write_files

# Stored in each .npz, beside the constants, whose names are in capitals.
_FORMAT_KEY, _FORMAT_VERSION = "numlens_format", 1
_HOST_TYPES = (bool, int, float, complex, np.ndarray, np.generic)


class Program:
    """Python source for a JAX function. Calling it runs exactly that source."""

    def __init__(self, page: Page) -> None:
        self._page = page

    @property
    def source(self) -> str:
        """The text of the module."""
        return self._page.source

    @property
    def name(self) -> str:
        """The name of the module's main function."""
        return self._page.name

    @property
    def constants(self) -> Mapping[str, np.ndarray[Any, Any]]:
        """The arrays that are too large for the source, which ``save`` puts in an ``.npz``."""
        return MappingProxyType(self._page.arrays)

    @cached_property
    def filename(self) -> str:
        """What tracebacks call the source."""
        return f"<{self.name}-{hashlib.sha256(self.source.encode()).hexdigest()[:8]}>"

    @cached_property
    def function(self) -> Callable[..., Any]:
        """The main function, with any host callbacks filled in."""
        page = self._page
        lines = page.source.splitlines(keepends=True)
        linecache.cache[self.filename] = len(page.source), None, lines, self.filename
        namespace: dict[str, Any] = {"__name__": page.name}
        with tempfile.TemporaryDirectory() if page.arrays else nullcontext() as folder:
            if folder:
                namespace["__file__"] = os.path.join(folder, "program.py")
                Path(folder, "program.npz").write_bytes(self._archive())
            # The first call may come under jit, and the constants must outlive that trace.
            with self._precision(), jax.core.eval_context():
                exec(compile(page.source, self.filename, "exec"), namespace)
        function: Callable[..., Any] = namespace[page.name]
        return (
            update_wrapper(partial(function, **page.keywords), function)
            if page.keywords
            else function
        )

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """Lets ``inspect`` and JAX see the function's own name and parameters."""
        return self.function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        static, structure = self._page.static, self._page.structure
        with self._precision():
            results = self.function(
                *(arg if place in static else _on_device(arg) for place, arg in enumerate(args)),
                **{
                    name: arg if name in static else _on_device(arg) for name, arg in kwargs.items()
                },
            )
        return results if structure is None else structure.unflatten(jax.tree.leaves(results))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the module, and its large constants to an ``.npz`` beside it: both, or neither."""
        path = Path(path)
        files = {path: self.source.encode()}
        if self._page.arrays:
            beside = path.with_suffix(".npz")
            if beside == path or (beside.is_file() and not _is_ours(beside)):
                raise NumlensError(
                    f"cannot save {path}: its constants go to {beside}, and that would overwrite "
                    "other data. Choose another name."
                )
            files = {beside: self._archive()} | files
        write_files(files)

    def __str__(self) -> str:
        return self.source

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}, {len(self.source.splitlines())} lines>"

    def _repr_html_(self) -> str:
        from pygments import highlight
        from pygments.formatters import HtmlFormatter
        from pygments.lexers import PythonLexer

        html: str = highlight(
            self.source, PythonLexer(), HtmlFormatter(noclasses=True, prestyles="color: #000")
        )
        return html

    def _precision(self) -> Any:
        return jax.enable_x64(True) if self._page.x64 else nullcontext()

    def _archive(self) -> bytes:
        buffer = io.BytesIO()
        arrays: dict[str, Any] = {_FORMAT_KEY: np.int32(_FORMAT_VERSION), **self._page.arrays}
        np.savez(buffer, **arrays)
        return buffer.getvalue()


def _on_device(tree: Any) -> Any:
    if not any(map(_is_on_host, jax.tree.leaves(tree))):
        return tree
    return jax.tree.map(lambda leaf: jnp.asarray(leaf) if _is_on_host(leaf) else leaf, tree)


def _is_on_host(leaf: Any) -> bool:
    return isinstance(leaf, _HOST_TYPES) and np.asarray(leaf).dtype != jax.dtypes.float0


def _is_ours(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{_FORMAT_KEY}.npy" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False
