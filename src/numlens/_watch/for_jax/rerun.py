"""Running recorded calls again: one after another, or some of them together as one graph."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax

from numlens._errors import NumlensError
from numlens._explain.jax_backend.runners import EndingRunner
from numlens._ir import Graph
from numlens._jax.trace.live import read_jaxpr
from numlens._watch.for_jax.tape import Array, HeldArray, Result, TapedCall, maker_of

_LOST = (
    "the call's arguments were donated, so it cannot be run again. Leave out the donation for this "
    "run."
)

# A result by its call and its index.
Output = tuple[TapedCall, int]


class RerunCall(NamedTuple):
    """A call with the array of each source, and with its results."""

    call: TapedCall
    arrays: list[Array]
    results: Sequence[Array]


def rerun(calls: Sequence[TapedCall]) -> Iterator[RerunCall]:
    """Run calls in order. They must include the maker of every source that is not held."""
    links = (each for call in calls for each in call.sources if isinstance(each, Result))
    uses = Counter(link.call for link in links)
    results: dict[TapedCall, Sequence[Array]] = {}
    for call in calls:
        arrays = []
        for source in call.sources:
            if isinstance(source, HeldArray):
                arrays.append(source.array)
                continue
            arrays.append(results[source.call][source.key.position])
            uses[source.call] -= 1
            if not uses[source.call]:
                del results[source.call]
        again = RerunCall(call, arrays, _run(call, arrays))
        if uses[call]:
            results[call] = again.results
        yield again


def _run(call: TapedCall, arrays: Sequence[Array]) -> Sequence[Array]:
    """The results of a call. What it prints is not printed again."""

    def run(*given: object) -> Sequence[Array]:
        return call.run(call.with_arrays(given))  # type: ignore[return-value]

    if call.is_lost:
        raise NumlensError(_LOST)
    if not call.callee.has_effects:
        return run(*(array.copy() if call.callee.donates else array for array in arrays))
    return EndingRunner().run(read_jaxpr(jax.make_jaxpr(run)(*arrays)), list(arrays))


class JoinedCalls(NamedTuple):
    """A graph of some calls. Each input is the source at some place of some call."""

    graph: Graph
    leaves: list[Array]
    sources: list[tuple[TapedCall, int]]


def joined(calls: Sequence[RerunCall], outputs: Sequence[Output]) -> JoinedCalls:
    """The graph that gives ``outputs`` by making the calls, each at its place in the source."""
    among = {each.call for each in calls}
    inputs: dict[tuple[TapedCall, int], Array] = {}
    for call, arrays, _ in calls:
        for number, (source, array) in enumerate(zip(call.sources, arrays, strict=True)):
            maker = maker_of(source)
            # A plain number that an eager operation is given is as good as written in the source.
            is_written = not call.callee.is_function and not array.shape and maker is None
            if (maker is None or maker[0] not in among) and not is_written:
                inputs[call, number] = array

    def run(*tracers: object) -> list[object]:
        given = dict(zip(inputs, tracers, strict=True))
        results: dict[TapedCall, Sequence[object]] = {}
        for call, arrays, _ in calls:
            operands = []
            for number, source in enumerate(call.sources):
                maker = maker_of(source)
                if maker and maker[0] in among:
                    operands.append(results[maker[0]][maker[1]])
                else:
                    operands.append(given.get((call, number), arrays[number]))
            with call.place.restored():
                results[call] = call.run(call.with_arrays(operands))
        return [results[call][index] for call, index in outputs]

    graph = read_jaxpr(jax.make_jaxpr(run)(*inputs.values()))
    return JoinedCalls(graph, list(inputs.values()), list(inputs))
