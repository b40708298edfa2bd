"""How tightly Python's expressions bind, and so where source needs brackets."""

import ast
from typing import NamedTuple

# Python's precedences, the loosest first.
LOOSEST, COMPARISON, OR, AND, SUM, PRODUCT, UNARY, POWER, ATOM = range(9)
_PRECEDENCES: dict[type, int] = {ast.Add: SUM, ast.Sub: SUM, ast.Pow: POWER, ast.BitAnd: AND}
_PRECEDENCES |= dict.fromkeys((ast.Mult, ast.Div, ast.MatMult, ast.Mod, ast.FloorDiv), PRODUCT)


class Text(NamedTuple):
    source: str
    precedence: int = ATOM

    def within(self, precedence: int) -> str:
        """As an operand that must bind at least so tightly."""
        return self.source if self.precedence >= precedence else f"({self.source})"


def precedence_of(node: ast.AST) -> int:
    """How tightly an expression binds."""
    match node:
        case ast.BinOp(op=op):
            return _PRECEDENCES.get(type(op), LOOSEST + 1)
        case ast.UnaryOp(op=op):
            return LOOSEST if isinstance(op, ast.Not) else UNARY
        case ast.Compare():
            return COMPARISON
        case ast.Name() | ast.Call() | ast.Attribute() | ast.Subscript() | ast.Constant():
            return ATOM
    return LOOSEST


def needed_within(parent: ast.AST, node: ast.AST) -> int:
    """How tightly an expression must bind to take a node's place without brackets."""
    match parent:
        case ast.BinOp(op=ast.Pow(), left=left):
            return ATOM if node is left else UNARY
        case ast.BinOp(right=right):
            return precedence_of(parent) + (node is right)
        case ast.UnaryOp() | ast.Compare():
            return precedence_of(parent) + isinstance(parent, ast.Compare)
        case ast.Attribute(value=value) | ast.Subscript(value=value) if value is node:
            return ATOM
    return LOOSEST
