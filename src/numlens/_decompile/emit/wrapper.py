"""A second function that applies JAX's transformations to the main one, as in ``grad(f)(x)``."""

from collections.abc import Sequence
from typing import NamedTuple

from numlens._decompile.emit.docstring import docstring
from numlens._decompile.emit.module import Module
from numlens._decompile.emit.scope import indented
from numlens._decompile.emit.signature import MainSignature
from numlens._decompile.syntax import Code, call, expression, named, starred
from numlens._jax.transforms import Transform


class Wrapper(NamedTuple):
    """The name and the docstring's title of such a function, and what it applies."""

    name: str
    title: str
    transforms: Sequence[Transform]  # Outermost first.


def wrapper_lines(
    module: Module, wrapper: Wrapper, name: str, main: str, signature: MainSignature
) -> list[str]:
    """The function ``name``, which has the parameters of ``main``."""
    keywords = list(module.keywords)
    code = named(main)
    if keywords:  # Bound first, so that no transformation takes them for data.
        code = call("partial", code, **{key: named(key) for key in keywords})
    for transform in reversed(wrapper.transforms):
        if transform.name != "jit" or not signature.static_leaves:
            options = {key: expression(value) for key, value in transform.options.items()}
            code = call(f"jax.{transform.name}", code, **options)
    arguments = [named(parameter) for parameter in signature.positional]
    arguments += [starred(named(signature.variadic))] if signature.variadic else []
    arguments += [Code(("**", *named(signature.rest).parts))] if signature.rest else []
    code = call(code, *arguments, **{key: named(key) for key in signature.keyword})
    body = [*docstring(wrapper.title, MainSignature(), ()), f"return {module.text(code)}"]
    return [f"def {name}({signature.text(keywords)}):", *indented(body)]
