"""Whether wrapping a directory listing in ``sorted()`` is certain to leave the program working.

That takes the builtin ``sorted``, and a listing by ``os``, ``glob`` or ``pathlib``: the paths of
``zipfile`` and ``importlib`` do not sort, and those of ``anyio`` and ``trio`` list asynchronously.
Where the listing is an iterator, a list must also serve in its place.
"""

import ast
from collections.abc import Sequence

from numlens._lint.summary.bindings import Bindings

_GIVE_LISTS = ("os.listdir", "glob.glob")
_GIVE_ITERATORS = ("glob.iglob",)
_PATH_LISTINGS = ("glob", "rglob", "iterdir")
_PATH_CLASSES = ("pathlib.Path", "pathlib.PosixPath", "pathlib.WindowsPath")
_PATH_MAKERS = (*_PATH_CLASSES, "pathlib.Path.cwd", "pathlib.Path.home")
_PATH_TO_PATH = (
    *("absolute", "expanduser", "joinpath", "relative_to", "resolve"),
    *("with_name", "with_stem", "with_suffix"),
)
_COPIES = ("builtins.list", "builtins.tuple", "builtins.sorted")


def may_wrap_in_sorted(call: ast.expr, bindings: Bindings, lines: Sequence[str]) -> bool:
    """Whether ``sorted(call)`` can stand in place of ``call``. ``lines`` are the file's."""
    if not isinstance(call, ast.Call) or bindings.of("sorted", call) != []:
        return False
    # An f-string may print its expression, and before Python 3.12 it misplaces its columns.
    if bindings.flow.enclosing(call, ast.JoinedStr) or _touches_a_keyword(
        call, lines[call.lineno - 1]
    ):
        return False
    name = bindings.qualified(call.func)
    if name in _GIVE_LISTS:
        return True
    is_known = name in _GIVE_ITERATORS or _PathProof(bindings).lists_paths(call)
    return is_known and _is_consumed_at_once(call, bindings)


def _touches_a_keyword(node: ast.expr, line: str) -> bool:
    """As in ``for p in(a / b).iterdir()``, where an inserted word would join the ``in``."""
    return line.encode()[: node.col_offset][-1:].isalpha()


def _is_consumed_at_once(node: ast.AST, bindings: Bindings) -> bool:
    """Whether an iterator is looped over where it is made, and not kept, awaited or advanced."""
    flow = bindings.flow
    match flow.parents[node]:
        case ast.For(iter=source):
            return source is node
        case ast.comprehension(iter=source, is_async=0) as clause if source is node:
            loop = flow.parents[clause]
            if not isinstance(loop, ast.GeneratorExp) or flow.call_of(loop):
                return True
            return _is_consumed_at_once(loop, bindings)
        case ast.Call(func=function, args=[first, *_]) as call if first is node:
            name = bindings.qualified(function)
            is_numbered = name == "builtins.enumerate" and _is_consumed_at_once(call, bindings)
            return is_numbered or name in _COPIES
    return False


class _PathProof:
    """Decides from constructors, assignments and annotations whether a value is a ``Path``."""

    def __init__(self, bindings: Bindings) -> None:
        self._bindings = bindings
        self._parents = bindings.flow.parents
        self._assumed: set[ast.AST] = set()  # So that ``root = root / "a"`` can rely on itself.

    def lists_paths(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr=name)) if name in _PATH_LISTINGS:
                return self._is_path(owner)
            case ast.Call(func=function, args=[first]):
                return self._bindings.qualified(function) in _COPIES and self.lists_paths(first)
        return False

    def _is_path(self, node: ast.AST) -> bool:
        match node:
            case ast.Call(func=function) if self._bindings.qualified(function) in _PATH_MAKERS:
                return True
            case ast.Call(func=ast.Attribute(value=owner, attr=name)):
                return name in _PATH_TO_PATH and self._is_path(owner)
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                return self._all_bind_paths(self._attribute_bindings(node, name))
            case ast.BinOp(left=owner, op=ast.Div()) | ast.Attribute(value=owner, attr="parent"):
                return self._is_path(owner)
            case ast.Subscript(value=ast.Attribute(value=owner, attr="parents")):
                return self._is_path(owner)
            case ast.IfExp(body=first, orelse=second):
                return self._is_path(first) and self._is_path(second)
            case ast.Name(id=name):
                return self._all_bind_paths(self._bindings.of(name, node) or [])
        return False

    def _attribute_bindings(self, use: ast.AST, name: str) -> list[ast.AST]:
        """All that sets ``.name`` in the file, provided that the class around ``use`` sets it."""
        flow = self._bindings.flow
        own = flow.enclosing(use, ast.ClassDef)
        classes = [node for node in flow.parents if isinstance(node, ast.ClassDef)]
        found = [node for cls in classes for node in self._bindings.in_scope(cls, name)]
        found += [node for node in flow.uses(f".{name}") if isinstance(node.ctx, ast.Store)]
        return found if own and any(flow.enclosing(n, ast.ClassDef) is own for n in found) else []

    def _all_bind_paths(self, bindings: list[ast.AST]) -> bool:
        fresh = [binding for binding in bindings if binding not in self._assumed]
        self._assumed.update(fresh)
        return bool(bindings) and all(map(self._binds_a_path, fresh))

    def _binds_a_path(self, target: ast.AST) -> bool:
        if isinstance(target, ast.arg):
            return self._states_a_path(target.annotation)
        match self._parents[target]:
            case ast.Assign(value=value):
                return self._is_path(value)
            case ast.AnnAssign(annotation=stated, value=value):
                return self._states_a_path(stated) or (value is not None and self._is_path(value))
            case ast.AugAssign(op=ast.Div()):
                return True
            case ast.For(iter=source) | ast.comprehension(iter=source):
                return self.lists_paths(source)
        return False

    def _states_a_path(self, annotation: ast.expr | None) -> bool:
        """``Path``, or its union with ``str`` and ``None``, which have no method that lists."""
        names = self._alternatives(annotation) - {"builtins.str", "None"} if annotation else set()
        return bool(names) and names <= set(_PATH_CLASSES)

    def _alternatives(self, annotation: ast.expr) -> set[str | None]:
        match annotation:
            case ast.Constant(value=None):
                return {"None"}
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                return self._alternatives(left) | self._alternatives(right)
            case ast.Subscript(value=generic, slice=inner):
                if self._bindings.qualified(generic) in ("typing.Optional", "typing.Union"):
                    parts = inner.elts if isinstance(inner, ast.Tuple) else [inner]
                    return {name for part in parts for name in self._alternatives(part)}
        return {self._bindings.qualified(annotation)}
