"""Subtracting without cancellation.

``f(a) - f(b)`` is written in terms of ``a - b``, and that difference is then treated in the same
way, until the subtraction is exact or is gone. So one line for each function serves every formula
that is made of them.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import combinations

from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import (
    ONE,
    PI,
    ZERO,
    Expr,
    absolute,
    along,
    call,
    is_not_negative,
    memoised,
    node,
    number,
    where,
)
from numlens._stabilize.algebra.polynomial import (
    Monomial,
    Polynomial,
    inverted,
    monomial,
    polynomial,
    product,
    quotient,
)

_HALF = Fraction(1, 2)


def _cube_roots(a: Expr, b: Expr, d: Expr) -> Expr:
    p, q = call("cbrt", a), call("cbrt", b)
    return d / (p * p + p * q + q * q)


def _arcsines(a: Expr, b: Expr, d: Expr) -> Expr:
    p, q = (call("sqrt", (1 - x) * (1 + x)) for x in (a, b))
    return 2 * call("atan2", d, p + q)


def _softpluses(a: Expr, b: Expr, d: Expr) -> Expr:
    return call("log1p", call("logistic", b) * call("expm1", d))


# f(a) - f(b), given d = a - b.
_DIFFERENCES: dict[str, Callable[[Expr, Expr, Expr], Expr]] = {
    "sqrt": lambda a, b, d: d / (call("sqrt", a) + call("sqrt", b)),
    "cbrt": _cube_roots,
    "exp": lambda a, b, d: call("exp", b) * call("expm1", d),
    "expm1": lambda a, b, d: call("exp", b) * call("expm1", d),
    "exp2": lambda a, b, d: call("exp2", b) * call("expm1", call("log", 2) * d),
    "log": lambda a, b, d: call("log1p", d / b),
    "log2": lambda a, b, d: call("log1p", d / b) / call("log", 2),
    "log1p": lambda a, b, d: call("log1p", d / (1 + b)),
    "sin": lambda a, b, d: 2 * call("cos", b + _HALF * d) * call("sin", _HALF * d),
    "cos": lambda a, b, d: -2 * (call("sin", b + _HALF * d) * call("sin", _HALF * d)),
    "tan": lambda a, b, d: call("sin", d) / (call("cos", a) * call("cos", b)),
    "sinh": lambda a, b, d: 2 * call("cosh", b + _HALF * d) * call("sinh", _HALF * d),
    "cosh": lambda a, b, d: 2 * (call("sinh", b + _HALF * d) * call("sinh", _HALF * d)),
    "tanh": lambda a, b, d: call("sinh", d) / call("cosh", a) / call("cosh", b),
    "logistic": lambda a, b, d: call("logistic", -a) * call("logistic", b) * call("expm1", d),
    "softplus": _softpluses,
    "atan": lambda a, b, d: call("atan2", d, 1 + a * b),
    "atanh": lambda a, b, d: call("atanh", d / (1 - a * b)),
    "asin": _arcsines,
    "acos": lambda a, b, d: -_arcsines(a, b, d),
}
# f(a) - c, where c is what f tends to.
_TAILS: dict[tuple[str, Fraction], Callable[[Expr], Expr]] = {
    ("logistic", Fraction(1)): lambda a: -call("logistic", -a),
    ("logistic", _HALF): lambda a: _HALF * call("tanh", _HALF * a),
    ("tanh", Fraction(1)): lambda a: -2 * call("logistic", -2 * a),
    ("tanh", Fraction(-1)): lambda a: 2 * call("logistic", 2 * a),
    ("erf", Fraction(1)): lambda a: -call("erfc", a),
    ("erf", Fraction(-1)): lambda a: call("erfc", -a),
    ("erfc", Fraction(1)): lambda a: -call("erf", a),
    ("expm1", Fraction(-1)): lambda a: call("exp", a),
    ("cos", Fraction(-1)): lambda a: 2 * call("cos", _HALF * a) ** 2,
    ("atan", PI / 2): lambda a: -call("atan2", 1, a),
    ("atan", -PI / 2): lambda a: call("atan2", 1, -a),
    ("asin", PI / 2): lambda a: -call("acos", a),
    ("acos", PI / 2): lambda a: -call("asin", a),
    ("acos", PI): lambda a: -call("acos", -a),
}
# f(a) ** 2 - 1.
_SQUARES: dict[str, Callable[[Expr], Expr]] = {
    "cos": lambda a: -(call("sin", a) ** 2),
    "sin": lambda a: -(call("cos", a) ** 2),
    "cosh": lambda a: call("sinh", a) ** 2,
}
_INVERSES = {"exp": "log", "log": "exp", "cos": "acos", "cosh": "acosh", "exp2": "log2"}


@memoised
def settled(expr: Expr) -> Expr:
    """A sum, with as little subtraction left in it as can be found."""
    if expr.op not in ("add", "sub", "neg"):
        return expr
    flat, whole = polynomial(expr), quotient(expr)
    if len(flat) > 1 and whole.above.cancelled and len(whole.above) <= len(flat):
        return whole.over(_all_paired(whole.above))
    return _all_paired(flat)


def gap(a: Expr, b: Expr) -> Expr:
    """``a - b``, with as little subtraction left in it as can be found."""
    return settled(a - b)


def pairings(given: Polynomial) -> Iterator[tuple[Expr, Polynomial]]:
    """Each way to subtract two of the terms safely, with the terms that are left."""
    if len(given) <= thresholds.MOST_PAIRED_TERMS:
        for (m, c), (n, d) in combinations(given.terms.items(), 2):
            if len(n) > len(m) or len(n) == len(m) and c < 0:
                m, c, n, d = n, d, m, c
            if (paired := _terms(m, c, n, -d)) is not None:
                yield paired, Polynomial({k: v for k, v in given.terms.items() if k not in (m, n)})


def _all_paired(given: Polynomial) -> Expr:
    for paired, rest in pairings(given):
        return polynomial(paired + _all_paired(rest)).expression()
    return given.expression()


def _terms(m: Monomial, c: Fraction, n: Monomial, d: Fraction) -> Expr | None:
    """``c * m - d * n``."""
    other = dict(n)
    shared = monomial((f, min(p, other[f], key=abs)) for f, p in m if p * other.get(f, 0) > 0)
    m, n = monomial(m + inverted(shared)), monomial(n + inverted(shared))
    if not m:
        m, c, n, d = n, -d, m, -c
    found = _against_number(m, d / c) if not n else _alike(m, n) if c == d else None
    if found is None:
        found = _by_conjugate(m, product(n, d / c))
    return (
        None if found is None else (Polynomial({shared: c}) * polynomial(found) ** 1).expression()
    )


def _against_number(factors: Monomial, target: Fraction) -> Expr | None:
    """A product, less a number."""
    if len(factors) > 1:
        # f * g - 1 is (f - 1) * g + (g - 1), which helps if both are near 1.
        first, rest = (_against_number(part, Fraction(1)) for part in (factors[:1], factors[1:]))
        return first * product(factors[1:]) + rest if target == 1 and first and rest else None
    [(factor, power)] = factors
    op, b = factor.op, number(target)
    if power == 2 and target == 1 and op in _SQUARES:
        return _SQUARES[op](factor.args[0])
    if power != 1:
        return _powers(factor, b ** Fraction(1, power), number(power)) if target > 0 else None
    if (op, target) in _TAILS:
        return _TAILS[op, target](factor.args[0])
    if op == "prod" and target == 1:
        return call("expm1", along("sum", logarithm(factor.args[0]), factor.axes))
    if op == "reshape":
        inner = _against_number(((factor.args[0], 1),), target)
        return inner and factor.on(inner)
    if op == "pow" and target == 1:
        return call("expm1", factor.args[1] * logarithm(factor.args[0]))
    if op in ("sqrt", "cbrt") and target > 0:
        return _functions(factor, factor.on(b ** (2 if op == "sqrt" else 3)))
    if op in _INVERSES and (target == 1 or target > 0 and op == "exp"):
        return _functions(factor, factor.on(call(_INVERSES[op], b)))
    return None


def _alike(m: Monomial, n: Monomial) -> Expr | None:
    """The difference of two products whose factors match one for one."""
    if len(m) != len(n):
        return None
    left, right = (sorted(side, key=lambda f: (f[1], _kind(f[0]))) for side in (m, n))
    if [(p, _kind(f)) for f, p in left] != [(p, _kind(f)) for f, p in right]:
        return None
    total = ZERO
    for place, ((a, power), (b, _)) in enumerate(zip(left, right, strict=True)):
        change = _functions(a, b) if power == 1 else _powers(a, b, number(power))
        if change is None and len(m) == 1:
            return None
        change = gap(a, b) if change is None else change
        total += change * product(monomial(right[:place] + left[place + 1 :]))
    return total


def _kind(factor: Expr) -> str:
    return factor.op if factor.op in _DIFFERENCES or factor.op == "pow" else ""


def _functions(p: Expr, q: Expr) -> Expr | None:
    """``f(a) - f(b)``."""
    if p.op != q.op or p.param != q.param or not p.args:
        return None
    a, b = p.args[0], q.args[0]
    if p.op in _DIFFERENCES:
        return _DIFFERENCES[p.op](a, b, gap(a, b))
    if p.op == "pow" and p.args[1] is q.args[1]:
        return _powers(a, b, p.args[1])
    if p.op == "pow" and a is b:
        return q * call("expm1", gap(p.args[1], q.args[1]) * logarithm(a))
    if p.op in ("sum", "mean"):
        return along(p.op, gap(a, b), p.axes)
    return p.on(gap(a, b)) if p.op in ("reshape", "cast") else None


def _powers(a: Expr, b: Expr, power: Expr) -> Expr:
    """``a ** power - b ** power``."""
    d, n = gap(a, b), power.value
    if n is None or n.denominator > 1 or abs(n) > thresholds.HIGHEST_FACTORED_POWER:
        return b**power * call("expm1", power * call("log1p", d / b))
    if n < 0:
        return -_powers(a, b, -power) / a**-n / b**-n
    if n == 2:
        return d * gap(a, -b)
    return d * sum((a**k * b ** (n - 1 - k) for k in range(int(n))), ZERO)


def _by_conjugate(factors: Monomial, b: Expr) -> Expr | None:
    """``a - b`` as ``(a ** 2 - b ** 2) / (a + b)``, wherever the two have one sign."""
    a = product(factors)
    if a.op == "cbrt":
        return _cube_roots(a.args[0], b**3, gap(a.args[0], b**3))
    rooted = [f.op == "sqrt" for side in (a, b) for f, _ in polynomial(side).single()[0]]
    if not any(rooted) or is_not_negative(a) and is_not_negative(polynomial(-b).expression()):
        return None
    squares = quotient(a**2 - b**2)
    if not squares.above.cancelled:
        return None
    above = squares.over(_all_paired(squares.above))
    if is_not_negative(a) and is_not_negative(b):
        return above / (a + b)
    signed = b if is_not_negative(a) else a if is_not_negative(b) else a * b
    alike = node("lt", signed.args[0], ZERO) if signed.op == "neg" else node("gt", signed, ZERO)
    both = absolute(a) + absolute(b) if is_not_negative(a) or is_not_negative(b) else None
    if both is None:
        return where(alike, above / where(alike, a + b, 1), a - b)
    return where(alike, above / both, a - b)


def logarithm(expr: Expr) -> Expr:
    """``log(expr)``, by ``log1p`` if ``expr - 1`` can be had without a subtraction."""
    less = less_one(expr)
    return call("log", expr) if less is None else call("log1p", less)


def less_one(expr: Expr) -> Expr | None:
    """``expr - 1``, if it can be written without the constant."""
    if expr.value is not None:
        return None
    less = gap(expr, ONE)
    return None if () in polynomial(less).terms else less
