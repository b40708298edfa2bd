"""Deciding which steps are statements, and folding the rest into the expressions that use them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from numlens._decompiler.emit.steps import Function, Step, atoms_in, values_in
from numlens._decompiler.syntax import Code, Slot
from numlens._ir import Atom, Value

WIDEST = 76  # With an indent and a target, about one line.
_DEEPEST = 4  # Levels of brackets.
_NAME_WIDTH = 9
_TRIVIAL = 20  # A name of its own would be no shorter.
_MOST_INLINED_RESULTS = 8


def lay_out(
    steps: Sequence[Step], result: Code, literal: bool, widths: Mapping[Atom, int]
) -> tuple[list[Step], Code, set[Atom]]:
    """The statements, the result, and all atoms that they use. ``widths`` has the longer names."""
    uses = Counter(atoms_in(result))
    live = []
    for step in reversed(steps):
        effectful = step.operation is not None and step.operation.effectful
        if literal or effectful or any(value in uses for value in values_in(step.target)):
            uses.update(atoms_in(step.code))
            live.append(step)
    live.reverse()
    if literal:
        return live, result, set(uses)

    folder = _Folder(widths)
    folded = []
    for step in live:
        backward = step.operation is not None and step.operation.backward
        code, width, depth = folder.fold(step.code, backward)
        folded.append(step._replace(code=code))
        if type(step.target) is Value and uses[step.target] == 1 and _may_inline(step):
            folder.offer(step.target, code, width, depth)
    result = folder.fold_result(result)
    statements = [s for s in folded if type(s.target) is not Value or s.target not in folder.taken]
    # A name that is only returned adds nothing.
    if statements and len(result.parts) == 1 and type(only := result.parts[0]) is Slot:
        last = statements[-1]
        if last.target is only.atom and not last.comment:
            result = statements.pop().code
    return statements, result, set(uses)


def width_of(code: Code) -> int:
    return _Folder({}).fold(code)[1]


def _may_inline(step: Step) -> bool:
    value: Value = step.target
    if value.name or (value.primal and value.primal.name) or step.comment:
        return False
    if step.operation is not None and step.operation.effectful:
        return False
    return not any(type(p) is Function and p.lambda_width is None for p in step.code.parts)


class _Folder:
    def __init__(self, widths: Mapping[Atom, int]) -> None:
        self.taken: set[Atom] = set()
        self._widths = widths
        self._offered: dict[Atom, tuple[Code, int, int]] = {}

    def offer(self, value: Value, code: Code, width: int, depth: int) -> None:
        self._offered[value] = code, width, depth

    def fold(self, code: Code, backward: bool = False) -> tuple[Code, int, int]:
        """Inline the narrowest operands that fit. Gives the code, its width and its depth."""
        width = level = depth = 0
        candidates = []
        for part in code.parts:
            kind = type(part)
            if kind is str:
                width += len(part)
                level += (part[-1] in "([") - (part[0] in ")]")
                depth = max(depth, level)
            elif kind is Slot:
                atom = part.atom
                width += self._widths.get(atom) or len(atom.name or "") or _NAME_WIDTH
                offer = self._offered.get(atom)
                # Work of the forward pass is not moved into the backward one.
                early = backward and offer and atom.producer and not atom.producer.backward
                if offer and not (early and offer[1] > _TRIVIAL):
                    bracketed = offer[0].precedence < part.precedence
                    candidates.append(
                        (offer[1] + 2 * bracketed, offer[2] + level + bracketed, atom)
                    )
            elif kind is Function:
                width += part.lambda_width or len(part.name)
            else:
                width += len(part.text)
        if not candidates:
            return code, width, depth
        if len(candidates) > 1:
            candidates.sort(key=lambda candidate: candidate[0])
        for size, deepest, atom in candidates:
            if size <= _TRIVIAL or (width + size - _NAME_WIDTH <= WIDEST and deepest < _DEEPEST):
                width, depth = width + size - _NAME_WIDTH, max(depth, deepest)
                self.taken.add(atom)
        return self._splice(code), width, depth

    def fold_result(self, result: Code) -> Code:
        """A few results may each fill a line, as a long tuple or dict is set one to a line."""
        atoms = [part.atom for part in result.parts if type(part) is Slot]
        if len(atoms) <= _MOST_INLINED_RESULTS:
            self.taken.update(atom for atom in atoms if atom in self._offered)
        return self._splice(result)

    def _splice(self, code: Code) -> Code:
        parts: list[Any] = []
        precedence = code.precedence
        for part in code.parts:
            if type(part) is Slot and part.atom in self.taken:
                inner = self._offered.pop(part.atom)[0]
                parts += inner.within(part.precedence)
                precedence = inner.precedence if len(code.parts) == 1 else precedence
            else:
                parts.append(part)
        return Code(tuple(parts), precedence)
