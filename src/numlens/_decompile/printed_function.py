"""A printed jaxpr as a JAX function whose operations keep their places in the text.

Whatever is traced from that function, such as its gradient, then points into the text too.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import jax

from numlens._decompile.execute import Operand, Runner
from numlens._ir import Call, Graph, Operation
from numlens._jax.trace.custom_derivatives import CUSTOM_CALLS
from numlens._jax.trace.origins import made_at


def printed_function(graph: Graph) -> Callable[..., list[Operand]]:
    """A function from arrays of exactly the graph's input types to its outputs."""
    return _PrintedRunner().function(graph)


class _PrintedRunner(Runner):
    def operation(self, operation: Operation, args: list[Operand]) -> Sequence[Operand]:
        with made_at(operation.origin.own) if operation.origin else nullcontext():
            return super().operation(operation, args)

    def call(self, call: Call, args: list[Operand]) -> Sequence[Operand]:
        """Run the user's own functions operation by operation. JAX's are called by name."""
        body, primitive = call.body, call.operation.primitive
        if body.library or primitive == "custom_linear_solve":
            return super().call(call, args)
        function = self.function(body)
        function.__name__ = function.__qualname__ = body.name or "inner"
        if primitive == "jit":
            return list(jax.jit(function)(*args))
        if primitive in CUSTOM_CALLS and any(atom.type.inexact for atom in body.outputs):
            return self._with_rule_of_spelling(call, function)(*args)
        return function(*args)

    def _with_rule_of_spelling(
        self, call: Call, function: Callable[..., list[Operand]]
    ) -> Callable[..., list[Operand]]:
        """``function``, differentiated as the call's decompiled source is, which mostly raises."""

        def spelt(*args: Operand) -> list[Operand]:
            return list(Runner().call(call, list(args)))

        custom = jax.custom_jvp(function)
        custom.defjvp(lambda primals, tangents: jax.jvp(spelt, primals, tangents))
        return custom
