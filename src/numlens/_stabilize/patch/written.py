"""Which expression of the user's source gives each part of a formula.

An operation's origin says which expression made it. So, from the end of a formula backwards, an
operand that some expression made is matched with that. One that none made, such as a parameter, is
matched with what is left among the expression's own operands, in order.
"""

import ast
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from numlens._ir import Atom, Constant, Graph, Operation, Origin, Value
from numlens._ir.rewrite import first_equals
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import ALONG_AXES, LINEAR, Axes, Expr, Reshaping
from numlens._stabilize.patch.files import METHODS, Node, SourceFile, operands_of
from numlens._stabilize.search.lifting import Lifting, NamedNumber, is_layout, operator_of

Files = Callable[[str], SourceFile | None]
"""Gives the current version of a file, or None if it has no Python source on the disk."""

_MODULES = ("jnp", "np", "numpy", "math", "jax", "lax")
_SELECTING = (".take_along_axis", "np.take", "np.transpose", "np.flip")
_SMALLEST_HALF = 3e-8  # A smaller number is zero in float16.
_WHERE = (0, 2, 1)  # select_n takes the value for False first.


@dataclass(frozen=True)
class Reduction:
    """How the source gives the axes of a reduction. ``axis`` is None for all of them."""

    axis: str | None


class WrittenFormula:
    """The source of the formulas that end at ``roots``, within the call that made the first."""

    def __init__(
        self, graph: Graph, roots: Sequence[Operation], leaves: Iterable[Atom], file: SourceFile
    ) -> None:
        assert roots[0].origin is not None
        self.file, self._call = file, roots[0].origin
        self._producers: dict[Atom, Operation] = {
            v: op for op in graph.operations for v in op.outputs
        }
        chosen = self._chosen = self._behind([*(root.outputs[0] for root in roots), *leaves])
        first = first_equals(op for op in graph.operations if op in chosen)
        self.lifting = Lifting(graph, chosen, self._producers, first)
        self.nodes: dict[Expr, list[Node]] = {}
        """For a part, its variable if it has one, and then the expression itself."""
        self.reductions: dict[Axes, Reduction] = {}
        self.implicit: set[Reshaping] = set()
        """Reshapings that broadcasting or ``vmap`` made, and that the source need not."""
        self.means: dict[int, Expr] = {}
        """For each count by which a ``mean`` divides, the sum that it divides."""
        self.exponents: dict[float, ast.expr] = {}
        """Whole exponents that the source gives by a variable."""
        self.variables: dict[str, object] = {}
        """The values of the variables that give axes and exponents."""
        for root in roots:
            if (node := self.node_of(root)) is not None:
                self._match(node, root.outputs[0])

    def _behind(self, atoms: list[Atom]) -> set[Operation]:
        """The nearest operations that lead to some values, and can be lifted."""
        chosen: set[Operation] = set()
        for atom in atoms:
            producer = self._producers.get(atom)
            is_new = producer is not None and producer not in chosen and operator_of(producer)
            if producer and is_new and len(chosen) < thresholds.MOST_WRITTEN_OPERATIONS:
                chosen.add(producer)
                atoms += producer.inputs
        return chosen

    def is_read_only_here(self, part: Expr) -> bool:
        """Whether each variable that holds a part is read nowhere but in the formulas."""
        reads = Counter(x.id for x in self.nodes.get(part, ()) if isinstance(x, ast.Name))
        scopes = {
            x.id: self.file.scope(x) for x in self.nodes.get(part, ()) if isinstance(x, ast.Name)
        }
        return all(self.file.uses(name, scopes[name]) <= reads[name] for name in reads)

    def triangle(self, condition: Expr) -> tuple[ast.Call, bool] | None:
        """A call of ``triu`` or ``tril`` that selects by a condition, and whether that keeps."""
        for part, nodes in self.nodes.items():
            calls = (x for x in nodes if isinstance(x, ast.Call) and x.args)
            call = next(
                (x for x in calls if ast.unparse(x.func).endswith((".triu", ".tril"))), None
            )
            if call and part.op == "where" and part.args[0] is condition:
                return call, part.args[2].op == "number"
        return None

    def literal(self, value: float, dtype: np.dtype) -> str | None:
        """The text of a number in the formula that ``dtype`` rounds to ``value``."""
        for node in (x for nodes in self.nodes.values() for each in nodes for x in ast.walk(each)):
            number = node.value if isinstance(node, ast.Constant) else None
            if isinstance(number, float) and float(np.asarray(number, dtype)) == value:
                return self.file.segment(node)
        return None

    def other_function(self, root: Operation) -> Origin | None:
        """The nearest place before ``root`` that is in another function of the user's."""
        pending = [root]
        for operation in pending:
            if self.is_elsewhere(operation):
                return operation.origin
            made = filter(None, map(self._producers.get, operation.inputs))
            pending += [each for each in made if each in self._chosen and each not in pending]
        return None

    def is_made_elsewhere(self, part: Expr) -> bool:
        """Whether another function of the user's computes a part."""
        atom = self.lifting.values.get(part)
        operation = self._producers.get(atom) if atom else None
        return operation is not None and self.is_elsewhere(operation)

    def is_elsewhere(self, operation: Operation) -> bool:
        """Whether another function of the user's made an operation."""
        at, call = operation.origin, self._call
        is_users = at is not None and not at.installed
        return bool(at and is_users and (at.path, at.function) != (call.path, call.function))

    def selection(self, expr: Expr) -> tuple[ast.expr, Expr] | None:
        """An expression that indexes or rearranges as ``expr`` does, and what ``expr`` takes so."""
        for part, nodes in self.nodes.items():
            for node in filter(is_selection, nodes if part.op in LINEAR else ()):
                theirs, ours, array = part, expr, operands_of(node)[0]
                while theirs.op in LINEAR and theirs.on(*ours.args[:1], *theirs.args[1:]) is ours:
                    theirs, ours = theirs.args[0], ours.args[0]
                    if array in self.nodes.get(theirs, ()) and theirs.shape == ours.shape:
                        return node, ours
                    if not ours.args:
                        break
        return None

    def node_of(self, operation: Operation | None) -> Node | None:
        """The expression of this call that made an operation, itself or through what it called."""
        call = self._call
        for origin in operation.origin.outwards() if operation and operation.origin else ():
            if (origin.caller, origin.function, origin.path) == (
                call.caller,
                call.function,
                call.path,
            ):
                return self.file.node_at(origin.span)
        return None

    def _match(self, node: Node, atom: Atom) -> None:
        known = self.nodes.setdefault(self.lifting.of(atom), [])
        if node in known:
            return
        known.append(node)
        if isinstance(node, ast.Name):
            if (value := self.file.value_of(node)) is not None:
                self._match(value, atom)
            return
        own, inputs = self._operations_of(node, atom)
        if not own and _is_method_call(node):  # Such as an astype that had nothing to do.
            self._match(operands_of(node)[0], atom)
        for operation in own:
            self._note(operation, node, own)
        operands = [each for each in operands_of(node) if not is_literal(each)]
        unmatched = []
        for given in inputs:
            maker = self.node_of(self._producers.get(given))
            made = (x for x in operands if maker and self._expression(x) is maker)
            # A function of the user's takes more than its operands show, such as a tree's leaves.
            is_argument = given not in self._producers and not is_array_call(node)
            named = (x for x in operands if is_argument and self._is_named(x, given))
            operand = next(made, None) or next(named, None)
            if operand is None:
                unmatched.append(given)
            else:
                operands.remove(operand)
                self._match(operand, given)
        distinct = {ast.dump(operand): operand for operand in operands}
        if len(unmatched) == len(distinct) or len(unmatched) == 1 and isinstance(node, ast.Call):
            for operand, given in zip(distinct.values(), unmatched, strict=False):
                self._match(operand, given)

    def _is_named(self, node: ast.expr, argument: Atom) -> bool:
        """Whether it is the parameter by which the outermost function got an argument."""
        is_parameter = isinstance(node, ast.Name) and self.file.binding(node.id, node) is None
        return is_parameter and ast.unparse(node) == argument.name

    def _expression(self, node: Node) -> Node:
        """What a variable stands for, as far as that is known."""
        while isinstance(node, ast.Name) and (value := self.file.value_of(node)) is not None:
            node = value
        return node

    def _operations_of(self, node: Node, result: Atom) -> tuple[list[Operation], list[Atom]]:
        """The operations by which an expression makes a result, and what they take from others."""
        own: list[Operation] = []
        inputs: dict[Atom, None] = {}

        def visit(atom: Atom) -> None:
            producer = self._producers.get(atom)
            if producer is None or self.node_of(producer) is not node:
                if isinstance(atom, (Value, NamedNumber)) or atom.type.shape:
                    inputs[atom] = None
            elif producer not in own and len(own) < thresholds.MOST_WRITTEN_OPERATIONS:
                own.append(producer)
                is_where = producer.primitive == "select_n" and len(producer.inputs) == len(_WHERE)
                for place in _WHERE if is_where else range(len(producer.inputs)):
                    visit(producer.inputs[place])

        visit(result)
        return own, list(inputs) if own else []

    def _note(self, operation: Operation, node: Node, own: list[Operation]) -> None:
        """Learn from one of an expression's operations how the source spells shapes."""
        if operator_of(operation) is None:
            return
        expr = self.lifting.of(operation.outputs[0])
        reduced = expr.args[0] if expr.op == "reshape" else expr
        if not is_layout(operation) and reduced.op in ALONG_AXES and isinstance(node, ast.Call):
            reduction = self.reductions.setdefault(reduced.axes, self._reduction(node))
            if reduction.axis and reduction.axis.isidentifier():
                axes = reduced.axes.axes
                self.variables[reduction.axis] = axes if len(axes) > 1 else axes[0]
        if is_layout(operation) and expr.op == "reshape" and not all(map(is_layout, own)):
            self.implicit.add(expr.parameter(Reshaping))
        divides = operation.primitive == "div" and len(own) > 1 and expr.op == "div"
        divides = divides and any(each.primitive == "reduce_sum" for each in own)
        if divides and (count := expr.args[1].value) and count.denominator == 1:
            self.means.setdefault(int(count), expr.args[0])
        is_power = operation.primitive == "integer_pow" and isinstance(node, ast.BinOp)
        if is_power and not is_literal(exponent := operands_of(node)[1]):
            self.exponents[operation.params["y"]] = exponent
            self.variables[ast.unparse(exponent)] = operation.params["y"]

    def _reduction(self, call: ast.Call) -> Reduction:
        name = ast.unparse(call.func).rpartition(".")[2]
        given = [keyword.value for keyword in call.keywords if keyword.arg == "axis"]
        given += call.args[0 if _is_method_call(call) else 2 if name == "norm" else 1 :][:1]
        if given and ast.unparse(given[0]) != "None":
            return Reduction(self.file.segment(given[0]))
        return Reduction("-1" if name.endswith(("softmax", "standardize")) else None)


def is_module(node: ast.expr) -> bool:
    return ast.unparse(node).partition(".")[0] in _MODULES and isinstance(
        node, (ast.Name, ast.Attribute)
    )


def _is_method_call(node: Node) -> bool:
    function = node.func if isinstance(node, ast.Call) else None
    is_method = isinstance(function, ast.Attribute) and function.attr in METHODS
    return is_method and not is_module(operands_of(node)[0])


def is_array_call(node: Node) -> bool:
    """Whether it is an operator, or calls a function of JAX or NumPy or a method of an array."""
    if not isinstance(node, ast.Call):
        return True
    function = node.func
    return isinstance(function, ast.Attribute) and (is_module(function) or function.attr in METHODS)


def is_selection(node: ast.AST) -> TypeGuard[ast.Subscript | ast.Attribute | ast.Call]:
    """Whether it only picks or rearranges the elements of its first operand."""
    if isinstance(node, ast.Call):
        return ast.unparse(node.func).endswith(_SELECTING) and bool(node.args)
    return isinstance(node, ast.Subscript) or isinstance(node, ast.Attribute) and node.attr == "T"


def indices_of(selection: ast.expr) -> list[ast.AST]:
    """The parts of a selection other than its array."""
    array = operands_of(selection)[0]
    return [part for part in ast.iter_child_nodes(selection) if part is not array]


def is_literal(node: ast.expr) -> bool:
    """Whether it is a module, or is made of numbers alone as ``2 * np.pi`` is.

    An epsilon that float16 rounds to zero is not, since only its text tells it from a zero.
    """
    if isinstance(node, ast.Constant) and isinstance(node.value, float):
        return not 0 < node.value < _SMALLEST_HALF
    if isinstance(node, (ast.BinOp, ast.UnaryOp)):
        return all(map(is_literal, operands_of(node)))
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "float":
        return all(map(is_literal, node.args))
    return isinstance(node, ast.Constant) or is_module(node)


def mark_named_numbers(operations: Iterable[Operation], files: Files) -> None:
    """Make a ``NamedNumber`` of each number that the source gives by a variable, in place.

    A rewrite must not fold such a number into its own, since the next run may have another.
    """
    for operation in operations:
        origin = operation.origin
        numbers = [x for x in operation.inputs if type(x) is Constant and x.is_scalar]
        file = files(origin.path) if origin and numbers else None
        node = file.node_at(origin.span) if file and origin else None
        is_direct = isinstance(node, (ast.BinOp, ast.AugAssign, ast.Compare))
        is_direct |= isinstance(node, ast.Call) and operation.primitive in ("max", "min", "pow")
        if not (node and is_direct and len(operands_of(node)) == 2 == len(operation.inputs)):
            continue
        literals = list(map(is_literal, operands_of(node)))
        if len(numbers) == len(literals):
            numbers = [x for x, literal in zip(numbers, literals, strict=True) if not literal]
        elif any(literals):
            continue
        named: dict[Atom, Atom] = {
            x: NamedNumber(x.type, x.data) for x in numbers if x.type.inexact
        }
        operation.inputs[:] = [named.get(x, x) for x in operation.inputs]
