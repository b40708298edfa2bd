"""The ``html`` format: one page that needs nothing else. Also what Jupyter shows."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from importlib import resources
from itertools import islice

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup, escape

from numlens import __version__
from numlens._phrases import counted
from numlens._report.diagnostic import Diagnostic, Severity
from numlens._report.listing import listing
from numlens._report.report import Report
from numlens._terminal import printable

_OPEN_UP_TO = 200  # With more diagnostics, sections start folded, so that the page opens quickly.
_IN_A_NOTEBOOK = 50  # A notebook stores its output, so it gets only this many.
_QUOTED = re.compile("`([^`]+)`")


def render(report: Report) -> str:
    style, script = _asset("diagnostic.css") + _asset("page.css"), _asset("page.js")
    causes = [[cause.first, *cause.others] for cause in report.causes()]
    sections = causes or _by_file(report.diagnostics())
    diagnostics = [diagnostic for section in sections for diagnostic in section]
    page = _environment().get_template("page.html")
    return page.render(
        report=report,
        sections=sections,
        by_cause=bool(causes),
        counts=Counter(diagnostic.group for diagnostic in diagnostics),
        codes=sorted(Counter(diagnostic.code for diagnostic in diagnostics).items()),
        unfolded=len(diagnostics) <= _OPEN_UP_TO,
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'",
        version=__version__,
    )


def fragment(report: Report, *, summary: bool = True) -> str:
    """The first diagnostics, without scripts or styles that could reach the page around them."""
    template = _environment().get_template("fragment.html")
    return template.render(
        report=report,
        diagnostics=list(islice(report.diagnostics(), _IN_A_NOTEBOOK)),
        summary=summary,
        style=Markup(_asset("diagnostic.css")),
    )


def _by_file(diagnostics: Iterable[Diagnostic]) -> list[list[Diagnostic]]:
    files: dict[str, list[Diagnostic]] = {}
    for diagnostic in diagnostics:
        path = diagnostic.location.path if diagnostic.location else ""
        files.setdefault(path, []).append(diagnostic)
    return list(files.values())


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FunctionLoader(_asset),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(prose=_prose, printable=printable)
    environment.globals.update(counted=counted, listing=listing, Severity=Severity)
    return environment


def _prose(text: str) -> Markup:
    return Markup(_QUOTED.sub(r"<code>\1</code>", str(escape(printable(text)))))


def _asset(name: str) -> str:
    return resources.files("numlens._report").joinpath("page", name).read_text("utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
