"""Annotations, cut down to a name and its arguments."""

import ast

from numlens._lint.summary.builders import ScopeBuilder
from numlens._lint.summary.terms import Annotation

_UNREADABLE: Annotation = ("", [])
_LONGEST_QUOTED = 200  # A longer string is prose, and not worth parsing.


def annotation(node: ast.expr, scope: ScopeBuilder) -> Annotation:
    """``Optional[th.Tensor]`` as ``("typing.Optional", [("torch.Tensor", [])])``."""
    match node:
        case ast.Name() | ast.Attribute():
            return (_dotted(node, scope), [])
        case ast.Subscript(value=value, slice=inner):
            items = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            return (_dotted(value, scope), [annotation(item, scope) for item in items])
        case ast.BinOp(left=left, right=right):
            return ("Union", [annotation(left, scope), annotation(right, scope)])
        case ast.Tuple(elts=items):
            return ("Union", [annotation(item, scope) for item in items])
        case ast.Constant(value=None):
            return ("None", [])
        case ast.Constant(value=str(text)) if len(text) < _LONGEST_QUOTED:
            try:
                return annotation(ast.parse(text.strip(), mode="eval").body, scope)
            except (SyntaxError, ValueError):
                return _UNREADABLE
        case ast.Constant(value=value) if value is ...:
            return ("...", [])
    return _UNREADABLE


def _dotted(node: ast.expr, scope: ScopeBuilder) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value, scope)}.{node.attr}"
    if not isinstance(node, ast.Name):
        return ""
    term = scope.look_up(node.id)
    return term[1] if term[0] == "name" else node.id
