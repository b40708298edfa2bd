"""``numlens.stabilize``: the same function, rewritten to be right."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from numlens._decompiler import Program
from numlens._decompiler.emit.options import Options
from numlens._decompiler.emit.page import Page, write_page
from numlens._decompiler.emit.wrapper import Wrapper
from numlens._errors import NoStableForm, NumlensError
from numlens._ir import Graph
from numlens._stability.diagnosis import Diagnosis, Examiner
from numlens._stability.display import place
from numlens._stability.explain import examiner_of
from numlens._stability.faults import Fault, FaultKind
from numlens._stability.repair.rounds import Rounds, badness
from numlens._stability.repair.subject import Call, Subject
from numlens._stability.run.frames import undisturbed, work
from numlens._stability.stable_program import StableProgram

_COMPILED_WORK = 200_000  # A larger program would take long to compile, only to be checked.
_WHY_NOT = {
    FaultKind.INPUT: "No rewrite can mend an input",
    FaultKind.OUT_OF_BOUNDS: "No rewrite can mend an index",
    FaultKind.LINEAR_ALGEBRA: "No rewrite that numlens knows mends the matrix",
}


def stabilize(
    fn: Callable[..., Any],
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Callable[..., StableProgram]:
    """Make a function that takes arguments at which ``fn`` is wrong, and returns ``fn`` repaired.

    >>> import jax, jax.numpy as jnp, numlens
    >>> softplus = lambda x: jnp.log(1 + jnp.exp(x))
    >>> float(numlens.stabilize(jax.grad(softplus))(100.0)(100.0))
    1.0

    A function that is right comes back unchanged. If no fault can be repaired, it raises
    ``NoStableForm``. The static arguments are as for ``jax.jit``.
    """

    def stabilized(*args: Any, **kwargs: Any) -> StableProgram:
        subject = Subject(fn, Call(args, kwargs, static_argnums, static_argnames))
        with undisturbed():
            examiner = examiner_of(fn, subject.whole)
            first = examiner.examine()
            if not first.faults:
                return StableProgram(_page(subject, subject.primal.graph, []))
            rounds = Rounds(subject, examiner, first)
            rounds.repair()
            if not rounds.changes or badness(rounds.diagnosis)[1] >= badness(first)[1]:
                raise _refusal(examiner, first, rounds.diagnosis)
            rounds.harden()
            return _program(subject, rounds)

    return stabilized


def _refusal(examiner: Examiner, first: Diagnosis, last: Diagnosis) -> NoStableForm:
    fault = (last.faults or first.faults)[0]
    why = _WHY_NOT.get(fault.kind, "No rewrite that numlens knows is right there")
    return NoStableForm(
        f"no stable form of {_the(examiner.traced.title)}: {fault.message}, at "
        f"{place(fault.path, fault.line)}. {why}.",
        examiner.explanation(first.faults),
    )


def _the(title: str) -> str:
    return f"the {title}" if " of " in title else title


def _program(subject: Subject, rounds: Rounds) -> StableProgram:
    repairs = [change.repair for change in rounds.changes]
    remaining = rounds.diagnosis.faults
    notes = [f"Repaired{_at(repair.fault)}: {repair.description}." for repair in repairs]
    notes += [f"Not repaired{_at(fault)}: {fault.message}." for fault in remaining]
    page = _page(subject, rounds.flat.closed(), list(dict.fromkeys(notes)))
    if not _holds(Program(page), subject.call, rounds.diagnosis, np.inf):
        raise NumlensError(
            f"the repaired source of {page.name} is not finite where its graph is. "
            "This is a fault in numlens; please report it."
        )
    small = not page.static and work(subject.whole.graph) <= _COMPILED_WORK
    if small and not _holds(jax.jit(Program(page)), subject.call, rounds.diagnosis, 0.1):
        notes.append("Under jax.jit, XLA rearranges this source, and its result changes.")
        page = _page(subject, rounds.flat.closed(), list(dict.fromkeys(notes)))
    return StableProgram(page, repairs, remaining, [change.sweep for change in rounds.changes])


def _at(fault: Fault) -> str:
    unnamed = fault.path is None or fault.path.startswith("<")
    return "" if unnamed else f" at {os.path.basename(fault.path or '')}:{fault.line}"


def _page(subject: Subject, graph: Graph, notes: Sequence[str]) -> Page:
    """The primal as source and, if it was given transformed, a function that does that again."""
    primal = replace(subject.primal, graph=graph, notes=[*subject.primal.notes, *notes])
    if not subject.transforms:
        return write_page(primal, Options())
    whole, transforms = subject.whole, [(t.name, t.options) for t in subject.transforms]
    page = write_page(primal, Options(), Wrapper(whole.name, whole.title, transforms))
    return replace(page, structure=page.structure and whole.result)


def _holds(function: Callable[..., Any], call: Call, diagnosis: Diagnosis, slack: float) -> bool:
    """Whether the source is finite, and within ``slack``, wherever its graph is right."""
    arrays = jax.tree.leaves(function(*call.args, **call.kwargs))
    for result in diagnosis.symptoms.results:
        got = np.ravel(arrays[result.number])
        got = np.abs(got) if np.iscomplexobj(got) else got.astype(np.float64)
        sound = np.isfinite(result.got) & ~result.inaccurate
        allowed = slack * (np.abs(result.got) + result.scale) + result.precision.floor
        if not (np.isfinite(got) & ~(np.abs(got - result.got) > allowed))[sound].all():
            return False
    return True
