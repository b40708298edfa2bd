"""The pages of ``numlens rule``, for a terminal."""

import textwrap
from collections.abc import Iterator

from numlens._catalog.loader import by_call, find, operations
from numlens._catalog.measured import on_a_gpu
from numlens._catalog.model import Behaviour, Entry
from numlens._catalog.rules import Rule, rules
from numlens._catalog.wording import MODES, where
from numlens._errors import NumlensError
from numlens._phrases import closest
from numlens._terminal import paint, wrap

_LEAST_SIMILARITY = 0.7  # With hundreds of topics, nearly any word is somewhat like one.
_EVIDENCE = {
    "observed": "observed on a CPU",
    "code": "read from code",
    "documented": "from the documentation",
}


def page(word: str | None, colour: bool) -> str:
    """The page of a rule or an operation, or the list of the rules that start with ``word``."""
    code = (word or "ND").upper().rstrip("X")
    matching = [rule for rule in rules().values() if rule.name == word or rule.code == code]
    if matching:
        blocks = _rule_page(matching[0], colour)
    elif code.startswith("ND") and (
        family := [r for c, r in rules().items() if c.startswith(code)]
    ):
        blocks = _listing(family, colour)
    elif found := find(word or ""):
        blocks = (block for operation in found for block in _operation_page(operation, colour))
    else:
        raise NumlensError(f"no rule or operation is called {word!r}. {_hint(word or '')}")
    return "\n\n".join(blocks) + "\n"


def topics() -> list[str]:
    """All that has a page."""
    spellings = {name.removesuffix(".forward").rpartition(".")[2] for name in by_call()}
    return [*rules(), *sorted({*operations(), *spellings, *(r.name for r in rules().values())})]


def verdict(row: Behaviour, with_conditions: bool = True) -> str:
    """What a range of releases does, in one clause."""
    if row.varies is None:
        return "not settled, so not reported"
    if not row.varies:
        return "does not vary, but " + MODES[row.mode] if row.mode == "raises" else "safe"
    conditions = " and ".join(row.conditions) if with_conditions else ""
    return f"varies{f' if {conditions}' if conditions else ''}; {MODES[row.mode]}"


def shared_conditions(operation: Entry) -> str:
    """Its conditions, where they are the same in every release."""
    distinct = {" and ".join(row.conditions) for row in operation.history}
    return distinct.pop() if len(distinct) == 1 else ""


def evidence(operation: Entry, row: Behaviour) -> str:
    return "; ".join(filter(None, [_EVIDENCE[row.evidence], on_a_gpu(operation, row)]))


def _hint(word: str) -> str:
    if close := closest(word.rpartition(".")[2], topics(), _LEAST_SIMILARITY):
        return f"Did you mean {close}?"
    return "An operation that the catalog lacks is not known to vary. numlens rule lists the rules."


def _listing(family: list[Rule], colour: bool) -> Iterator[str]:
    lines = [wrap(rule.summary, f"{rule.code}  ") for rule in family]
    yield "\n".join(paint(line[:5], "bold", colour) + line[5:] for line in lines)
    yield "For a page, run numlens rule CODE, or numlens rule OPERATION."


def _rule_page(rule: Rule, colour: bool) -> Iterator[str]:
    yield paint(wrap(f"{rule.code} ({rule.name}): {rule.summary}"), "bold", colour)
    yield wrap(rule.why)
    release = f" (torch {rule.torch_version})" if rule.torch_version else ""
    if rule.bad:
        yield paint(f"Example{release}:", "bold red", colour)
        yield textwrap.indent(rule.bad.rstrip(), "    ")
    yield paint("Cure:", "bold green", colour) + wrap(rule.cure, "Cure: ", "")[5:]
    if rule.good:
        yield textwrap.indent(rule.good.rstrip(), "    ")
    own = [op.id for op in operations().values() if op.code == rule.code and _ever_varies(op)]
    if own:
        yield wrap(", ".join(sorted(own)), "Operations: ", "  ")


def _ever_varies(operation: Entry) -> bool:
    return any(row.varies for row in operation.history)


def _operation_page(operation: Entry, colour: bool) -> Iterator[str]:
    yield paint(wrap(f"{operation.id} ({operation.code}) {operation.why}."), "bold", colour)
    if shared := shared_conditions(operation):
        yield wrap(f"This is the case in which {shared}.")
    rows = [
        wrap(
            f"{verdict(row, not shared)} ({evidence(operation, row)}). {row.note}",
            f"  {row.releases + ':':<14} ",
        )
        for row in operation.history
    ]
    yield "\n".join([f"By PyTorch release, {where(operation.devices, operation.phase)}:", *rows])
    if operation.note:
        yield wrap(operation.note)
    if _ever_varies(operation) or operation.history[0].varies is None:
        yield paint("Cure:", "bold green", colour) + wrap(operation.cure, "Cure: ", "")[5:]
    yield wrap(", ".join(operation.calls), "Called as: ", "  ")
