"""What a watch has found, in a form that can be sent to another process, and its report."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from numlens._explain.faults import Explanation, Fault, FaultKind, RunTitle
from numlens._explain.report import FaultReport
from numlens._phrases import counted
from numlens._report import Failure


@dataclass(kw_only=True)
class WatchOutcome:
    faults: list[Fault] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Why a part of the job could not be done."""
    steps: int = 0
    operations: int = 0
    """The operations, or compiled calls, that were watched."""
    received: bool = False
    """Whether the faults only came from another rank."""
    complete: bool = False
    """False in what is saved along the way, in case the process ends without notice."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "WatchOutcome":
        data = json.loads(text)
        return cls(**data | {"faults": list(map(_fault_from, data["faults"]))})


def _fault_from(data: dict[str, object]) -> Fault:
    fields = {name: tuple(x) if isinstance(x, list) else x for name, x in data.items()}
    return Fault(**fields | {"kind": FaultKind(str(data["kind"]))})  # type: ignore[arg-type]


def merged(outcomes: Sequence[tuple[int, WatchOutcome]]) -> WatchOutcome:
    """One outcome from those of the ranks, each given with its number."""
    ranked = [(o.received, replace(f, rank=rank)) for rank, o in outcomes for f in o.faults]
    faults = [fault for received, fault in ranked if not received] or [f for _, f in ranked]
    first = min((fault.step or 0 for fault in faults), default=0)
    places: dict[object, Fault] = {}
    for fault in faults:
        if (fault.step or 0) == first:
            places.setdefault((fault.path, fault.line, fault.kind), fault)
    # A rank that stops at its fault makes the others fail.
    errors = [f"on rank {rank}, {text}" for rank, o in outcomes for text in o.errors if not faults]
    return WatchOutcome(
        faults=list(places.values()),
        remarks=list(dict.fromkeys(text for _, outcome in outcomes for text in outcome.remarks)),
        errors=errors,
        steps=max((outcome.steps for _, outcome in outcomes), default=0),
        operations=sum(outcome.operations for _, outcome in outcomes),
    )


def explanation_of(name: str, outcome: WatchOutcome) -> Explanation:
    title = RunTitle(name)
    seen = (outcome.steps, "step") if outcome.steps else (outcome.operations, "operation")
    title.extent = counted(*seen)
    return Explanation(title=title, faults=tuple(outcome.faults), remarks=tuple(outcome.remarks))


def report_of(name: str, outcome: WatchOutcome) -> FaultReport:
    return FaultReport(
        explanation=explanation_of(name, outcome),
        remarks=outcome.remarks,
        errors=[Failure(path=name, message=message) for message in outcome.errors],
    )
