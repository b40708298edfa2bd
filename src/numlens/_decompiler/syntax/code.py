"""An expression whose operands are still open, so that naming and inlining can come later."""

import builtins
import keyword
from functools import cache
from importlib import import_module
from typing import Any, Literal, NamedTuple

from numlens._ir import Atom

# Precedences, loosest first. TUPLE marks parentheses that `return` can do without.
ARGUMENT, COMPARISON, OR, XOR, AND, SHIFT, SUM, PRODUCT, UNARY, POWER, PRIMARY, TUPLE = range(12)

# The names that source may use freely, and where each comes from.
_IMPORTS = {
    "jax": "jax",
    "jnp": "jax.numpy",
    "lax": "jax:lax",
    "np": "numpy",
    "checkpoint_name": "jax.ad_checkpoint:checkpoint_name",
    "namedtuple": "collections:namedtuple",
    "partial": "functools:partial",
    "PartitionSpec": "jax.sharding:PartitionSpec",
    "Path": "pathlib:Path",
    "sparse": "jax.experimental:sparse",
    "threefry_2x32": "jax.extend.random:threefry_2x32",
}
# An interactive session adds to the builtins; the output must not depend on that.
_BUILTINS = {name for name, value in vars(builtins).items() if isinstance(value, type)} | {
    name for name, value in vars(builtins).items() if isinstance(value, type(len))
}
RESERVED = frozenset({*_IMPORTS, *_BUILTINS, *keyword.kwlist, "open", "_", "__debug__", "__file__"})


class Slot(NamedTuple):
    """The place of an operand, which gets parentheses if it binds looser than ``precedence``."""

    atom: Atom
    precedence: int


class Need(NamedTuple):
    """A name that something must provide.

    An ``import`` has ``module`` or ``module:name`` as its source. A ``dimension`` has the scope of
    the symbolic size. A ``local`` is a parameter of the main function, or is defined inside it.
    """

    text: str
    kind: Literal["import", "dimension", "local"]
    source: Any = None


class Code(NamedTuple):
    """A run of text, slots, needs and nested functions."""

    parts: tuple[Any, ...]
    precedence: int = PRIMARY

    def within(self, precedence: int) -> tuple[Any, ...]:
        """The parts, fit to stand where ``precedence`` is demanded."""
        parts = self.parts
        if len(parts) == 1 and type(parts[0]) is Slot:
            return (Slot(parts[0].atom, precedence),)
        return parts if self.precedence >= precedence else ("(", *parts, ")")


def identifier(name: str) -> str:
    """``name``, after a check that it is one."""
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(f"{name!r} is not a Python name")
    return name


@cache
def dotted(path: str) -> Code:
    """A name such as ``jnp.linalg.solve``, which brings its import with it."""
    root, *attributes = map(identifier, path.split("."))
    head = Need(root, "import", _IMPORTS[root]) if root in _IMPORTS else root
    return Code((head, *(f".{name}" for name in attributes)))


@cache
def resolve(path: str) -> Any:
    """The object that a dotted name means, or None if this JAX lacks it."""
    root, *attributes = path.split(".")
    module, _, name = _IMPORTS[root].partition(":")
    found: Any = __import__(module, fromlist=[name]) if name else import_module(module)
    for attribute in filter(None, (name, *attributes)):
        found = getattr(found, attribute, None)
    return found
