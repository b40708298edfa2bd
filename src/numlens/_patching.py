"""Standing in for one of a library's functions, for the length of a block."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def replaced(owner: object, name: str, wrapper: Callable[..., object]) -> Iterator[None]:
    """Have ``owner.name(*args)`` call ``wrapper(original, *args)``. It works for methods too."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: object, **kwargs: object) -> object:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if getattr(owner, name) is replacement:  # Else the program has put its own on top.
            setattr(owner, name, original)
