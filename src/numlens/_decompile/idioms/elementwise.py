"""Operators and ``jnp`` functions for single elementwise operations.

These are most of a program, so the verdict is kept by signature: the types, and not the numbers.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import product

from numlens._decompile.idioms.confirm import Retracer
from numlens._decompile.idioms.operands import implicit, plain
from numlens._decompile.syntax import Code, as_array, attribute, binary, call, method, unary
from numlens._ir import Atom, Constant, Operation, Value, frozen

Form = Callable[[Operation, Sequence[object]], Code]

_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "pow": "**",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift_left": "<<",
    "shift_right_arithmetic": ">>",
    "shift_right_logical": ">>",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_NAMESAKES = """
    abs cbrt ceil conj cos cosh exp exp2 expm1 floor log log1p log2 nextafter sign sin sinh sqrt
    square tan tanh
"""
_FUNCTIONS = {name: f"jnp.{name}" for name in _NAMESAKES.split()} | {
    "acos": "jnp.arccos",
    "acosh": "jnp.arccosh",
    "asin": "jnp.arcsin",
    "asinh": "jnp.arcsinh",
    "atan": "jnp.arctan",
    "atan2": "jnp.arctan2",
    "atanh": "jnp.arctanh",
    "is_finite": "jnp.isfinite",
    "logistic": "jax.nn.sigmoid",
    "max": "jnp.maximum",
    "min": "jnp.minimum",
}
# These have no operator for some operands, but still read better with bare numbers.
_LAX = "clamp complex div igamma igammac polygamma pow rem shift_right_logical zeta"


def _operator(symbol: str) -> Form:
    return lambda op, operands: binary(operands[0], symbol, operands[1])


def _function(name: str) -> Form:
    return lambda op, operands: call(name, *operands)


def _where(op: Operation, operands: Sequence[object]) -> Code:
    return call("jnp.where", operands[0], *operands[:0:-1])


_FORMS: dict[str, list[Form]] = {name: [_operator(sign)] for name, sign in _OPERATORS.items()}
_FORMS |= {name: [_function(function)] for name, function in _FUNCTIONS.items()}
_FORMS |= {
    "convert_element_type": [lambda op, _: method(op.inputs[0], "astype", op.type.dtype)],
    "imag": [lambda op, _: attribute(op.inputs[0], "imag")],
    "integer_pow": [lambda op, operands: binary(as_array(operands[0]), "**", op.params["y"])],
    "neg": [lambda op, _: unary("-", op.inputs[0])],
    "not": [lambda op, _: unary("~", op.inputs[0])],
    "real": [lambda op, _: attribute(op.inputs[0], "real")],
    "select_n": [_where],
}
for _name in _LAX.split():
    _FORMS.setdefault(_name, []).append(_function(f"lax.{_name}"))

_PRODUCTS = ("_operator_mul", "_operator_rmul")
_Choice = tuple[Form, bool, bool]


class Elementwise:
    def __init__(self, retracer: Retracer) -> None:
        self._retracer = retracer
        self._verdicts: dict[Hashable, _Choice | None] = {}

    def spell(self, op: Operation) -> Code | None:
        forms = _FORMS.get(op.primitive)
        if forms is None:
            return None
        if op.primitive == "ne" and op.inputs[0] is op.inputs[1] and op.inputs[0].type.inexact:
            forms = [lambda op, _: call("jnp.isnan", op.inputs[0])]
        if op.primitive == "pow" and op.callee == "pow" and not op.inputs[1].type.inexact:
            return None  # Outside `jit`, `**` multiplies out an integer exponent that it can see.
        sources = [_source(op, atom) for atom in op.inputs]
        signature = (
            op.primitive,
            op.type.dtype_shape_weak,
            frozen(op.params) if op.params else None,
            len(set(op.inputs)),
            *[_signature(op, *pair) for pair in zip(op.inputs, sources, strict=True)],
        )
        if signature not in self._verdicts:
            choices = product(forms, (True, False), (True, False))
            confirmed = (
                c for c in choices if self._retracer.confirm(_code(op, sources, c), op.outputs)
            )
            self._verdicts[signature] = next(confirmed, None)
        choice = self._verdicts[signature]
        return choice and _code(op, sources, choice)


def _code(op: Operation, sources: list[Atom], choice: _Choice) -> Code:
    form, bare_numbers, implicitly = choice
    operands = sources if implicitly else op.inputs
    return form(op, [plain(atom) if bare_numbers else as_array(atom) for atom in operands])


def _signature(op: Operation, atom: Atom, source: Atom) -> Hashable:
    """JAX looks at the value of an exponent, and an integer may not fit a bare number."""
    if isinstance(atom, Constant) and atom.is_scalar:
        fits = atom.type.inexact or atom.type.family == "other" or abs(int(atom.data)) < 2**31
        return atom.type.dtype_shape_weak, frozen(atom) if op.primitive == "pow" else fits
    return atom.type.dtype_shape_weak, source.type.dtype_shape_weak


def _source(op: Operation, atom: Atom) -> Atom:
    """The operand as written. A conversion that the user spelt out stays in view.

    For a mask that is more than style: compiled as one, ``mask * x`` becomes a choice, and gives 0
    where ``0.0 * x`` is NaN.
    """
    source = implicit(atom)
    if source.type.dtype == atom.type.dtype or source.type.weak:
        return source
    same_place = isinstance(atom, Value) and atom.producer and atom.producer.origin is op.origin
    if op.primitive == "mul" and source.type.family == "bool":
        same_place = same_place and op.callee in _PRODUCTS and not op.backward
    return source if same_place else atom
