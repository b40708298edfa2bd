"""A decompiled function: its source, and running or saving exactly that source."""

import os
import zipfile
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from numlens._decompile.generated import FORMAT_KEY, GeneratedModule
from numlens._errors import NumlensError
from numlens._files import is_stream, write_files
from numlens._jax.invocation import Function
from numlens._jax.pytrees import HOST_TYPES


class Program:
    """Python source for a JAX function. Calling it runs exactly that source."""

    def __init__(self, module: GeneratedModule) -> None:
        self._module = module

    @property
    def source(self) -> str:
        """The text of the module."""
        return self._module.source

    @property
    def name(self) -> str:
        """The name of the module's main function."""
        return self._module.name

    @property
    def constants(self) -> Mapping[str, np.ndarray]:
        """The arrays that are too large for the source, which ``save`` puts in an ``.npz``."""
        return MappingProxyType(self._module.arrays)

    @cached_property
    def filename(self) -> str:
        """What tracebacks call the source."""
        return self._module.filename

    @cached_property
    def function(self) -> Callable[..., Any]:
        """The main function, with any host callbacks filled in."""
        return self._module.load()

    @property
    def __wrapped__(self) -> Function:
        """Lets ``inspect`` and JAX see the function's own name and parameters."""
        return self.function

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        for fixed in self._module.fixed_functions:
            fixed.check(args, kwargs)
        kept, structure = self._module.unconverted, self._module.structure
        with self._module.precision():
            results = self.function(
                *(arg if place in kept else _on_device(arg) for place, arg in enumerate(args)),
                **{name: arg if name in kept else _on_device(arg) for name, arg in kwargs.items()},
            )
        return results if structure is None else structure.unflatten(jax.tree.leaves(results))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the module, and its large constants to an ``.npz`` beside it: both, or neither."""
        path = Path(path)
        files = {path: self.source.encode()}
        if self._module.arrays:
            if is_stream(path):
                raise NumlensError(
                    f"cannot save to {path}, which is a stream: the program's large constants "
                    "need an .npz file beside it. Name a file."
                )
            beside = path.with_suffix(".npz")
            if beside == path or (beside.is_file() and not _is_ours(beside)):
                raise NumlensError(
                    f"cannot save {path}: its constants go to {beside}, and that would overwrite "
                    "other data. Choose another name."
                )
            files = {beside: self._module.archive()} | files
        write_files(files, root_may_replace=True)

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


def _on_device(tree: object) -> object:
    if not any(map(_is_on_host, jax.tree.leaves(tree))):
        return tree
    return jax.tree.map(lambda leaf: jnp.asarray(leaf) if _is_on_host(leaf) else leaf, tree)


def _is_on_host(leaf: object) -> bool:
    return isinstance(leaf, HOST_TYPES) and np.asarray(leaf).dtype != jax.dtypes.float0


def _is_ours(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{FORMAT_KEY}.npy" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False
