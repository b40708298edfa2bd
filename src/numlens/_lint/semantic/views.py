"""What rules see of a summary: expressions and places, with named fields in place of positions.

A view's ``term`` is for ``semantic`` alone. To learn an expression's value, ask the model.
"""

from typing import TYPE_CHECKING

from numlens._catalog.finding import Note
from numlens._lint.summary import terms
from numlens._lint.summary.terms import CallTerm, Context, Span, StoreRecord, Term
from numlens._source import Location

if TYPE_CHECKING:
    from numlens._lint.semantic.project import LexicalScope

Position = tuple[int, int]
"""A line and a column, to compare with others in the same file."""


class Expression:
    """An expression of one scope. ``line`` is that of the call or statement that holds it."""

    __slots__ = ("line", "scope", "term")

    def __init__(self, scope: "LexicalScope", term: Term, line: int) -> None:
        self.scope = scope
        self.term = term
        self.line = line

    @property
    def word(self) -> str:
        """Its name, or the last part of a dotted one; empty if it is no name."""
        return terms.last_word(self.term)

    @property
    def is_imported(self) -> bool:
        """Whether it names an import or a builtin, directly or through plain assignments."""
        return terms.origin(self.term)[0] == "name"

    @property
    def is_call_result(self) -> bool:
        return terms.origin(self.term)[0] == "call"

    def is_written_as(self, literal: object) -> bool:
        """Whether it is this literal itself, and not a variable that holds it."""
        return self.term == ("const", literal)


class Occurrence:
    """A stretch of one scope's source, and the circumstances in which it runs."""

    __slots__ = ("context", "scope", "span")

    def __init__(self, scope: "LexicalScope", span: Span, context: Context = (0, 0)) -> None:
        self.scope = scope
        self.span = span
        self.context = context

    @property
    def location(self) -> Location:
        return self.scope.module.location(self.span)

    def note(self, message: str) -> Note:
        """A note that points at its first line."""
        return self.scope.module.note(self.line, message)

    @property
    def start(self) -> Position:
        line, column, _, _ = self.span
        return line, column

    @property
    def end(self) -> Position:
        _, _, line, column = self.span
        return line, column

    @property
    def line(self) -> int:
        """Its first line. In a notebook, lines count through all the cells."""
        line, _, _, _ = self.span
        return line

    @property
    def end_line(self) -> int:
        _, _, line, _ = self.span
        return line

    @property
    def branch_end(self) -> int:
        """The last line of the innermost block around it that may not run, or 0."""
        line, _ = self.context
        return line

    @property
    def in_no_grad(self) -> bool:
        return self._has(terms.NO_GRAD)

    @property
    def in_enable_grad(self) -> bool:
        return self._has(terms.GRAD)

    @property
    def in_loop(self) -> bool:
        return self._has(terms.IN_LOOP)

    @property
    def in_main_guard(self) -> bool:
        return self._has(terms.IN_MAIN)

    @property
    def in_math_attention(self) -> bool:
        """Whether a context manager leaves attention only its unfused backend."""
        return self._has(terms.MATH_ATTENTION)

    @property
    def in_device_context(self) -> bool:
        return self._has(terms.OTHER_DEVICE)

    @property
    def follows_an_exit(self) -> bool:
        """Whether an earlier branch may have returned."""
        return self._has(terms.AFTER_EXIT)

    @property
    def is_called_at_once(self) -> bool:
        """Whether its result is itself called, as in ``nn.Upsample(2)(x)``."""
        return self._has(terms.CALLED_AT_ONCE)

    @property
    def is_squeezed(self) -> bool:
        """Whether ``squeeze`` is called on its result, which thus has an axis of extent 1."""
        return self._has(terms.SQUEEZED)

    def encloses(self, other: "Occurrence") -> bool:
        return self.start <= other.start and other.end <= self.end

    def _has(self, flag: int) -> bool:
        _, flags = self.context
        return bool(flags & flag)


class CallSite(Occurrence):
    """A call. Two views of the same call are equal."""

    __slots__ = ("term",)

    def __init__(self, scope: "LexicalScope", term: CallTerm) -> None:
        self.scope = scope
        self.term = term
        _, _, _, _, self.span, self.context = term

    def __eq__(self, other: object) -> bool:
        # By identity: terms are deep, and may hold cycles.
        return isinstance(other, CallSite) and self.term is other.term

    def __hash__(self) -> int:
        return id(self.term)

    @property
    def callee(self) -> Expression:
        _, callee, _, _, _, _ = self.term
        return Expression(self.scope, callee, self.line)

    @property
    def word(self) -> str:
        """The last word of what is called."""
        _, callee, _, _, _, _ = self.term
        return terms.last_word(callee)

    @property
    def receiver(self) -> Expression | None:
        """The object whose method is called. An import's attribute is no method."""
        _, callee, _, _, _, _ = self.term
        if callee[0] != "attr":
            return None
        _, owner, _ = callee
        return Expression(self.scope, owner, self.line)

    @property
    def calls_an_import(self) -> bool:
        """Whether the callee is written as an import or a builtin, or is bound nowhere."""
        _, callee, _, _, _, _ = self.term
        return callee[0] in ("name", "global")

    @property
    def positional(self) -> list[Expression]:
        _, _, arguments, _, (line, _, _, _), _ = self.term
        return [Expression(self.scope, term, line) for term in arguments]

    @property
    def keywords(self) -> dict[str, Expression]:
        """The arguments by name. Those of ``**options`` are under ``"**"``."""
        _, _, _, keywords, (line, _, _, _), _ = self.term
        return {name: Expression(self.scope, term, line) for name, term in keywords.items()}

    @property
    def result(self) -> Expression:
        return Expression(self.scope, self.term, self.line)

    @property
    def indexed_update(self) -> tuple[Expression, Expression] | None:
        """The array and the index of JAX's ``array.at[index].method(...)``."""
        match self.callee.term:
            case ("attr", ("item", ("attr", array, "at"), index), _):
                scope, line = self.scope, self.line
                return Expression(scope, array, line), Expression(scope, index, line)
        return None


class Store(Occurrence):
    """``owner.name = value``, from its target to the end of its value.

    Setting an environment variable, in whatever way, is a store on ``os.environ``.
    """

    __slots__ = ("_target", "_value", "name", "owner", "value")

    def __init__(self, scope: "LexicalScope", name: str, record: StoreRecord) -> None:
        owner, value, self._target, self._value, context = record
        line, column, _, _ = self._target
        _, _, end_line, end_column = self._value
        super().__init__(scope, (line, column, end_line, end_column), context)
        self.name = name
        self.owner = Expression(scope, owner, line)
        self.value = Expression(scope, value, line)

    @property
    def is_on_environment(self) -> bool:
        return self.owner.term == terms.ENVIRON

    @property
    def target_location(self) -> Location:
        return self.scope.module.location(self._target)

    @property
    def value_location(self) -> Location | None:
        """None unless the statement is a plain ``target = value``, which an edit can change."""
        return None if self._value == self._target else self.scope.module.location(self._value)


class Indexing(Occurrence):
    """``base[index]``, or ``base[index] = written``."""

    __slots__ = ("base", "index", "written")

    def __init__(self, scope: "LexicalScope", record: terms.SubscriptRecord) -> None:
        base, index, written, span, context = record
        super().__init__(scope, span, context)
        line = self.line
        self.base = Expression(scope, base, line)
        self.index = Expression(scope, index, line)
        self.written = None if written is None else Expression(scope, written, line)


class PlacedExpression(Occurrence):
    """An expression with a place to report it at, such as a base class."""

    __slots__ = ("expression",)

    def __init__(self, scope: "LexicalScope", term: Term, span: Span) -> None:
        super().__init__(scope, span)
        self.expression = Expression(scope, term, self.line)
