"""The edits that put rewritten formulas into the user's source."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from numlens._errors import NumlensError
from numlens._ir import Operation, Origin
from numlens._source import Edit, Location
from numlens._stabilize.algebra.expression import (
    LINEAR,
    Expr,
    is_float_cast,
    substitute,
    substitutions,
    walk,
)
from numlens._stabilize.patch.files import Node, SourceFile, operands_of
from numlens._stabilize.patch.precedence import ATOM
from numlens._stabilize.patch.printing import Layout, Printer, Unprintable
from numlens._stabilize.patch.written import Files, WrittenFormula
from numlens._stabilize.rules.rule import new_parts
from numlens._stabilize.search.proposal import Patch, Replacement

_LAYOUTS = [Layout(longest, whole) for whole in (False, True) for longest in (80, 64, 48, 32, 24)]


_SELECTING = ("where", "max", "min", "mul")  # A product selects if a factor is a mask.


class ChangedPart(NamedTuple):
    """An expression of the source that gave ``old``, and now gives ``new``."""

    old: Expr
    new: Expr
    node: Node


class ChangedExpression(NamedTuple):
    """What ``printer`` wrote lies within ``part``.

    If that ``is_identity``, it has the same values as before at ordinary inputs. Otherwise only
    the function's result has.
    """

    part: ChangedPart
    printer: Printer
    is_identity: bool


class PatchedFile(NamedTuple):
    """A file with formulas rewritten. ``inputs`` are the parts that they do not look into."""

    file: SourceFile
    formula: WrittenFormula
    inputs: list[Expr]
    changes: list[ChangedExpression]


class OtherPlace(NamedTuple):
    """A line of a second function that a repair would have to change."""

    function: str
    path: str
    line: int
    source: str


class OutOfReach(Exception):
    """A rewrite needs a value that only another function has, at ``other`` if that is known."""

    def __init__(self, other: OtherPlace | None) -> None:
        self.other = other


def patched(patch: Patch, files: Files) -> PatchedFile:
    """The smallest change that makes a repair. Raises ``OutOfReach`` if there is none."""
    anchor = patch.anchor or patch.replacements[0].root
    if anchor.origin is None or (file := files(anchor.origin.path)) is None:
        raise OutOfReach(None)
    inputs = [x for x in walk(*(each.expr for each in patch.replacements)) if x.op == "leaf"]
    roots = [anchor, *(each.root for each in patch.replacements if each.operand is None)]
    formula = WrittenFormula(patch.graph, roots, (leaf.atom for leaf in inputs), file)
    lifted = {leaf: formula.lifting.of(leaf.atom) for leaf in inputs}
    changes: list[ChangedExpression] = []
    for replacement in patch.replacements:
        became = substitutions(replacement.expr, lifted)
        names = {became[part]: name for part, name in patch.names.items() if part in became}
        own = replacement._replace(expr=became[replacement.expr])
        changes.append(_changed(formula, own, names, [each.printer for each in changes], files))
    if _has_other_readers(formula, patch.altered):
        raise OutOfReach(None)
    try:
        edited = file.edited(_edits(file, [each.printer for each in changes]))
        edited = _without_unused(edited, file, formula)
    except NumlensError:  # The file's encoding cannot hold the edit.
        raise OutOfReach(None) from None
    return PatchedFile(edited, formula, list(lifted.values()), changes)


def _has_other_readers(
    formula: WrittenFormula, altered: Mapping[Operation, Sequence[Operation]]
) -> bool:
    """Whether the source also reads an altered variable where this run did not need it.

    The function may return it to another caller, or use it in a branch that was not taken.
    """
    file = formula.file
    known = {formula.node_of(user) for users in altered.values() for user in users}
    for operation, users in altered.items():
        node = formula.node_of(operation)
        if node is None or all(formula.node_of(user) is node for user in users):
            continue
        if any(known.isdisjoint(file.outwards(read)) for read in file.reads_of(node)):
            return True
    return False


def _changed(
    formula: WrittenFormula,
    replacement: Replacement,
    names: Mapping[Expr, str],
    earlier: Sequence[Printer],
    files: Files,
) -> ChangedExpression:
    """One replacement, written at the innermost expression that can hold it."""
    root, operand = replacement.root, replacement.operand
    dtype, lacks_a_value = (operand or root.outputs[0]).type.dtype, False
    places = list(_places(formula, replacement))
    for place, whole in reversed(places):
        _, new, node = place
        try:
            printers = [Printer(formula, node, new, names, dtype, earlier, x) for x in _LAYOUTS]
        except Unprintable as error:
            lacks_a_value |= error.leaf is not None
            continue
        printer = min(printers, key=Printer.excess)
        repeated = (part for part in printer.spelt if part.args and part.op not in LINEAR)
        if not any(map(formula.is_made_elsewhere, repeated)):
            return ChangedExpression(whole, printer, operand is None)
        lacks_a_value = True  # It would copy another function's work.
    lacks_a_value |= formula.is_elsewhere(root)
    raise OutOfReach(other_place(formula.other_function(root) if lacks_a_value else None, files))


def other_place(at: Origin | None, files: Files) -> OtherPlace | None:
    if at is None or (file := files(at.path)) is None:
        return None
    return OtherPlace(at.function, at.path, at.line, file.lines[at.line - 1].strip())


def _places(
    formula: WrittenFormula, replacement: Replacement
) -> Iterator[tuple[ChangedPart, ChangedPart]]:
    """The expressions that hold the whole change, outermost first.

    Each comes with the one that is to be compared before and after. That is a selection around it,
    if there is one, since what is not selected may change.
    """
    root, new, operand = replacement
    own = formula.node_of(root)
    old = formula.lifting.of(operand or root.outputs[0])
    if operand is not None:
        given = (x for x in formula.nodes.get(old, ()) if own and x in operands_of(own))
        yield from ((ChangedPart(old, new, node),) * 2 for node in given)
        return
    if own is None or formula.is_elsewhere(root):
        return
    compared, is_selected = ChangedPart(old, new, own), False
    yield compared, compared
    # An operator that reads as before has changed too, if it now computes in another dtype.
    if any(map(is_float_cast, new_parts(old, new))):
        return
    is_guarded = any(part.op == "where" for part in new_parts(old, new))
    pending = {old: new}  # The parts that have changed, at some depth.
    while _have_same_operator(outer := max(pending, key=lambda part: part.height), pending[outer]):
        pairs = zip(outer.args, pending.pop(outer).args, strict=True)
        is_selected |= is_guarded and outer.op in _SELECTING
        for before, after in (pair for pair in pairs if pair[0] is not pair[1]):
            if pending.setdefault(before, after) is not after or before.op == "leaf":
                return
            if not formula.is_read_only_here(before):
                return  # Others read the variable, and must get what they did.
        nodes = [x for part in pending for x in formula.nodes.get(part, ())]
        expressions = [node for node in nodes if not isinstance(node, ast.Name)]
        if len(pending) == len(expressions) == 1 and substitute(old, pending) is new:
            [(before, after)] = pending.items()
            # A variable that is read once, and is only wrapped, keeps its own line as it is.
            is_wrapped = len(nodes) == 2 and before in walk(after)
            variables = [node for node in nodes if node not in expressions and is_wrapped]
            place = ChangedPart(before, after, (variables or expressions)[0])
            compared = compared if is_selected else place
            yield place, compared


def _have_same_operator(one: Expr, other: Expr) -> bool:
    return (one.op, one.param, len(one.args)) == (other.op, other.param, len(other.args))


def _edits(file: SourceFile, printers: Sequence[Printer]) -> Iterator[Edit]:
    lines: dict[ast.stmt, list[str]] = {}
    nodes = {each.node for each in printers}
    for printer in printers:
        node = printer.node
        lines.setdefault(file.statement(node), []).extend(printer.assignments)
        if not nodes.isdisjoint(file.outwards(file.parent(node))):
            continue  # The text of an outer expression holds this one.
        at, parent = file.location(node), file.parent(node)
        is_grouped = isinstance(parent, (ast.BinOp, ast.UnaryOp)) and file.is_bracketed(node)
        if is_grouped and printer.text.precedence == ATOM:
            at = at._replace(column=at.column - 1, end_column=at.end_column + 1)
        yield Edit(at, printer.in_place())
    yield from (file.lines_before(statement, added) for statement, added in lines.items() if added)
    yield from map(file.importing, sorted({name for each in printers for name in each.imports}))


def _without_unused(file: SourceFile, original: SourceFile, formula: WrittenFormula) -> SourceFile:
    """Without the formula's assignments that nothing reads any more. Their comments stay."""
    nodes = (node for nodes in formula.nodes.values() for node in nodes)
    stores = (original.binding(node.id, node) for node in nodes if isinstance(node, ast.Name))
    own = {
        (getattr(scope, "name", None), ast.dump(original.statement(store)))
        for store in stores
        if isinstance(store, ast.Name) and (scope := original.scope(store)) is not original.tree
    }
    while True:
        statements = (each for each in ast.walk(file.tree) if isinstance(each, ast.Assign))
        unused = [
            statement
            for statement in statements
            if (getattr(file.scope(statement), "name", None), ast.dump(statement)) in own
            if file.stands_alone(statement) and _is_unused(file, statement)
        ]
        if not unused:
            return file
        file = file.edited(_removing(file, statement) for statement in unused)


def _is_unused(file: SourceFile, statement: ast.Assign) -> bool:
    targets = [node for target in statement.targets for node in ast.walk(target)]
    if any(isinstance(node, (ast.Attribute, ast.Subscript)) for node in targets):
        return False
    names = (node.id for node in targets if isinstance(node, ast.Name))
    return not any(file.uses(name, file.scope(statement)) for name in names)


def _removing(file: SourceFile, statement: ast.stmt) -> Edit:
    at = file.location(statement)
    rest = file.lines[at.end_line - 1][at.end_column - 1 :]
    if rest.strip():
        return Edit(at._replace(end_column=at.end_column + rest.index("#")), "")
    return Edit(Location(file.path, at.line, 1, at.end_line + 1, 1), "")
