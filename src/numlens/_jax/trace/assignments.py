"""What the user's source files say about names. Nothing here is imported or run."""

import ast
import linecache
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from numlens._ir import Span

Targets = tuple[str | None, ...]


@dataclass
class Source:
    """The assignments of one file."""

    # For each assigned expression, the name of each value that it gives.
    targets: dict[Span, Targets] = field(default_factory=dict)
    # For each function, by its first line: its parameters, and how it unpacks any of them.
    parameters: dict[int, tuple[str, ...]] = field(default_factory=dict)
    unpacked: dict[int, dict[str, Targets]] = field(default_factory=dict)
    loops: list[range] = field(default_factory=list)  # The lines of each ``for`` and ``while``.


def source_of(path: str) -> Source:
    return _parse("".join(linecache.getlines(path)))


@lru_cache(maxsize=64)
def _parse(text: str) -> Source:
    source = Source()
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return source
    for node in _statements(tree.body):
        if isinstance(node, ast.Assign):
            _record(source, node.targets[0], node.value)
            if isinstance(unpacking := node.targets[0], ast.Tuple):  # It may split an array.
                source.targets[_span(unpacking)] = _names(unpacking)
        elif isinstance(node, ast.AnnAssign) and node.value:
            _record(source, node.target, node.value)
        elif isinstance(node, ast.AugAssign):
            _record(source, node.target, node)
        elif isinstance(node, (ast.For, ast.While)):
            source.loops.append(range(node.lineno, (node.end_lineno or node.lineno) + 1))
        elif isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            source.parameters[first] = tuple(parameter.arg for parameter in node.args.args)
            source.unpacked[first] = {
                step.value.id: _names(step.targets[0])
                for step in reversed(node.body)
                if isinstance(step, ast.Assign)
                and isinstance(step.value, ast.Name)
                and isinstance(step.targets[0], ast.Tuple)
            }
    return source


def _statements(body: list[ast.stmt]) -> Iterator[ast.AST]:
    pending: list[ast.AST] = list(body)
    while pending:
        yield (node := pending.pop())
        for part in ("body", "orelse", "finalbody", "handlers", "cases"):
            pending.extend(getattr(node, part, ()))


def _record(source: Source, target: ast.expr, value: ast.expr | ast.stmt) -> None:
    if isinstance(value, ast.IfExp):
        _record(source, target, value.body)
        _record(source, target, value.orelse)
    elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        if len(target.elts) == len(value.elts):
            for pair in zip(target.elts, value.elts, strict=True):
                _record(source, *pair)
    else:
        span = _span(value)
        source.targets[span] = _names(target)
        # CPython places a method call that spans lines at the method's name.
        if isinstance(value, ast.Call) and isinstance(method := value.func, ast.Attribute):
            offset = (method.end_col_offset or 0) - len(method.attr)
            moved = span._replace(line=method.end_lineno or span.line, offset=offset)
            source.targets.setdefault(moved, source.targets[span])


def _names(target: ast.expr) -> Targets:
    if isinstance(target, (ast.Tuple, ast.List)):
        return tuple(name for part in target.elts for name in _names(part))
    name = getattr(target, "id", None) or getattr(target, "attr", None)
    return (name if name != "_" else None,)


def _span(node: ast.expr | ast.stmt) -> Span:
    return Span(node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)
