"""What a name in a file is certain to refer to.

Terms record the likeliest source of a value, which is enough for a finding. A fix needs certainty,
so this looks at every statement that may bind the name, and gives up if one of them is unclear.
"""

import ast
import sys
from collections.abc import Iterator

from numlens._lint.summary.flow import Flow

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Bindings:
    """The nodes that bind each name in each scope. ``flow`` covers the whole file."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self._by_scope: dict[tuple[ast.AST, str], list[ast.AST]] = {}
        self._bound_from_afar: set[str] = set()
        self._has_unknown_names = False
        for node in flow.parents:
            match node:
                case ast.Global(names=names) | ast.Nonlocal(names=names):
                    self._bound_from_afar.update(names)
                case ast.NamedExpr(target=target):  # It may bind outside a comprehension.
                    self._bound_from_afar.add(target.id)
                case ast.ImportFrom(names=[ast.alias(name="*")], module=module, level=level):
                    self._has_unknown_names |= level > 0 or module not in sys.stdlib_module_names
                case _ if name := _name_bound_by(node):
                    self._by_scope.setdefault((next(self._scopes(node)), name), []).append(node)

    def in_scope(self, scope: ast.AST, name: str) -> list[ast.AST]:
        """The nodes that bind ``name`` directly in a module, class or function."""
        return self._by_scope.get((scope, name), [])

    def of(self, name: str, use: ast.AST) -> list[ast.AST] | None:
        """What may have bound ``name`` at ``use``: empty for a builtin, None if unknown."""
        if name in self._bound_from_afar:
            return None
        for depth, scope in enumerate(self._scopes(use)):
            is_visible = depth == 0 or not isinstance(scope, ast.ClassDef)
            if is_visible and (found := self.in_scope(scope, name)):
                return self._not_overwritten(found, use)
        return None if self._has_unknown_names else []

    def qualified(self, node: ast.AST) -> str | None:
        """The dotted name of the import or the builtin that an expression is certain to be."""
        if isinstance(node, ast.Attribute):
            owner = self.qualified(node.value)
            return owner and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name) or (found := self.of(node.id, node)) is None:
            return None
        names = set(map(self._imported_by, found)) or {f"builtins.{node.id}"}
        return names.pop() if len(names) == 1 else None

    def _imported_by(self, binding: ast.AST) -> str | None:
        match binding, self.flow.parents[binding]:
            case ast.alias(name=name), ast.ImportFrom(module=module, level=0):
                return f"{module}.{name}"
            case ast.alias(name=name, asname=asname), ast.Import():
                return name if asname else name.partition(".")[0]
        return None

    def _not_overwritten(self, bindings: list[ast.AST], use: ast.AST) -> list[ast.AST]:
        """``bindings``, less those above an assignment that always runs before ``use``."""
        statements = [self.flow.parents[binding] for binding in bindings]
        assignments = [node for node in statements if isinstance(node, ast.Assign)]
        for child, holder in self._ancestors(use):
            for _, block in ast.iter_fields(holder):
                if isinstance(block, list) and child in block:
                    before = block[: block.index(child)]
                    if lines := [node.lineno for node in assignments if node in before]:
                        return [b for b in bindings if getattr(b, "lineno", 0) >= max(lines)]
            if isinstance(holder, _FUNCTIONS):  # It may be called at any time.
                break
        return bindings

    def _scopes(self, node: ast.AST) -> Iterator[ast.AST]:
        """The scopes around ``node``, innermost first.

        Decorators, defaults and a comprehension's first iterable belong to the scope outside.
        """
        path = [node]
        for child, holder in self._ancestors(node):
            if isinstance(holder, _COMPREHENSIONS):
                if holder.generators[0].iter not in path:
                    yield holder
            elif isinstance(holder, (*_FUNCTIONS, ast.ClassDef, ast.Module)):
                body = holder.body if isinstance(holder.body, list) else [holder.body]
                if isinstance(node, ast.arg) or isinstance(holder, ast.Module) or child in body:
                    yield holder
            path.append(holder)

    def _ancestors(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each node from ``node`` up to the module's statement, with the node that holds it."""
        while (holder := self.flow.parents.get(node)) is not None:
            yield node, holder
            node = holder


def _name_bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.MatchMapping():
            return node.rest
    return getattr(node, "name", None)  # Of a def, a class, an exception handler or a pattern.
