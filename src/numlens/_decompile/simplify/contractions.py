"""One form for contractions: ``einsum``, with the transposes around it folded in."""

from string import ascii_lowercase

import jax

from numlens._decompile.simplify.builder import Builder
from numlens._decompile.simplify.layout import reshaped
from numlens._ir import Atom, Operation, Type, Value
from numlens._ir.rewrite import made_by

_LETTERS = ascii_lowercase[8:] + ascii_lowercase[:8]


def subscripts(op: Operation) -> tuple[str, str, str]:
    """The letters of an ``einsum``'s two operands and of its result."""
    left, right, result = op.params["subscripts"].replace("->", ",").split(",")
    return left, right, result


def _einsum(
    builder: Builder,
    terms: list[tuple[Atom, str]],
    result: str,
    type_: Type,
    params: dict[str, object],
) -> Atom:
    """Add a contraction, with its operands in the result's order and its letters in their own."""
    for place, (atom, letters) in enumerate(terms):
        inner = made_by(atom, "transpose")
        if inner and isinstance(atom, Value) and not atom.name:
            order = inner.params["permutation"]
            terms[place] = (
                inner.inputs[0],
                "".join(letters[order.index(n)] for n in range(len(order))),
            )
    (_, left), (_, right) = terms
    free = [letter for letter in result if (letter in left) != (letter in right)]
    if free and free[0] in right:
        terms.reverse()
    text = f"{terms[0][1]},{terms[1][1]}->{result}"
    renamed = dict(zip(dict.fromkeys(filter(str.isalpha, text)), _LETTERS, strict=False))
    params = params | {"subscripts": "".join(renamed.get(letter, letter) for letter in text)}
    return builder.add("einsum", [atom for atom, _ in terms], type_, **params)


def _dot_general(builder: Builder, op: Operation) -> Atom | None:
    lhs, rhs = op.inputs
    params = dict(op.params)
    contracting, batch = params.pop("dimension_numbers")
    ranks = len(lhs.type.shape), len(rhs.type.shape)
    precisions = set(params["precision"]) if isinstance(params.get("precision"), tuple) else set()
    if (
        lhs.type.dtype != rhs.type.dtype
        or lhs.type.family == "bool"
        or sum(ranks) > len(_LETTERS)
        or params.keys() - {"precision", "preferred_element_type"}
        or ("precision" in params and len(precisions) != 1)
        or op.type.weak != (lhs.type.weak and rhs.type.weak)
    ):
        return None
    if precisions:
        precision: jax.lax.Precision = precisions.pop()
        params["precision"] = precision.name.lower()
    if op.type.dtype == lhs.type.dtype:
        params.pop("preferred_element_type", None)
    if (
        not (contracting[0] or batch[0] or params)
        and op.type.family == "float"
        and ranks[0] * ranks[1] <= 1
    ):
        return _outer(builder, op)
    left, right = list(_LETTERS[: ranks[0]]), list(_LETTERS[ranks[0] : sum(ranks)])
    for first, second in (*zip(*contracting, strict=True), *zip(*batch, strict=True)):
        right[second] = left[first]
    result = [left[axis] for axis in batch[0]]
    result += [letter for letter in left + right if (letter in left) != (letter in right)]
    terms = [(lhs, "".join(left)), (rhs, "".join(right))]
    return _einsum(builder, terms, "".join(result), op.type, params)


def _outer(builder: Builder, op: Operation) -> Atom:
    """A contraction of nothing, of two vectors or with a scalar, is a plain product."""
    lhs, rhs = op.inputs
    if lhs.type.shape and rhs.type.shape:
        lhs = reshaped(builder, lhs, (*lhs.type.shape, 1))
        rhs = reshaped(builder, rhs, (1, *rhs.type.shape))
    return builder.add("mul", [lhs, rhs], op.type)


def _transposed_result(builder: Builder, op: Operation) -> Atom | None:
    """Only where one expression made both, so that nothing else needs the untransposed result."""
    inner = made_by(op.inputs[0], "einsum")
    if not inner or inner.backward != op.backward:
        return None
    printed_next = op.printed and inner is builder.operations[-1]
    if inner.origin is not op.origin and not printed_next:
        return None
    left, right, result = subscripts(inner)
    terms = list(zip(inner.inputs, (left, right), strict=True))
    order = "".join(result[axis] for axis in op.params["permutation"])
    return _einsum(builder, terms, order, op.type, inner.params)


RULES = ((("dot_general",), _dot_general), (("transpose",), _transposed_result))
