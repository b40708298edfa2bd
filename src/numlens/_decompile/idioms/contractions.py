"""``@``, ``outer``, factorisations and Fourier transforms."""

import re
from collections.abc import Iterator
from itertools import permutations

from numlens._decompile.idioms.operands import implicit
from numlens._decompile.simplify.contractions import subscripts
from numlens._decompile.syntax import Code, attribute, binary, call
from numlens._ir import Atom, Operation
from numlens._ir.rewrite import made_by
from numlens._jax import internals


def _facing(atom: Atom, letters: str, summed: str, place: int) -> object:
    """An operand with the summed axis at ``place``, if swapping its last two axes gets it there."""
    if len(letters) == 1 or letters[place] == summed:
        return atom
    return attribute(atom, "T" if len(letters) == 2 else "mT") if summed in letters[-2:] else None


def _product(op: Operation) -> Iterator[Code]:
    *terms, result = subscripts(op)
    options = {key: value for key, value in op.params.items() if key != "subscripts"}
    summed = [letter for letter in terms[0] if letter not in result]
    if len(summed) != 1:
        return
    pairs = list(zip(map(implicit, op.inputs), terms, strict=True))
    forms = [
        (_facing(*first, summed[0], -1), _facing(*second, summed[0], -2))
        for first, second in (pairs, pairs[::-1])
    ]
    for left, right in sorted(forms, key=lambda form: sum(type(part) is Code for part in form)):
        if left is not None and right is not None:
            yield (
                call("jnp.matmul", left, right, **options) if options else binary(left, "@", right)
            )


def _own_letters(op: Operation) -> Iterator[Code]:
    """The user's ``einsum`` and its derivatives have the same three terms, in some order."""
    written = next((name for name in internals.scope_names(op.equation) if "->" in name), "")
    terms, canonical = re.split(",|->", written.replace(" ", "")), subscripts(op)
    options = {key: value for key, value in op.params.items() if key != "subscripts"}
    for left, right, result in permutations(terms) if len(terms) == 3 else ():
        if list(map(len, (left, right, result))) == list(map(len, canonical)):
            pairs = set(zip(left + right + result, "".join(canonical), strict=True))
            if len(pairs) == len(set(left + right)) == len(set(canonical[0] + canonical[1])):
                yield call("jnp.einsum", f"{left},{right}->{result}", *op.inputs, **options)


def _outer(op: Operation) -> Iterator[Code]:
    if len(op.type.shape) == 2 and all(layouts := [made_by(atom, "reshape") for atom in op.inputs]):
        vectors = [layout.inputs[0] for layout in layouts if layout]
        if all(len(vector.type.shape) == 1 for vector in vectors):
            yield call("jnp.outer", *vectors)


def _cholesky(op: Operation) -> Iterator[Code]:
    """The public function also clears the upper triangle."""
    if factor := made_by(op.inputs[-1], "cholesky"):
        yield call("lax.linalg.cholesky", *factor.inputs, symmetrize_input=False)


def _fourier(op: Operation) -> Iterator[Code]:
    name, lengths = op.params["fft_type"].name.lower(), op.params["fft_lengths"]
    x = implicit(op.inputs[0])
    if len(lengths) == 1:
        yield call(f"jnp.fft.{name}", x)
        yield call(f"jnp.fft.{name}", x, n=lengths[0])
    elif len(lengths) == 2 or len(lengths) == len(x.type.shape):
        function = f"jnp.fft.{name}{'2' if len(lengths) == 2 else 'n'}"
        yield call(function, x)
        yield call(function, x, s=lengths)


PROPOSERS = (
    (("mul",), _outer),
    (("select_n",), _cholesky),
    (("einsum",), _product),
    (("einsum",), _own_letters),
    (("fft",), _fourier),
)
