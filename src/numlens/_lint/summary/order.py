"""Whether anything depends on the order of a listing or of a set, or on the value of a hash."""

import ast

from numlens._lint import conventions
from numlens._lint.summary.flow import Flow, called

_IGNORE_ORDER = frozenset(
    """
    sorted natsorted os_sorted sort unique len set frozenset any all sum min max bool Counter
    isinstance print debug info warning error format repr str update union intersection difference
    issubset issuperset isdisjoint assertCountEqual isin
    """.split()  # noqa: SIM905
)
_KEEP_ORDER = frozenset(["list", "tuple", "iter", "reversed", "map", "filter", "tqdm", "chain"])
_MAKE_SEQUENCE = frozenset(["list", "tuple"])
_TAKE_ORDER = frozenset(["enumerate", "zip", "join", "next", "fromiter", "extend"])
_COLLECTORS = frozenset(
    ["append", "extend", "insert", "appendleft", "write", "writerow", "put", "add_module"]
    + ["backward", "step"]
)
_DRAWS = frozenset(
    ["rand", "randn", "randint", "random", "choice", "shuffle", "normal", "uniform"]
    + ["Linear", "Conv1d", "Conv2d", "Conv3d", "Embedding"]
)
_DICT_VIEWS = ("values", "items", "keys")
_ORDERED_DICTS = ("ModuleDict", "ParameterDict")
_JOINERS = frozenset(["cat", "concat", "concatenate", "stack", "vstack", "hstack", "tensor"])
ORDERING_CALLS = _KEEP_ORDER | _TAKE_ORDER
_DEEPEST = 12  # How many variables and wrappers an order is followed through.


def listing_matters(node: ast.expr, flow: Flow) -> bool:
    """Whether the order of the sequence that ``node`` gives can reach the program's results."""
    return _OrderTracker(flow).matters(node, 0)


def set_ordering(node: ast.expr, flow: Flow) -> ast.expr | None:
    """Where an order that matters is taken from the set that ``node`` gives, if one is."""
    call, holder = flow.call_of(node), flow.parents.get(node)
    if isinstance(holder, ast.Attribute):  # It is popped.
        return None if _is_counted(node, flow) else node
    if call is None:
        return node if _OrderTracker(flow, trusting=True).matters(node, 0) else None
    if called(call) in _KEEP_ORDER - _MAKE_SEQUENCE:
        return set_ordering(call, flow)
    return call if _OrderTracker(flow).call_matters(call, 0) else None


class _OrderTracker:
    """Follows a sequence through one scope, to see whether anything depends on its order.

    If ``trusting``, an order is not taken to matter just because a function is given it.
    """

    def __init__(self, flow: Flow, trusting: bool = False) -> None:
        self.flow = flow
        self.trusting = trusting
        self.seen: set[ast.AST] = set()

    def matters(self, node: ast.AST, depth: int) -> bool:
        if node in self.seen or depth > _DEEPEST:
            return False
        self.seen.add(node)
        holder = self.flow.parents.get(node)
        if (call := self.flow.call_of(node)) is not None:
            return self.call_matters(call, depth)
        if isinstance(holder, ast.stmt) and (name := self.flow.target(node)) is not None:
            return self._variable_matters(name, holder, depth)
        match holder:
            case ast.For(iter=source) if source is node:
                return self._loop_matters(holder, depth)
            case ast.comprehension(iter=source) if source is node:
                return self._comprehension_matters(self.flow.parents[holder], depth)
            case ast.withitem(optional_vars=ast.Name() as variable):
                return self._variable_matters(variable.id, variable, depth)
            case ast.ListComp() | ast.GeneratorExp():
                return self.matters(holder, depth + 1)
            case ast.IfExp(test=test) if test is node:
                return False
            case ast.BinOp() | ast.IfExp() | ast.BoolOp() | ast.Starred() | ast.List():
                return self.matters(holder, depth + 1)
            case ast.Assign(targets=[ast.Tuple(elts=[_]) | ast.List(elts=[_])]):
                return False
        return isinstance(holder, ast.Subscript | ast.Return | ast.Assign | ast.YieldFrom) or (
            isinstance(holder, ast.Yield | ast.Tuple | ast.Dict | ast.Lambda)
            or (isinstance(holder, ast.Attribute) and holder.attr in ("index", "pop"))
        )

    def call_matters(self, call: ast.Call, depth: int) -> bool:
        name = called(call)
        if name in _KEEP_ORDER or name == "join":
            return self._is_kept(call) if name == "join" else self.matters(call, depth + 1)
        if name in ("extend", "append") and isinstance(call.func, ast.Attribute):
            return self._collection_matters(call.func.value, call, depth)
        if self.trusting:
            return any(name in words for words in (_TAKE_ORDER, _COLLECTORS, _DRAWS, _JOINERS))
        return name not in _IGNORE_ORDER and not conventions.is_exception(name)

    def _is_kept(self, node: ast.AST | None) -> bool:
        """False for a joined text that only goes into a message."""
        while isinstance(node, ast.expr):
            is_told = isinstance(node, ast.Call) and conventions.shows_a_message(called(node))
            if is_told or isinstance(node, ast.JoinedStr):
                return False
            node = self.flow.parents.get(node)
        return not isinstance(node, ast.Raise | ast.Assert)

    def _variable_matters(self, name: str, statement: ast.stmt | ast.expr, depth: int) -> bool:
        uses = self.flow.uses_after(name, statement)
        if any(_must_be_alone(use, self.flow) for use in uses):
            return False
        for use in uses:
            holder = self.flow.parents[use]
            if isinstance(holder, ast.Attribute) and holder.attr == "sort":
                return False
            if self.matters(use, depth + 1):
                return True
        # An attribute, or a module's variable that nothing here reads, is for others to use.
        return name.startswith(".") or (not uses and isinstance(self.flow.root, ast.Module))

    def _collection_matters(self, owner: ast.expr, after: ast.stmt | ast.expr, depth: int) -> bool:
        if isinstance(owner, ast.Name):
            return self._variable_matters(owner.id, after, depth)
        if isinstance(owner, ast.Attribute):
            return self._variable_matters(f".{owner.attr}", after, depth)
        return True

    def _comprehension_matters(self, node: ast.AST, depth: int) -> bool:
        if isinstance(node, ast.SetComp):
            return False
        if not isinstance(node, ast.DictComp):
            return self.matters(node, depth + 1)
        calls = (part for part in ast.walk(node.value) if isinstance(part, ast.Call))
        if any(map(_draws, calls)):
            return True
        call, holder = self.flow.call_of(node), self.flow.parents[node]
        if call is not None:
            return called(call) in _ORDERED_DICTS
        name = self.flow.target(node)
        return isinstance(holder, ast.stmt) and self._dict_matters(name or "", holder, depth)

    def _dict_matters(self, name: str, after: ast.stmt, depth: int) -> bool:
        """A dict keeps the order in which it was filled, which shows where it is gone through."""
        tracker = _OrderTracker(self.flow, trusting=True)
        tracker.seen = self.seen
        for use in self.flow.uses_after(name, after):
            holder = self.flow.parents[use]
            if isinstance(holder, ast.Attribute) and holder.attr in _DICT_VIEWS:
                if tracker.matters(self.flow.parents[holder], depth + 1):
                    return True
            elif isinstance(holder, ast.For | ast.comprehension) and tracker.matters(
                use, depth + 1
            ):
                return True
        return False

    def _loop_matters(self, loop: ast.For, depth: int) -> bool:
        """A loop that only visits each item, as to delete it, has no order to keep."""
        if isinstance(loop.iter, ast.Call) and called(loop.iter) == "walk":
            calls = (node for node in ast.walk(loop) if isinstance(node, ast.Call))
            if any(conventions.sorts(called(call)) for call in calls):
                return False
        local = _made_anew(loop)
        for node in ast.walk(loop):
            if isinstance(node, ast.Yield | ast.YieldFrom):
                return True
            if isinstance(node, ast.Call) and _draws(node):
                return True
            filled = _filled_dict(node)
            if filled and filled not in local and self._dict_matters(filled, loop, depth):
                return True
            if isinstance(node, ast.Call) and called(node) in _COLLECTORS:
                if called(node) == "write" and len(node.args) > 1:  # A member of an archive.
                    continue
                if getattr(getattr(node.func, "value", None), "id", None) in local:
                    continue
                if called(node) not in ("append", "extend"):
                    return True
                if self._collection_matters(getattr(node.func, "value", node), loop, depth):
                    return True
            elif isinstance(node, ast.AugAssign) and isinstance(node.value, ast.List):
                if self._collection_matters(node.target, loop, depth):
                    return True
            elif _accumulates(node):
                return True
        return False


def _draws(call: ast.Call) -> bool:
    """Whether it draws numbers, so that each item gets those of its place in the order."""
    return called(call) in _DRAWS


def _made_anew(loop: ast.For) -> set[str]:
    """The variables that each pass gives a new list or stream, which holds nothing of others."""
    names = set()
    for node in ast.walk(loop):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.List() | ast.Dict()):
                names.add(name)
            case ast.withitem(context_expr=ast.Call() as call, optional_vars=ast.Name(id=name)):
                modes = [getattr(part, "value", None) for part in call.args[-1:]]
                if modes not in (["a"], ["ab"], ["a+"]):
                    names.add(name)
    return names


def _filled_dict(node: ast.AST) -> str | None:
    match node:
        case ast.Assign(targets=[ast.Subscript(value=ast.Name(id=name))]):
            return name
        case ast.Assign(targets=[ast.Subscript(value=ast.Attribute(attr=name))]):
            return f".{name}"
    return None


def _must_be_alone(use: ast.expr, flow: Flow) -> bool:
    """Whether the use is in a check that there is at most one item."""
    call = flow.call_of(use)
    test = flow.parents.get(call) if call is not None and called(call) == "len" else None
    match test, test and flow.parents.get(test):
        case ast.Compare(ops=[op], comparators=[ast.Constant(value=1)]), ast.Assert():
            return isinstance(op, ast.Eq | ast.LtE)
        case ast.Compare(ops=[op], comparators=[ast.Constant(value=1)]), ast.If(body=[*_, last]):
            return isinstance(op, ast.NotEq | ast.Gt) and isinstance(last, ast.Raise)
    return False


def is_computed_with(node: ast.expr, flow: Flow) -> bool:
    """Whether a hash is reduced to a range, as for a split, and is not only a key."""
    function = flow.enclosing(node, ast.FunctionDef)
    if function is not None and function.name == "__hash__":
        return False
    while (call := flow.call_of(node)) is not None and called(call) in ("abs", "int"):
        node = call
    holder, name = flow.parents.get(node), flow.target(node)
    uses = flow.uses_after(name, holder) if name and isinstance(holder, ast.stmt) else [node]
    operators = [getattr(flow.parents.get(use), "op", None) for use in uses]
    return any(isinstance(operator, ast.Mod | ast.BitAnd) for operator in operators)


def _accumulates(node: ast.AST) -> bool:
    """``ids[word] = len(ids)``, or ``table = concat([table, part])``."""
    match node:
        case ast.Assign(targets=[ast.Subscript()], value=ast.Call(func=ast.Name(id="len"))):
            return True
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call):
            names = (part.id for part in ast.walk(call) if isinstance(part, ast.Name))
            return called(call) in _JOINERS and name in names
    return False


def _is_counted(node: ast.expr, flow: Flow) -> bool:
    """Whether the variable's length is asked for, or it is a work list that a loop empties."""
    uses = flow.uses(node.id) if isinstance(node, ast.Name) else []
    calls = filter(None, map(flow.call_of, uses))
    return any(called(call) == "len" for call in calls) or bool(flow.enclosing(node, ast.While))
