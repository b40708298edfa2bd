"""A whole module as a program, and an exported call as a graph."""

import os
from collections.abc import Sequence

import jax

from numlens._errors import NumlensError, Unsupported
from numlens._ir import Graph, Operation, Type, Value
from numlens._ir.rewrite import fresh
from numlens._jax import open_calls
from numlens._jax.dtypes import is_available
from numlens._jax.hlo.builder import ModuleBuilder
from numlens._jax.hlo.data import NeedsX64
from numlens._jax.hlo.signature import SIZE, MainParameters
from numlens._jax.hlo.sources import ModuleSource, read_source
from numlens._jax.printed.elided_constants import given_constant
from numlens._jax.trace.custom_derivatives import Trace
from numlens._jax.trace.live import read_function
from numlens._jax.trace.traced import Traced
from numlens._phrases import first_line, listed

_RULES_NOTE = "A module has no custom derivative rules, so a gradient is that of its operations."
_SIZE_NOTE = (
    f"The module does not say which of its unknown sizes are equal. All are taken to be {SIZE}."
)


def read_module(source: ModuleSource, consts: Sequence[object] | None = None) -> Traced:
    """The main function, under ``jit``. Constants that have no value become its first inputs."""
    try:
        parameters = MainParameters(source)
        elided, types = parameters.elided_types(), parameters.types()
    except (ValueError, RecursionError) as error:
        raise NumlensError(f"cannot read {source.path}: {first_line(error)}.") from None
    if consts and len(consts) != len(elided):
        raise NumlensError(
            f"{source.path} leaves out {len(elided)} constants, but the values given number "
            f"{len(consts)}. Give all of them, in the order of the text, or none."
        )
    pairs = enumerate(zip(consts or (), elided, strict=False), 1)
    data = [given_constant(value, type_, number).data for number, (value, type_) in pairs]
    missing = elided[len(data) :]
    try:
        if not all(is_available(type_.dtype) for type_ in (*elided, *types)):
            raise NeedsX64
        builder = ModuleBuilder(source, parameters, read_function)
        graph = builder.graph([*missing, *types], data)
    except NeedsX64:
        with jax.enable_x64(True):
            builder = ModuleBuilder(source, parameters, read_function)
            graph = builder.graph([*missing, *types], data)
    parameters.name(graph, graph.inputs[len(missing) :])
    for value in graph.inputs[: len(missing)]:
        value.hint, value.elided = "constant", True

    notes = [_RULES_NOTE, *[_SIZE_NOTE] * parameters.has_unknown_sizes]
    if missing:
        count = "one constant" if len(missing) == 1 else f"{len(missing)} constants"
        notes.append(f"The text leaves out the data of {count}. The first parameters give it.")
    if builder.left_open:
        notes.append(open_calls.NOTE.format(names=listed(list(builder.left_open))))
    name = graph.name = _name_of(source)
    where = "" if source.path.startswith("<") else f" in {os.path.basename(source.path)}"
    title = f"the {source.form}{where}" if where or name == "f" else f"the {source.form} of {name}"
    return Traced(_jitted(graph), name, f"Decompiled from {title}", notes)


def exported_graph(exported: jax.export.Exported, types: Sequence[Type], trace: Trace) -> Graph:
    """What a call of an exported function does to operands of these types."""
    source = read_source(exported, f"<exported {exported.fun_name}>")
    parameters = MainParameters(source)
    try:
        graph = ModuleBuilder(source, parameters, trace).graph(types, [])
    except NeedsX64:
        raise Unsupported(
            f"the exported {exported.fun_name} computes in 64 bits. Turn on jax_enable_x64."
        ) from None
    parameters.name(graph, graph.inputs)
    graph.name = _name_of(source)
    return graph


def _name_of(source: ModuleSource) -> str:
    name = source.name
    return name if name.isidentifier() and name not in ("lambda", "module", "main") else "f"


def _jitted(graph: Graph) -> Graph:
    """XLA compiles a module as a whole, which decides how it rounds."""
    inputs = list(map(fresh, graph.inputs))
    results = [Value(atom.type) for atom in graph.outputs]
    call = Operation("jit", list(inputs), results, {"graph": graph}, printed=True)
    call.effectful = any(operation.effectful for operation in graph.operations)
    return Graph(inputs, [call], list(results), graph.name)
