"""An operation of a text that numlens has no definition of, as a call that the user fills in."""

from collections.abc import Mapping

from numlens._ir import Graph

OPEN_CALL = "open_call"
NOTE = (
    "numlens has no definition of {names}. Each such call is left open: pass a function for it "
    "as the keyword argument that the source names."
)


def open_call_parameters(name: str, params: Mapping[str, object]) -> dict[str, object]:
    """The settings are plain data. Graphs stay at the top, where passes look for them."""
    graphs = {f"function:{key}": value for key, value in params.items() if _has_graphs(value)}
    settings = tuple((key, value) for key, value in params.items() if not _has_graphs(value))
    return {"name": name, "settings": settings, **graphs}


def _has_graphs(value: object) -> bool:
    return isinstance(value[0] if isinstance(value, tuple) and value else value, Graph)
