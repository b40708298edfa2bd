"""Annotations, cut down to a name and its arguments."""

import ast
from typing import Any

from numlens._linter.summary.frame import Frame

Annotation = tuple[Any, ...]

_ANY: Annotation = ("",)
_LONGEST_QUOTED = 200


def annotation(node: ast.expr, frame: Frame) -> Annotation:
    """``Optional[th.Tensor]`` as ``("typing.Optional", ("torch.Tensor",))``."""
    match node:
        case ast.Name() | ast.Attribute():
            return (_dotted(node, frame),)
        case ast.Subscript(value=value, slice=inner):
            items = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            return (_dotted(value, frame), *[annotation(item, frame) for item in items])
        case ast.BinOp(left=left, right=right):
            return ("Union", annotation(left, frame), annotation(right, frame))
        case ast.Tuple(elts=items):
            return ("Union", *[annotation(item, frame) for item in items])
        case ast.Constant(value=None):
            return ("None",)
        case ast.Constant(value=str(text)) if len(text) < _LONGEST_QUOTED:
            try:
                return annotation(ast.parse(text.strip(), mode="eval").body, frame)
            except (SyntaxError, ValueError):
                return _ANY
        case ast.Constant(value=value) if value is ...:
            return ("...",)
    return _ANY


def _dotted(node: ast.expr, frame: Frame) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value, frame)}.{node.attr}"
    if not isinstance(node, ast.Name):
        return ""
    term = frame.look_up(node.id)
    return str(term[1]) if term[0] == "name" else node.id
