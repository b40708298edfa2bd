"""Giving the functions that this process has loaded their code from a changed file."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FunctionType

import jax

from numlens._errors import NumlensError
from numlens._stabilize.patch.files import SourceFile

# JAX remembers the trace of a function. This is part of the key under which it does.
_VERSION = jax.make_user_context()


@contextmanager
def running(changes: Iterable[tuple[SourceFile, SourceFile]]) -> Iterator[None]:
    """A block in which each function from the first file of a pair has its code from the second.

    Raises ``NumlensError`` if a function that exists already would need other outer variables.
    """
    functions = [each for each in gc.get_objects() if type(each) is FunctionType]
    with ExitStack() as stack:
        for old, new in changes:
            pairs = list(_paired(_functions_in(old), _functions_in(new)))
            for function in functions:
                if function.__code__.co_filename == old.path:
                    _replace(function, pairs, new, stack)
        stack.enter_context(_VERSION(object()))
        yield


def _replace(
    function: FunctionType,
    pairs: list[tuple[CodeType, CodeType]],
    file: SourceFile,
    stack: ExitStack,
) -> None:
    code = function.__code__
    alike = [pair for pair in pairs if _place(pair[0]) == _place(code)]
    # Several lambdas may begin on one line.
    found = next((new for old, new in alike if len(alike) == 1 or old == code), None)
    if found is None:
        return
    if found.co_freevars != code.co_freevars:
        raise NumlensError(f"the change alters which outer variables {code.co_name} uses.")
    stack.callback(setattr, function, "__code__", code)
    function.__code__ = found
    for name, module in (("jax", jax), ("jnp", jax.numpy)):  # A patch may have added their import.
        if name not in function.__globals__:
            function.__globals__[name] = module
            stack.callback(function.__globals__.pop, name)


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_qualname, code.co_firstlineno


def _paired(old: list[CodeType], new: list[CodeType]) -> Iterator[tuple[CodeType, CodeType]]:
    """Each function before and after. A lambda that became a ``def`` upsets those beside it."""
    for name in dict.fromkeys(code.co_qualname for code in old):
        before, after = ([code for code in side if code.co_qualname == name] for side in (old, new))
        if len(before) == len(after):
            yield from zip(before, after, strict=True)


def _functions_in(file: SourceFile) -> list[CodeType]:
    """The code of each function, in an order that a patch does not change."""
    found = [compile(file.tree, file.path, "exec", dont_inherit=True)]
    for code in found:
        found += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [code for code in found if not code.co_name.endswith(("comp>", "expr>"))]
