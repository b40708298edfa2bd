"""``numlens.stabilize``: the same function, rewritten to be right."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import jax
import numpy as np

from numlens._decompile import Program
from numlens._decompile.emit.options import Options
from numlens._decompile.emit.wrapper import Wrapper
from numlens._decompile.generated import GeneratedModule
from numlens._decompile.pipeline import generate_module
from numlens._errors import NumlensError
from numlens._explain.api import explanation_of, fault_finder_of
from numlens._explain.diagnosis import Diagnosis, FaultFinder, remarks_on
from numlens._explain.faults import Fault
from numlens._explain.jax_backend import allowing_nans
from numlens._explain.report import line_of
from numlens._explain.shadow.budget import work
from numlens._ir import Graph
from numlens._jax.invocation import Function, Invocation
from numlens._jax.trace.traced import Traced
from numlens._no_stable_form import NoStableForm
from numlens._stabilize.patch.changes import Changes
from numlens._stabilize.patch.subject import SourceSubject, needs_source
from numlens._stabilize.report import SourceRepair, why_not
from numlens._stabilize.search.budget import Budget
from numlens._stabilize.search.driver import RepairDriver
from numlens._stabilize.search.primal import RepairTarget
from numlens._stabilize.search.subject import GraphSubject
from numlens._stabilize.stable_program import StableProgram
from numlens._stabilize.thresholds import DEFAULT_SECONDS

_COMPILED_WORK = 200_000  # A larger program would take long to compile, only to be checked.


def stabilize(
    fn: Function,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    timeout: float = DEFAULT_SECONDS,
) -> Callable[..., StableProgram]:
    """Make a function that takes arguments at which ``fn`` is wrong, and returns ``fn`` repaired.

    >>> import jax, jax.numpy as jnp, numlens
    >>> softplus = lambda x: jnp.log(1 + jnp.exp(x))
    >>> float(numlens.stabilize(jax.grad(softplus))(100.0)(100.0))
    1.0

    A function that is right comes back unchanged. If no fault can be repaired, it raises
    ``NoStableForm``. The static arguments are as for ``jax.jit``. After ``timeout`` seconds, the
    search ends with the repairs that it has found.
    """

    def stabilized(*args: object, **kwargs: object) -> StableProgram:
        call = Invocation(fn, args, kwargs, static_argnums, static_argnames)
        return stable_program(call, Budget(timeout))

    return stabilized


def stable_program(call: Invocation, budget: Budget) -> StableProgram:
    """The function, repaired, as a module."""
    with allowing_nans():
        target, fault_finder, first = examined(call)
        if not first.faults:
            return StableProgram(_module(target, target.primal.graph, []), remarks=_remarks(first))

        def from_source() -> StableProgram | None:
            source = SourceSubject(target, fault_finder)
            if not (driver := RepairDriver(source, fault_finder.leaves, first, budget)).repair():
                return None
            driver.harden()
            return _program(target, source.target.primal.graph, driver, source.changes.diff)

        source_first = needs_source(target.primal.graph, first.causes)
        if source_first and (program := from_source()):
            return program
        subject = GraphSubject(target, fault_finder)
        driver = RepairDriver(subject, fault_finder.leaves, first, budget)
        is_repaired = driver.repair()
        is_revealed = not source_first and needs_source(
            target.primal.graph, driver.diagnosis.causes
        )
        if is_revealed and (program := from_source()):
            return program
        if not is_repaired:
            raise refusal(target.whole, first.faults, driver.diagnosis.faults, budget.timeout)
        driver.harden()
        diff = lambda: source_repair(call, Budget(budget.seconds)).changes.diff()  # noqa: E731
        return _program(target, subject.program.closed(), driver, diff)


def source_repair(call: Invocation, budget: Budget) -> SourceRepair:
    """The repair as a change to files. Raises ``NoStableForm`` as ``examined`` does."""
    with allowing_nans():
        target, fault_finder, first = examined(call)
        subject = SourceSubject(target, fault_finder)
        driver = RepairDriver(subject, fault_finder.leaves, first, budget)
        changes, repairs, last = Changes(), [], first
        if driver.repair():
            driver.harden()
            changes, last = subject.changes, driver.diagnosis
            repairs = [change.repair for change in driver.changes]
        return SourceRepair(
            changes, repairs, last.faults, subject.unwritten, budget.timeout, _remarks(last)
        )


def _remarks(diagnosis: Diagnosis) -> list[str]:
    return list(remarks_on(diagnosis.symptoms.frame))


def examined(call: Invocation) -> tuple[RepairTarget, FaultFinder, Diagnosis]:
    """Trace and explain a call. Raises ``NoStableForm`` for a fault that has no one operation."""
    target = RepairTarget(call)
    fault_finder = fault_finder_of(call.function, target.whole)
    first = fault_finder.diagnose()
    if not first.faults and (hidden := fault_finder.hidden_faults(first)):
        raise refusal(target.whole, hidden, hidden, None)
    return target, fault_finder, first


def refusal(
    whole: Traced, first: Sequence[Fault], last: Sequence[Fault], timeout: float | None
) -> NoStableForm:
    fault = (last or first)[0]
    return NoStableForm(
        f"no stable form of {_the(whole)}: {fault.message}, at {line_of(fault)}. "
        + why_not(fault, timeout),
        explanation_of(whole, first),
    )


def _the(traced: Traced) -> str:
    return f"the {traced.title}" if traced.transformed else traced.title


def _program(
    target: RepairTarget, graph: Graph, driver: RepairDriver, diff: Callable[[], str]
) -> StableProgram:
    repairs = [change.repair for change in driver.changes]
    remaining = driver.diagnosis.faults
    notes = [f"Repaired{_at(repair.fault)}: {repair.description}." for repair in repairs]
    notes += [f"Not repaired{_at(fault)}: {fault.message}." for fault in remaining]
    module = _module(target, graph, list(dict.fromkeys(notes)))
    if not _holds(Program(module), target.whole, driver.diagnosis, np.inf):
        raise NumlensError(
            f"the repaired source of {module.name} is not finite where its graph is. "
            "This is a fault in numlens; please report it."
        )
    small = _can_jit(target.whole) and work(target.whole.graph) <= _COMPILED_WORK
    if small and not _holds(jax.jit(Program(module)), target.whole, driver.diagnosis, 0.1):
        notes.append("Under jax.jit, XLA rearranges this source, and its result changes.")
        module = _module(target, graph, list(dict.fromkeys(notes)))
    curves = [change.error_curve for change in driver.changes]
    return StableProgram(module, repairs, remaining, curves, diff, _remarks(driver.diagnosis))


def _can_jit(traced: Traced) -> bool:
    """Whether a plain ``jax.jit`` of the function would do all that the function does."""
    return traced.is_pure and all(all(argument.traced) for argument in traced.arguments)


def _at(fault: Fault) -> str:
    unnamed = fault.path is None or fault.path.startswith("<")
    return "" if unnamed else f" at {os.path.basename(fault.path or '')}:{fault.line}"


def _module(target: RepairTarget, graph: Graph, notes: Sequence[str]) -> GeneratedModule:
    """The primal as source and, if it was given transformed, a function that does that again."""
    primal = replace(target.primal, graph=graph, notes=[*target.primal.notes, *notes])
    unrepaired = None if graph is target.primal.graph else target.primal
    if not target.transforms:
        return generate_module(primal, Options(), unrepaired=unrepaired)
    whole = target.whole
    wrapper = Wrapper(whole.name, whole.title, target.transforms)
    module = generate_module(primal, Options(), wrapper, unrepaired)
    return replace(module, structure=None if module.structure is None else whole.result)


def _holds(function: Function, whole: Traced, diagnosis: Diagnosis, slack: float) -> bool:
    """Whether the source is finite, and within ``slack``, wherever its graph is right."""
    arrays = whole.outputs_of(function, whole.leaves())
    for result in diagnosis.symptoms.results:
        got = np.ravel(arrays[result.number])
        got = np.abs(got) if np.iscomplexobj(got) else got.astype(np.float64)
        sound = np.isfinite(result.got) & ~result.inaccurate
        allowed = slack * (np.abs(result.got) + result.scale) + result.precision.floor
        if not (np.isfinite(got) & ~(np.abs(got - result.got) > allowed))[sound].all():
            return False
    return True
