"""Whether one use of an operation meets the conditions of a catalog entry."""

from collections.abc import Callable, Iterator
from enum import Enum
from typing import NamedTuple

from numlens import _catalog
from numlens._catalog import Behaviour, Entry, Signature
from numlens._catalog.model import NEEDS, Test
from numlens._lint import conventions
from numlens._lint.conventions import Role
from numlens._lint.semantic.arguments import Arguments
from numlens._lint.semantic.dataflow import is_handed_on, names_behind
from numlens._lint.semantic.names import is_layer
from numlens._lint.semantic.tensors import dtype_of
from numlens._lint.semantic.values import (
    ANY_AXIS,
    LIKELY,
    UNKNOWN,
    AbstractValue,
    External,
    KnownConstant,
    constant,
)
from numlens._lint.semantic.views import CallSite, Expression

_SINGLE = ("number", "slice", "none")
_UNLABELLED_PIXEL = 255  # As label images of one byte a pixel mark it.
_INDEX_NAMES = ("index", "indices", "batch")


class Use(NamedTuple):
    """An operation's spelling with its arguments. A layer is built with some, and run on others."""

    name: str
    arguments: Arguments
    inputs: Arguments | None = None
    incomplete: bool = False  # As a partial is: what is missing may still come.
    call: CallSite | None = None

    @property
    def signature(self) -> Signature:
        return _catalog.signatures().get(self.name, Signature())

    @property
    def is_layer(self) -> bool:
        return is_layer(self.name)

    def takes(self, name: str) -> bool:
        return name in self.signature.positional or name in self.signature.keyword_only

    def argument(self, name: str) -> AbstractValue:
        given = self.arguments.named(name, self.signature.positional)
        if given is None and name in self.signature.defaults:
            return constant(self.signature.defaults[name])
        match given:
            case AbstractValue(options=(External(name=dotted),)) if ".InterpolationMode." in dotted:
                return constant(dotted.rpartition(".")[2].lower())  # torchvision's enumeration.
        return given or UNKNOWN

    def written(self, name: str) -> Expression | None:
        """The expression that is passed for a parameter."""
        names = self.signature.positional
        return self.arguments.find(names.index(name) if name in names else None, name)

    def lacks(self, name: str) -> bool:
        """Whether a parameter with no default is surely given nothing here."""
        given = self.arguments.named(name, self.signature.positional)
        return given is None and name not in self.signature.defaults and not self.arguments.is_open

    def values(self, entry: Entry) -> AbstractValue:
        """The tensor that is summed, written or differentiated."""
        if self.is_layer:
            return UNKNOWN if self.inputs is None else self.inputs.at(0)
        if entry.values is not None and self.takes(entry.values):
            return self.argument(entry.values)
        return self.arguments.at(0, (*self.signature.positional, "input")[0])

    def indices(self) -> AbstractValue:
        return next((self.argument(name) for name in _INDEX_NAMES if self.takes(name)), UNKNOWN)

    def tensors(self) -> list[AbstractValue]:
        """The operands that are, or may be, tensors."""
        arguments = self.inputs if self.is_layer else self.arguments
        if arguments is None:
            return [UNKNOWN]
        named = [arguments.value(item) for name, item in arguments.keywords.items() if name != "**"]
        first, *others = [*arguments.values(), *named] or [UNKNOWN]
        return [first, *[value for value in others if value.kind == "tensor"]]


class Unsure(Enum):
    """Why a condition may not hold, as a sentence about an argument or about the data."""

    UNKNOWN_ARGUMENT = "{} is not known here"
    OTHER_VALUES = "{} may also have another value"
    DATA = "it varies only if {}"


class Doubt(NamedTuple):
    kind: Unsure
    subject: str

    def __str__(self) -> str:
        return self.kind.value.format(self.subject)


class Verdict(NamedTuple):
    """Conditions that may hold. With no doubts, they do."""

    doubts: tuple[Doubt, ...] = ()
    deciding: tuple[tuple[str, KnownConstant], ...] = ()
    """The literals that meet the conditions, each after its parameter's name."""

    @property
    def is_open(self) -> bool:
        """Whether some argument that decides is wholly unknown."""
        return any(doubt.kind is Unsure.UNKNOWN_ARGUMENT for doubt in self.doubts)


def judge(use: Use, entry: Entry, behaviour: Behaviour) -> Verdict | None:
    """None where some condition is known to fail."""
    doubts: list[Doubt] = []
    deciding: list[tuple[str, KnownConstant]] = []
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
        is_rare = test == "absent" or name in entry.presumed_unmet
        if not passing and is_rare and not value.is_several_integers:
            return None
        deciding += [(name, source) for source in passing if source is not None]
        if not passing:
            doubts.append(Doubt(Unsure.UNKNOWN_ARGUMENT, name))
        elif not all(passed for _, passed in outcomes):
            doubts.append(Doubt(Unsure.OTHER_VALUES, name))
    for need in behaviour.needs:
        holds = _NEEDS[need](use, entry)
        if holds is False:
            return None
        if holds is None:
            doubts.append(Doubt(Unsure.DATA, NEEDS[need]))
    return Verdict(tuple(doubts), tuple(deciding))


def _outcomes(
    value: AbstractValue, test: Test
) -> Iterator[tuple[KnownConstant | None, bool | None]]:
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


def _sequence_passes(value: AbstractValue, test: str) -> bool | None:
    if value.items is None:
        return None
    if test == "not-one":
        sizes = [item.literal for item in value.items]
        return any(size != 1 for size in sizes if size is not ...) or (
            None if ... in sizes else False
        )
    return len(value.items) > 1 if test == "several" else test == f"length-{len(value.items)}"


def _is_float(use: Use, entry: Entry) -> bool | None:
    values = use.values(entry)
    dtype = (dtype_of(use.argument("dtype")) if use.takes("dtype") else None) or values.dtype
    if dtype is None and entry.values is not None:
        dtype = use.arguments.at(0).dtype if not use.arguments.at(0).guessed else None
    is_exact = values.uniform or values.layout == "whole"
    if is_exact and entry.phase == "forward" and "repeats" in entry.history[-1].needs:
        return False  # Equal terms, and small whole ones, give one sum in any order.
    if dtype is None:
        return None if entry.often_integer else True
    if dtype != "float" and values.guessed and values.dtype and not entry.often_integer:
        target = use.arguments.at(0) if entry.values else UNKNOWN
        written = use.written(entry.values or "src")
        role, _ = conventions.role_of(written.word if written else "") or (Role.MASK, False)
        is_open = role is Role.MASK and (target.guessed or target.dtype in (None, "float"))
        return None if is_open else False
    return dtype == "float"


def may_repeat(index: AbstractValue) -> bool:
    """Of an index in brackets: one tensor, or several that select together."""
    if index.kind == "tuple" and index.element and index.element.coordinates is not None:
        return False
    parts = [part for part in index.items or (index,) if part.kind not in _SINGLE]
    if len(parts) > 1:
        sources = [part.coordinates for part in parts if part.coordinates is not None]
        if len(set(sources)) < len(sources):
            return False
        distinct = [part for part in parts if part.unique or part.dtype == "bool"]
        if any(part.unit_axis is None and part.rank != 2 for part in distinct):
            return False
        if all(part.unique or part.unique_along is not None for part in parts):
            return False  # As in x[rows[:, None], best].
    return not all(part.unique or part.rank == 0 or part.dtype == "bool" for part in parts)


def _repeats(use: Use, entry: Entry) -> bool | None:
    index = use.indices()
    if use.takes("dim") and entry.index_along_dim:
        axis, unit_axis, along = use.argument("dim").literal, index.unit_axis, index.unique_along
        if axis == unit_axis is not None or (axis in (1, 2, -1) and unit_axis in (1, -1)):
            return False
        if along is not None and (along == ANY_AXIS or axis is ... or (axis == 0) == (along == 0)):
            return False
        if axis != 0 and entry.phase == "backward" and may_repeat(index):
            return False if _picks_one_a_row(use) else None  # Most pick distinct items of a row.
    return index.kind == "none" or may_repeat(index)


def _picks_one_a_row(use: Use) -> bool:
    index = use.written("index") or use.written("indices")
    is_named_so = index and any(map(conventions.holds_one_choice_a_row, names_behind(index)))
    return bool(is_named_so) or (use.call is not None and use.call.is_squeezed)


def _differs(use: Use, entry: Entry) -> bool:
    values = use.values(entry)
    return values.kind != "number" and values.rank != 0 and not values.uniform


def _is_one_dimensional(use: Use, entry: Entry) -> bool | None:
    rank, axis = use.values(entry).rank, use.argument("dim").literal
    if use.values(entry).has_several_axes or (isinstance(axis, int) and axis not in (0, -1)):
        return False
    return None if rank is None else rank == 1


def _is_long(use: Use, entry: Entry) -> bool | None:
    """Most vectors that are scanned are short schedules, so only a sign of a gradient counts."""
    values = use.values(entry)
    return None if values.rank == 1 and values.gradient >= LIKELY else False


def _has_rank(least: int, unknown: bool | None) -> Callable[[Use, Entry], bool | None]:
    def test(use: Use, entry: Entry) -> bool | None:
        values = use.values(entry)
        rank = values.rank
        inputs = use.inputs if use.is_layer else use.arguments
        target = UNKNOWN if inputs is None or least > 3 else inputs.at(1, "target")
        if target.dtype == "float" and not target.guessed:
            return False
        if rank is None and target.rank is not None:
            rank = target.rank + 1
        if rank is not None:
            return rank >= least
        if max(values.least_rank, target.least_rank) >= least:
            return True
        names = [argument.word for argument in inputs.positional[:2]] if inputs else []
        ignores_pixels = use.arguments.at(None, "ignore_index").literal == _UNLABELLED_PIXEL
        return None if ignores_pixels or any(map(conventions.holds_pixels, names)) else unknown

    return test


def _is_learned(use: Use, entry: Entry) -> bool | None:
    """Nearly every image that is transformed is data, so only a sign of a gradient counts."""
    image = use.arguments.at(0, "img")
    return (image.kind == "tensor" and image.gradient >= LIKELY) and (not image.guessed or None)


def _has_layout(layout: str) -> Callable[[Use, Entry], bool]:
    return lambda use, entry: use.values(entry).layout == layout


# Whether each need holds: False silences a finding, and None makes it only possible.
_NEEDS: dict[str, Callable[[Use, Entry], bool | None]] = {
    "float": _is_float,
    "float32": lambda use, entry: _is_float(use, entry) and use.values(entry).layout != "double",
    "repeats": _repeats,
    "differing": _differs,
    "threads": lambda use, entry: True,
    "one-dimensional": _is_one_dimensional,
    "long": _is_long,
    "uncoalesced": lambda use, entry: False,  # Source does not show it.
    "rank-3": _has_rank(3, False),  # Nearly every such loss is of a plain (N, C) input.
    "rank-4": _has_rank(4, None),
    "ties": lambda use, entry: None,
    "sparse": _has_layout("sparse"),
    "quantized": _has_layout("quantized"),
    "unwritten": lambda use, entry: False,  # ``rules.memory`` follows these.
    **dict.fromkeys(["kernel", "tiles", "duplicates"], lambda use, entry: None),
    "learned": _is_learned,
    "indexed": lambda use, entry: None if use.call and is_handed_on(use.call) else False,
}
