"""What every pass may know about the elementary functions of one real operand.

To add a function, add its row here. Its series and its difference formula belong to
``_stabilize/algebra``, and ``tests/stabilize/test_algebra.py`` lists the rows that lack them.
"""

from dataclasses import dataclass
from enum import Enum, auto
from math import inf, nan


class Sign(Enum):
    """What is known about the sign of a function's result."""

    NOT_NEGATIVE = auto()
    OF_OPERAND = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class ElementaryFunction:
    """One function. A library's name is None where it has no equal on the real numbers."""

    name: str  # The primitive's, in a graph.
    numpy: str | None
    mpmath: str | None
    jax: str  # The public function, as a dotted path below ``jax``.
    sign: Sign = Sign.UNKNOWN
    domain: tuple[float, float] = (-inf, inf)  # The result is NaN outside this closed interval.
    poles: tuple[float, ...] = ()  # The operands at which the result is infinite.
    vertical: tuple[float, ...] = ()  # Those at which the result is finite, but the slope is not.
    # An operand with a finite result and slope. None for a function that has them everywhere.
    safe_operand: float | None = None
    # The results at minus and plus infinity, where mpmath takes very long on a huge operand.
    limits: tuple[float, float] | None = None

    @property
    def singular(self) -> bool:
        """Whether the slope is infinite at some operand."""
        return bool(self.poles or self.vertical)


_Row = ElementaryFunction
_PLUS, _SAME = Sign.NOT_NEGATIVE, Sign.OF_OPERAND
_FROM_ZERO, _UNIT, _OSCILLATES = (0, inf), (-1, 1), (nan, nan)

_ROWS = (
    _Row("abs", "abs", "fabs", "numpy.abs", _PLUS),
    _Row("sign", "sign", "sign", "numpy.sign", _SAME),
    _Row("floor", "floor", "floor", "numpy.floor", _SAME),
    _Row("ceil", "ceil", "ceil", "numpy.ceil", _SAME),
    _Row("sqrt", "sqrt", "sqrt", "numpy.sqrt", _PLUS, _FROM_ZERO, vertical=(0,), safe_operand=1),
    _Row("rsqrt", None, None, "lax.rsqrt", _PLUS, _FROM_ZERO, poles=(0,), safe_operand=1),
    _Row("cbrt", "cbrt", None, "numpy.cbrt", _SAME, vertical=(0,), safe_operand=1),
    _Row("exp", "exp", "exp", "numpy.exp", _PLUS, safe_operand=0, limits=(0, inf)),
    _Row("exp2", "exp2", None, "numpy.exp2", _PLUS, safe_operand=0),
    _Row("expm1", "expm1", "expm1", "numpy.expm1", _SAME, safe_operand=0, limits=(-1, inf)),
    _Row("log", "log", "log", "numpy.log", domain=_FROM_ZERO, poles=(0,), safe_operand=1),
    _Row("log2", "log2", None, "numpy.log2", domain=_FROM_ZERO, poles=(0,), safe_operand=1),
    _Row("log1p", "log1p", "log1p", "numpy.log1p", _SAME, (-1, inf), poles=(-1,), safe_operand=0),
    _Row("logistic", None, None, "nn.sigmoid", _PLUS),
    _Row("sin", "sin", "sin", "numpy.sin", limits=_OSCILLATES),
    _Row("cos", "cos", "cos", "numpy.cos", limits=_OSCILLATES),
    _Row("tan", "tan", "tan", "numpy.tan", safe_operand=0, limits=_OSCILLATES),
    _Row("sinh", "sinh", "sinh", "numpy.sinh", _SAME, safe_operand=0, limits=(-inf, inf)),
    _Row("cosh", "cosh", "cosh", "numpy.cosh", _PLUS, safe_operand=0, limits=(inf, inf)),
    _Row("tanh", "tanh", "tanh", "numpy.tanh", _SAME, limits=(-1, 1)),
    _Row("asin", "arcsin", "asin", "numpy.asin", _SAME, _UNIT, vertical=_UNIT, safe_operand=0),
    _Row("acos", "arccos", "acos", "numpy.acos", _PLUS, _UNIT, vertical=_UNIT, safe_operand=0),
    _Row("atan", "arctan", "atan", "numpy.atan", _SAME),
    _Row("asinh", "arcsinh", "asinh", "numpy.asinh", _SAME),
    _Row(
        "acosh", "arccosh", "acosh", "numpy.acosh", _PLUS, (1, inf), vertical=(1,), safe_operand=2
    ),
    _Row("atanh", "arctanh", "atanh", "numpy.atanh", _SAME, _UNIT, poles=_UNIT, safe_operand=0),
    _Row("erf", None, "erf", "lax.erf", _SAME),
    _Row("erfc", None, "erfc", "lax.erfc", _PLUS),
    # These two have a pole at every whole number from 0 down, which is too many to list.
    _Row("lgamma", None, None, "lax.lgamma", safe_operand=1),
    _Row("digamma", None, "digamma", "lax.digamma", safe_operand=1),
)

FUNCTIONS: dict[str, ElementaryFunction] = {row.name: row for row in _ROWS}
