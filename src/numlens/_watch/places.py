"""Putting a fault at its place in the source. For divergence, that is the learning rate."""

import ast
import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from numlens._explain.faults import Fault
from numlens._source.frames import Owner, owner_of
from numlens._source.location import Location, running_location

_KEYWORDS = ("lr", "learning_rate")
# Optax's optimizers take the rate first, and PyTorch's after the parameters.
_OPTAX = re.compile(
    r"optax\.(?:contrib\.)?(?:ada\w+|sgd|rmsprop|lamb|lars|lion|muon|n?adamw?|yogi)"
)
_TORCH = re.compile(r"(?:torch\.)?optim\.[A-Z]\w+")


def at_learning_rate(fault: Fault, otherwise: Location | None = None) -> Fault:
    """The fault, moved to the one place that sets a learning rate, or else to ``otherwise``."""
    modules = list(sys.modules.values())
    files = {getattr(module, "__dict__", {}).get("__file__") for module in modules}
    for paths in ({fault.path, otherwise.path if otherwise else None}, files):
        own = (path for path in paths if path and owner_of(path) is Owner.USER)
        if found := [place for path in own for place in _rates_in(path)]:
            return located(fault, found[0] if len(found) == 1 else otherwise)
    return located(fault, otherwise)


def located(fault: Fault, at: Location | None) -> Fault:
    """The fault at a place, if one is given. Its columns stay within the first line."""
    if at is None:
        return fault
    source = linecache.getline(at.path, at.line).rstrip()
    end = at.end_column if at.end_line == at.line else len(source) + 1
    return replace(
        fault, path=at.path, line=at.line, column=at.column, end_column=end, source=source or None
    )


def _rates_in(path: str) -> Iterator[Location]:
    """The rate of each optimizer that a file makes: for a variable, what is assigned to it."""
    nodes: list[ast.AST] = []
    with suppress(SyntaxError, ValueError):
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(path)))))
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if (rate := _rate_of(call)) is None:
            continue
        assigned = [
            node.value
            for node in nodes
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == ast.unparse(rate)
        ]
        at = assigned[0] if len(assigned) == 1 else rate
        yield running_location(path, at.lineno, at.end_lineno, at.col_offset, at.end_col_offset)


def _rate_of(call: ast.Call) -> ast.expr | None:
    name = ast.unparse(call.func)
    position = 0 if _OPTAX.fullmatch(name) else 1 if _TORCH.fullmatch(name) else None
    if position is None:
        return None
    named = (keyword.value for keyword in call.keywords if keyword.arg in _KEYWORDS)
    return next(named, call.args[position] if position < len(call.args) else None)
