"""A printed jaxpr as a TARGET: in a file, on standard input or on the command line."""

import codecs
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import jax

from numlens._decompiler import Program, write
from numlens._decompiler.load.call import make_call
from numlens._decompiler.read.dtypes import is_available
from numlens._decompiler.read.function import trace_function
from numlens._decompiler.read.text import read_text
from numlens._decompiler.read.text.pasted import MAX_CHARACTERS, NamedText
from numlens._decompiler.read.types import abstract
from numlens._decompiler.type_check import check_types
from numlens._errors import NumlensError
from numlens._ir import all_operations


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


def decompile_printed(
    text: str, given: Sequence[Any], argnums: Sequence[int | str] | None, **options: Any
) -> Program:
    """A printed jaxpr, or its gradient if ``argnums`` is not None. () means its first input.

    ``given`` are its left-out constants. Values for its inputs may follow, and are not needed.
    """
    traced = read_text(text, None, check_types)
    missing = sum(value.hint == "constant" for value in traced.graph.inputs)
    if given:
        consts = given[:missing] if len(given) == len(traced.graph.inputs) else given
        traced, missing = read_text(text, consts, check_types), missing - len(consts)
    if argnums is None:
        return write(traced, **options)

    types = [atom.type for op in all_operations(traced.graph) for atom in op.inputs + op.outputs]
    wide = not all(is_available(type_.dtype) for type_ in types)
    with jax.enable_x64(wide or jax.config.read("jax_enable_x64")):
        args = tuple(abstract(value.type) for value in traced.graph.inputs)
        call = make_call(write(traced).function, traced.title, args, {}, argnums or [missing], ())
        gradient = trace_function(call.function, args, {})
    gradient.title, gradient.notes = f"gradient of {traced.title}", traced.notes
    return write(gradient, **options)
