"""The form of a summary: plain tuples and lists, so that ``marshal`` stores them at C speed.

A term says where a value comes from. Local names are gone from it: a use of a variable is the very
list that its assignment made. Terms never cross scopes, so each scope is stored on its own.

    ("const", value)                 ("name", "torch.nn.Linear")      an import or a builtin
    ("def", scope, name)             ("free", scope, name)            a name of an outer scope
    ("global", name)                 a name that only a star import can explain
    ["var", name, line, term, hint]  an assignment; ``hint`` is what its uses give away
    ("param", name)                  ("typed", annotation, term)
    ("either", term, ...)            ["loop", on entry, after a pass]
    ("attr", term, name)             ("item", term, index)            ("slice",)
    ("call", callee, arguments, keywords, span, context)              ("star", term)
    ("seq", kind, terms)             ("each", kind, term)             a display, a comprehension
    ("dict", keys, values)           ("element", term)                ("unpack", term, position)
    ("math", operator, terms)        ("compare", terms)               ("kind", "str")
    ("not", term)                    ("detached", term)               made with gradients off
    ("changed", term, by)            a container or tensor after something was written into it

An annotation is ``(dotted name, annotation, ...)``. A span is ``(line, column, end line, end
column)``, in characters from 1. A context is ``(until, flags)``: ``until`` is the last line of the
innermost block that may not run, or 0.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

Term = Sequence[Any]
Span = tuple[int, int, int, int]
Context = tuple[int, int]

UNKNOWN: Term = ("kind", "unknown")
TEXT: Term = ("kind", "str")
TRUTH: Term = ("kind", "number")
SLICE: Term = ("slice",)
ENVIRON: Term = ("name", "os.environ")

# The flags of a context.
NO_GRAD = 1
GRAD = 2
IN_LOOP = 4
IN_MAIN = 8  # Under ``if __name__ == "__main__"``.
AFTER_EXIT = 16  # An earlier branch may have returned.
MATH_ATTENTION = 32
OTHER_DEVICE = 64  # Under ``with torch.device(...)``.
CALLED_AT_ONCE = 128  # The call's result is itself called.

# The keys of a summary's index, each of which leads to the scopes that have it.
CALLS = "{}("
STORES = ".{}="
EXTENDS = "({}):"
MENTIONS = "&{}"
SUBSCRIPTS = "[]"
AT_UPDATES = "at[]"
LIBRARY_STORES = "import.="
USES = "uses"


class Body(NamedTuple):
    """What one scope does."""

    variables: dict[str, Term]  # As they stand at its end; of a function, those used elsewhere.
    parameters: list[tuple[str, str, Term | None, int]]  # Name, sort, default, line.
    bases: list[tuple[Term, Span]]
    decorators: list[str]
    returns: list[Term]
    calls: dict[str, list[Term]]  # By the last word of the callee.
    stores: dict[str, list[tuple[Term, Term, Span, Span, Context]]]  # Owner, value, their spans.
    subscripts: list[tuple[Term, Term, Term | None, Span, Context]]  # Base, index, what is written.
    uses: list[tuple[str, Term, Span, Any]]  # What ``order`` and ``memory`` saw happen to a value.


class Header(NamedTuple):
    """One scope, with its body still packed."""

    kind: str  # module, class or function
    name: str
    parent: int
    line: int
    packed: bytes


class Summary(NamedTuple):
    """All that is kept of a file."""

    scopes: list[tuple[Any, ...]]  # Each is a Header.
    keys: dict[str, list[int]]
    imports: list[str]
    stars: list[str]
    is_script: bool
    suppressions: dict[int, list[str]]  # By line; 0 is the whole file. "" stands for every code.
    warnings: list[tuple[int, str]]
    cells: list[tuple[int, int]]  # Of a notebook: each code cell's first line, and its number.


def last_word(term: Term) -> str:
    """The name by which a term is known where it was defined, or else where it is used."""
    tag = term[0]
    if tag == "attr" or tag == "free":
        return str(term[2])
    if tag == "name":
        return str(term[1].rpartition(".")[2])
    if tag == "def":
        return str(term[2])
    if tag == "var" or tag == "global":
        return str(term[1])
    return ""


def origin(term: Term) -> Term:
    """The term behind any plain assignments."""
    while term[0] == "var":
        term = term[3]
    return term
