"""PyTorch's minor releases, and which of them the catalog covers."""

import re

from numlens._errors import NumlensError

Version = tuple[int, int]

OLDEST: Version = (1, 9)
VERIFIED_FROM: Version = (1, 13)  # Earlier releases are known from their documentation alone.
NEWEST: Version = (2, 14)

_LAST_OF_SERIES_ONE: Version = (1, 13)


def parse_version(text: str) -> Version:
    """The minor release in a version such as ``2.13`` or ``2.13.0+cpu``."""
    match = re.fullmatch(r"v?([0-9]{1,4})\.([0-9]{1,4})(?:[.+a-z][\w.+*-]*)?", text.strip())
    if match is None:
        raise NumlensError(f"{text!r} is not a PyTorch version. Write it as X.Y, such as 2.13.")
    return int(match[1]), int(match[2])


def show_version(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def nearest(version: Version) -> Version:
    """The covered release that is closest to ``version``."""
    if _LAST_OF_SERIES_ONE < version < (2, 0):
        return _LAST_OF_SERIES_ONE
    return min(max(version, OLDEST), NEWEST)
