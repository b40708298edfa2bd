"""Statements: which assignment reaches which use, and under what context each call runs."""

import ast
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from numlens._lint import conventions
from numlens._lint.summary.annotations import annotation
from numlens._lint.summary.builders import Changes
from numlens._lint.summary.expressions import ExpressionReader, operator
from numlens._lint.summary.terms import (
    AFTER_EXIT,
    EXTENDS,
    GRAD,
    IN_LOOP,
    IN_MAIN,
    MATH_ATTENTION,
    MENTIONS,
    NO_GRAD,
    OTHER_DEVICE,
    UNKNOWN,
    CallTerm,
    LoopTerm,
    Term,
    complete,
    last_word,
    loop_variable,
    origin,
)

_EXITS = (ast.Return, ast.Raise, ast.Continue)
_FILLERS = frozenset(["append", "add", "insert", "extend", "update"])


class StatementReader(ExpressionReader):
    """Reads one scope."""

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            _READERS[type(statement)](self, statement)

    def function(self, node: ast.FunctionDef | ast.Lambda, name: str) -> Term:
        inner = StatementReader(self.file, node, "function", name, self)
        flags = self.context[1] & IN_MAIN
        for decorator in getattr(node, "decorator_list", ()):
            flags = _entered(self._decorate(inner, decorator), flags)
        inner.context = (0, flags)
        for default in (*node.args.defaults, *node.args.kw_defaults):
            if default is not None and not isinstance(default, ast.Constant):
                self.term(default)
        self.file.waiting.append(partial(inner._function_body, node))
        return ("def", inner.number, name)

    def _decorate(self, inner: "StatementReader", node: ast.expr) -> Term:
        term = self._callee(node)
        if term[0] == "name":  # A bare decorator is a call too.
            call: CallTerm = ("call", term, [UNKNOWN], {}, self.file.span(node), self.context)
            self.body.calls.setdefault(last_word(term), []).append(call)
        inner.body.decorators.append(last_word(term[1] if term[0] == "call" else term))
        return term

    def _function_body(self, node: ast.FunctionDef | ast.Lambda) -> None:
        for argument, sort, default in _parameters(node.args):
            self._parameter(argument, sort, default)
        if isinstance(node, ast.Lambda):
            self.body.returns.append(self.term(node.body))
            return
        self.run(node.body)
        if node.returns is not None:
            declared = annotation(node.returns, self)
            returns = self.body.returns or [UNKNOWN]
            self.body.returns[:] = [("typed", declared, term) for term in returns]

    def _parameter(self, argument: ast.arg, sort: str, default: ast.expr | None) -> None:
        name, line = argument.arg, argument.lineno
        self.body.parameters.append((name, sort, self._default(default) if default else None, line))
        term: Term = ("param", name)
        if argument.annotation is not None and sort not in ("*", "**"):
            term = ("typed", annotation(argument.annotation, self), term)
        self.assign(name, line, term)

    def _default(self, node: ast.expr) -> Term:
        """A default once more, in this scope. Its calls were recorded where they run."""
        if isinstance(node, ast.Call):
            return UNKNOWN
        if isinstance(node, ast.Constant | ast.Name | ast.Attribute | ast.UnaryOp):
            return self.term(node)
        if isinstance(node, ast.Tuple | ast.List):
            return ("seq", "tuple", [self._default(item) for item in node.elts])
        return UNKNOWN

    def _define(self, node: ast.FunctionDef) -> None:
        term = self.function(node, node.name)
        if not any(getattr(item, "attr", "") == "setter" for item in node.decorator_list):
            self.bind(node.name, term)

    def _class(self, node: ast.ClassDef) -> None:
        inner = StatementReader(self.file, node, "class", node.name, self)
        for decorator in node.decorator_list:
            self._decorate(inner, decorator)
        for keyword in node.keywords:
            self.term(keyword.value)
        for base in node.bases:
            term = inner._callee(base.value if isinstance(base, ast.Subscript) else base)
            inner.body.bases.append((term, self.file.span(base)))
            inner.keys[EXTENDS.format(last_word(term))] = None
        inner.run(node.body)
        self.bind(node.name, ("def", inner.number, node.name))

    def _import(self, node: ast.Import) -> None:
        for alias in node.names:
            self.file.imports[alias.name] = None
            top = alias.name.partition(".")[0]
            self.bind(alias.asname or top, ("name", alias.name if alias.asname else top))

    def _import_from(self, node: ast.ImportFrom) -> None:
        module = "." * node.level + (node.module or "")
        for alias in node.names:
            if alias.name == "*":
                self.file.stars.append(module)
                self.file.imports[module] = None
            else:
                name = f"{module}.{alias.name}" if node.module else module + alias.name
                self.file.imports[name] = None
                self.bind(alias.asname or alias.name, ("name", name))
                if alias.asname:  # Another file may import it by its new name.
                    self.keys[MENTIONS.format(alias.name)] = None

    def _assign(self, node: ast.Assign) -> None:
        value = self.term(node.value)
        ends = [(part.end_lineno, part.end_col_offset) for part in (node, node.value)]
        is_bare = node.col_offset == node.targets[0].col_offset and ends[0] == ends[1]
        is_plain = len(node.targets) == 1 and is_bare  # No parentheses around either side.
        for target in node.targets:
            self.store(target, value, node.value if is_plain else None)

    def _annotated(self, node: ast.AnnAssign) -> None:
        value: Term = self.term(node.value) if node.value else ("kind", "nothing")
        self.store(node.target, ("typed", annotation(node.annotation, self), value))

    def _augmented(self, node: ast.AugAssign) -> None:
        value, target = self.term(node.value), node.target
        if isinstance(target, ast.Name):
            value = ("math", operator(node.op), [self.look_up(target.id), value])
        elif isinstance(target, ast.Attribute):
            value = ("math", operator(node.op), [self.term(target), value])
        self.store(target, value)

    def _expression(self, node: ast.Expr) -> None:
        call = self.term(node.value)
        if not isinstance(node.value, ast.Call) or call[0] != "call":
            return
        _, callee, arguments, _, _, _ = call
        word, function = last_word(callee), node.value.func
        if word == "set_grad_enabled":
            self.context = (self.context[0], _entered(call, self.context[1]))
        elif isinstance(function, ast.Attribute) and callee[0] == "attr":
            if word in _FILLERS and arguments:
                added = arguments[-1]
                added = ("element", added) if word in ("extend", "update") else added
                self.change(function.value, ("changed", callee[1], added))
            elif word.endswith("_") and not word.endswith("__"):
                self.change(function.value, call)
        if self.kind == "module" and callee[0] == "def" and conventions.is_entry_point(word):
            self.file.is_script = True

    def _return(self, node: ast.Return) -> None:
        if node.value is not None:
            self.body.returns.append(self.term(node.value))
        self.context = (self.context[0], self.context[1] | AFTER_EXIT)

    def _branch(
        self, block: list[ast.stmt], flags: int = 0, enter: Callable[[], None] | None = None
    ) -> list[Changes]:
        """Read a block that may not run. Gives what it binds, unless it never falls through."""
        if not block:
            return [{}]
        outer, (until, before) = self.open_branch(), self.context
        self.context = (block[-1].end_lineno or 0, before | flags)
        if enter is not None:
            enter()
        self.run(block)
        self.context = (until, before | self.context[1] & AFTER_EXIT)
        changes = self.close_branch(outer)
        return [] if isinstance(block[-1], _EXITS) else [changes]

    def _if(self, node: ast.If) -> None:
        test, flags = self.term(node.test), 0
        if test[0] == "compare" and ("const", "__main__") in test[1]:
            self.file.is_script, flags = True, IN_MAIN
        narrow = (lambda: self._narrow(node.test)) if test[0] in ("call", "compare") else None
        self.merge(self._branch(node.body, flags, narrow) + self._branch(node.orelse))

    def _narrow(self, test: ast.expr) -> None:
        match test:
            case ast.Call(func=ast.Name(id="isinstance"), args=[ast.Name(id=name), kind]):
                if self.names.get(name, UNKNOWN)[0] == "var":
                    narrowed: Term = ("typed", annotation(kind, self), self.names[name])
                    self.assign(name, test.lineno, narrowed)
            case ast.Compare(ast.Name(id=name), [ast.Eq()], [ast.Constant(value=str(choice))]):
                if self.names.get(name, UNKNOWN)[0] == "var":
                    self.assign(name, test.lineno, ("const", choice))

    def _loop(self, node: ast.For | ast.While) -> None:
        source = self.term(node.test) if isinstance(node, ast.While) else self.iterated(node.iter)
        carried: dict[str, LoopTerm] = {}
        for name in _assigned(node.body):
            if name in self.names and name not in carried:
                carried[name] = loop_variable(self.names[name])
                self.bind(name, carried[name])

        def enter() -> None:
            if not isinstance(node, ast.While):
                self.store(node.target, ("element", source))

        passes = self._branch(node.body, IN_LOOP, enter)
        for name, term in carried.items():
            if passes and (after := passes[0].get(name)):
                complete(term, after)
        self.merge([*passes, {}])
        self.merge([*self._branch(node.orelse), {}])

    def _with(self, node: ast.With) -> None:
        until, before = self.context
        flags = before
        for item in node.items:
            manager = self.term(item.context_expr)
            flags = _entered(manager, flags)
            if item.optional_vars is not None:
                self.store(item.optional_vars, manager)
        self.context = (until, flags)
        self.run(node.body)
        self.context = (until, before | self.context[1] & AFTER_EXIT)

    def _try(self, node: ast.Try) -> None:
        self.run(node.body)
        branches = self._branch(node.orelse)
        for handler in node.handlers:
            if handler.name:
                self.bind(handler.name, UNKNOWN)
            branches += self._branch(handler.body)
        self.merge(branches)
        self.run(node.finalbody)

    def _match(self, node: ast.Match) -> None:
        self.term(node.subject)
        branches: list[Changes] = [{}]
        for case in node.cases:
            for pattern in ast.walk(case.pattern):
                if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
                    self.assign(name, case.pattern.lineno, UNKNOWN)
            if case.guard is not None:
                self.term(case.guard)
            branches += self._branch(case.body)
        self.merge(branches)

    def _outer(self, node: ast.Global | ast.Nonlocal) -> None:
        if self.kind != "module":
            self.outer_names.update(node.names)


def _parameters(node: ast.arguments) -> Iterator[tuple[ast.arg, str, ast.expr | None]]:
    positional = node.posonlyargs + node.args
    defaults = [None] * (len(positional) - len(node.defaults)) + node.defaults
    for argument, default in zip(positional, defaults, strict=True):
        yield argument, "positional", default
    for argument, default in zip(node.kwonlyargs, node.kw_defaults, strict=True):
        yield argument, "keyword", default
    if node.vararg:
        yield node.vararg, "*", None
    if node.kwarg:
        yield node.kwarg, "**", None


def _assigned(block: list[ast.stmt]) -> Iterator[str]:
    """The names that a block assigns outright."""
    for statement in block:
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                for item in getattr(target, "elts", [target]):
                    if isinstance(item, ast.Name):
                        yield item.id
        elif isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
            yield statement.target.id
        elif isinstance(statement, ast.If | ast.For | ast.While | ast.With | ast.Try):
            yield from _assigned(statement.body)
            yield from _assigned(getattr(statement, "orelse", []))


def _entered(manager: Term, flags: int) -> int:
    """The flags inside a context manager or a decorator."""
    manager = origin(manager)
    arguments = [*manager[2], *manager[3].values()] if manager[0] == "call" else []
    word = last_word(manager[1] if manager[0] == "call" else manager)
    first: Term = origin(arguments[0]) if arguments else ("const", True)
    given = first[1] if first[0] == "const" else None
    if word == "no_grad" or (word, given) in (
        ("inference_mode", True),
        ("set_grad_enabled", False),
    ):
        return flags & ~GRAD | NO_GRAD
    if word in ("enable_grad", "set_grad_enabled", "inference_mode"):
        return flags & ~NO_GRAD | GRAD
    if word == "sdpa_kernel":
        backends = first[2] if first[0] == "seq" else [first]
        only_math = all(last_word(backend) == "MATH" for backend in backends)
        return flags | MATH_ATTENTION if only_math else flags & ~MATH_ATTENTION
    if word == "sdp_kernel" and manager[0] == "call":
        fused = [manager[3].get(name) for name in ("enable_flash", "enable_mem_efficient")]
        return flags | MATH_ATTENTION if fused == [("const", False)] * 2 else flags
    return flags | OTHER_DEVICE if word == "device" else flags


_READERS: dict[type, Callable[[StatementReader, Any], object]] = {
    **dict.fromkeys(ast.stmt.__subclasses__(), StatementReader._other),
    **dict.fromkeys([ast.FunctionDef, ast.AsyncFunctionDef], StatementReader._define),
    **dict.fromkeys([ast.For, ast.AsyncFor, ast.While], StatementReader._loop),
    **dict.fromkeys([ast.With, ast.AsyncWith], StatementReader._with),
    **dict.fromkeys([ast.Try, ast.TryStar], StatementReader._try),
    **dict.fromkeys([ast.Global, ast.Nonlocal], StatementReader._outer),
    ast.ClassDef: StatementReader._class,
    ast.Import: StatementReader._import,
    ast.ImportFrom: StatementReader._import_from,
    ast.Assign: StatementReader._assign,
    ast.AnnAssign: StatementReader._annotated,
    ast.AugAssign: StatementReader._augmented,
    ast.Expr: StatementReader._expression,
    ast.Return: StatementReader._return,
    ast.If: StatementReader._if,
    ast.Match: StatementReader._match,
}
