"""A second function that applies JAX's transformations to the main one, as in ``grad(f)(x)``."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numlens._decompiler.emit.docstring import docstring
from numlens._decompiler.emit.module import Module
from numlens._decompiler.emit.scope import indented
from numlens._decompiler.emit.signature import Signature
from numlens._decompiler.syntax import Code, call, expression, named


class Wrapper(NamedTuple):
    name: str
    title: str
    transforms: Sequence[tuple[str, dict[str, Any]]]  # Functions of `jax`, outermost first.


def wrapper_lines(
    module: Module, wrapper: Wrapper, name: str, main: str, signature: Signature
) -> list[str]:
    """The function ``name``, which has the parameters of ``main``."""
    keywords = list(module.keywords)
    code = named(main)
    if keywords:  # Bound first, so that no transformation takes them for data.
        code = call("partial", code, **{key: named(key) for key in keywords})
    for transform, options in reversed(wrapper.transforms):
        if transform != "jit" or not signature.fixed:
            code = call(f"jax.{transform}", code, **{k: expression(v) for k, v in options.items()})
    arguments = [named(parameter) for parameter in signature.positional]
    arguments += [Code(("**", *named(signature.rest).parts))] if signature.rest else []
    code = call(code, *arguments, **{key: named(key) for key in signature.keyword})
    body = [*docstring(wrapper.title, Signature(), ()), f"return {module.text(code)}"]
    return [f"def {name}({signature.text(keywords)}):", *indented(body)]
