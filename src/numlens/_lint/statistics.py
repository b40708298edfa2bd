"""``--statistics``: how many findings each rule has."""

import json
from collections import Counter

from numlens import _catalog
from numlens._catalog.report import FindingReport
from numlens._errors import NumlensError
from numlens._report.as_text import summary


def render(report: FindingReport, format: str, colour: bool) -> str:
    counts = Counter(finding.code for finding in report.findings)
    rows = [(count, code, _catalog.rules()[code].name) for code, count in counts.items()]
    rows.sort(key=lambda row: (-row[0], row[1]))
    if format == "json":
        listed = [{"code": code, "name": name, "count": count} for count, code, name in rows]
        errors = list(map(vars, report.errors))
        return json.dumps({"version": 1, "statistics": listed, "errors": errors}, indent=2) + "\n"
    if format not in ("text", "concise"):
        raise NumlensError(f"--statistics has no {format} form. Use --format text or json.")
    width = len(str(rows[0][0])) if rows else 0
    lines = [f"{count:>{width}}  {code}  {name}" for count, code, name in rows]
    return "\n\n".join(filter(None, ["\n".join(lines), summary(report, colour)])) + "\n"
