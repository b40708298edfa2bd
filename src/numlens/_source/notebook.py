"""Jupyter notebooks (nbformat 4) as Python text, with IPython's own syntax blanked out."""

import ast
import json
import re
import warnings

from numlens._errors import NumlensError

# Cell magics whose body is Python.
_PYTHON_CELLS = ("time", "timeit", "capture", "prun", "debug", "python", "python3")
_CELL_MAGIC = re.compile(r"\s*%%(\w*)")
_TIMED = re.compile(r"%(time|timeit|prun) +(?=[A-Za-z_])")
_ESCAPE = re.compile(r"[%!?,;/]|[\w.*\[\]]+\?\??\s*$|(pip|conda|cd|ls|pwd|cat) +[-\w./~]")
_CAPTURE = re.compile(r"(.+?=) *[%!]")
_SETS_VARIABLE = re.compile(r"%(?:set_)?env +(\w+)(?: *= *| +)(.+)")
_PROMPT = re.compile(r"(?m)^(>>>|\.\.\.)( |$)")
_TOKEN = re.compile(r"\\.?|\"\"\"|'''|[\"'#()\[\]{}]")


class OtherLanguage(NumlensError):
    """A notebook whose cells are not Python."""


def code_cells(data: bytes) -> dict[int, str]:
    """The text of each code cell, by its place among all cells, from 1."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise NumlensError(f"it is not a notebook: its JSON is broken ({error}).") from error
    match document:
        case {"nbformat": int(version)} if version != 4:
            raise NumlensError(
                f"it is a notebook of format {version}, and numlens reads format 4. "
                "Convert it with jupyter nbconvert --to notebook."
            )
        case {"metadata": {"kernelspec": {"language": str(language)}}} | {
            "metadata": {"language_info": {"name": str(language)}}
        } if "python" not in language.lower():
            raise OtherLanguage(f"it is skipped, since its language is {language}.")
        case {"cells": list(cells)}:
            texts = {number: _code(cell, number) for number, cell in enumerate(cells, 1)}
            return {number: text for number, text in texts.items() if text is not None}
    raise NumlensError("it is not a notebook: it has no list of cells.")


def as_python(cells: dict[int, str]) -> tuple[str, list[tuple[int, int]]]:
    """The cells as one text, line for line and column for column, and where each starts."""
    lines: list[str] = []
    starts = []
    for number, text in cells.items():
        starts.append((len(lines) + 1, number))
        lines += _without_magics(text)
    return "\n".join(lines) + "\n", starts


def _code(cell: object, number: int) -> str | None:
    if isinstance(cell, dict):
        if cell.get("cell_type") != "code":
            return None
        source = cell.get("source", "")
        if isinstance(source, list) and all(isinstance(part, str) for part in source):
            source = "".join(source)
        if isinstance(source, str):
            return re.sub(r"\r\n?", "\n", source).encode(errors="replace").decode()
    raise NumlensError(f"it is not a notebook: cell {number} has no text.")


def _without_magics(text: str) -> list[str]:
    lines = (_PROMPT.sub("", text) if text.lstrip().startswith(">>> ") else text).split("\n")
    magic = _CELL_MAGIC.match(text)
    if magic and magic[1] not in _PYTHON_CELLS:
        return [""] * len(lines)
    quote, depth, continued, in_magic = "", 0, False, False
    for number, line in enumerate(lines):
        if in_magic:
            lines[number] = ""
        elif not (quote or depth or continued):
            lines[number] = _python_line(line)
        in_magic = lines[number] != line and line.endswith("\\")
        quote, depth = _scan(lines[number], quote, depth)
        continued = lines[number].endswith("\\") and "#" not in line
    first = next((line for line in lines if line.strip()), "")
    if first[:1] in (" ", "\t") and not first.lstrip().startswith("#"):
        indent = first[: len(first) - len(first.lstrip())]  # IPython drops it.
        return [line.removeprefix(indent) for line in lines]
    return lines


def _python_line(line: str) -> str:
    code = line.lstrip()
    indent = line[: len(line) - len(code)]
    timed = _TIMED.match(code)
    if timed and not re.match(r"(for|with|if|while)\b", code[timed.end() :]):
        return indent + "0;".ljust(timed.end()) + code[timed.end() :]
    if variable := _SETS_VARIABLE.match(code):
        return f"{indent}from os import environ as _; _[{variable[1]!r}] = {variable[2]!r}"
    if _ESCAPE.match(code) and not re.match(r"\w+ +(in|is|if|and|or|not)\b", code):
        return f"{indent}pass"
    if (captured := _CAPTURE.match(code)) and _is_python(f"{captured[1]} []"):
        return f"{indent}{captured[1]} []"
    return line


def _is_python(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except (SyntaxError, ValueError):
        return False
    return True


def _scan(line: str, quote: str, depth: int) -> tuple[str, int]:
    """The open string and the depth of brackets after ``line``. A magic can start in neither."""
    for match in _TOKEN.finditer(line):
        token = match[0]
        if quote:
            quote = "" if token.startswith(quote) else quote
        elif token == "#":
            break
        elif token[0] in "\"'":
            quote = token
        elif token[0] != "\\":
            depth = max(depth + (1 if token in "([{" else -1), 0)
    return quote if len(quote) == 3 or line.endswith("\\") else "", depth
