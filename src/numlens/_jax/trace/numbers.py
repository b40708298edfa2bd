"""Choosing which Python numbers to trace where Equinox is involved.

JAX traces every number. Equinox's filters leave a Python number alone, but take a traced one for a
weight: they differentiate and update it. So a number is traced only if that changes nothing.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import jax
import numpy as np
from numpy.typing import ArrayLike

from numlens._errors import NumlensError
from numlens._ir import Atom, Constant, Graph, subgraphs
from numlens._ir.rewrite import prune
from numlens._jax import internals
from numlens._jax.invocation import Function
from numlens._jax.pytrees import is_equinox_module, is_python_number
from numlens._jax.trace.arguments import TracedArgument
from numlens._jax.trace.traced import Traced
from numlens._jax.transforms import is_filtered

_TOLERANCE = 1e-4  # Python computes in double precision what JAX computes in single.
_FLAGS, _INTEGERS, _ALL = (bool,), (bool, int), (bool, int, float, complex)
# The types of number to fix, in Equinox modules and elsewhere, in the order in which to try them.
_CHOICES: tuple[tuple[tuple[type, ...], tuple[type, ...]], ...] = (
    ((), ()),
    (_FLAGS, ()),
    (_INTEGERS, ()),
    (_ALL, ()),
    (_ALL, _FLAGS),
    (_ALL, _INTEGERS),
    (_ALL, _ALL),
)


def trace_most_numbers(
    function: Function,
    arguments: Sequence[TracedArgument],
    trace: Callable[[Sequence[TracedArgument]], Traced],
) -> Traced:
    """``trace`` the arguments with as few of their Python numbers fixed as Equinox allows."""
    filtered = is_filtered(function)
    choices: dict[Hashable, list[TracedArgument]] = {}
    for inside, outside in _CHOICES:
        choice = [_fixing(argument, inside, outside if filtered else ()) for argument in arguments]
        choices.setdefault(tuple(argument.traced for argument in choice), choice)
    *freer, strictest = choices.values()
    reference = trace(strictest)
    for choice in freer:
        with suppress(NumlensError):
            if _ArrayWork(traced := trace(choice)).matches(_ArrayWork(reference)):
                return traced
    return reference


def numbers_in_modules(tree: object) -> Iterator[bool]:
    """For each leaf, whether it is a Python number within an Equinox module."""
    for part in jax.tree.leaves(tree, is_leaf=is_equinox_module):
        inside = is_equinox_module(part)
        yield from (inside and is_python_number(leaf) for leaf in jax.tree.leaves(part))


def _fixing(
    argument: TracedArgument, inside: tuple[type, ...], outside: tuple[type, ...]
) -> TracedArgument:
    leaves = jax.tree.leaves(argument.value)
    found = zip(leaves, numbers_in_modules(argument.value), argument.traced, strict=True)
    traced = (
        on and not (is_python_number(leaf) and isinstance(leaf, inside if within else outside))
        for leaf, within, on in found
    )
    return replace(argument, traced=tuple(traced))


class _ArrayWork:
    """What a trace does with arrays, once the arithmetic on plain numbers has been carried out."""

    def __init__(self, traced: Traced) -> None:
        self._results = traced.result, traced.outputs
        self._types = Counter[Hashable]()  # Of the values computed from arrays.
        self._numbers: list[complex] = []  # That are combined with arrays, or returned.
        pairs = zip(traced.graph.inputs, traced.leaves(), strict=True)
        self._add(traced.graph, {value: leaf for value, leaf in pairs if is_python_number(leaf)})

    def matches(self, reference: "_ArrayWork") -> bool:
        """Whether it is the same work, on the same numbers, as in a trace with more fixed ones."""
        return (self._results, self._types) == (reference._results, reference._types) and all(
            np.isclose(number, self._numbers, _TOLERANCE, 0, equal_nan=True).any()
            for number in set(reference._numbers)
        )

    def _add(self, graph: Graph, known: dict[Atom, ArrayLike]) -> None:
        def numbers(atoms: Sequence[Atom]) -> list[ArrayLike | None]:
            return [a.data if type(a) is Constant and a.is_scalar else known.get(a) for a in atoms]

        def use(atoms: Sequence[Atom]) -> None:
            self._numbers += [np.asarray(x).item() for x in numbers(atoms) if x is not None]

        for op in prune(graph.operations, graph.outputs):
            operands = numbers(op.inputs)
            bodies = [body for body in subgraphs(op) if not body.library]
            scalar = all(not x.type.shape and x.type.family != "key" for x in op.outputs)
            is_known = all(x is not None for x in operands)
            if op.equation and scalar and is_known and not (bodies or op.effectful):
                with jax.core.eval_context():
                    results = internals.bind(op.equation, *map(_typed, operands, op.inputs))
                known.update(zip(op.outputs, results, strict=True))
                continue
            use(op.inputs)
            for body in bodies:  # A call's, a scan's and a choice's inputs are its last operands.
                pairs = zip(reversed(body.inputs), reversed(operands), strict=False)
                self._add(body, {v: x for v, x in pairs if x is not None and not v.type.shape})
            if op.outputs and not bodies and op.primitive != "convert_element_type":
                self._types[op.type.dtype_shape] += 1
        use(graph.outputs)


def _typed(number: ArrayLike | None, atom: Atom) -> np.ndarray:
    return np.asarray(number, atom.type.dtype)
