"""Reading the symbolic sizes of a program off the shapes of its arguments."""

import re
from collections.abc import Iterator, Sequence

from numlens._decompile.syntax import Code, FreeName, attribute, binary, expression, index
from numlens._errors import Unsupported
from numlens._ir import Value

# JAX solves for a size only where a dimension is linear in it, as in `2*batch + 1`.
_LINEAR = re.compile(r"(?:(\d+)\*)?(\w+)(?: ([+-]) (\d+))?")


def sizes_in(inputs: Sequence[Value]) -> dict[FreeName, Code | None]:
    """Each symbolic size in the inputs' shapes, with the simplest code that finds it, if any."""
    found: dict[FreeName, list[Code]] = {}
    for value in inputs:
        for axis, size in enumerate(value.type.shape):
            if not isinstance(size, int):
                for need in _variables(size):
                    found.setdefault(need, []).extend(_solve(size, value, axis))
    return {
        need: min(codes, key=lambda c: len(c.parts), default=None) for need, codes in found.items()
    }


def unknown_size(need: FreeName) -> Unsupported:
    return Unsupported(
        f"cannot find the size `{need.text}` from the arguments' shapes. "
        "Give one argument an axis of just that size."
    )


def _variables(size: object) -> list[FreeName]:
    return [p for p in expression(size).parts if isinstance(p, FreeName) and p.kind == "dimension"]


def _solve(size: object, value: Value, axis: int) -> Iterator[Code]:
    if match := _LINEAR.fullmatch(str(size)):
        factor, _, sign, offset = match.groups()
        code = index(attribute(value, "shape"), axis)
        if sign:
            code = binary(code, "-" if sign == "+" else "+", int(offset))
        yield binary(code, "//", int(factor)) if factor else code
