"""The types of inputs that have none printed, as in the jaxprs of JAX 0.2 and earlier.

Most primitives give their operands and results one dtype. So the variables fall into groups of one
dtype each, and a literal or a conversion anywhere in a group shows which. An input is a scalar,
unless what is computed from it element by element must have some shape.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from numlens._jax.dtypes import dtype_named
from numlens._jax.printed import inference
from numlens._jax.printed.elided_constants import Nesting
from numlens._jax.printed.equations import is_name
from numlens._jax.printed.extract import Malformed
from numlens._jax.printed.retired import STATED_SHAPES
from numlens._jax.printed.tree import Equation, Lambda, Word
from numlens._jax.printed.types import number
from numlens._jax.printed.values import ParameterReader

_Variable = tuple[Lambda, str]

_DEFAULT = "float32"
# A float prints as 2.0, but a person may write 2, so the later kinds overrule the earlier.
_LITERAL_DTYPES = {bool: "bool", int: "int32", float: "float32", complex: "complex64"}
_ALSO_FOR_INTEGERS = frozenset(
    """abs add add_any and clamp copy cummax cummin cumprod cumsum div integer_pow max min mul name
    neg not or rem rev select_n shift_left shift_right_arithmetic shift_right_logical sign square
    stop_gradient sub xor""".split()  # noqa: SIM905
)
_KEEPS_DTYPE = inference.ELEMENTWISE | frozenset(
    """broadcast broadcast_in_dim concatenate dot dot_general pad psum reduce_max reduce_min
    reduce_prod reduce_sum reshape select slice squeeze transpose""".split()  # noqa: SIM905
)
_KEEPS_SHAPE = inference.ELEMENTWISE | inference.COMPARISONS | {"convert_element_type", "select"}


class UntypedInputs:
    """What ``main``, and the jaxprs within it, show of their variables' types."""

    def __init__(self, main: Lambda, nesting: Nesting, reader: ParameterReader) -> None:
        self._nesting, self._reader = nesting, reader
        self._added: set[Lambda] = set()
        self._same: defaultdict[_Variable, set[_Variable]] = defaultdict(set)
        self._literals: defaultdict[_Variable, set[type]] = defaultdict(set)
        self._stated: dict[_Variable, str] = {}
        self._shapes: dict[_Variable, tuple[object, ...]] = {}
        self._add(main)

    def _add(self, jaxpr: Lambda) -> None:
        if jaxpr in self._added:
            return
        self._added.add(jaxpr)
        results = [word for equation in jaxpr.equations for word in equation.results]
        for word in (*jaxpr.constants, *jaxpr.inputs, *results):
            self._state(jaxpr, [word], word.type.partition("[")[0])
        for equation in reversed(jaxpr.equations):
            self._add_equation(jaxpr, equation)

    def type_text(self, jaxpr: Lambda, word: Word) -> str:
        """A variable's type, as it would print. Where nothing shows one, it is float32[]."""
        shape = self._shapes.get((jaxpr, word.text), ())
        return f"{self._dtype((jaxpr, word.text))}[{','.join(map(str, shape))}]"

    def _dtype(self, variable: _Variable) -> str:
        group, pending = {variable}, [variable]
        while pending:
            found = self._same[pending.pop()] - group
            group |= found
            pending += found
        if stated := sorted(self._stated[each] for each in group if each in self._stated):
            return stated[0]
        kinds = {kind for each in group for kind in self._literals[each]}
        return [_DEFAULT, *(name for kind, name in _LITERAL_DTYPES.items() if kind in kinds)][-1]

    def _add_equation(self, jaxpr: Lambda, equation: Equation) -> None:
        primitive = equation.primitive
        operands = [(jaxpr, word) for word in equation.operands]
        results = [(jaxpr, word) for word in equation.results]
        params = {
            each.key: self._reader.read(each.key, each.text)
            for each in equation.parameters
            if each.place not in self._nesting.held
        }
        if primitive in ("select", "select_n"):
            self._join([*operands[1:], *results])
        elif primitive in inference.COMPARISONS:
            self._join(operands)
            self._state(jaxpr, equation.results, "bool")
        elif primitive in _KEEPS_DTYPE:
            # Only the base of a power has the dtype of the result.
            self._join([*operands[: 1 if primitive == "pow" else None], *results])
        elif primitive == "cond":
            is_switch = any(each.key == "branches" for each in equation.parameters)
            self._state(jaxpr, equation.operands[:1], "int32" if is_switch else "bool")
        if primitive in inference.ELEMENTWISE - _ALSO_FOR_INTEGERS:
            for word in equation.results:
                self._literals[jaxpr, word.text].add(float)
        for parameter in equation.parameters:
            if parameter.key in ("new_dtype", "dtype"):
                self._state(jaxpr, equation.results, parameter.text)
            elif parameter.key == "old_dtype":
                self._state(jaxpr, equation.operands, parameter.text)
        for word, shape in self._needed_shapes(jaxpr, equation, params):
            self._shapes.setdefault((jaxpr, word.text), shape)
        for parameter in equation.parameters:
            for inner in filter(None, self._nesting.held.get(parameter.place, ())):
                self._add(inner)
                self._add_call(jaxpr, equation, params, parameter.key, inner)

    def _add_call(
        self, jaxpr: Lambda, equation: Equation, params: dict[str, object], key: str, inner: Lambda
    ) -> None:
        """An inner jaxpr's inputs and outputs are the equation's operands and results."""
        passed = inference.passed(equation.primitive, key, params, equation.operands, inner)
        for (word, axis), own in zip(passed, inner.inputs, strict=False):
            self._join([(jaxpr, word), (inner, own)])
            shape = list(self._shapes.get((inner, own.text), ()))
            if axis is not None:
                shape.insert(axis, params.get("length", params.get("axis_size")))
            if shape:
                self._shapes.setdefault((jaxpr, word.text), tuple(shape))
        if key != "cond_jaxpr" and passed:
            for word, own in zip(equation.results, inner.outputs, strict=False):
                self._join([(jaxpr, word), (inner, own)])
        if key == "body_jaxpr":
            for pair in zip(inner.inputs[::-1], inner.outputs[::-1], strict=False):
                self._join([(inner, word) for word in pair])

    def _needed_shapes(
        self, jaxpr: Lambda, equation: Equation, params: dict[str, object]
    ) -> Iterator[tuple[Word, tuple[object, ...]]]:
        for key, place in STATED_SHAPES.items():
            if isinstance(shape := params.get(key), tuple):
                yield from ((word, shape) for word in equation.operands[place : place + 1])
        if equation.primitive in _KEEPS_SHAPE and equation.results:
            needed = self._shapes.get((jaxpr, equation.results[0].text))
            yield from ((word, needed) for word in equation.operands if needed)

    def _join(self, words: Sequence[tuple[Lambda, Word]]) -> None:
        """Note that these variables and literals have one dtype."""
        variables = [(jaxpr, word.text) for jaxpr, word in words if _is_variable(word)]
        for other in variables[1:]:
            self._same[variables[0]].add(other)
            self._same[other].add(variables[0])
        for _, word in words:
            if variables and not is_name(word) and (kind := _kind_of_literal(word)):
                self._literals[variables[0]].add(kind)

    def _state(self, jaxpr: Lambda, words: Iterable[Word], dtype: str) -> None:
        if dtype_named(dtype) is not None:
            self._stated.update({(jaxpr, x.text): dtype for x in words if _is_variable(x)})


def _is_variable(word: Word) -> bool:
    """Each ``_`` is another value."""
    return is_name(word) and word.text != "_"


def _kind_of_literal(word: Word) -> type | None:
    try:
        return type(number(word.text))
    except Malformed:  # The builder reports it, with its place.
        return None
