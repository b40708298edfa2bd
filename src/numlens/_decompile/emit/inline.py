"""Deciding which steps are statements, and folding the rest into the expressions that use them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from numlens._decompile.emit.naming import label
from numlens._decompile.emit.steps import ACCESS, Function, Step, atoms_in, values_in
from numlens._decompile.syntax import TUPLE, Code, FreeName, Part, Slot
from numlens._ir import Atom, Value

_LINE = 92  # What a line has room for, less an indent or two.
_WIDEST = 76  # Less a target too.
_DEEPEST = 4  # Levels of brackets.
_NAME_WIDTH = 12  # A guess at a name that is not chosen yet.
_TRIVIAL = 20  # A name of its own would be no shorter.
_MOST_INLINED_RESULTS = 8  # More results than this read better as a list of names.


def lay_out(
    steps: Sequence[Step], result: Code, literal: bool, widths: dict[Atom, int]
) -> tuple[list[Step], Code, set[Atom]]:
    """The statements, the result, and the atoms used. ``widths`` remembers names' lengths."""
    steps, result = _with_accesses(steps, result)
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

    inliner = _Inliner(widths)
    folded = []
    reading: set[Atom] = set()  # What reads a Ref may move only as far as the next effect.
    for step in live:
        backward = step.operation is not None and step.operation.backward
        single = step.target if type(step.target) is Value else None
        inlinable = single is not None and uses[single] == 1 and _may_inline(single, step)
        room = (
            _LINE - len(" = ") - inliner.name_width(single) if single and not inlinable else _WIDEST
        )
        code, width, depth = inliner.fold(step.code, room, backward)
        folded.append(Step(step.target, code, step.comment, step.operation))
        if step.operation is not None and step.operation.effectful and not _reads_ref(step):
            inliner.withdraw(reading)
            reading.clear()
        elif single and inlinable:
            inliner.offer(single, code, width, depth)
            if _reads_ref(step) or (reading and not reading.isdisjoint(atoms_in(step.code))):
                reading.add(single)
    result = inliner.fold_result(result)
    statements = [s for s in folded if type(s.target) is not Value or s.target not in inliner.taken]
    # A name that is only returned adds nothing.
    if statements and len(result.parts) == 1 and type(only := result.parts[0]) is Slot:
        last = statements[-1]
        if last.target is only.atom and not last.comment:
            result = statements.pop().code
    return statements, result, set(uses)


def _with_accesses(steps: Sequence[Step], result: Code) -> tuple[list[Step], Code]:
    """Write each unnamed access out wherever it is used, however often that is."""
    accesses: dict[Atom, Code] = {}

    def spliced(code: Code) -> Code:
        if not accesses:
            return code
        parts: list[Part] = []
        for part in code.parts:
            is_access = type(part) is Slot and part.atom in accesses
            parts += accesses[part.atom].parts if type(part) is Slot and is_access else [part]
        return Code(tuple(parts), code.precedence)

    written = []
    for step in steps:
        written.append(step._replace(code=spliced(step.code)) if accesses else step)
        is_access = step.operation and step.operation.primitive == ACCESS
        if is_access and type(step.target) is Value and not step.target.name:
            accesses[step.target] = written[-1].code
    return written, spliced(result)


def width_of(code: Code) -> int:
    return _Inliner({}).fold(code)[1]


def _is_backward(atom: Atom) -> bool:
    return isinstance(atom, Value) and atom.producer is not None and atom.producer.backward


def _reads_ref(step: Step) -> bool:
    return step.operation is not None and step.operation.primitive in ("get", "masked_load")


def _may_inline(value: Value, step: Step) -> bool:
    if value.name or (value.primal and value.primal.name) or step.comment:
        return False
    if step.operation is not None and step.operation.effectful and not _reads_ref(step):
        return False
    return not any(type(p) is Function and p.lambda_width is None for p in step.code.parts)


class _Inliner:
    def __init__(self, widths: dict[Atom, int]) -> None:
        self.taken: set[Atom] = set()
        self._widths = widths
        self._offered: dict[Atom, tuple[Code, int, int]] = {}

    def offer(self, value: Value, code: Code, width: int, depth: int) -> None:
        self._offered[value] = code, width, depth

    def withdraw(self, atoms: Iterable[Atom]) -> None:
        for atom in atoms:
            self._offered.pop(atom, None)

    def name_width(self, atom: Atom) -> int:
        if atom not in self._widths:
            self._widths[atom] = len(label(atom, {}))
        return self._widths[atom]

    def fold(
        self, code: Code, room: int = _WIDEST, backward: bool = False
    ) -> tuple[Code, int, int]:
        """Inline the narrowest operands that fit. Gives the code, its width and its depth."""
        width = level = depth = 0
        candidates = []
        for part in code.parts:
            if isinstance(part, str):
                width += len(part)
                level += (part[-1] in "([") - (part[0] in ")]")
                depth = max(depth, level)
            elif not isinstance(part, Slot):
                width += len(part.text) if isinstance(part, FreeName) else part.width()
            elif (offer := self._offered.get(part.atom)) and (
                # Work of the forward pass is not moved into the backward one.
                not backward or offer[1] <= _TRIVIAL or _is_backward(part.atom)
            ):
                bracketed = offer[0].precedence < part.precedence
                candidates.append(
                    (offer[1] + 2 * bracketed, offer[2] + level + bracketed, part.atom)
                )
                width += _NAME_WIDTH
            else:
                width += self.name_width(part.atom)
        if not candidates:
            return code, width, depth
        candidates.sort(key=lambda candidate: candidate[0])
        for size, deepest, atom in candidates:
            if size <= _TRIVIAL or (width + size - _NAME_WIDTH <= room and deepest < _DEEPEST):
                width, depth = width + size - _NAME_WIDTH, max(depth, deepest)
                self.taken.add(atom)
        return self._splice(code), width, depth

    def fold_result(self, result: Code) -> Code:
        """The items of a short, flat tuple may each fill a line. Other results share one."""
        atoms = [part.atom for part in result.parts if type(part) is Slot]
        flat = sum(part in ("(", "[", "{") for part in result.parts) == (result.precedence == TUPLE)
        if flat and len(atoms) <= _MOST_INLINED_RESULTS:
            self.taken.update(atom for atom in atoms if atom in self._offered)
            return self._splice(result)
        return self.fold(result, _LINE - len("return "))[0]

    def _splice(self, code: Code) -> Code:
        parts: list[Part] = []
        precedence = code.precedence
        for part in code.parts:
            if type(part) is Slot and part.atom in self.taken:
                inner = self._offered.pop(part.atom)[0]
                parts += inner.within(part.precedence)
                precedence = inner.precedence if len(code.parts) == 1 else precedence
            else:
                parts.append(part)
        return Code(tuple(parts), precedence)
