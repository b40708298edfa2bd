"""Marks for tests that need a later release of a library than the oldest that numlens supports."""

from importlib import metadata
from importlib.util import find_spec

import pytest
from packaging.version import Version


def since(library, release):
    """Skips a test whose program an earlier release cannot run, or runs otherwise."""
    is_earlier = bool(find_spec(library)) and Version(metadata.version(library)) < Version(release)
    return pytest.mark.skipif(is_earlier, reason=f"it needs {library} {release}")
