"""The ``html`` format: one page that needs nothing else. Also what Jupyter shows."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup, escape

from numlens import __version__
from numlens._report import wording
from numlens._report.finding import Finding
from numlens._report.listing import listing
from numlens._report.report import Report
from numlens._terminal import printable

_OPEN_UP_TO = 200  # With more findings, the files start folded.
_IN_A_NOTEBOOK = 50
_QUOTED = re.compile("`([^`]+)`")
# Each remedy, with its label on a finding, and its heading and explanation in the verdict.
_REMEDIES = {
    "fixed": (
        "the mode fixes it",
        "Fixed by deterministic mode",
        "One line cures these: `torch.use_deterministic_algorithms(True)`. It may cost speed.",
    ),
    "raises": (
        "the mode raises",
        "Would raise an error",
        "Deterministic mode refuses these. Replace them before turning it on.",
    ),
    "unaffected": (
        "change the code",
        "Need a change of code",
        "Deterministic mode is no cure for these. Each finding says what to do.",
    ),
}


def render(report: Report) -> str:
    style, script = _asset("findings.css") + _asset("page.css"), _asset("page.js")
    findings = report.findings
    page = _environment().get_template("page.html")
    return page.render(
        report=report,
        files=_by_file(findings),
        counts=Counter(map(wording.remedy, findings)),
        codes=sorted(Counter(finding.code for finding in findings).items()),
        devices=sorted({device for finding in findings for device in finding.devices or ()}),
        unfolded=len(findings) <= _OPEN_UP_TO,
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'",
        version=__version__,
    )


def fragment(report: Report) -> str:
    """The first findings, without scripts or styles that could reach the page around them."""
    template = _environment().get_template("fragment.html")
    return template.render(report=report, most=_IN_A_NOTEBOOK, style=Markup(_asset("findings.css")))


def _by_file(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.path, []).append(finding)
    return groups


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
    environment.globals.update(wording=wording, listing=listing, remedies=_REMEDIES)
    return environment


def _prose(text: str) -> Markup:
    return Markup(_QUOTED.sub(r"<code>\1</code>", str(escape(printable(text)))))


def _asset(name: str) -> str:
    return files("numlens._report").joinpath("page", name).read_text("utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
