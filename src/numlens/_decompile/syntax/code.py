"""An expression whose operands are still open, so that naming and inlining can come later."""

import builtins
import inspect
import keyword
import unicodedata
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Literal, NamedTuple

from jax.export import SymbolicScope, symbolic_shape

from numlens._ir import Atom

# Precedences, loosest first. TUPLE marks parentheses that `return` can do without.
ARGUMENT, NOT, COMPARISON, OR, XOR, AND, SHIFT, SUM = range(8)
PRODUCT, UNARY, POWER, PRIMARY, TUPLE = range(8, 13)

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
    "SimpleNamespace": "types:SimpleNamespace",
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


class FreeName(NamedTuple):
    """A name that some code uses and does not define.

    An ``import`` has ``module`` or ``module:name`` as its source. A ``dimension`` has JAX's name
    for a symbolic size, and its scope. A ``local`` is a parameter of the main function, or is
    defined inside it.
    """

    text: str
    kind: Literal["import", "dimension", "local"]
    source: str = ""
    scope: SymbolicScope | None = None

    def value(self) -> object:
        """The module, function or size that an ``import`` or a ``dimension`` stands for."""
        if self.kind == "dimension":
            return symbolic_shape(self.source, scope=self.scope)[0]
        return _imported(self.source)


class Unrendered:
    """A part whose text only the emitter can give: a nested function, or a name chosen later."""

    def width(self) -> int:
        """About how many characters it will take."""
        raise NotImplementedError


class ComprehensionVariable(Unrendered):
    """The variable of a comprehension. It gets a name that hides no other."""

    def width(self) -> int:
        return 1


Part = str | Slot | FreeName | Unrendered


class Code(NamedTuple):
    """An expression as a flat run of parts, with the precedence of its outermost operator."""

    parts: tuple[Part, ...]
    precedence: int = PRIMARY

    def within(self, precedence: int) -> tuple[Part, ...]:
        """The parts, fit to stand where ``precedence`` is demanded."""
        parts = self.parts
        if len(parts) == 1 and type(parts[0]) is Slot:
            return (Slot(parts[0].atom, precedence),)
        return parts if self.precedence >= precedence else ("(", *parts, ")")


ITEM = Code((ComprehensionVariable(),))


class NoLiteral(ValueError):
    """A Python object cannot be written as source. The message names it."""


def is_identifier(name: str) -> bool:
    """Whether source can hold ``name``. Python would read the micro sign as a Greek mu."""
    usable = name.isidentifier() and not keyword.iskeyword(name)
    return usable and unicodedata.is_normalized("NFKC", name)


def identifier(name: str) -> str:
    """``name``, after a check that source can hold it."""
    if not is_identifier(name):
        raise NoLiteral(f"the name {name!r}")
    return name


@cache
def dotted(path: str) -> Code:
    """A name such as ``jnp.linalg.solve``, which brings its import with it."""
    root, *attributes = map(identifier, path.split("."))
    head = FreeName(root, "import", _IMPORTS[root]) if root in _IMPORTS else root
    return Code((head, *(f".{name}" for name in attributes)))


@cache
def resolve(path: str) -> object:
    """The object that a dotted name means, or None if this JAX lacks it."""
    root, *attributes = path.split(".")
    found = _imported(_IMPORTS[root])
    for attribute in attributes:
        found = getattr(found, attribute, None)
    return found


@cache
def parameters_of(path: str) -> Mapping[str, inspect.Parameter]:
    """The parameters of the function that a dotted name means; none if it has no signature."""
    function = resolve(path)
    try:
        return inspect.signature(function).parameters if callable(function) else {}
    except (TypeError, ValueError):
        return {}


def _imported(source: str) -> object:
    """What ``import module`` gives for ``module``, or ``from`` for ``module:name``."""
    module, _, name = source.partition(":")
    return (
        getattr(__import__(module, fromlist=[name]), name, None) if name else import_module(module)
    )
