"""A Python file as a patch needs it: its expressions by position, its variables and its imports."""

import ast
import sys
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import count, takewhile

from numlens._ir import Span
from numlens._source import Edit, Location, reading
from numlens._source.edits import apply_edits
from numlens._source.location import column_of

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)
# An expression within these is evaluated later, repeatedly or not at all.
_COMPREHENSIONS = (ast.comprehension, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DEFERRING = (*_COMPREHENSIONS, ast.Lambda, ast.IfExp, ast.BoolOp)
_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return, ast.Expr)
_IMPORTS = {"jax.numpy": ("jnp", "import jax.numpy as jnp"), "jax": ("jax", "import jax")}

METHODS = {"astype", "clip", "cumprod", "cumsum", "dot", "flatten", "max", "mean", "min", "prod"}
METHODS |= {"ravel", "reshape", "squeeze", "std", "sum", "var"}

Node = ast.expr | ast.AugAssign
"""What an operation's origin can be."""


class SourceFile:
    """One version of a file. Raises ``NumlensError`` if it is not Python."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.data = path, data
        source = reading.decode(path, data)
        self.text, self.tree = source.text, reading.parse(source)
        self.lines = self.text.split("\n")
        self.newline = "\r\n" if b"\r\n" in data else "\r" if b"\r" in data else "\n"
        self._parents = {c: n for n in ast.walk(self.tree) for c in ast.iter_child_nodes(n)}
        self._ending_at: dict[tuple[int | None, int | None], list[Node]] = {}
        for node in self._parents:
            if isinstance(node, (ast.expr, ast.AugAssign)):
                self._ending_at.setdefault((node.end_lineno, node.end_col_offset), []).append(node)

    def node_at(self, span: Span) -> Node | None:
        """Python lets the span of a method call that has several lines begin at the method."""
        nodes = self._ending_at.get((span.end_line, span.end_offset), [])
        exact = (x for x in nodes if (x.lineno, x.col_offset) == (span.line, span.offset))
        return next(exact, None) or next((x for x in nodes if isinstance(x, ast.Call)), None)

    def segment(self, node: ast.AST) -> str:
        return ast.get_source_segment(self.text, node) or ""

    def one_line(self, node: ast.expr, changed: Mapping[ast.expr, str] | None = None) -> str:
        """The source of an expression, with other text for the ``changed`` nodes within it."""
        changed = changed or {}
        at = self.location(node)
        lines = self.lines[at.line - 1 : at.end_line]
        lines[-1] = lines[-1][: at.end_column - 1]
        inside = [each for each in changed if node in self.outwards(each)]
        outermost = (x for x in inside if not set(self.outwards(x)).intersection(inside) - {x})
        for part, text in sorted(((self.location(x), changed[x]) for x in outermost), reverse=True):
            first, last = part.line - at.line, part.end_line - at.line
            head, tail = lines[first][: part.column - 1], lines[last][part.end_column - 1 :]
            lines[first : last + 1] = [head + text + tail]
        source = "\n".join(lines)[at.column - 1 :]
        return ast.unparse(ast.parse(f"({source})")) if len(lines) > 1 else source

    def lines_before(self, statement: ast.stmt, lines: Iterable[str]) -> Edit:
        """An edit that adds lines before a statement, indented as that is."""
        first, line = self.lines[statement.lineno - 1], statement.lineno
        indent = first[: len(first) - len(first.lstrip())]
        text = "".join(f"{indent if each else ''}{each}{self.newline}" for each in lines)
        return Edit(Location(self.path, line, 1, line, 1), text)

    def lines_after(self, statement: ast.stmt, lines: Iterable[str]) -> Edit:
        """The same after a statement that is not the file's last."""
        line = self.location(statement).end_line + 1
        return Edit(Location(self.path, line, 1, line, 1), self.lines_before(statement, lines).text)

    def edited(self, edits: Iterable[Edit]) -> "SourceFile":
        """Raises ``NumlensError`` if the file's encoding cannot hold the result."""
        return SourceFile(self.path, apply_edits(self.path, self.data, edits).data)

    def location(self, node: ast.expr | ast.stmt | ast.arg) -> Location:
        end_line = node.end_lineno or node.lineno
        column = column_of(self.lines[node.lineno - 1], node.col_offset)
        end = column_of(self.lines[end_line - 1], node.end_col_offset or 0)
        return Location(self.path, node.lineno, column, end_line, end)

    def outwards(self, node: ast.AST) -> Iterator[ast.AST]:
        """A node, its parent, and so on."""
        current: ast.AST | None = node
        while current is not None:
            yield current
            current = self._parents.get(current)

    def parent(self, node: ast.AST) -> ast.AST:
        return self._parents[node]

    def is_bracketed(self, node: Node) -> bool:
        """Whether a pair of round brackets holds nothing but this expression."""
        at = self.location(node)
        before = self.lines[at.line - 1][: at.column - 1]
        return before.endswith("(") and self.lines[at.end_line - 1][at.end_column - 1 :][:1] == ")"

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(each for each in self.outwards(node) if isinstance(each, ast.stmt))

    def scope(self, node: ast.AST) -> ast.AST:
        """The function that holds a node, or the module."""
        return next(each for each in self.outwards(node) if isinstance(each, _SCOPES))

    def stands_alone(self, statement: ast.stmt) -> bool:
        """Whether it is a simple statement with only a comment beside it on its lines."""
        at = self.location(statement)
        before = self.lines[at.line - 1][: at.column - 1]
        after = self.lines[at.end_line - 1][at.end_column - 1 :].strip()
        return isinstance(statement, _SIMPLE) and not before.strip() and after[:1] in ("", "#")

    def takes_statements_before(self, node: ast.AST) -> bool:
        """Whether a part of an expression may be computed in a line of its own."""
        statement = self.statement(node)
        within = (x for x in self.outwards(node) if x is not node and statement in self.outwards(x))
        return self.stands_alone(statement) and not any(isinstance(x, _DEFERRING) for x in within)

    def binding(self, name: str, use: ast.AST) -> ast.AST | None:
        """What last gave a variable its value before a use. None for a parameter or a global."""
        for outer in self.outwards(use):  # A lambda and a comprehension have their own variables.
            own = (
                [outer.args] if isinstance(outer, ast.Lambda) else getattr(outer, "generators", [])
            )
            targets = (x for part in own for x in ast.walk(getattr(part, "target", part)))
            if any(name in (getattr(x, "id", None), getattr(x, "arg", None)) for x in targets):
                return outer
        statement, scope = self.statement(use), self.scope(use)
        stores = [
            each
            for each in ast.walk(scope)
            if isinstance(each, ast.Name) and each.id == name and isinstance(each.ctx, ast.Store)
            if each.lineno < statement.lineno and self.scope(each) is scope
        ]
        return max(stores, key=lambda store: (store.lineno, store.col_offset), default=None)

    def value_of(self, name: ast.Name, use: ast.AST | None = None) -> Node | None:
        """The expression that a variable was last assigned, if it was assigned one by itself."""
        store = self.binding(name.id, use or name)
        match self._parents.get(store) if isinstance(store, ast.Name) else None:
            case ast.Assign(value=value) | ast.AnnAssign(value=value):
                return value
            case ast.AugAssign() as statement:
                return statement
            case ast.Tuple(elts=targets) as whole:
                values = getattr(getattr(self._parents[whole], "value", None), "elts", ())
                pairs = zip(targets, values, strict=False) if len(values) == len(targets) else ()
                return next((value for target, value in pairs if target is store), None)
        return None

    def reads_of(self, value: Node) -> list[ast.Name]:
        """Where the variables are read to which an expression is assigned, or unpacked."""
        statement, scope = self.statement(value), self.scope(value)
        is_whole = self.parent(value) is statement or value is statement
        names = (x for x in ast.walk(scope) if isinstance(x, ast.Name))
        return [
            name
            for name in names
            if isinstance(name.ctx, ast.Load) and (store := self.binding(name.id, name))
            if self.value_of(name) is value or is_whole and statement in self.outwards(store)
        ]

    def uses(self, name: str, scope: ast.AST) -> int:
        """How often a scope reads a variable, or one inside it that has none of that name."""
        nodes = [scope]
        for node in nodes:
            if node is scope or name not in _parameters_and_locals(node):
                nodes += ast.iter_child_nodes(node)
            else:  # Defaults and decorators are evaluated outside.
                nodes += [getattr(node, "args"), *getattr(node, "decorator_list", ())]  # noqa: B009
        reads = [x for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)]
        updated = [x.target for x in nodes if isinstance(x, ast.AugAssign)]
        return sum(getattr(each, "id", None) == name for each in (*reads, *updated))

    def names_in(self, scope: ast.AST) -> set[str]:
        """The names that a new variable of a scope must not take."""
        nodes = (*ast.walk(scope), *self.tree.body)
        fields = (getattr(x, field, None) for x in nodes for field in ("id", "arg", "name"))
        return {name for name in fields if isinstance(name, str)} | set(self._aliases.values())

    @cached_property
    def _aliases(self) -> dict[str, str]:
        """The name under which the module has each thing that it imports."""
        aliases = {}
        for statement in self.tree.body:
            for alias in getattr(statement, "names", ()) if _is_import(statement) else ():
                module = getattr(statement, "module", None)
                if module is not None or alias.asname:
                    whole = f"{module}.{alias.name}" if module else alias.name
                    aliases[whole] = alias.asname or alias.name
                else:
                    aliases[alias.name.partition(".")[0]] = alias.name.partition(".")[0]
        return aliases

    def spelling(self, dotted: str) -> tuple[str, str | None]:
        """How the file writes a name such as ``jax.nn.softplus``, and an import that it lacks."""
        parts = dotted.split(".")
        for size in range(len(parts), 0, -1):
            module = ".".join(parts[:size])
            if module in self._aliases or module in _IMPORTS:
                known = self._aliases.get(module)
                name, statement = (known, None) if known else _IMPORTS[module]
                return ".".join([name, *parts[size:]]), statement
        raise KeyError(dotted)

    def importing(self, statement: str) -> Edit:
        """An edit that adds an import, beside those of other libraries."""
        imports = [each for each in self.tree.body if _is_import(each)]
        later = (each for each in imports if _library_of(each) not in sys.stdlib_module_names)
        ahead = next(
            (
                each
                for each in later
                if self.segment(each) > statement or isinstance(each, ast.ImportFrom)
            ),
            None,
        )
        if ahead is not None:
            line = ahead.lineno
        else:
            head = imports or self.tree.body[: ast.get_docstring(self.tree) is not None]
            comments = sum(1 for _ in takewhile(lambda text: text.startswith("#"), self.lines))
            line = ((head[-1].end_lineno or 0) if head else comments) + 1
        return Edit(Location(self.path, line, 1, line, 1), statement + self.newline)


def _parameters_and_locals(node: ast.AST) -> set[str]:
    """The variables that a function certainly has for itself."""
    if not isinstance(node, (ast.FunctionDef, ast.Lambda)):
        return set()
    body = node.body if isinstance(node.body, list) else []
    if any(isinstance(each, (ast.Nonlocal, ast.Global)) for each in ast.walk(node)):
        return set()
    targets = (x for each in body if isinstance(each, ast.Assign) for x in each.targets)
    names = (x for target in targets for x in ast.walk(target) if isinstance(x, ast.Name))
    parameters = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    return parameters | {each.id for each in names if isinstance(each.ctx, ast.Store)}


def unused_name(stem: str, taken: Container[str]) -> str:
    names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
    return next(name for name in names if name not in taken)


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, (ast.Import, ast.ImportFrom))


def _library_of(statement: ast.stmt) -> str:
    name = getattr(statement, "module", None) or getattr(statement, "names")[0].name  # noqa: B009
    return str(name).partition(".")[0]


def operands_of(node: Node) -> list[ast.expr]:
    """The expressions that may give an operation its arrays, in the order in which they stand."""
    match node:
        case ast.BinOp(left=left, right=right) | ast.AugAssign(target=left, value=right):
            return [left, right]
        case ast.Compare(left=left, comparators=others):
            return [left, *others]
        case ast.UnaryOp(operand=value) | ast.Attribute(value=value) | ast.Subscript(value=value):
            return [value]
        case ast.Call(func=function, args=args, keywords=keywords):
            named = [keyword.value for keyword in keywords if keyword.arg in ("where", "b")]
            if isinstance(function, ast.Attribute) and function.attr in METHODS:
                return [function.value, *args, *named]
            return [*args, *named]
    return []
