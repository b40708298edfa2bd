"""How a spelling is declared.

A spelling is called as ``spelling(module, op, **op.params)``. It gives the code for the operation's
results, a ``Step`` if they come in another shape, or a list of steps. A parameter that it does not
take makes the operation unsupported, so what a new JAX adds is never dropped in silence.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.steps import Step
from numlens._decompile.syntax import Code, call, parameters_of, resolve
from numlens._errors import Unsupported
from numlens._ir import Operation

Spelt = Code | Step | list[Step]
Spelling = Callable[..., Spelt]
_S = TypeVar("_S", bound=Spelling)

SPELLINGS: dict[str, Spelling] = {}


def spells(*primitives: str) -> Callable[[_S], _S]:
    def register(spelling: _S) -> _S:
        SPELLINGS.update(dict.fromkeys(primitives, spelling))
        return spelling

    return register


def refusal(op: Operation, reason: str) -> Unsupported:
    """The error for an operation that cannot be written. ``reason`` ends with what to do."""
    place = op.origin.own if op.origin else None
    where = f" at {place}" if place else ""
    path, line = (place.path, place.line) if place else (None, None)
    return Unsupported(f"cannot write `{op.primitive}`{where}: {reason}", op.primitive, path, line)


def unknown_parameter(op: Operation, name: str) -> Unsupported:
    if name == "threefry_partitionable":
        return refusal(op, f"the function itself changes jax_{name}. Set that outside it.")
    return refusal(op, f"numlens does not know its parameter `{name}`. Upgrade numlens.")


def call_with(op: Operation, function: str, /, *args: object, **params: object) -> Code:
    """A call of one of JAX's functions, without the keywords that are at their defaults."""
    if resolve(function) is None:
        raise refusal(op, f"the installed JAX has no {function}. Upgrade JAX.")
    parameters = parameters_of(function)
    if unknown := sorted(params.keys() - parameters.keys()):
        raise unknown_parameter(op, unknown[0])
    given = {
        name: params[name]
        for name, parameter in parameters.items()
        if name in params and not _is_default(params[name], parameter.default)
    }
    return call(function, *args, **given)


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and bool(value == default)


def forwarding(function: str, *positional: str, gathered: bool = False, **renamed: str) -> Spelling:
    """The spelling that passes operands, then the ``positional`` parameters, then the rest by name.

    With ``gathered``, the operands go in as one list.
    """

    def spelling(module: Module, op: Operation, /, **params: object) -> Code:
        operands = [op.inputs] if gathered else op.inputs
        args = [params.pop(name, None) for name in positional]
        keywords = {renamed.get(name, name): value for name, value in params.items()}
        return call_with(op, function, *operands, *args, **keywords)

    return spelling
