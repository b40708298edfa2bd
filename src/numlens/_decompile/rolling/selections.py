"""Short code for a list of numbers, of keys, or of some of a container's children."""

import re
from collections.abc import Hashable, Sequence
from itertools import groupby, product

from numlens._decompile.rolling.containers import Part
from numlens._decompile.syntax import (
    ITEM,
    Code,
    call,
    comprehension,
    conditional,
    dotted,
    expression,
    index,
    numbered_string,
    starred,
)

_FEWEST_IN_A_RUN = 3  # Fewer read better one by one.


def as_range(numbers: Sequence[int]) -> range | None:
    step = numbers[1] - numbers[0] if len(numbers) > 1 else 1
    found = range(numbers[0], numbers[-1] + (1 if step > 0 else -1), step) if step else None
    return found if found and len(found) == len(numbers) and list(found) == list(numbers) else None


def counting(numbers: Sequence[int]) -> Code:
    """Code that iterates over these integers."""
    if run := as_range(numbers):
        if run.step == -1:
            return call("reversed", counting(numbers[::-1]))
        stop = run[-1] + run.step
        bounds = (run.start, stop, run.step) if run.step != 1 else (run.start, stop)
        return call("range", *bounds[bounds == (0, run.stop) :])
    if list(numbers) == sorted(numbers, key=str) and as_range(sorted(numbers)):
        return call("sorted", counting(sorted(numbers)), key=dotted("str"))  # As JAX sorts keys.
    return expression(tuple(numbers))


def sliced(sequence: Code, length: int, numbers: Sequence[int], lazy: bool = False) -> Code:
    """The items at ``numbers`` of a list. With ``lazy``, the result may be an iterator."""
    run = as_range(numbers)
    if run is None and (rest := _long_run(numbers)):
        before, after = (
            [index(sequence, n) for n in part]
            for part in (numbers[: rest.start], numbers[rest.stop :])
        )
        middle = starred(sliced(sequence, length, numbers[rest], lazy=True))
        return expression([*before, middle, *after])
    if run is None:
        return comprehension(index(sequence, ITEM), counting(numbers))
    if run.step < 0:
        forward = sliced(sequence, length, numbers[::-1])
        return call("reversed", forward) if lazy else index(forward, slice(None, None, -1))
    left_out = length - run.stop
    stop = None if left_out < run.step else -1 if left_out == 1 else run.stop
    part = slice(run.start or None, stop, None if run.step == 1 else run.step)
    return sequence if part == slice(None) else index(sequence, part)


def _long_run(numbers: Sequence[int]) -> slice | None:
    """Where the numbers are evenly spaced, if they are so but for one or two at the ends."""
    parts = (slice(a, len(numbers) - b) for a, b in product(range(3), repeat=2))
    long = (part for part in parts if len(numbers[part]) > _FEWEST_IN_A_RUN)
    return next((part for part in long if as_range(numbers[part])), None)


def keyed(keys: Sequence[Hashable]) -> tuple[Code, Code]:
    """An expression of ``ITEM``, and what ``ITEM`` iterates over, that give these keys in turn."""
    numbers = [key for key in keys if type(key) is int]
    if len(numbers) == len(keys):
        return ITEM, counting(numbers)
    longest = max(map(str, keys), key=len) if all(type(key) is str for key in keys) else ""
    for match in re.finditer(r"\d+", longest):
        before, after = match.string[: match.start()], match.string[match.end() :]
        pattern = re.compile(f"{re.escape(before)}(0|[1-9][0-9]*){re.escape(after)}")
        bare = before.removesuffix("_") + after  # Haiku gives the first of a name no number.
        numbered = [f"{before}0{after}" if key == bare else str(key) for key in keys]
        found = [int(each[1]) for key in numbered if (each := pattern.fullmatch(key))]
        if len(set(found)) == len(keys) and (text := numbered_string(before, after)):
            return conditional(text, ITEM, bare) if bare in keys else text, counting(found)
    return ITEM, expression(tuple(keys))


def children_of(parent: Part, numbers: Sequence[int], lazy: bool = False) -> Code:
    """A sequence of some of a container's children."""
    layout = parent.layout
    keys = [layout.keys[number] for number in numbers]
    if layout.kind in (list, tuple):
        return sliced(parent.code, len(layout.keys), numbers, lazy)
    if keys[0].kind == "leaf":
        return sliced(call("jax.tree.leaves", parent.code), layout.size, numbers, lazy)
    if len({key.kind for key in keys}) > 1:
        return expression([parent.child(number).code for number in numbers])
    key, source = keyed([key.key for key in keys])
    is_item = keys[0].kind == "item"
    return comprehension(
        index(parent.code, key) if is_item else call("getattr", parent.code, key), source
    )


def runs_among(items: Sequence[Part | Code], lazy: bool = False) -> list[tuple[Code, bool]]:
    """The items as code, each with whether it is a sequence of several siblings."""
    found: list[tuple[Code, bool]] = []
    for parent, group in groupby(
        items, lambda item: item.parent if isinstance(item, Part) else None
    ):
        run = list(group)
        numbers = [item.number for item in run if isinstance(item, Part)]
        is_all = len(run) == len(items) > 1
        if parent and (len(run) >= _FEWEST_IN_A_RUN or is_all):
            found.append((children_of(parent, numbers, lazy), True))
        else:
            found += [(item.code if isinstance(item, Part) else item, False) for item in run]
    return found


def joined_runs(runs: Sequence[tuple[Code, bool]]) -> list[Code]:
    """What stands between the brackets of a list or a tuple."""
    return [starred(code) if is_sequence else code for code, is_sequence in runs]
