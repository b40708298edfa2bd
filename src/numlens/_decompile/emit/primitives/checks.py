"""``checkify.check``. One equation may carry many errors, each with a code and a message."""

import jax
from jax.tree_util import PyTreeDef

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.registry import refusal, spells
from numlens._decompile.emit.steps import Step
from numlens._decompile.syntax import Code, as_array, attribute, binary, call, expression, unary
from numlens._ir import Atom, Operation
from numlens._ir.rewrite import made_by
from numlens._jax import internals


@spells("check")
def _check(
    module: Module, op: Operation, debug: bool = False, err_tree: PyTreeDef | None = None
) -> list[Step]:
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
        args, kwargs = jax.tree.map(as_array, (error.args, error.kwargs))
        steps.append(Step(None, call(function, test, error.message, *args, **kwargs)))
    return steps


def _holds(failed: Atom) -> Code:
    negation = made_by(failed, "not")
    return expression(negation.inputs[0]) if negation else unary("~", failed)


def _printed_failure(op: Operation) -> Atom:
    """A printed check has its flags, then as many codes, then what the messages show."""
    if op.inputs[1].type.family != "int":
        raise refusal(
            op, "the text leaves out which errors it carries. Decompile the function itself."
        )
    return op.inputs[0]
