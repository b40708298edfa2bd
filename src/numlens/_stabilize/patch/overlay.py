"""Having Python read changed source in place of a file's, which stays as it is."""

import linecache
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source
from types import CodeType

from numlens._patching import replaced

Versions = Mapping[str, bytes]
"""The changed source of some files, by their paths."""


@contextmanager
def shown(versions: Versions) -> Iterator[None]:
    """A block in which messages quote these versions."""
    for path, data in versions.items():
        lines = [f"{line}\n" for line in decode_source(data).split("\n")]
        # With no time of modification, the entry outlives linecache.checkcache.
        linecache.cache[path] = 0, None, lines, path
    try:
        yield
    finally:
        for path in versions:
            linecache.cache.pop(path, None)


@contextmanager
def imported(versions: Versions) -> Iterator[None]:
    """A block in which these versions are imported and quoted. Their bytecode is not cached."""
    by_file = {os.path.realpath(path): data for path, data in versions.items()}

    def get_data(original: Callable[..., bytes], loader: SourceFileLoader, path: str) -> bytes:
        return by_file.get(os.path.realpath(path)) or original(loader, path)

    def get_code(
        original: Callable[..., CodeType], loader: SourceFileLoader, name: str
    ) -> CodeType:
        data = by_file.get(os.path.realpath(loader.path))
        return loader.source_to_code(data, loader.path) if data else original(loader, name)

    with (
        replaced(SourceFileLoader, "get_data", get_data),
        replaced(SourceFileLoader, "get_code", get_code),
        shown(versions),
    ):
        yield
