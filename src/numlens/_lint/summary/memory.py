"""Whether a tensor of uninitialised memory is read before anything is written to it."""

import ast
from collections.abc import Callable

from numlens._lint import conventions
from numlens._lint.summary.flow import Flow, called

# Methods and wrappers whose result is still that memory.
_VIEWS = frozenset(
    """
    to cuda cpu float double half long contiguous view reshape t T data detach clone unsqueeze
    squeeze permute transpose flatten requires_grad_ pin_memory type type_as Parameter Buffer
    """.split()  # noqa: SIM905
)
_READS = frozenset(
    """
    add_ sub_ mul_ div_ addmm_ addcmul_ index_add index_add_ scatter_add scatter_add_ sum mean
    std var norm max min argmax matmul mm softmax exp item tolist linear relu einsum
    """.split()  # noqa: SIM905
)
_SHAPE_ONLY = frozenset(["shape", "size", "dim", "ndim", "device", "dtype", "numel", "stride"])


def first_read(node: ast.expr, flow: Flow, whole_file: Callable[[], Flow]) -> int | None:
    """The line of a read that no write comes before, or 0 for a parameter that is never filled."""
    node, is_parameter = _outermost(node, flow)
    call = flow.call_of(node)
    name = flow.target(node)
    if call is not None and called(call).startswith("register_") and call.args:
        name, is_parameter = f".{getattr(call.args[0], 'value', '')}", True
    holder = flow.parents[node]
    if name is None or isinstance(holder, ast.AugAssign):
        return node.lineno if _is_read(node, flow) else None
    if name.startswith("."):
        return _attribute_read(name, node, is_parameter, whole_file())
    for mention in flow.uses_after(name, holder) if isinstance(holder, ast.stmt) else ():
        use, _ = _outermost(mention, flow)
        if not _is_shape(use, flow):
            return use.lineno if _is_read(use, flow) else None
    return None


def _attribute_read(name: str, node: ast.AST, is_parameter: bool, flow: Flow) -> int | None:
    """Methods run in any order, so any use that might fill the attribute clears it."""
    owner = flow.enclosing(node, ast.ClassDef)
    if owner is None or _fills_unseen(owner):
        return None
    reads = []
    for mention in flow.uses(name):
        is_augmented = isinstance(flow.parents[mention], ast.AugAssign)
        if isinstance(mention.ctx, ast.Store) and not is_augmented:
            continue
        use, _ = _outermost(mention, flow)
        if _is_read(use, flow) or _is_in_forward(use, flow):
            if flow.enclosing(mention, ast.ClassDef) is owner:
                reads.append(use.lineno)
        elif not _is_shape(use, flow):
            return None
    return reads[0] if reads else 0 if is_parameter else None


def _fills_unseen(owner: ast.ClassDef) -> bool:
    """Whether the class fills its tensors without naming them, or has that done elsewhere."""
    own = {item.name for item in owner.body if isinstance(item, ast.FunctionDef)}
    for node in ast.walk(owner):
        if isinstance(node, ast.Call):
            name = called(node)
            if name not in own and not name.endswith("_") and conventions.fills_tensors(name):
                return True
    return False


def _outermost(node: ast.expr, flow: Flow) -> tuple[ast.expr, bool]:
    """The largest expression that is still the same memory, and whether it is a parameter."""
    is_parameter = False
    while True:
        holder = flow.parents.get(node)
        if isinstance(holder, ast.Attribute) and holder.attr in _VIEWS:
            outer = flow.parents[holder]
            node = outer if isinstance(outer, ast.Call) and outer.func is holder else holder
        elif isinstance(holder, ast.Call) and called(holder) in ("Parameter", "Buffer"):
            node, is_parameter = holder, True
        elif isinstance(holder, ast.Subscript) and holder.value is node:  # noqa: SIM114
            node = holder
        elif isinstance(holder, ast.IfExp) and holder.test is not node:
            node = holder
        else:
            return node, is_parameter


def _is_read(node: ast.AST, flow: Flow) -> bool:
    holder = flow.parents.get(node)
    if isinstance(holder, ast.Attribute):
        return holder.attr in _READS
    if isinstance(holder, ast.Call):
        return called(holder) in _READS
    return isinstance(holder, ast.BinOp | ast.AugAssign)


def _is_shape(node: ast.AST, flow: Flow) -> bool:
    holder = flow.parents.get(node)
    if isinstance(holder, ast.Compare):
        return isinstance(holder.ops[0], ast.Is | ast.IsNot)
    return isinstance(holder, ast.Attribute) and holder.attr in _SHAPE_ONLY


def _is_in_forward(node: ast.expr, flow: Flow) -> bool:
    """Whether ``forward`` passes it on, which is to read it."""
    holder = flow.parents.get(node)
    if _is_shape(node, flow) or isinstance(getattr(node, "ctx", None), ast.Store):
        return False
    if getattr(holder, "attr", "").endswith("_") or getattr(holder, "arg", "") == "out":
        return False
    if isinstance(holder, ast.Call) and called(holder).endswith("_"):
        return False
    function = flow.enclosing(node, ast.FunctionDef)
    return function is not None and function.name == "forward"
