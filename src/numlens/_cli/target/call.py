"""A TARGET and its ARGs, put together as a call that can be traced."""

import inspect
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from numlens._cli.target.functions import find, running
from numlens._cli.target.values import ArgumentReader, split_keyword
from numlens._errors import NumlensError
from numlens._jax.invocation import Function, Invocation


def find_function(target: str) -> Function:
    function = find(target)
    if not callable(function):
        raise NumlensError(f"{target} is a {type(function).__name__}, not a function.")
    return function


def read_arguments(
    function: Function | None,
    words: Sequence[str],
    maker: str | None,
    static: Sequence[int | str],
    values: ArgumentReader,
) -> tuple[tuple[object, ...], dict[str, object]]:
    """The arguments that the words give, and those that ``maker`` (--args-from) returns."""
    args, kwargs = list(_made_by(maker)) if maker else [], {}
    names = _parameters(function)
    for word in words:
        name, text = split_keyword(word)
        if name in kwargs:
            raise NumlensError(f"the argument {name} is given twice.")
        if name is not None:
            place = names.index(name) if name in names else None
            kwargs[name] = values.read(text, name in static or place in static)
        elif maker:
            raise NumlensError("give the arguments as ARGs or with --args-from, not both ways.")
        else:
            name = names[len(args)] if len(args) < len(names) else None
            args.append(values.read(text, name in static or len(args) in static))
    return tuple(args), kwargs


def make_call(
    primal: Function,
    title: str,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    argnums: Sequence[int | str] | None,
    static: Sequence[int | str],
) -> Invocation:
    """Check that the arguments suit the function, and differentiate it if ``argnums`` is given."""
    names = _parameters(primal)
    args, kwargs = _bind(primal, title, args, kwargs)
    keywords = tuple(name for name in static if isinstance(name, str) and name in kwargs)
    others = [each for each in static if each not in keywords]
    fixed = tuple(_position(each, names, args, "--static") for each in others)
    if argnums is None:
        return Invocation(primal, args, kwargs, fixed, keywords)
    places = tuple(dict.fromkeys(_position(each, names, args, "--argnums") for each in argnums))
    for place in places:
        name = names[place] if place < len(names) else f"argument {place}"
        _check_differentiable(args[place], name, place in fixed)
    chosen = places[0] if len(places) == 1 else places
    return Invocation(jax.grad(primal, chosen), args, kwargs, fixed, keywords)


def _made_by(maker: str) -> tuple[object, ...]:
    made = find(maker)
    if callable(made):
        with running(f"get the arguments from {maker}"):
            made = made()
    if made is None:
        raise NumlensError(f"{maker} returns nothing. Make it return a tuple of the arguments.")
    given = made if type(made) is tuple or type(made) is list else (made,)
    return tuple(jax.tree.map(_on_device, argument) for argument in given)


def _on_device(leaf: object) -> object:
    return (
        jnp.asarray(leaf) if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc" else leaf
    )


def _signature(function: Function | None) -> inspect.Signature | None:
    try:
        return inspect.signature(function) if function is not None else None
    except (TypeError, ValueError):
        return None


def _parameters(function: Function | None) -> list[str]:
    """The names of the parameters that can be given by position."""
    signature = _signature(function)
    found = signature.parameters.values() if signature else ()
    return [p.name for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _bind(
    function: Function, title: str, args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[Sequence[object], Mapping[str, object]]:
    """Pass by position all that can be, as ``jax.grad`` differentiates nothing else."""
    signature = _signature(function)
    if signature is None:
        return args, kwargs
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        raise NumlensError(
            f"cannot call {title} with these arguments: {error}. "
            f"It takes {inspect.Signature(bare)}."
        ) from None
    return bound.args, bound.kwargs


def _position(which: int | str, names: list[str], args: Sequence[object], flag: str) -> int:
    place = names.index(which) if isinstance(which, str) and which in names else which
    if not isinstance(place, int) or not -len(args) <= place < len(args):
        known = ", ".join(
            f"{n} ({names[n]})" if n < len(names) else str(n) for n in range(len(args))
        )
        raise NumlensError(f"{flag} has {which}, but the arguments are: {known or 'none'}.")
    return place % len(args)


def _check_differentiable(argument: object, name: str, static: bool) -> None:
    refusal = f"cannot differentiate with respect to {name}"
    if static:
        raise NumlensError(f"{refusal}, which is static. Choose another with --argnums.")
    for leaf in jax.tree.leaves(argument):
        dtype = getattr(leaf, "dtype", None)
        if not isinstance(leaf, (float, complex)) and (
            dtype is None or not jnp.issubdtype(dtype, jnp.inexact)
        ):
            raise NumlensError(
                f"{refusal}, which holds {type(leaf).__name__ if dtype is None else dtype}. "
                "Write its numbers as floats (3.0, not 3), or choose another with --argnums."
            )
