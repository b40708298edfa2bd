"""The form of a summary: plain tuples and lists, so that ``marshal`` stores them at C speed.

A term says where a value comes from. It is a tuple whose first item is a tag, so mypy knows the
other items once the tag is tested. Local names are gone from it: a use of a variable is the very
object that its assignment made. Terms never cross scopes, so each scope is stored on its own.

Only ``summary`` and ``semantic`` look inside a term. Rules get ``semantic.views``.
"""

from typing import Literal, NamedTuple, cast

Span = tuple[int, int, int, int]
"""Line, column, end line and end column, in characters from 1. A notebook counts as one text."""
Context = tuple[int, int]
"""The last line of the innermost block that may not run, or 0; and the flags below."""
Annotation = tuple[str, list["Annotation"]]
"""A dotted name and its arguments."""

Hint = tuple[Literal["kind", "index", "axes", "columns", "choice"], str | int]
"""What a use of a variable gives away: see ``hints``."""

# Each kind of term. Its comment names the items after the tag.
ConstTerm = tuple[Literal["const"], object]
KindTerm = tuple[Literal["kind"], str]  # All that is known of the value, such as "str".
SliceTerm = tuple[Literal["slice"]]
NameTerm = tuple[Literal["name"], str]  # The dotted name of an import or a builtin.
GlobalTerm = tuple[Literal["global"], str]  # A name that only a star import can explain.
DefTerm = tuple[Literal["def"], int, str]  # The scope and the name of a function or class.
FreeTerm = tuple[Literal["free"], int, str]  # An outer scope, and the name of its variable.
ParamTerm = tuple[Literal["param"], str]
VarTerm = tuple[Literal["var"], str, int, "Term", tuple[Hint, ...]]  # Name, line, value, hints.
TypedTerm = tuple[Literal["typed"], Annotation, "Term"]
EitherTerm = tuple[Literal["either"], list["Term"]]
LoopTerm = tuple[Literal["loop"], "Term", "Term"]  # A variable on entry, and after a pass.
AttrTerm = tuple[Literal["attr"], "Term", str]  # Owner, name.
ItemTerm = tuple[Literal["item"], "Term", "Term"]  # Base, index.
CallTerm = tuple[Literal["call"], "Term", list["Term"], dict[str, "Term"], Span, Context]
SeqTerm = tuple[Literal["seq"], str, list["Term"]]  # "list", "tuple" or "set", and its items.
EachTerm = tuple[Literal["each"], str, "Term"]  # The same, with one term for any of its items.
DictTerm = tuple[Literal["dict"], list["Term"], list["Term"]]  # Keys, values.
ElementTerm = tuple[Literal["element"], "Term"]  # What a loop over the term gives.
StarTerm = tuple[Literal["star"], "Term"]
UnpackTerm = tuple[Literal["unpack"], "Term", int]  # Source, and position among two or more.
MathTerm = tuple[Literal["math"], str, list["Term"]]  # The operator's family, operands.
CompareTerm = tuple[Literal["compare"], list["Term"]]
NotTerm = tuple[Literal["not"], "Term"]
DetachedTerm = tuple[Literal["detached"], "Term"]  # A value that was made with gradients off.
ChangedTerm = tuple[Literal["changed"], "Term", "Term"]  # A container, and what was written in it.

Term = (
    ConstTerm | KindTerm | SliceTerm | NameTerm | GlobalTerm | DefTerm | FreeTerm | ParamTerm
    | VarTerm | TypedTerm | EitherTerm | LoopTerm | AttrTerm | ItemTerm | CallTerm
    | SeqTerm | EachTerm | DictTerm | ElementTerm | StarTerm | UnpackTerm
    | MathTerm | CompareTerm | NotTerm | DetachedTerm | ChangedTerm
)  # fmt: skip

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
SQUEEZED = 256  # The call's result is squeezed at once, along all axes or one that it was given.

# The keys of a summary's index, each of which leads to the scopes that have it.
CALLS = "{}("
STORES = ".{}="
EXTENDS = "({}):"
MENTIONS = "&{}"
SUBSCRIPTS = "[]"
AT_UPDATES = "at[]"
LIBRARY_STORES = "import.="
USES = "uses"
LOOKUPS = "getattr"  # Of a name in an import.

StoreRecord = tuple[Term, Term, Span, Span, Context]
"""``owner.name = value``: the owner, the value, the target's span and the value's."""
SubscriptRecord = tuple[Term, Term, Term | None, Span, Context]
"""The base, the index and, in an assignment, what is written."""
UseRecord = (
    tuple[Literal["listing"], CallTerm, bool]  # Its order matters; whether it can be sorted.
    | tuple[Literal["hash"], CallTerm]  # Its value goes into arithmetic.
    | tuple[Literal["set"], Term, Span]  # Where an order that matters is taken from it.
    | tuple[Literal["memory"], CallTerm, int]  # The line that reads it unwritten, or 0.
)
"""What ``order`` and ``memory`` saw happen to a value."""


class ScopeBody(NamedTuple):
    """What one scope does."""

    variables: dict[str, Term]  # As they stand at its end; of a function, those used elsewhere.
    parameters: list[tuple[str, str, Term | None, int]]  # Name, sort, default, line.
    bases: list[tuple[Term, Span]]
    decorators: list[str]
    returns: list[Term]
    calls: dict[str, list[CallTerm]]  # By the last word of the callee.
    stores: dict[str, list[StoreRecord]]  # By the attribute's name.
    subscripts: list[SubscriptRecord]
    uses: list[UseRecord]


ScopeHeader = tuple[str, str, int, int, bytes]
"""Its kind (module, class or function), name, parent's number or -1, line, and marshalled body."""


class Summary(NamedTuple):
    """All that is kept of a file."""

    scopes: list[ScopeHeader]
    keys: dict[str, list[int]]
    imports: list[str]
    stars: list[str]
    is_script: bool
    suppressions: dict[int, list[str]]  # By line; 0 is the whole file. "" stands for every code.
    warnings: list[tuple[int, str]]
    cells: list[tuple[int, int]]  # Of a notebook: each code cell's first line, and its number.
    errors: list[str]  # Of a notebook: why some cells were not read.


def variable(name: str, line: int, value: Term) -> VarTerm:
    """An assignment, with no hint yet. It is really a list, so that ``complete`` can change it."""
    return cast(VarTerm, ["var", name, line, value, ()])


def loop_variable(on_entry: Term) -> LoopTerm:
    """A variable that a loop assigns. It is really a list, so that ``complete`` can change it."""
    return cast(LoopTerm, ["loop", on_entry, on_entry])


def complete(term: VarTerm | LoopTerm, last: Term | tuple[Hint, ...]) -> None:
    """Set what only later code shows: a variable's hints, or its value after a pass of a loop."""
    cast("list[object]", term)[-1] = last


def last_word(term: Term) -> str:
    """The name by which a term is known where it was defined, or else where it is used."""
    if term[0] == "attr" or term[0] == "free" or term[0] == "def":
        return term[2]
    if term[0] == "name":
        return term[1].rpartition(".")[2]
    if term[0] == "var" or term[0] == "global":
        return term[1]
    return ""


def origin(term: Term) -> Term:
    """The term behind any plain assignments."""
    while term[0] == "var":
        term = term[3]
    return term
