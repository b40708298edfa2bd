"""What is known so far of a watched JAX program."""

from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from numlens._jax.internals import CallPlace
from numlens._watch.for_jax.callees import Callee
from numlens._watch.for_jax.tape import CallTape, Result, ResultKey, TapedCall
from numlens._watch.history import History

_BACKWARD_PLACES = 500  # Of eager operations: about one backward pass of a model that runs so.


class Suspect(NamedTuple):
    """A result that holds a NaN, or else an infinity."""

    result: Result
    has_nan: bool
    before: list[TapedCall]
    """Recent calls that may have led to it, which are remembered for as long as this is."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.result.key.shape

    @property
    def verdict_key(self) -> Hashable:
        """Under which it is remembered that its like are harmless."""
        return self.result.key, self.has_nan


@dataclass
class RunState:
    tape: CallTape = field(default_factory=CallTape)
    harmless: set[Hashable] = field(default_factory=set)
    """The ``verdict_key`` of each suspect that was explained, and is no fault."""
    harmless_calls: dict[ResultKey, TapedCall] = field(default_factory=dict)
    """The latest call that gave each such NaN. It is kept, as the NaN may yet get into state."""
    histories: defaultdict[ResultKey, History] = field(default_factory=lambda: defaultdict(History))
    differentiates: bool = False
    gradients: dict[Callee, None] = field(default_factory=dict)
    """The functions with a backward pass in them."""
    backward_places: deque[CallPlace] = field(
        default_factory=lambda: deque(maxlen=_BACKWARD_PLACES)
    )

    @property
    def trains(self) -> bool:
        return self.differentiates and self.tape.iterates

    def note_size(self, key: ResultKey, call: TapedCall, size: float) -> None:
        """Add to the history of what is, or may turn out to be, state."""
        if call.callee.is_function or key in self.tape.state:
            self.histories[key].add(call.step + 1, size)
