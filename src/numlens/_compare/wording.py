"""From the gaps of the first step that is beyond the tolerance to findings, each at its line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from numlens._catalog.finding import CALLED_FROM, Finding, Note, note_at
from numlens._compare.gaps import Aspect, Gap
from numlens._compare.records import LOOSE, OptimizerStep, RecordedModule
from numlens._phrases import counted, few
from numlens._source import Location

CODE = "ND690"

_RESTORE = "If a run was resumed, save and restore"
# For each aspect: the message, in which {module} and {detail} are filled in, and the help.
_WORDS = {
    Aspect.START: (
        "the weights of {module} differ before it",
        "Load the same weights in both runs, and look at what changes them between two steps.",
    ),
    Aspect.BATCH: (
        "the batch that {module} is given differs",
        f"Give both runs the same data in the same order. {_RESTORE} the state of the generator "
        "that shuffles or augments, and the position in the epoch.",
    ),
    Aspect.GENERATOR: (
        "PyTorch's global generator is in another state for the draws in or before {module}",
        f"Have both runs draw the same amounts from one seed. {_RESTORE} torch.get_rng_state() and "
        "torch.cuda.get_rng_state_all(). Another device or precision draws other numbers.",
    ),
    Aspect.INPUT: (
        "the input of {module} differs, though the outputs before it agree",
        "Look at the code that leads up to this call.",
    ),
    Aspect.OUTPUT: (
        "the output{detail} of {module} differs, though its input agrees",
        "Look at this module's code, settings and buffers.",
    ),
    Aspect.GRADIENT: (
        "the gradient of {module} differs, though the outputs agree",
        "Look at the loss and its targets, at the backward pass of what follows this module, and "
        "at any clipping or scaling.",
    ),
    Aspect.RATE: (
        "the learning rate differs",
        f"Give both runs the same schedule. {_RESTORE} the scheduler's state_dict.",
    ),
    Aspect.SETTING: ("the optimizer's setting{detail} differs", "Give both runs the same setting."),
    Aspect.STATE: (
        "the optimizer's state{detail} differs before it",
        f"Start both optimizers from one state. {_RESTORE} the optimizer's state_dict.",
    ),
    Aspect.WEIGHTS: (
        "the update gives {module} other weights, though the gradients agree",
        "Look at the optimizer's kind, its switches and its parameter groups.",
    ),
    Aspect.BUFFERS: (
        "the buffers of {module} differ",
        f"Look at what updates them. {_RESTORE} the whole state_dict, and not only the parameters.",
    ),
}
_ROUNDING = 1e-5  # A smaller distance is most likely another order of the same arithmetic.
_ROUNDING_HELP = " A difference this small is likely rounding, which --rtol allows for."
_ALONG_THE_DATA = (Aspect.START, Aspect.BATCH, Aspect.INPUT, Aspect.OUTPUT, Aspect.GRADIENT)


@dataclass(frozen=True)
class PartingStep:
    """The first step at which a gap that decides is beyond the tolerance."""

    name: str
    """``step 4``."""
    steps: tuple[OptimizerStep, OptimizerStep]
    gaps: Sequence[Gap]
    modules: Sequence[RecordedModule]
    """Those of the second run."""
    rtol: float

    def findings(self) -> list[Finding]:
        """What differs first along the data, and then what differs of the optimizer's own."""
        beyond = [
            gap for gap in self.gaps if gap.distance > self.rtol and not self._is_harmless(gap)
        ]
        groups = [_ALONG_THE_DATA, (Aspect.RATE,), (Aspect.SETTING,), (Aspect.STATE,)]
        firsts = [next((gap for gap in beyond if gap.aspect in group), None) for group in groups]
        return [self._finding(gap, beyond) for gap in list(filter(None, firsts)) or beyond[:1]]

    def _is_harmless(self, gap: Gap) -> bool:
        """Whether it is the input of a module whose outputs agree all the same."""
        if gap.aspect is not Aspect.INPUT:
            return False
        outputs = [x for x in self.gaps if x.aspect is Aspect.OUTPUT and x.calls is gap.calls]
        return bool(outputs) and all(output.distance <= self.rtol for output in outputs)

    def _finding(self, gap: Gap, beyond: Sequence[Gap]) -> Finding:
        aspect = Aspect.GENERATOR if self._is_drawn(gap) else gap.aspect
        message, help = _WORDS[aspect]
        details = (
            [x.detail for x in beyond if x.aspect is Aspect.STATE]
            if aspect is Aspect.STATE
            else [gap.detail]
        )
        message = message.format(
            module="the model" if gap.module == LOOSE else self.modules[gap.module].name,
            detail=f" ({few(details)})" if any(details) else "",
        )
        site, *callers = self._site(gap)
        if aspect is not Aspect.GENERATOR and gap.distance < _ROUNDING:
            help += _ROUNDING_HELP
        notes = [*self._notes(gap, aspect), *(note_at(each, CALLED_FROM) for each in callers)]
        return Finding(
            **site._asdict(),
            code=CODE,
            op=aspect.value,
            message=f"at {self.name}, {message}",
            help=help,
            notes=tuple(notes),
        )

    def _is_drawn(self, gap: Gap) -> bool:
        """Whether the generator is in another state by then, and has moved within this step."""
        if gap.calls is None or gap.aspect is Aspect.BATCH:
            return False
        theirs, ours = (call.generator[gap.aspect is Aspect.OUTPUT] for call in gap.calls)
        call = gap.calls[1]
        earlier = [x.generator[1] for x in self.steps[1].calls if x.moments[1] < call.moments[0]]
        outer = [
            x.generator[0]
            for x in self.steps[1].calls
            if x.moments[0] < call.moments[0] < x.moments[1]
        ]
        # The state at the last moment before the gap at which all still agreed.
        before = call.generator[:1] if gap.aspect is Aspect.OUTPUT else [*outer, *earlier][-1:]
        return theirs != ours and before not in ([], [ours], (ours,))

    def _site(self, gap: Gap) -> Sequence[Location]:
        if gap.calls is not None:
            return gap.calls[1].site
        step = self.steps[1]
        is_of_module = gap.aspect in (Aspect.GRADIENT, Aspect.BUFFERS)
        return next(
            (x.site for x in step.calls if is_of_module and x.module == gap.module), step.site
        )

    def _notes(self, gap: Gap, aspect: Aspect) -> Iterator[Note]:
        one, other = self.steps
        if aspect in (Aspect.RATE, Aspect.SETTING):
            theirs, ours = (", ".join(map(str, step.settings[gap.detail])) for step in self.steps)
            yield Note(message=f"it is {theirs} in run 1, and {ours} in run 2")
        elif aspect is Aspect.STATE and not (gap.detail in one.state and gap.detail in other.state):
            yield Note(message=f"run {2 if gap.detail in one.state else 1} has none")
        elif aspect is Aspect.BATCH and gap.calls and len({x.data.size for x in gap.calls}) > 1:
            sizes = [counted(call.data.size, "element") for call in gap.calls]
            yield Note(message=f"it has {sizes[0]} in run 1, and {sizes[1]} in run 2")
        else:
            yield Note(message=f"the relative difference is about {gap.distance:.1e}")
        if aspect is Aspect.OUTPUT and (forward := self.modules[gap.module].forward):
            yield note_at(forward, "its forward is defined here")
        if aspect is Aspect.BATCH:
            yield from self._batch_notes()

    def _batch_notes(self) -> Iterator[Note]:
        one, other = self.steps
        if one.loader and other.loader and one.loader.digest != other.loader.digest:
            text = f"the DataLoader shuffles by {other.loader.source}, which is in another state"
            yield note_at(other.loader.site, text)
        for name, (digest, moved) in other.generators.items():
            theirs, they_moved = one.generators.get(name, (digest, False))
            if theirs != digest and (moved or they_moved):
                yield Note(
                    message=f"{name} is drawn from before this call, and is in another state"
                )
