"""Getting the text of a printed jaxpr from a file, standard input or the command line."""

import codecs
import os
import re
import sys

from numlens._decompiler.read.text.pasted import MAX_CHARACTERS, NamedText
from numlens._errors import NumlensError


def printed_text(target: str) -> NamedText | None:
    """The text that ``target`` stands for, or None if it names a Python function."""
    limit = 4 * MAX_CHARACTERS + 4  # However it is encoded, more than this is too long.
    if target == "-":
        if sys.stdin is None:
            raise NumlensError("cannot read a jaxpr from standard input, which is closed.")
        return NamedText(_decode(sys.stdin.buffer.read(limit)), "<stdin>")
    if re.match(r"\s*(\{\s*lambda|let)\s", target):
        return NamedText(target, "<jaxpr>")
    if target.endswith(".py") or not os.path.exists(target):
        return None
    try:
        with open(target, "rb") as stream:
            return NamedText(_decode(stream.read(limit)), target)
    except OSError as error:
        raise NumlensError(f"cannot read {target}: {error.strerror or error}.") from error


def _decode(data: bytes) -> str:
    """PowerShell redirects output as UTF-16, and older Windows editors save a code page."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32", "replace")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    for encoding, high in (("utf-16-le", data[1:64:2]), ("utf-16-be", data[0:64:2])):
        if high and not any(high):
            return data.decode(encoding, "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
