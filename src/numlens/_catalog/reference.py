"""The manual's reference pages. ``python -m numlens._catalog.reference docs`` writes them."""

import sys
from collections.abc import Iterator
from pathlib import Path

from numlens._catalog import pages, wording
from numlens._catalog.loader import operations
from numlens._catalog.model import Entry
from numlens._catalog.rules import Rule, rules
from numlens._files import write_files

_GENERATED = "<!-- Written from the catalog by: python -m numlens._catalog.reference docs -->"
_ABOUT_OPERATIONS = """\
Every operation that numlens knows, by PyTorch release. `numlens rule NAME` prints the same facts.
"Deterministic mode" is `torch.use_deterministic_algorithms(True)`.

The entries are model-labelled. Each row gives its evidence:

- *observed on a CPU*: run repeatedly on PyTorch 2.13.
- *read from code*: from released CUDA binaries, Python and C++ source, or a dispatcher trace.
  Where PyTorch's documentation and its code disagree, the code wins.
- *from the documentation*: as for every release before 1.13.
- *varied* or *repeated on a GPU*: [measured on one H100](measure.md#checking-the-catalog), with
  that release alone. Runs that repeat are no proof.

`numlens measure --all` checks these facts on your own device."""


def documents() -> dict[str, str]:
    """The text of each page, by its file's name."""
    return {
        "rules.md": "\n\n".join(_rules()) + "\n",
        "operations.md": "\n\n".join(_operations()) + "\n",
    }


def _rules() -> Iterator[str]:
    yield from ("# Rules", _GENERATED)
    yield "`numlens rule CODE` prints the same pages. [Operations](operations.md) has the details."
    rows = [f"| [{r.code}](#{r.code.lower()}) | {r.name} | {r.summary} |" for r in rules().values()]
    yield "\n".join(["| Code | Name | Reported where |", "|---|---|---|", *rows])
    for rule in rules().values():
        yield from rule_page(rule)


def rule_page(rule: Rule) -> Iterator[str]:
    """The paragraphs of one rule's page, in Markdown."""
    release = f" With PyTorch {rule.torch_version}:" if rule.torch_version else ""
    yield from (f"## {rule.code}", f"**{rule.name}**: {rule.summary}. {rule.why}{release}")
    bad, good = (f"```python\n{text}```" if text else "" for text in (rule.bad, rule.good))
    yield from filter(None, (bad, f"**Cure.** {rule.cure}", good))


def _operations() -> Iterator[str]:
    yield from ("# Operations", _GENERATED, _ABOUT_OPERATIONS)
    names = sorted(operations())
    yield ",\n".join(f"[{name}](#{name})" for name in names)
    for name in names:
        yield from _operation(operations()[name])


def _operation(operation: Entry) -> Iterator[str]:
    shared = pages.shared_conditions(operation)
    yield f"## {operation.id}"
    yield ", ".join(f"`{name}`" for name in operation.calls)
    yield " ".join(
        filter(
            None,
            [
                f"It {operation.why} ({wording.where(operation.devices, operation.phase)}).",
                shared and f"This is the case in which {shared}.",
                operation.note,
                f"Rule: [{operation.code}](rules.md#{operation.code.lower()}).",
            ],
        )
    )
    rows = [
        f"| {row.releases} | {pages.verdict(row, not shared)}. {row.note}".rstrip()
        + f" | {pages.evidence(operation, row)} |"
        for row in operation.history
    ]
    yield "\n".join(["| PyTorch | Behaviour | Evidence |", "|---|---|---|", *rows])
    yield f"**Cure.** {operation.cure}"


if __name__ == "__main__":
    write_files({Path(sys.argv[1], name): text.encode() for name, text in documents().items()})
