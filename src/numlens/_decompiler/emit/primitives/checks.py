"""``checkify.check``. One equation may carry many errors, each with a code and a message."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax

from numlens._decompiler.emit.primitives.registry import refusal, spells
from numlens._decompiler.emit.steps import Step
from numlens._decompiler.read import internals
from numlens._decompiler.simplify.builder import made_by
from numlens._decompiler.syntax import Code, as_array, attribute, binary, call, expression, unary
from numlens._ir import Atom, Operation

if TYPE_CHECKING:
    from numlens._decompiler.emit.module import Module


@spells("check")
def _check(module: Module, op: Operation, debug: bool = False, err_tree: Any = None) -> list[Step]:
    function = attribute(
        module.imported("jax.experimental", "checkify"), "debug_check" if debug else "check"
    )
    if err_tree is None:
        return [Step(None, call(function, _holds(_printed_failure(op)), "a check failed"))]
    steps = []
    errors = internals.checked_errors(err_tree, op.inputs)
    for error in errors:
        test = _holds(error.failed)
        if sum(other.failed is error.failed for other in errors) > 1:
            test = binary(test, "|", binary(as_array(error.which), "!=", error.code))
        args = _arrays(error.args)
        steps.append(
            Step(None, call(function, test, error.message, *args, **_arrays(error.kwargs)))
        )
    return steps


def _holds(failed: Atom) -> Code:
    negation = made_by(failed, "not")
    return expression(negation.inputs[0]) if negation else unary("~", failed)


def _arrays(tree: Any) -> Any:
    return jax.tree.map(as_array, tree)


def _printed_failure(op: Operation) -> Atom:
    """A printed check has its flags, then as many codes, then what the messages show."""
    if op.inputs[1].type.family != "int":
        raise refusal(
            op, "the text leaves out which errors it carries. Decompile the function itself."
        )
    return op.inputs[0]
