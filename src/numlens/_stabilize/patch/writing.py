"""The edits that put a rewritten formula into the user's source."""

import ast
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from numlens._errors import NumlensError
from numlens._source import Edit, Location
from numlens._source.edits import apply_edits
from numlens._stabilize.algebra.expression import (
    LINEAR,
    Expr,
    is_float_cast,
    leaves,
    substitutions,
    walk,
)
from numlens._stabilize.patch.files import Node, SourceFile
from numlens._stabilize.patch.printing import Printer, Unprintable, needed_within
from numlens._stabilize.patch.written import Files, WrittenFormula
from numlens._stabilize.rules.rule import new_parts
from numlens._stabilize.search.proposal import Patch

# In characters. A longer operand gets a line of its own.
_LONGEST_PARTS = (64, 48, 32, 24)


class PatchedFile(NamedTuple):
    """A file with a formula rewritten.

    ``node`` gave the part ``old``, and ``printer`` wrote ``new`` in its place. ``inputs`` are the
    parts that the rewrite did not look into.
    """

    file: SourceFile
    formula: WrittenFormula
    inputs: list[Expr]
    old: Expr
    new: Expr
    node: Node
    printer: Printer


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
    """The smallest change that makes a rewrite. Raises ``OutOfReach`` if there is none."""
    origin = patch.root.origin
    if origin is None or (file := files(origin.path)) is None:
        raise OutOfReach(None)
    inputs = leaves(patch.expr)
    formula = WrittenFormula(patch.graph, patch.root, (leaf.atom for leaf in inputs), file)
    became = substitutions(patch.expr, {leaf: formula.lifting.of(leaf.atom) for leaf in inputs})
    names = {became[part]: name for part, name in patch.names.items()}
    whole, lacks_a_value = formula.lifting.of(patch.root.outputs[0]), False
    for old, new, node in reversed(list(_places(formula, whole, became[patch.expr]))):
        try:
            printer = _fitting(partial(Printer, formula, node, new, names, patch.root.type.dtype))
        except Unprintable as error:
            lacks_a_value |= error.leaf is not None
            continue
        repeated = (part for part in printer.spelt if part.args and part.op not in LINEAR)
        if any(map(formula.is_made_elsewhere, repeated)):  # It would copy another function's work.
            lacks_a_value = True
            continue
        try:
            changed = _edited(file, list(_replacing(file, node, printer)))
            changed = _without_unused(changed, file, formula)
        except NumlensError:  # The file's encoding cannot hold the edit.
            break
        given = [became[leaf] for leaf in inputs]
        return PatchedFile(changed, formula, given, old, new, node, printer)
    at = formula.other_function(patch.root) if lacks_a_value else None
    if at is None or (other := files(at.path)) is None:
        raise OutOfReach(None)
    raise OutOfReach(OtherPlace(at.function, at.path, at.line, other.lines[at.line - 1].strip()))


def _fitting(printer_for: Callable[[int], Printer]) -> Printer:
    """The printer that names the fewest parts, among those whose lines are not too long."""
    printers = [printer_for(longest) for longest in _LONGEST_PARTS]
    return next((each for each in printers if each.fits()), printers[0])


def _places(formula: WrittenFormula, old: Expr, new: Expr) -> Iterator[tuple[Expr, Expr, Node]]:
    """The expressions that hold the whole change, outermost first, each with what it becomes."""
    file, uses = formula.file, Counter(arg for part in walk(old) for arg in part.args)
    # An operator that reads as before has changed too, if it now computes in another dtype.
    widens = any(map(is_float_cast, new_parts(old, new)))
    while True:
        nodes = formula.nodes.get(old, [])
        variables = [node for node in nodes if isinstance(node, ast.Name)]
        if any(file.uses(name.id, file.scope(name)) > 1 for name in variables):
            return  # Others read the variable, and must get what they did.
        if expressions := [node for node in nodes if not isinstance(node, ast.Name)]:
            yield old, new, expressions[0]
        if widens or (old.op, old.param, len(old.args)) != (new.op, new.param, len(new.args)):
            return
        changed = [pair for pair in zip(old.args, new.args, strict=True) if pair[0] is not pair[1]]
        if len(changed) != 1 or uses[changed[0][0]] != 1 or changed[0][0].op == "leaf":
            return
        old, new = changed[0]


def _replacing(file: SourceFile, node: Node, printer: Printer) -> Iterator[Edit]:
    at, statement = file.location(node), file.statement(node)
    first = file.lines[statement.lineno - 1]
    indent = first[: len(first) - len(first.lstrip())]
    if isinstance(node, ast.AugAssign):
        text = f"{file.segment(node.target)} = {printer.text.source}"
    else:
        before, after = (
            file.lines[at.line - 1][: at.column - 1],
            file.lines[at.end_line - 1][at.end_column - 1 :],
        )
        is_bracketed = before.endswith("(") and after.startswith(")")
        parent = list(file.outwards(node))[1]
        text = (
            printer.text.source
            if is_bracketed
            else printer.text.within(needed_within(parent, node))
        )
    lines = "".join(f"{indent}{line}{file.newline}" for line in printer.assignments)
    start = Location(file.path, statement.lineno, 1, statement.lineno, 1)
    if lines and at.before() == start:
        yield Edit(at, lines + text)
    else:
        yield from (Edit(start, lines), Edit(at, text))
    yield from map(file.importing, sorted(printer.imports))


def _edited(file: SourceFile, edits: list[Edit]) -> SourceFile:
    return SourceFile(file.path, apply_edits(file.path, file.data, edits).data)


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
        file = _edited(file, [_removing(file, statement) for statement in unused])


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
