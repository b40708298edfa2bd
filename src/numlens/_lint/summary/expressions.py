"""Expressions as terms. Calls, subscripts and stores are recorded on the way."""

import ast
from collections.abc import Callable
from typing import Any

from numlens._lint.summary import hints
from numlens._lint.summary.builders import ScopeBuilder, either
from numlens._lint.summary.order import ORDERING_CALLS
from numlens._lint.summary.terms import (
    AT_UPDATES,
    CALLED_AT_ONCE,
    ENVIRON,
    IN_LOOP,
    LIBRARY_STORES,
    LOOKUPS,
    MENTIONS,
    NO_GRAD,
    SLICE,
    SQUEEZED,
    TEXT,
    TRUTH,
    UNKNOWN,
    CallTerm,
    Term,
    last_word,
    origin,
)

_LONGEST_TEXT = 200  # A longer string is data or prose, and never the value of an option.
_MOST_ITEMS = 32  # A longer display is a table, whose items are not told apart.
_OPERATORS = {ast.Div: "divide", ast.BitAnd: "bits", ast.BitOr: "bits", ast.BitXor: "bits"} | {
    ast.MatMult: "matmul",
    ast.Add: "add",
    ast.Sub: "add",
    ast.FloorDiv: "quotient",
    ast.Mod: "quotient",
    ast.RShift: "quotient",
}
_DISPLAYS = {ast.List: "list", ast.Tuple: "tuple", ast.Set: "set"}
_COMPREHENSIONS = {ast.ListComp: "list", ast.GeneratorExp: "list", ast.SetComp: "set"}
_MATMUL: Term = ("name", "torch.matmul")
_ENVIRONMENT_SETTERS = ("os.environ.setdefault", "os.environ.update", "os.putenv")
_ENDS_GRADIENT = frozenset(
    ["detach", "item", "tolist", "numpy", "long", "bool", "argmax", "argmin"]
)
# No rule looks for these, and they are a third of all calls.
_EVERYDAY = frozenset(
    """
    append extend add get items keys values pop join format startswith endswith split strip replace
    size dim numel view reshape debug info warning warn write writeline copy insert remove count
    assertEqual assertTrue assertFalse
    """.split()  # noqa: SIM905
)
# Calls whose results ``order`` and ``memory`` follow through the scope.
_WATCHED = {
    **dict.fromkeys(["listdir", "scandir", "glob", "iglob", "rglob", "iterdir", "walk"], "listing"),
    **dict.fromkeys(["imap_unordered", "as_completed"], "listing"),
    "hash": "hash",
    **dict.fromkeys(["empty", "empty_like", "empty_strided", "empty_permuted"], "memory"),
    **dict.fromkeys(["new_empty", "Tensor", "FloatTensor"], "memory"),
}


class ExpressionReader(ScopeBuilder):
    """Reads the expressions of one scope."""

    def function(self, node: ast.FunctionDef | ast.Lambda, name: str) -> Term:
        """The term of a function. Its body has statements, so ``StatementReader`` reads it."""
        raise NotImplementedError

    def term(self, node: ast.expr) -> Term:
        return _READERS[type(node)](self, node)

    def iterated(self, node: ast.expr) -> Term:
        term = self.term(node)
        self._watch_if_set(node, term)
        return term

    def _watch_if_set(self, node: ast.expr, term: Term) -> None:
        if hints.may_be_set(term, self.file):
            self.watched_sets.append((node, term))

    def store(self, target: ast.expr, value: Term, source: ast.expr | None = None) -> None:
        """Assign ``value`` to a target of any form. ``source`` is its node in a plain ``a = b``."""
        if isinstance(target, ast.Name):
            if self.context[1] & NO_GRAD and value[0] in ("math", "item"):
                value = ("detached", value)
            self.assign(target.id, target.lineno, value)
        elif isinstance(target, ast.Attribute):
            owner = self._callee(target.value)
            self.record_store(owner, target.attr, value, target, source or target)
            if target.attr == "requires_grad":
                method: Term = ("attr", owner, "requires_grad_")
                span = self.file.span(target.value)
                self.change(target.value, ("call", method, [value], {}, span, self.context))
        elif isinstance(target, ast.Subscript):
            self._store_item(target, value, source or target)
        elif isinstance(target, ast.Starred):
            self.store(target.value, ("each", "list", value))
        elif isinstance(target, ast.Tuple | ast.List):
            starred = False
            hints.note_unpacking(value, len(target.elts))
            for position, item in enumerate(target.elts):
                starred = starred or isinstance(item, ast.Starred)
                part: Term = ("unpack", value, position)
                if len(target.elts) == 1:
                    part = ("item", value, ("const", 0))
                self.store(item, ("element", value) if starred else part)

    def record_store(
        self, owner: Term, name: str, value: Term, at: ast.expr, source: ast.expr
    ) -> None:
        record = (owner, value, self.file.span(at), self.file.span(source), self.context)
        self.body.stores.setdefault(name, []).append(record)
        self.file.is_plain[name] = self.file.is_plain.get(name, True) and hints.is_container(value)
        if origin(owner)[0] == "name":
            self.keys[LIBRARY_STORES] = None
        if hints.may_be_set(value, self.file):
            self.file.set_attributes.add(name)

    def change(self, node: ast.expr, after: Term) -> None:
        """Follow a change in place of what ``node`` names, if that is a variable of this scope."""
        if isinstance(node, ast.Name) and self.names.get(node.id, UNKNOWN)[0] not in _FIXED:
            self.assign(node.id, node.lineno, after)

    def _store_item(self, target: ast.Subscript, value: Term, source: ast.expr) -> None:
        base, index = self._callee(target.value), self.term(target.slice)
        if base == ENVIRON:
            if index[0] == "const" and isinstance(index[1], str):
                self.record_store(base, index[1], value, target, source)
            return
        self._record_subscript(base, index, value, target)
        self.change(target.value, ("changed", base, value))

    def _record_subscript(self, base: Term, index: Term, value: Term | None, at: ast.expr) -> None:
        if hints.may_index_a_tensor(base, index, self.file):
            self.body.subscripts.append((base, index, value, self.file.span(at), self.context))

    def _callee(self, node: ast.expr) -> Term:
        """As ``term``, where a function is called or looked into, and not passed on."""
        if type(node) is ast.Name:
            return self.look_up(node.id)
        if type(node) is ast.Attribute:
            base = self._callee(node.value)
            if base[0] == "name":
                return ("name", f"{base[1]}.{node.attr}")
            return ("attr", base, node.attr)
        return _READERS[type(node)](self, node)

    def _name(self, node: ast.Name | ast.Attribute) -> Term:
        term = self._callee(node)
        if term[0] == "name" or term[0] == "def" or term[0] == "global":
            self.keys[MENTIONS.format(last_word(term))] = None
        return term

    def _constant(self, node: ast.Constant) -> Term:
        value = node.value
        if type(value) is bytes or (type(value) is str and len(value) > _LONGEST_TEXT):
            return TEXT
        return ("const", value)

    def _call(self, node: ast.Call, flags: int = 0) -> CallTerm:
        if type(node.func) is ast.Call:
            callee: Term = self._call(node.func, CALLED_AT_ONCE)
        elif type(node.func) is not ast.Attribute:
            callee = self._callee(node.func)
        elif node.func.attr == "squeeze" and type(node.func.value) is ast.Call:
            flag = SQUEEZED if _axes(node) <= _axes(node.func.value) else 0
            callee = ("attr", self._call(node.func.value, flag), "squeeze")
        elif node.func.attr in _ENDS_GRADIENT:
            before, self.context = self.context, (self.context[0], self.context[1] | NO_GRAD)
            callee = self._callee(node.func)
            self.context = before
        else:
            callee = self._callee(node.func)
        arguments = [_READERS[type(item)](self, item) for item in node.args]
        keywords = {item.arg or "**": self.term(item.value) for item in node.keywords}
        context = (self.context[0], self.context[1] | flags) if flags else self.context
        call: CallTerm = ("call", callee, arguments, keywords, self.file.span(node), context)
        word = last_word(callee)
        hints.note_call(callee, word, arguments, keywords)
        if callee[0] == "name":
            if callee[1].startswith("torch.ops.aten."):
                word = callee[1].split(".")[3]  # And not the overload's name.
            if not callee[1].startswith("builtins."):
                self.body.calls.setdefault(word, []).append(call)
            elif word == "getattr" and arguments and arguments[0][0] == "name":
                self.keys[LOOKUPS] = None
        elif word not in _EVERYDAY or (callee[0] == "attr" and _is_at(callee[1])):
            self.body.calls.setdefault(word, []).append(call)
        if word in _WATCHED:
            self.watched_calls.append((_WATCHED[word], node, call))
        elif word == "pop" and not arguments and isinstance(node.func, ast.Attribute):
            if callee[0] == "attr":
                self._watch_if_set(node.func.value, callee[1])
        elif word in ORDERING_CALLS:
            for item, term in zip(node.args, arguments, strict=True):
                self._watch_if_set(item, term)
        elif word in ("register_buffer", "register_parameter", "add_module"):
            self._register(node, call, word)
        elif callee[0] == "name" and callee[1] in _ENVIRONMENT_SETTERS:
            self._set_environment(node, arguments, keywords)
        return call

    def _register(self, node: ast.Call, call: CallTerm, word: str) -> None:
        _, callee, arguments, keywords, span, context = call
        value = arguments[1] if len(arguments) > 1 else keywords.get("tensor")
        if callee[0] == "attr" and value and arguments and arguments[0][0] == "const":
            if word == "register_buffer":
                value = ("call", ("name", "torch.nn.Buffer"), [value], {}, span, context)
            self.record_store(callee[1], str(arguments[0][1]), value, node, node)

    def _set_environment(self, node: ast.Call, given: list[Term], named: dict[str, Term]) -> None:
        pairs: list[tuple[Term, Term]] = [(("const", name), value) for name, value in named.items()]
        if len(given) == 2:
            pairs.append((given[0], given[1]))
        elif given and given[0][0] == "dict":
            pairs += zip(given[0][1], given[0][2], strict=True)
        for key, value in pairs:
            if key[0] == "const":
                self.record_store(ENVIRON, str(key[1]), value, node, node)

    def _subscript(self, node: ast.Subscript) -> Term:
        base, index = self._callee(node.value), self.term(node.slice)
        item: Term = ("item", base, index)
        hints.note_subscript(base, index)
        if index[0] != "const":
            self._record_subscript(base, index, None, node)
            if _is_at(item):
                self.keys[AT_UPDATES] = None
        return item

    def _slice(self, node: ast.Slice) -> Term:
        for part in (node.lower, node.upper, node.step):
            if part is not None:
                self.term(part)
        return SLICE

    def _display(self, node: ast.List | ast.Tuple | ast.Set) -> Term:
        items = [_READERS[type(item)](self, item) for item in node.elts]
        kind = _DISPLAYS[type(node)]
        term: Term = ("seq", kind, items)
        if len(items) > _MOST_ITEMS:
            term = ("each", kind, either(items[:_MOST_ITEMS]))
        return term

    def _dict(self, node: ast.Dict) -> Term:
        keys = [UNKNOWN if key is None else self.term(key) for key in node.keys]
        values = [self.term(value) for value in node.values]
        if len(keys) > _MOST_ITEMS:
            return ("dict", [UNKNOWN], [UNKNOWN])
        return ("dict", keys, values)

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp) -> Term:
        outer, context = self.open_branch(), self.context
        for clause in node.generators:
            self.store(clause.target, ("element", self.iterated(clause.iter)))
            self.context = (node.end_lineno or 0, context[1] | IN_LOOP)
            for test in clause.ifs:
                self.term(test)
        if isinstance(node, ast.DictComp):
            term: Term = ("dict", [self.term(node.key)], [self.term(node.value)])
        else:
            term = ("each", _COMPREHENSIONS[type(node)], self.term(node.elt))
        self.close_branch(outer)
        self.context = context
        return term

    def _binary(self, node: ast.BinOp) -> Term:
        """A long sum leans to the left, so it is read in a loop and kept flat."""
        name, rights = operator(node.op), [node.right]
        left = node.left
        while type(left) is ast.BinOp and operator(left.op) == name:
            rights.append(left.right)
            left = left.left
        operands = [self.term(part) for part in (left, *reversed(rights))]
        if name == "matmul" and self.file.mentions_sparse:  # Only a sparse product can vary.
            call: CallTerm = ("call", _MATMUL, operands, {}, self.file.span(node), self.context)
            self.body.calls.setdefault("matmul", []).append(call)
        return ("math", name, operands)

    def _unary(self, node: ast.UnaryOp) -> Term:
        operand = self.term(node.operand)
        if type(node.op) is ast.Not:
            return ("not", operand)
        if type(node.op) is ast.Invert:
            return ("math", "bits", [operand])
        number = operand[1] if operand[0] == "const" else None
        if type(node.op) is ast.USub and (type(number) is int or type(number) is float):
            return ("const", -number)
        return ("math", "add", [operand])

    def _compare(self, node: ast.Compare) -> Term:
        context, self.context = self.context, (self.context[0], self.context[1] | NO_GRAD)
        terms = [self.term(node.left), *[self.term(item) for item in node.comparators]]
        self.context = context
        hints.note_comparison(terms[0], terms[1])
        if isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn):
            return TRUTH
        return ("compare", terms)

    def _boolean(self, node: ast.BoolOp) -> Term:
        first, context = self.term(node.values[0]), self.context
        self.context = (node.end_lineno or 0, context[1])
        others = [self.term(item) for item in node.values[1:]]
        self.context = context
        return either([first, *others])

    def _conditional(self, node: ast.IfExp) -> Term:
        self.term(node.test)
        context, self.context = self.context, (node.end_lineno or 0, self.context[1])
        term: Term = ("either", [self.term(node.body), self.term(node.orelse)])
        self.context = context
        return term

    def _named(self, node: ast.NamedExpr) -> Term:
        self.store(node.target, self.term(node.value))
        return self.names[node.target.id]

    def _text(self, node: ast.JoinedStr) -> Term:
        parts = [
            self.term(part.value if isinstance(part, ast.FormattedValue) else part)
            for part in node.values
        ]
        return ("math", "text", parts)

    def _yield(self, node: ast.Yield | ast.YieldFrom) -> Term:
        value = self.term(node.value) if node.value else UNKNOWN
        self.body.returns.append(("each", "list", value) if type(node) is ast.Yield else value)
        return UNKNOWN

    def _other(self, node: ast.AST) -> Term:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.term(child)
        return UNKNOWN


def _axes(call: ast.Call) -> set[str]:
    """Its arguments that may name an axis, as they are written."""
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    return {ast.dump(each) for each in given if type(each) in (ast.Constant, ast.UnaryOp, ast.Name)}


def _is_at(term: Term) -> bool:
    """JAX's ``x.at[index]``."""
    return term[0] == "item" and term[1][0] == "attr" and term[1][2] == "at"


def operator(node: ast.operator) -> str:
    """The family of a binary operator: all that matters to the kind of its result."""
    return _OPERATORS.get(type(node), "multiply")


_FIXED = ("name", "def", "kind")
_READERS: dict[type, Callable[[ExpressionReader, Any], Term]] = {
    **dict.fromkeys(ast.expr.__subclasses__(), ExpressionReader._other),
    **dict.fromkeys(_DISPLAYS, ExpressionReader._display),
    **dict.fromkeys([*_COMPREHENSIONS, ast.DictComp], ExpressionReader._comprehension),
    ast.Name: ExpressionReader._name,
    ast.Attribute: ExpressionReader._name,
    ast.Constant: ExpressionReader._constant,
    ast.Call: ExpressionReader._call,
    ast.Subscript: ExpressionReader._subscript,
    ast.Slice: ExpressionReader._slice,
    ast.Dict: ExpressionReader._dict,
    ast.BinOp: ExpressionReader._binary,
    ast.UnaryOp: ExpressionReader._unary,
    ast.Compare: ExpressionReader._compare,
    ast.BoolOp: ExpressionReader._boolean,
    ast.IfExp: ExpressionReader._conditional,
    ast.NamedExpr: ExpressionReader._named,
    ast.JoinedStr: ExpressionReader._text,
    ast.Yield: ExpressionReader._yield,
    ast.YieldFrom: ExpressionReader._yield,
    ast.Await: lambda self, node: self.term(node.value),
    ast.Starred: lambda self, node: ("star", self.term(node.value)),
    ast.Lambda: lambda self, node: self.function(node, "<lambda>"),
}
