"""A printed jaxpr or a lowered module as a TARGET: in a file, on standard input or as a word."""

import functools
import linecache
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace

import jax
import jax.numpy as jnp

from numlens._cli.output import note
from numlens._cli.target.call import make_call, read_arguments
from numlens._cli.target.options import Request, use_x64
from numlens._cli.target.values import ArgumentReader
from numlens._decompile import Program, write
from numlens._decompile.emit.options import Options
from numlens._decompile.printed_function import printed_function
from numlens._decompile.type_check import SpeltDefinitions
from numlens._errors import NumlensError
from numlens._ir import Graph
from numlens._ir.walk import all_operations
from numlens._jax.dtypes import needs_x64
from numlens._jax.hlo.reader import read_module
from numlens._jax.hlo.sources import (
    MAX_BYTES,
    ModuleSource,
    is_binary_module,
    is_module_text,
    read_source,
)
from numlens._jax.invocation import Function, Invocation
from numlens._jax.open_calls import OPEN_CALL
from numlens._jax.printed import read_text
from numlens._jax.printed.elided_constants import given_constant
from numlens._jax.printed.extract import NamedText, find_jaxpr
from numlens._jax.trace.function import trace_function
from numlens._jax.trace.traced import Traced
from numlens._jax.types import abstract
from numlens._source.text import decode_text

_MOST_BYTES = MAX_BYTES + 1  # Enough to tell that a file is too large, in any form and encoding.
Printed = NamedText | ModuleSource


def printed_text(target: str) -> Printed | None:
    """What ``target`` stands for, or None if it names a Python function."""
    if target == "-":
        if sys.stdin is None:
            raise NumlensError("cannot read a jaxpr from standard input, which is closed.")
        return _decoded(sys.stdin.buffer.read(_MOST_BYTES), "<stdin>")
    if re.match(r"\s*(\{\s*lambda|let)\s", target):
        return NamedText(target, "<jaxpr>")
    if target.endswith(".py") or not os.path.exists(target):
        return None
    try:
        with open(target, "rb") as stream:
            return _decoded(stream.read(_MOST_BYTES), target)
    except OSError as error:
        raise NumlensError(f"cannot read {target}: {error.strerror or error}.") from error


def _decoded(data: bytes, path: str) -> Printed:
    if is_binary_module(data) or len(data) > MAX_BYTES:
        return read_source(data, path)
    text = decode_text(data)
    if text is None:
        raise NumlensError(f"cannot read {path}: it is not text. Save the jaxpr as UTF-8.")
    return read_source(text, path) if is_module_text(text) else NamedText(text, path)


def _read(printed: Printed, consts: Sequence[object] | None) -> Traced:
    if isinstance(printed, ModuleSource):
        return read_module(printed, consts)
    return read_text(printed, consts, SpeltDefinitions())


class PrintedTarget:
    """The jaxpr or module of a command line. One with 64-bit types turns on JAX's x64 mode."""

    def __init__(self, text: Printed, request: Request) -> None:
        self._text, self._request = text, request
        self._traced = _read(text, None)
        if request.x64 or needs_x64(self._traced.graph):
            use_x64()

    def unknown_primitives(self) -> list[str]:
        """Each primitive of a printed jaxpr whose calls are left open, with its first line."""
        if isinstance(self._text, ModuleSource):  # Its open calls include every host callback.
            return []
        places: dict[str, object] = {}
        for op in all_operations(self._traced.graph):
            if op.primitive == OPEN_CALL:
                places.setdefault(op.params["name"], op.origin)
        return [f"{name} at {origin}" for name, origin in places.items()]

    def invocation(self) -> Invocation:
        """The jaxpr, or its gradient, on the ARGs. The left-out constants are the first ARGs."""
        request, graph = self._request, self._traced.graph
        program = write(self._traced)
        args, kwargs = read_arguments(
            program, request.words, request.args_from, request.static, ArgumentReader(False, note)
        )
        call = make_call(program, "the function", args, kwargs, None, request.static)
        primal: Function = program
        if (exact := _with_declared_types(call.args, graph)) is None:
            note(
                "the arguments do not have the types that the jaxpr declares, so its decompiled "
                "source is run. The lines shown are those of `numlens decompile`."
            )
        else:
            primal, call = self._located(program), replace(call, args=exact)
        return make_call(
            primal, "the function", call.args, call.kwargs, request.differentiated, request.static
        )

    def _located(self, program: Program) -> Function:
        """A function with the name and parameters of ``program``, that points into the text."""
        path, run = self._text.path, printed_function(self._traced.graph)
        # Reports quote lines from here. With no modification time, the entry is never dropped.
        text = (self._text if isinstance(self._text, ModuleSource) else find_jaxpr(self._text)).text
        linecache.cache[path] = len(text), None, [f"{line}\n" for line in text.split("\n")], path

        @functools.wraps(program.function)
        def function(*args: jax.Array) -> object:
            results = run(*args)
            return results[0] if len(results) == 1 else tuple(results)

        return function

    def decompiled(self, options: Options) -> Program:
        """The jaxpr, or its gradient, as source.

        The ARGs are its left-out constants. Values for its inputs may follow, and are not needed.
        """
        request, traced = self._request, self._traced
        given, named = read_arguments(
            None, request.words, request.args_from, (), ArgumentReader(True, note)
        )
        if named or request.static:
            raise NumlensError("a printed jaxpr has no named or static arguments. Leave them out.")
        missing = sum(value.elided for value in traced.graph.inputs)
        if given:
            consts = given[:missing] if len(given) == len(traced.graph.inputs) else given
            traced, missing = (
                _read(self._text, consts),
                missing - len(consts),
            )
        if request.differentiated is None:
            return write(traced, **asdict(options))
        args = tuple(abstract(value.type) for value in traced.graph.inputs)
        argnums = request.argnums or [missing]
        call = make_call(write(traced).function, traced.title, args, {}, argnums, ())
        gradient = trace_function(call)
        gradient.title, gradient.notes = f"gradient of {traced.title}", traced.notes
        gradient.transformed = True
        return write(gradient, **asdict(options))


def _with_declared_types(args: Sequence[object], graph: Graph) -> list[jax.Array] | None:
    """The arguments in the dtypes of the graph's inputs, or None if one does not fit its type."""
    if len(args) != len(graph.inputs):
        return None
    try:
        pairs = zip(args, graph.inputs, strict=True)
        return [jnp.asarray(given_constant(arg, value.type, 1).data) for arg, value in pairs]
    except NumlensError:
        return None
