"""The user's source: places in it, its text, and changes to it."""

from numlens._source.edits import Edit, Fix
from numlens._source.location import Location
from numlens._source.workspace import Workspace

__all__ = ["Edit", "Fix", "Location", "Workspace"]
