"""``# numlens: ignore[ND101]`` for a line, and ``# numlens: ignore-file[ND101]`` for a file."""

import io
import re
import tokenize
from collections.abc import Iterator, Mapping, Sequence

from numlens._source.edits import Edit, Fix
from numlens._source.location import Location

WHOLE_FILE = 0

_MARK = re.compile(r"#\s*numlens\s*:\s*")
_DIRECTIVE = re.compile(r"(ignore-file|ignore)(?:\s*\[([^\]]*)\]|(?![\w-]|\s*[\[(:=]|\s+ND\d))")
_CODE = re.compile(r"ND[0-9]{0,3}")
_FORMS = "Write # numlens: ignore[ND101] or # numlens: ignore-file[ND101]."


def read_suppressions(text: str) -> tuple[dict[int, list[str]], list[tuple[int, str]]]:
    """The prefixes of codes that each line silences, and the comments that make no sense."""
    silenced: dict[int, list[str]] = {}
    warnings = []
    for line, target, comment in _comments(text) if _MARK.search(text) else ():
        for mark in _MARK.finditer(comment):
            directive = _DIRECTIVE.match(comment, mark.end())
            listed = directive[2] if directive else ""
            codes = [""] if listed is None else listed.upper().replace(",", " ").split()
            if directive and (listed is None or (codes and all(map(_CODE.fullmatch, codes)))):
                where = WHOLE_FILE if directive[1] == "ignore-file" else target
                silenced.setdefault(where, []).extend(codes)
            else:
                warnings.append((line, f"this comment silences nothing. {_FORMS}"))
    return silenced, warnings


def is_silenced(silenced: Mapping[int, list[str]], code: str, first: int, last: int) -> bool:
    """Whether a comment on the file, or on a finding's first or last line, silences it."""
    lines = (WHOLE_FILE, first, last)
    return any(code.startswith(prefix) for line in lines for prefix in silenced.get(line, ()))


def ignoring(lines: Sequence[str], at: Location, code: str) -> Fix | None:
    """The comment that silences a finding; None if its lines end in a string or a backslash."""
    for number in (at.line, at.end_line):
        line = lines[number - 1]
        comment = f"  # numlens: ignore[{code}]"
        text = "\n".join([*lines[: number - 1], line + comment, *lines[number:]])
        if not line.endswith("\\") and code in read_suppressions(text)[0].get(number, ()):
            end = Location(at.path, number, len(line) + 1, number, len(line) + 1)
            return Fix(f"Ignore {code} on this line", (Edit(end, comment),))
    return None


def _comments(text: str) -> Iterator[tuple[int, int, str]]:
    """Each comment's line, the line that it speaks of, and its text. Strings hold no comments."""
    try:
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT:
                line, column = token.start
                stands_alone = not token.line[:column].strip()
                yield line, line + stands_alone, token.string
    except (tokenize.TokenError, SyntaxError):
        return
