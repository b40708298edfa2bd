"""Symbolic sizes, such as ``4*batch - 1``, as Python arithmetic."""

import ast
import re
from typing import Any

from jax.export import SymbolicScope

from numlens._decompile.syntax.code import PRIMARY, PRODUCT, RESERVED, SUM, Code, FreeName

_FUNCTIONS = {"floordiv": " // ", "mod": " % "}
_OPERATORS = {
    ast.Add: (" + ", SUM),
    ast.Sub: (" - ", SUM),
    ast.Mult: (" * ", PRODUCT),
    ast.Pow: (" ** ", PRIMARY - 1),
}
_VARIABLE = re.compile(r"[^\W\d]\w*(?![\w(])")


def dimension(size: Any) -> Code:
    """The code for one of JAX's symbolic sizes, read from the way that JAX prints it."""
    text = _VARIABLE.sub(lambda match: f"size_{match[0]}", str(size)).replace("^", "**")
    return _convert(ast.parse(text, mode="eval").body, size.scope)


def _convert(node: ast.expr, scope: SymbolicScope) -> Code:
    def join(left: ast.expr, symbol: str, right: ast.expr, precedence: int) -> Code:
        first, second = _convert(left, scope), _convert(right, scope)
        parts = (*first.within(precedence), symbol, *second.within(precedence + 1))
        return Code(parts, precedence)

    match node:
        case ast.Name(id=marked):
            name = marked.removeprefix("size_")
            safe = f"{name}_size" if name in RESERVED or name in "lIO" else name
            return Code((FreeName(safe, "dimension", name, scope),))
        case ast.BinOp(left=left, op=operator, right=right):
            symbol, precedence = _OPERATORS[type(operator)]
            return join(left, symbol, right, precedence)
        case ast.UnaryOp(operand=operand):
            return Code(("-", *_convert(operand, scope).within(PRODUCT + 1)), PRODUCT + 1)
        case ast.Call(func=ast.Name(id=name), args=[left, right]):
            if name in _FUNCTIONS:
                return join(left, _FUNCTIONS[name], right, PRODUCT)
            first, second = _convert(left, scope), _convert(right, scope)
            head = FreeName("jax", "import", "jax"), f".core.{name}_dim("
            return Code((*head, *first.parts, ", ", *second.parts, ")"))
    return Code((repr(int(ast.literal_eval(node))),))
