"""The dtypes of inputs that have no printed type, as in the jaxprs of JAX 0.2 and earlier.

Most primitives give their operands and results one dtype. So the variables fall into groups of one
dtype each, and a literal or a conversion anywhere in a group shows which.
"""

from collections import defaultdict
from collections.abc import Iterable

from numlens._jax.dtypes import dtype_named
from numlens._jax.printed import inference
from numlens._jax.printed.elided_constants import Nesting
from numlens._jax.printed.equations import is_name
from numlens._jax.printed.extract import Malformed
from numlens._jax.printed.tree import Equation, Lambda, Word
from numlens._jax.printed.types import number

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
    """broadcast_in_dim dot_general reduce_max reduce_min reduce_prod reduce_sum reshape select
    squeeze transpose""".split()  # noqa: SIM905
)


class DtypeGroups:
    """The groups of ``main`` and of the jaxprs that it calls."""

    def __init__(self, main: Lambda, nesting: Nesting) -> None:
        self._nesting = nesting
        self._added: set[Lambda] = set()
        self._same: defaultdict[_Variable, set[_Variable]] = defaultdict(set)
        self._literals: defaultdict[_Variable, set[type]] = defaultdict(set)
        self._stated: dict[_Variable, str] = {}
        self._add(main)

    def _add(self, jaxpr: Lambda) -> None:
        if jaxpr in self._added:
            return
        self._added.add(jaxpr)
        results = [word for equation in jaxpr.equations for word in equation.results]
        for word in (*jaxpr.constants, *jaxpr.inputs, *results):
            self._state(jaxpr, [word], word.type.partition("[")[0])
        for equation in jaxpr.equations:
            self._add_equation(jaxpr, equation)

    def dtype(self, jaxpr: Lambda, word: Word) -> str:
        """The name of a variable's dtype. Where nothing shows one, it is float32."""
        variable = jaxpr, word.text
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
        if primitive in ("select", "select_n"):
            self._join([*operands[1:], *results])
        elif primitive in inference.COMPARISONS:
            self._join(operands)
        elif primitive in _KEEPS_DTYPE:
            # Only the base of a power has the dtype of the result.
            self._join([*operands[: 1 if primitive == "pow" else None], *results])
        if primitive in inference.ELEMENTWISE - _ALSO_FOR_INTEGERS:
            for word in equation.results:
                self._literals[jaxpr, word.text].add(float)
        for parameter in equation.parameters:
            if parameter.key in ("new_dtype", "dtype"):
                self._state(jaxpr, equation.results, parameter.text)
            elif parameter.key == "old_dtype":
                self._state(jaxpr, equation.operands, parameter.text)
            elif primitive in inference.DIRECT_CALLS:
                for inner in filter(None, self._nesting.held.get(parameter.place, ())):
                    self._add(inner)
                    for outer, own in ((operands, inner.inputs), (results, inner.outputs)):
                        for first, second in zip(outer, own, strict=False):
                            self._join([first, (inner, second)])

    def _join(self, words: list[tuple[Lambda, Word]]) -> None:
        """Note that these variables and literals have one dtype."""
        variables = [(jaxpr, word.text) for jaxpr, word in words if is_name(word)]
        for other in variables[1:]:
            self._same[variables[0]].add(other)
            self._same[other].add(variables[0])
        for _, word in words:
            if variables and not is_name(word) and (kind := _kind_of_literal(word)):
                self._literals[variables[0]].add(kind)

    def _state(self, jaxpr: Lambda, words: Iterable[Word], dtype: str) -> None:
        if dtype_named(dtype) is not None:
            self._stated.update({(jaxpr, word.text): dtype for word in words})


def _kind_of_literal(word: Word) -> type | None:
    try:
        return None if word.text == "*" else type(number(word.text))
    except Malformed:  # The builder reports it, with its place.
        return None
