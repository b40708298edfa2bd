"""A private copy of a graph, in which the iterations of a loop look alike and save little."""

from collections.abc import Hashable, Sequence

from numlens._decompile.simplify import Simplifier
from numlens._decompile.simplify.inlining import should_inline
from numlens._decompile.simplify.layout import without_ones
from numlens._decompile.simplify.schedule import scheduled
from numlens._ir import Atom, Constant, Graph, Operation, Value
from numlens._ir.rewrite import inline, made_by, map_graphs
from numlens._jax.versions.parameters import is_inlined_late

# These only rearrange or convert one operand, so they cost a reader next to nothing.
RESHAPING = frozenset(
    {"broadcast_in_dim", "convert_element_type", "reshape", "squeeze", "transpose"}
)
_FEWEST_JOINED = 8  # Operands. A shorter concatenation stays as it is.


def expanded(graph: Graph, simplifier: Simplifier) -> Graph:
    """The copy. What only the backward pass needs is computed there, and so need not be saved."""
    copier = _Copier(simplifier)
    inputs = [Value(value.type, value.name, hint=value.hint) for value in graph.inputs]
    became: dict[Atom, Atom] = {}
    outputs = inline(graph, inputs, copier.add, became)
    for old, new in became.items():
        if type(old) is Value and type(new) is Value and old.primal and new.producer:
            primal = became.get(old.primal, old.primal)
            new.primal = primal if isinstance(primal, Value) else None
    kept = [*outputs, *_losses(copier.operations)]
    operations, late = scheduled(Graph(inputs, copier.operations, kept))
    for operation in late:
        operation.backward = operation.moved = True
    return Graph(inputs, _reshaped_again(operations), outputs, graph.name, graph.library)


def copy_of(
    operation: Operation, operands: list[Atom], model: Operation | None = None
) -> Operation:
    """The operation on other operands, with new results, as if made where ``model`` was."""
    model = model or operation
    return Operation(
        operation.primitive,
        operands,
        [Value(value.type, value.name, hint=value.hint) for value in operation.outputs],
        operation.params,
        model.origin,
        model.callee,
        model.backward,
        operation.effectful,
        model.equation,
        printed=model.printed,
        moved=model.moved,
    )


class _Copier:
    """Copies operations, with one object for equal constants."""

    def __init__(self, simplifier: Simplifier) -> None:
        self.operations: list[Operation] = []
        self._simplifier = simplifier
        self._constants: dict[Hashable, Constant] = {}
        self._call: Operation | None = None  # The outermost one that is being written out.

    def add(self, operation: Operation, operands: list[Atom]) -> Sequence[Atom]:
        if operation.primitive in ("jit", "closed_call") and self._is_written_out(operation):
            return self._written_out(operation, operands)
        shared = [atom if type(atom) is Value else self._shared(atom) for atom in operands]
        copy = copy_of(operation, shared, self._call)
        if copy.primitive == "concatenate":
            _join_at_once(copy)
        self.operations.append(copy)
        return copy.outputs

    def _is_written_out(self, call: Operation) -> bool:
        """Whether it is one half of a differentiated function that simplifying would inline.

        So too a function of a whole pytree that has asked to be inlined, as some of Optax's do.
        """
        if call.primitive == "closed_call":
            return True
        if len(call.outputs) > 1 and len(call.params) == 1 and is_inlined_late(call.equation):
            return True
        is_half = call.params["graph"].library and (len(call.outputs) > 1 or call.backward)
        return is_half and should_inline("jit", map_graphs(call.params, self._simplifier.simplify))

    def _written_out(self, call: Operation, operands: list[Atom]) -> list[Atom]:
        outer, self._call = self._call, self._call or call
        results = inline(call.params["graph"], operands, self.add)
        self._call = outer
        for old, new in zip(call.outputs, results, strict=True):
            if isinstance(new, Value) and new.producer:
                new.name, new.hint = new.name or old.name, new.hint or old.hint
        return results

    def _shared(self, atom: Atom) -> Atom:
        assert isinstance(atom, Constant)
        key = atom.type, atom.data.tobytes() if atom.is_scalar else id(atom.data)
        return self._constants.setdefault(key, atom)


def _join_at_once(join: Operation) -> None:
    """Undo the steps in which JAX stacks a long list: a new axis each, then sixteen at a time."""
    axis = join.params["dimension"]
    parts: list[Atom] = []
    for atom in join.inputs:
        inner = None if atom.name else made_by(atom, "concatenate", "stack")
        is_chunk = inner and len(inner.inputs) >= _FEWEST_JOINED
        if inner and is_chunk and inner.params.get("dimension", inner.params.get("axis")) == axis:
            parts += inner.inputs
        else:
            parts.append(atom)
    shape = join.type.shape
    row = shape[:axis] + shape[axis + 1 :]
    rows = [part if part.type.shape == row else _without_new_axis(part) for part in parts]
    if len(rows) == shape[axis] >= _FEWEST_JOINED and all(x.type.shape == row for x in rows):
        join.primitive, join.inputs, join.params = "stack", rows, {"axis": axis}
    elif all(len(part.type.shape) == len(shape) for part in parts):
        join.inputs = parts


def _without_new_axis(atom: Atom) -> Atom:
    if (joined := made_by(atom, "concatenate")) and len(joined.inputs) == 1:
        atom = joined.inputs[0]
    step = made_by(atom, "broadcast_in_dim", "reshape")
    in_order = step and "dimensions" not in step.params
    return step.inputs[0] if step and in_order else atom


def _losses(operations: Sequence[Operation]) -> list[Value]:
    """The ends of the forward passes. Were an unused one dropped, the last layer would differ.

    A text does not say which operations are backward, but only differentiation makes ``add_any``.
    """
    if not any(op.backward or op.primitive == "add_any" for op in operations):
        return []
    used = {atom for operation in operations for atom in operation.inputs}
    return [
        value
        for operation, following in zip(operations, operations[1:], strict=False)
        for value in operation.outputs[:1]
        if not operation.backward and value not in used
        if following.backward or not value.type.shape
    ]


def _reshaped_again(operations: Sequence[Operation]) -> list[Operation]:
    """The backward pass reshapes a value itself, so that one form of it is enough to save."""
    ordered: list[Operation] = []
    saved = {atom for operation in operations if operation.backward for atom in operation.inputs}

    def is_repeatable(atom: Atom) -> bool:
        step = atom.producer if type(atom) is Value else None
        if step is None or step.backward or step.primitive not in RESHAPING or atom.name:
            return False
        (source,) = step.inputs
        is_given = type(source) is not Value or source.producer is None or source in saved
        stretches = without_ones(source.type.shape) != without_ones(atom.type.shape)
        return (
            is_given
            or (step.primitive == "broadcast_in_dim" and stretches)
            or is_repeatable(source)
        )

    def again(atom: Atom) -> Atom:
        if not isinstance(atom, Value) or not (step := atom.producer) or not is_repeatable(atom):
            return atom
        copy = copy_of(step, [again(operand) for operand in step.inputs])
        copy.backward = copy.moved = True
        ordered.append(copy)
        return copy.outputs[0]

    for operation in operations:
        if operation.backward:
            operation.inputs = [again(atom) for atom in operation.inputs]
        ordered.append(operation)
    return ordered
