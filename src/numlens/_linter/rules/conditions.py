"""Whether one use of an operation meets the conditions of a catalog entry."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from numlens import _catalog
from numlens._catalog import Behaviour, Operation, Signature
from numlens._catalog.model import NEEDS, Test
from numlens._linter.semantic.arguments import Arguments
from numlens._linter.semantic.tensors import dtype_of
from numlens._linter.semantic.values import UNKNOWN, Constant, Value, constant

OTHER_VALUES = "{} may also have another value"

_NOT_KNOWN = "is not known here"
_SINGLE = ("number", "slice", "none")
_INDEX_NAMES = ("index", "indices", "batch")


def names_a_layer(name: str) -> bool:
    return name.rpartition(".")[2][0].isupper() or name == "e3nn.nn.models"


class Use(NamedTuple):
    """An operation's spelling with its arguments. A layer is built with some, and run on others."""

    name: str
    arguments: Arguments
    inputs: Arguments | None = None
    incomplete: bool = False  # As a partial is: what is missing may still come.

    @property
    def signature(self) -> Signature:
        return _catalog.signatures().get(self.name, Signature())

    @property
    def is_layer(self) -> bool:
        return names_a_layer(self.name)

    def takes(self, name: str) -> bool:
        return name in self.signature.positional or name in self.signature.keyword_only

    def argument(self, name: str) -> Value:
        given = self.arguments.named(name, self.signature.positional)
        if given is None and name in self.signature.defaults:
            return constant(self.signature.defaults[name])
        return given or UNKNOWN

    def lacks(self, name: str) -> bool:
        """Whether a parameter with no default is surely given nothing here."""
        given = self.arguments.named(name, self.signature.positional)
        return given is None and name not in self.signature.defaults and not self.arguments.is_open

    def values(self, operation: Operation) -> Value:
        """The tensor that is summed, written or differentiated."""
        if self.is_layer:
            return UNKNOWN if self.inputs is None else self.inputs.at(0)
        if operation.values is not None and self.takes(operation.values):
            return self.argument(operation.values)
        return self.arguments.at(0, (*self.signature.positional, "input")[0])

    def indices(self) -> Value:
        return next((self.argument(name) for name in _INDEX_NAMES if self.takes(name)), UNKNOWN)

    def tensors(self) -> list[Value]:
        """The operands that are, or may be, tensors."""
        arguments = self.inputs if self.is_layer else self.arguments
        if arguments is None:
            return [UNKNOWN]
        named = [arguments.value(item) for name, item in arguments.keywords.items() if name != "**"]
        first, *others = [*arguments.values(), *named] or [UNKNOWN]
        return [first, *[value for value in others if value.kind == "tensor"]]


class Verdict(NamedTuple):
    """Conditions that may hold. With no doubts, they do."""

    doubts: tuple[str, ...] = ()
    deciding: tuple[tuple[str, Constant], ...] = ()

    @property
    def is_open(self) -> bool:
        """Whether some argument that decides is wholly unknown."""
        return any(doubt.endswith(_NOT_KNOWN) for doubt in self.doubts)


def judge(use: Use, operation: Operation, behaviour: Behaviour) -> Verdict | None:
    """None where some condition is known to fail."""
    doubts: list[str] = []
    deciding: list[tuple[str, Constant]] = []
    for name, test in behaviour.when.items():
        if not use.takes(name):
            continue
        value = use.argument(name)
        if use.lacks(name) and (test == "tensor" or isinstance(test, list)):
            return None
        outcomes = list(_outcomes(value, test))
        passing = [source for source, passed in outcomes if passed]
        if not passing and all(passed is False for _, passed in outcomes):
            return None
        if not passing and _is_presumed_false(name, test) and not value.is_several_integers:
            return None
        deciding += [(name, source) for source in passing if source is not None]
        if not passing:
            doubts.append(f"{name} {_NOT_KNOWN}")
        elif not all(passed for _, passed in outcomes):
            doubts.append(OTHER_VALUES.format(name))
    for need in behaviour.needs:
        holds = _NEEDS[need](use, operation)
        if holds is False:
            return None
        doubts += [f"it varies only if {NEEDS[need]}"] if holds is None else []
    return Verdict(tuple(doubts), tuple(deciding))


def _is_presumed_false(name: str, test: Test) -> bool:
    """Of an unknown argument, where the harmless kind is by far the more common."""
    return name == "repeats" or test == "absent" or (name == "reduce" and test == ["multiply"])


def _outcomes(value: Value, test: Test) -> Iterator[tuple[Constant | None, bool | None]]:
    """For each value that the argument may have, whether it passes; None where not known."""
    if test in ("given", "absent") and value.kind not in ("none", "unknown"):
        yield None, test == "given"
    elif test == "tensor" and value.kind != "unknown":
        yield None, value.kind == "tensor" and value.rank != 0 and not value.uniform
    elif isinstance(test, str) and value.kind in ("list", "tuple"):
        yield None, _sequence_passes(value, test)
    else:
        yield from ((source, _passes(source.value, test)) for source in value.constants)
        if not value.closed or not value.constants:
            yield None, (test == "given" or None) if not value.constants else None


def _passes(value: object, test: Test) -> bool:
    if isinstance(test, bool):
        return bool(value) is test
    if isinstance(test, list):
        return value in test
    return {"given": value is not None, "absent": value is None}.get(test, value != 1)


def _sequence_passes(value: Value, test: str) -> bool | None:
    if value.items is None:
        return None
    if test == "not-one":
        sizes = [item.literal for item in value.items]
        return any(size != 1 for size in sizes if size is not ...) or (
            None if ... in sizes else False
        )
    return test == f"length-{len(value.items)}"


def _is_float(use: Use, operation: Operation) -> bool | None:
    values = use.values(operation)
    dtype = (dtype_of(use.argument("dtype")) if use.takes("dtype") else None) or values.dtype
    if dtype is None and operation.values is not None:
        dtype = use.arguments.at(0).dtype if not use.arguments.at(0).guessed else None
    if values.uniform and operation.phase == "forward" and "repeats" in operation.history[-1].needs:
        return False  # Equal terms give one sum in any order.
    if (
        dtype is None
    ):  # What is scanned or counted is as often whole numbers; what is summed is not.
        return None if operation.id == "cumsum" else True
    return dtype == "float"


def may_repeat(index: Value) -> bool:
    """Of an index in brackets: one tensor, or several that select together."""
    parts = [part for part in index.items or (index,) if part.kind not in _SINGLE]
    if index.items and any(part.unique and part.thin is None and part.rank != 2 for part in parts):
        return False
    return not all(part.unique or part.rank == 0 or part.dtype == "bool" for part in parts)


def _repeats(use: Use, operation: Operation) -> bool:
    index = use.indices()
    if index.thin is not None and use.takes("dim") and operation.id in ("gather", "scatter"):
        axis = use.argument("dim").literal
        if axis == index.thin or (axis in (1, 2, -1) and index.thin in (1, -1) and axis != 0):
            return False
    return index.kind == "none" or may_repeat(index)


def _differs(use: Use, operation: Operation) -> bool:
    values = use.values(operation)
    return values.kind != "number" and values.rank != 0 and not values.uniform


def _is_one_dimensional(use: Use, operation: Operation) -> bool | None:
    rank, axis = use.values(operation).rank, use.argument("dim").literal
    if isinstance(axis, int) and axis not in (0, -1):
        return False
    return None if rank is None else rank == 1


def _has_rank(least: int, unknown: bool | None) -> Callable[[Use, Operation], bool | None]:
    def test(use: Use, operation: Operation) -> bool | None:
        rank = use.values(operation).rank
        inputs = use.inputs if use.is_layer else use.arguments
        target = UNKNOWN if inputs is None or least > 3 else inputs.at(1, "target")
        if target.dtype == "float" and not target.guessed:
            return False
        if rank is None and target.rank is not None:
            rank = target.rank + 1
        return unknown if rank is None else rank >= least

    return test


def _has_layout(layout: str) -> Callable[[Use, Operation], bool]:
    return lambda use, operation: use.values(operation).layout == layout


# Whether each need holds: False silences a finding, and None makes it only possible.
_NEEDS: dict[str, Callable[[Use, Operation], bool | None]] = {
    "float": _is_float,
    "float32": lambda use, op: _is_float(use, op) and use.values(op).layout != "double",
    "repeats": _repeats,
    "differing": _differs,
    "threads": lambda use, operation: True,
    "one-dimensional": _is_one_dimensional,
    "rank-3": _has_rank(3, False),  # Nearly every such loss is of a plain (N, C) input.
    "rank-4": _has_rank(4, None),
    "ties": lambda use, operation: None,
    "sparse": _has_layout("sparse"),
    "quantized": _has_layout("quantized"),
    "unwritten": lambda use, operation: False,  # ``rules.memory`` follows these.
    "kernel": lambda use, operation: None,
}
