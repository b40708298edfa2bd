"""A formula as source, in the user's own names and with no size of an array in it."""

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import inf, isclose, log, prod
from typing import NamedTuple

import numpy as np

from numlens._ir.functions import FUNCTIONS
from numlens._stabilize.algebra.expression import (
    ALONG_AXES,
    COMPARISONS,
    PI,
    REDUCING,
    ZERO,
    Axes,
    Expr,
    Reshaping,
    is_float,
    is_float_cast,
    walk,
)
from numlens._stabilize.patch.files import Node, operands_of, unused_name
from numlens._stabilize.patch.precedence import (
    AND,
    ATOM,
    COMPARISON,
    OR,
    POWER,
    PRODUCT,
    SUM,
    UNARY,
    Text,
    needed_within,
    precedence_of,
)
from numlens._stabilize.patch.written import Reduction, WrittenFormula, indices_of
from numlens._stabilize.search.lifting import NamedNumber

_INFIX = {"add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", PRODUCT), "div": ("/", PRODUCT)}
_INFIX |= {"pow": ("**", POWER), "and": ("&", AND), "or": ("|", OR)}
_INFIX |= {
    op: (sign, COMPARISON)
    for op, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items()
}
_CALLS = {
    **{name: f"numpy.{row.numpy}" if row.numpy else row.jax for name, row in FUNCTIONS.items()},
    **{name: f"numpy.{name}" for name in ("where", "hypot", "logaddexp", "sum", "prod", "mean")},
    **{name: f"nn.{name}" for name in ("softplus", "log_sigmoid", "relu", "logsumexp", "softmax")},
    **{name: f"scipy.special.{name}" for name in ("xlogy", "erf", "erfc", "log_ndtr", "betaln")},
    **{
        "max": "numpy.maximum",
        "min": "numpy.minimum",
        "amax": "numpy.max",
        "det": "numpy.linalg.det",
    },
    **{"atan2": "numpy.arctan2", "is_finite": "numpy.isfinite", "lgamma": "scipy.special.gammaln"},
    **{"cumsum": "numpy.cumsum", "cumprod": "numpy.cumprod", "log_softmax": "nn.log_softmax"},
    "stop_gradient": "lax.stop_gradient",
    "cumlogsumexp": "lax.cumlogsumexp",
}
_NAMES = {"sum": "total", "mean": "mean", "amax": "largest", "where": "safe", "exp": "weights"}
_NAMES |= {
    "sub": "gap",
    "abs": "size",
    "div": "ratio",
    "sqrt": "root",
    "pow": "power",
    "max": "largest",
}
_USUAL_LINE, _LONGEST_LINE = 88, 120
_LONGEST_FRACTION, _ROUNDED_ROOT = 10**6, 1e-30


class Unprintable(Exception):
    """The source cannot name a value at this place. ``leaf`` is the value, if it is a leaf."""

    def __init__(self, leaf: Expr | None = None) -> None:
        self.leaf = leaf


class Layout(NamedTuple):
    """A part with more characters than ``longest_part`` gets a variable, and so may the whole."""

    longest_part: int
    names_whole: bool = False


class Printer:
    """Writes ``expr`` to stand in place of ``node``.

    ``assignments`` then has the statements that must go before, and ``imports`` those that the
    file lacks. ``spelt`` are the parts for which the source had no text, and ``selections`` are the
    indexing expressions that were applied to another array. The ``earlier`` printers wrote other
    parts of the same patch, whose variables and text this one uses.
    """

    def __init__(
        self,
        formula: WrittenFormula,
        node: Node,
        expr: Expr,
        names: Mapping[Expr, str],
        dtype: np.dtype,
        earlier: Sequence["Printer"],
        layout: Layout,
    ) -> None:
        self._formula, self._file, self.node = formula, formula.file, node
        self._names, self._dtype, self._layout, self._earlier = names, dtype, layout, earlier
        self._variables: dict[Expr, str] = {
            k: v for each in earlier for k, v in each._variables.items()
        }
        self._changed = {x.node: x.in_place() for x in earlier if isinstance(x.node, ast.expr)}
        self.assignments: list[str] = []
        self.imports: set[str] = set()
        self.selections: list[ast.expr] = []
        self._may_assign = self._file.takes_statements_before(node)
        self._taken = self._file.names_in(self._file.scope(node)) | set(self._variables.values())
        self._done: dict[Expr, Text] = {}
        self._parts = walk(expr, stop=lambda part: self._written(part) is not None)
        self.spelt = [part for part in self._parts if self._written(part) is None]
        self._uses = Counter(arg for part in self.spelt for arg in dict.fromkeys(part.args))
        self.text = self._print(expr, is_root=True)
        casts = filter(is_float_cast, self.spelt)
        if expr.op != "cast" and any(part.param != dtype for part in casts):
            self.text = self._cast(self.text, dtype)
        if layout.names_whole and self._may_assign and not isinstance(node, ast.AugAssign):
            self.text = self._assigned(expr, self.text)

    def excess(self) -> int:
        """By how much a new line is longer than is usual, and than those of the file."""
        file, at = self._file, self._file.location(self.node)
        limit = min(max(_USUAL_LINE, *map(len, file.lines)), _LONGEST_LINE)
        line = at.column + len(self.text.source) + len(file.lines[at.end_line - 1]) - at.end_column
        beside = (x for x in self._earlier if x.node.lineno == at.line)
        line += sum(
            len(x.text.source) - len(file.segment(x.node))
            for x in beside
            if self.node not in file.outwards(x.node)
        )
        indent = file.statement(self.node).col_offset
        return max(line, limit, *(indent + len(each) for each in self.assignments)) - limit

    def in_place(self) -> str:
        """The text, with the brackets that its place needs."""
        if isinstance(self.node, ast.AugAssign):
            return f"{self._file.segment(self.node.target)} = {self.text.source}"
        if self._file.is_bracketed(self.node):
            return self.text.source
        return self.text.within(needed_within(self._file.parent(self.node), self.node))

    def _written(self, expr: Expr) -> Text | None:
        """The user's own text for a part, if that means the same at the place of the patch."""
        if any(expr in each._variables for each in self._earlier):
            return Text(self._variables[expr])
        nodes = self._formula.nodes.get(expr, []) if expr.op != "number" else []
        for node in sorted(nodes, key=lambda node: not isinstance(node, ast.Name)):
            if isinstance(node, ast.AugAssign):
                continue
            if self._means_the_same(node):
                return Text(self._file.one_line(node, self._changed), precedence_of(node))
        return None

    def _means_the_same(self, node: ast.AST) -> bool:
        """Whether the variables of an expression have the same values at the place of the patch."""
        file, names = self._file, (x.id for x in ast.walk(node) if isinstance(x, ast.Name))
        return all(file.binding(name, node) is file.binding(name, self.node) for name in names)

    def _print(self, expr: Expr, is_root: bool = False) -> Text:
        if expr in self._done:
            return self._done[expr]
        own = self._written(expr)
        text = own or self._operator(expr)
        is_plain = expr.op == "number" or text.source.replace(".", "_").isidentifier()
        is_shared = self._uses[expr] > 1 or own is None and expr in self._names
        is_long = own is None and len(text.source) > self._layout.longest_part
        if self._may_assign and not is_root and not is_plain and (is_shared or is_long):
            text = self._assigned(expr, text)
        self._done[expr] = text
        return text

    def _assigned(self, expr: Expr, text: Text) -> Text:
        """A new variable that holds a part."""
        name = self._variables[expr] = unused_name(
            self._names.get(expr) or self._stem(expr), self._taken
        )
        self._taken.add(name)
        self.assignments.append(f"{name} = {text.source}")
        return Text(name)

    def _stem(self, expr: Expr) -> str:
        while expr.op == "reshape":
            expr = expr.args[0]
        first = self._done.get(expr.args[0], Text("")).source if expr.args else ""
        if expr.op in ("eq", "ne") and expr.args[1] is ZERO:
            return "is_zero" if expr.op == "eq" else "nonzero"
        if expr.op in COMPARISONS or not is_float(expr):
            return "chosen"
        if expr.op == "cast" and not is_float(expr.args[0]):
            return "count"
        if expr.op == "cast":
            return f"{first}_wide" if first.isidentifier() else "wide"
        if expr.op == "sum" and _is_square(expr.args[0]) or _is_square(expr):
            return f"{first}_squared" if first.isidentifier() and expr.op != "sum" else "squared"
        if expr.op == "sub" and expr.args[1].op == "mean":
            return "centred"
        return _NAMES.get(expr.op, "term")

    def _operator(self, expr: Expr) -> Text:
        op, args = expr.op, expr.args
        if op == "number":
            return self._number(expr)
        if mean := self._as_mean(expr):
            return mean
        if op == "mul" and args[0] is args[1]:
            return _power(self._print(args[0]), Text("2"))
        if triangle := self._formula.triangle(expr):
            return self._triangle(expr, *triangle)
        if op == "ne" and args[0] is args[1]:
            return self._call("numpy.isnan", self._print(args[0]).source)
        if op in _INFIX:
            return self._infix(expr)
        if op in ("neg", "not"):
            return Text("-~"[op == "not"] + self._print(args[0]).within(UNARY), UNARY)
        if op == "cast":
            is_given = (
                not is_float(args[0])
                or args[0].op == "leaf"
                and isinstance(args[0].atom, NamedNumber)
            )
            operand = self._print(args[0])
            return operand if is_given else self._cast(operand, expr.parameter(np.dtype))
        if op in ("move", "reshape") and (selection := self._formula.selection(expr)):
            return self._selected(*selection)
        if op == "reshape":
            return self._reshape(expr)
        if op in ALONG_AXES:
            return self._along(op, expr, self._needs_axes(expr, expr.axes))
        if op == "dot":
            return self._dot(expr)
        if op in ("det_sign", "log_det"):
            whole = self._call("numpy.linalg.slogdet", self._print(args[0]).source).source
            return Text(f"{whole}.{'sign' if op == 'det_sign' else 'logabsdet'}")
        if op not in _CALLS:
            raise Unprintable(expr if op == "leaf" else None)
        is_value = op == "where"  # A whole number there would stand for a float.
        texts = [self._number(x, is_value) if x.op == "number" else self._print(x) for x in args]
        return self._call(_CALLS[op], *(text.source for text in texts))

    def _name(self, dotted: str) -> str:
        spelling, statement = self._file.spelling(f"jax.{dotted}")
        self.imports.update([statement] if statement else [])
        return spelling

    def _call(self, function: str, *arguments: str) -> Text:
        return Text(f"{self._name(function)}({', '.join(arguments)})")

    def _infix(self, expr: Expr) -> Text:
        sign, level = _INFIX[expr.op]
        if expr.op == "pow" and (power := expr.args[1].value) is not None:
            given = self._formula.exponents.get(float(power))
            own = given and Text(self._file.segment(given), precedence_of(given))
            return _power(self._print(expr.args[0]), own or self._literal(expr.args[1]))
        left, right = map(self._print, expr.args)
        if expr.op == "pow":
            return _power(left, right)
        return Text(
            f"{left.within(level + (level == COMPARISON))} {sign} {right.within(level + 1)}", level
        )

    def _number(self, expr: Expr, as_float: bool = False) -> Text:
        """As a function of an array's size, if it is one. A ``where`` selects plain numbers."""
        value = float(expr.param)  # type: ignore[arg-type]
        for size, total in () if as_float else self._formula.means.items():
            forms = {"{}": size, "1 / {}": 1 / size, "log({})": log(size)}
            for form, number in forms.items():
                if size > 1 and isclose(value, number, rel_tol=1e-6):
                    return self._of_size(form, total)
        return self._literal(expr, as_float)

    def _literal(self, expr: Expr, as_float: bool = False) -> Text:
        value = float(expr.param)  # type: ignore[arg-type]
        size = self._magnitude(abs(expr.value or Fraction(0)), abs(value), as_float)
        return Text(f"-{size.within(PRODUCT)}", min(size.precedence, UNARY)) if value < 0 else size

    def _magnitude(self, exact: Fraction, value: float, as_float: bool) -> Text:
        if not value < inf:
            return Text(self._name("numpy.inf" if value == inf else "numpy.nan"))
        if exact.denominator == 1 and value < _LONGEST_FRACTION:
            return Text(f"{value:.1f}" if as_float else str(exact))
        if (multiple := exact / PI) in (1, 2, Fraction(1, 2)):
            pi = self._name("numpy.pi")
            return (
                Text(pi)
                if multiple == 1
                else Text(f"2 * {pi}" if multiple == 2 else f"{pi} / 2", PRODUCT)
            )
        if whole := next((n for n in range(2, 11) if isclose(value, log(n), rel_tol=1e-12)), None):
            return self._call("numpy.log", f"{whole}.0")
        if self._dtype.itemsize < 4 and (own := self._formula.literal(value, self._dtype)):
            return Text(own)
        kind = self._dtype.type if self._dtype.itemsize >= 4 else np.float32
        decimal = repr(float(str(kind(value))))
        simple = exact.limit_denominator(_LONGEST_FRACTION)  # Roots that cancel leave a rounding.
        fraction = f"{simple.numerator} / {simple.denominator}"
        is_shorter = abs(simple - exact) < exact * _ROUNDED_ROOT and len(fraction) < len(decimal)
        return Text(fraction, PRODUCT) if is_shorter else Text(decimal)

    def _of_size(self, form: str, total: Expr) -> Text:
        """A function of the number of elements in a mean, which ``total`` sums."""
        while total.op in ("reshape", "cast"):
            total = total.args[0]
        if total.op != "sum":
            raise Unprintable
        like = (x for x in walk(total) if x.shape == total.axes.shape and self._written(x))
        if (array := next(like, None)) is None:
            raise Unprintable
        axis, operand = self._axis(total).axis, self._print(array).within(ATOM)
        size = f"{operand}.size" if axis is None else f"{operand}.shape[{axis}]"
        function, _, _ = form.partition("(")
        if function.isidentifier():
            return self._call(f"numpy.{function}", size)
        return Text(form.format(size), ATOM if form == "{}" else PRODUCT)

    def _cast(self, operand: Text, dtype: np.dtype) -> Text:
        """To a narrow dtype by way of a value that has it, so that the source serves any."""
        leaves = (x for x in self._parts if self._written(x) and x.op == "leaf")
        like = next((x for x in leaves if x.atom.type.dtype == dtype and dtype.itemsize < 4), None)
        written = like and self._written(like)
        target = f"{written.within(ATOM)}.dtype" if written else self._name(f"numpy.{dtype.name}")
        return Text(f"{operand.within(ATOM)}.astype({target})")

    def _as_mean(self, expr: Expr) -> Text | None:
        if expr.op != "div" or expr.args[1].value not in self._formula.means:
            return None
        total = expr.args[0].args[0] if expr.args[0].op == "reshape" else expr.args[0]
        if total.op != "sum" or expr.args[1].value != prod(
            total.axes.shape[n] for n in total.axes.axes
        ):
            return None
        keeps_axes = total is expr.args[0] and self._needs_axes(expr, total.axes)
        return self._along("mean", total, keeps_axes)

    def _needs_axes(self, expr: Expr, axes: Axes) -> bool:
        """Whether a reduction's result must keep its axes. Leading ones do not show in a shape."""
        if len(expr.shape) == len(axes.shape):
            return True
        users = {expr}
        for part in self.spelt:
            users.update([part] if part.elementwise and not users.isdisjoint(part.args) else [])
        return any(len(user.shape) > len(expr.shape) for user in users)

    def _selected(self, node: ast.expr, array: Expr) -> Text:
        """The user's indexing expression, on another array."""
        operand = operands_of(node)[0]
        if not all(map(self._means_the_same, indices_of(node))):
            raise Unprintable
        self.selections.append(node)
        source, old = map(self._file.segment, (node, operand))
        start = source.index("(") if isinstance(node, ast.Call) else 0
        new = self._print(array).within(needed_within(node, operand))
        return Text(source[:start] + source[start:].replace(old, new, 1))

    def _triangle(self, mask: Expr, call: ast.Call, keeps: bool) -> Text:
        """The mask that a call of ``triu`` or ``tril`` applies, as that call on booleans."""
        like = (
            x for x in self._parts if x.shape == mask.shape and is_float(x) and self._written(x)
        )
        options = (*call.args[1:], *call.keywords)
        if (array := next(like, None)) is None or not all(map(self._means_the_same, options)):
            raise Unprintable
        self._uses[array] += 1
        ones = self._call("numpy.ones_like", self._print(array).source, "bool")
        source = self._file.one_line(call, {call.args[0]: ones.source})
        return Text(source) if keeps else Text(f"~{source}", UNARY)

    def _axis(self, expr: Expr) -> Reduction:
        """As the source has it for the same axes, or for the same ones of another array."""
        known, axes = self._formula.reductions, expr.axes
        alike = (each for other, each in known.items() if other.axes == axes.axes and each.axis)
        plain = Reduction(str(axes.axes if len(axes.axes) > 1 else axes.axes[0]))
        return known.get(axes) or next(alike, plain)

    def _along(self, op: str, expr: Expr, keeps_axes: bool) -> Text:
        axis, arguments = self._axis(expr).axis, [self._print(expr.args[0]).source]
        is_softmax = op.endswith("softmax")
        if axis is None and (is_softmax or op.startswith("cum")):
            axis = "-1" if len(expr.axes.axes) == 1 else "None"
        if axis is not None and not (is_softmax and axis == "-1"):
            arguments.append(f"axis={axis}")
        if axis is not None and op in REDUCING and keeps_axes:
            arguments.append("keepdims=True")
        return self._call(_CALLS[op], *arguments)

    def _reshape(self, expr: Expr) -> Text:
        reshaping, operand = expr.parameter(Reshaping), expr.args[0]
        before, after = reshaping
        drops_axes = operand.op in REDUCING and len(after) < len(before)
        if drops_axes and self._uses[operand] == 1 and self._written(operand) is None:
            return self._along(operand.op, operand, keeps_axes=False)
        text = self._print(operand)
        is_implicit = not self._formula.implicit.isdisjoint([reshaping, Reshaping(after, before)])
        whole = any(each.axis is None for each in self._formula.reductions.values())
        if is_implicit and (whole or not self._formula.reductions):
            return text
        longer, shorter = sorted(reshaping, key=len, reverse=True)
        ones = [axis for axis in range(-len(longer), 0) if longer[axis] == 1]
        if tuple(size for size in longer if size != 1) != shorter:
            raise Unprintable
        axes = str(ones[0] if len(ones) == 1 else tuple(ones))
        if longer is after and ones == [-1]:
            return Text(f"{text.within(ATOM)}[..., None]")
        return self._call(
            "numpy.expand_dims" if longer is after else "numpy.squeeze", text.source, axes
        )

    def _dot(self, expr: Expr) -> Text:
        (left, right), batch = expr.operation.params["dimension_numbers"]
        ranks = [len(atom.type.shape) for atom in expr.operation.inputs]
        if any(batch) or (tuple(left), tuple(right)) != ((ranks[0] - 1,), (0,)) or ranks[1] > 2:
            raise Unprintable
        a, b = map(self._print, expr.args)
        return Text(f"{a.within(PRODUCT)} @ {b.within(UNARY)}", PRODUCT)


def _power(base: Text, exponent: Text) -> Text:
    """With no spaces between simple operands, as formatters write it."""
    sides = base.within(ATOM), exponent.within(UNARY)
    is_tight = all(side.lstrip("-").replace(".", "").replace("_", "").isalnum() for side in sides)
    return Text(("**" if is_tight else " ** ").join(sides), POWER)


def _is_square(expr: Expr) -> bool:
    return (
        expr.op == "mul"
        and expr.args[0] is expr.args[1]
        or expr.op == "pow"
        and expr.args[1].value == 2
    )
