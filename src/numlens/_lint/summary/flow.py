"""Following a value forward: the node that holds it, and the later uses of its variable."""

import ast
from bisect import bisect_left
from typing import TypeVar

Node = TypeVar("Node", bound=ast.AST)
Mention = ast.Name | ast.Attribute

_MOST_MENTIONS = 50  # What becomes of a value is nearly always settled by its first few uses.
_LEAVES = (ast.expr_context, ast.operator, ast.cmpop, ast.Constant)


class Flow:
    """The parents and the named uses of the nodes in one scope, nested scopes included."""

    def __init__(self, root: ast.AST) -> None:
        self.root = root
        self.parents: dict[ast.AST, ast.AST] = {}
        self._uses: dict[str, list[Mention]] = {}
        self._sorted: set[str] = set()
        stack = [root]
        while stack:
            node = stack.pop()
            if type(node) is ast.Name:
                self._uses.setdefault(node.id, []).append(node)
                continue
            if type(node) is ast.Attribute:
                self._uses.setdefault(f".{node.attr}", []).append(node)
            for field in node._fields:
                value = getattr(node, field, None)
                for child in value if type(value) is list else (value,):
                    if isinstance(child, ast.AST) and not isinstance(child, _LEAVES):
                        self.parents[child] = node
                        stack.append(child)

    def uses(self, name: str) -> list[Mention]:
        """Every mention of a variable, or of ``.attribute`` on any owner, in the source's order."""
        found = self._uses.get(name, [])
        if name not in self._sorted:
            self._sorted.add(name)
            found.sort(key=_start)
        return found

    def uses_after(self, name: str, statement: ast.stmt | ast.expr) -> list[Mention]:
        """The reads of the value that ``statement`` gives to ``name``, until it is replaced."""
        mentions = self.uses(name)
        first = bisect_left(mentions, _end(statement), key=_start)
        found: list[Mention] = []
        stop = None
        for mention in mentions[first : first + _MOST_MENTIONS]:
            if stop is not None and _start(mention) >= stop:
                break
            holder = self.parents[mention]
            if isinstance(mention.ctx, ast.Load) or isinstance(holder, ast.AugAssign):
                found.append(mention)
            elif isinstance(holder, ast.Assign) and self._always_follows(holder, statement):
                stop = stop or _end(holder)
        return found

    def _always_follows(self, later: ast.stmt, earlier: ast.AST) -> bool:
        """Whether ``later`` is in a block around ``earlier``, and not in another branch."""
        holder, node = self.parents[later], earlier
        while node in self.parents and self.parents[node] is not holder:
            node = self.parents[node]
        blocks = (block for _, block in ast.iter_fields(holder) if isinstance(block, list))
        is_header = node in self.parents and not isinstance(node, ast.stmt)
        return is_header or any(node in block and later in block for block in blocks)

    def target(self, node: ast.AST) -> str | None:
        """The variable or ``.attribute`` to which ``node`` is assigned, if it is."""
        holder = self.parents.get(node)
        if isinstance(holder, ast.Assign):
            target = holder.targets[0]
        elif isinstance(holder, ast.AnnAssign | ast.AugAssign) and holder.value is node:
            target = holder.target
        else:
            return None
        if isinstance(target, ast.Attribute):
            return f".{target.attr}"
        return target.id if isinstance(target, ast.Name) else None

    def enclosing(self, node: ast.AST, kind: type[Node]) -> Node | None:
        holder = self.parents.get(node)
        while holder is not None and not isinstance(holder, kind):
            holder = self.parents.get(holder)
        return holder

    def call_of(self, node: ast.AST) -> ast.Call | None:
        """The call to which ``node`` is an argument."""
        holder = self.parents.get(node)
        if isinstance(holder, ast.keyword):
            holder = self.parents[holder]
        return holder if isinstance(holder, ast.Call) and holder.func is not node else None


def called(node: ast.Call) -> str:
    """The last word of what a call calls."""
    return str(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))


def _start(node: ast.stmt | ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: ast.stmt | ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0
