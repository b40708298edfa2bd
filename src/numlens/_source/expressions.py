"""The expression at a position in code that this process runs."""

import ast
import linecache


def expression_at(
    path: str, line: int | None, end_line: int | None, offset: int | None, end_offset: int | None
) -> ast.expr | None:
    """It takes a position as ``co_positions`` gives it. None if the source cannot be had."""
    if line is None or offset is None:
        return None
    lines = [linecache.getline(path, n).encode() for n in range(line, (end_line or line) + 1)]
    lines[-1] = lines[-1][:end_offset]
    try:
        return ast.parse(b"(" + b"".join(lines)[offset:] + b")", mode="eval").body
    except (SyntaxError, ValueError):
        return None
