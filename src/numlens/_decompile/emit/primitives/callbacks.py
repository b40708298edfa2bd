"""Calls back to the host. A Python function has no source here, so it becomes a parameter."""

import re
from collections.abc import Callable, Sequence
from typing import NoReturn

from jax.tree_util import PyTreeDef

from numlens._decompile.emit.identifiers import sanitised
from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.meshes import placement
from numlens._decompile.emit.primitives.registry import call_with, spells
from numlens._decompile.emit.scope import indented
from numlens._decompile.emit.steps import Parameter, Step, packed
from numlens._decompile.syntax import (
    Code,
    NoLiteral,
    as_array,
    call,
    expression,
    is_identifier,
)
from numlens._errors import NumlensError
from numlens._ir import Graph, Operation
from numlens._jax import internals
from numlens._jax.open_calls import OPEN_CALL
from numlens._jax.path_labels import word

_PLAIN_NODES = (tuple, list, dict, type(None))
# The options of the functions that take a callback, which its own keywords must not repeat.
_OPTIONS = frozenset(
    ("callback", "fmt", "ordered", "partitioned", "result_shape_dtypes", "sharding", "vmap_method")
)
Arguments = tuple[Sequence[object], dict[str, object]]


def _arguments(op: Operation, structure: PyTreeDef, static: dict[int, object]) -> Arguments | None:
    """The arguments as the user passed them, or None if source cannot show that."""
    if not _is_plain(structure):
        return None
    traced = map(as_array, op.inputs)
    try:
        leaves = [
            expression(static[place]) if place in static else next(traced)
            for place in range(structure.num_leaves)
        ]
        args, kwargs = structure.unflatten(leaves)
        expression((args, kwargs))
    except NoLiteral:
        return None
    nameable = all(map(is_identifier, kwargs))
    return (args, kwargs) if nameable and _OPTIONS.isdisjoint(kwargs) else None


def _is_plain(structure: PyTreeDef) -> bool:
    node = structure.node_data()
    return node is None or (node[0] in _PLAIN_NODES and all(map(_is_plain, structure.children())))


def _callback(module: Module, op: Operation, flat: object) -> tuple[Code, Arguments]:
    """The parameter that stands for a callback, and what to pass to it."""
    operands: Arguments = list(map(as_array, op.inputs)), {}
    if flat is None:
        missing = _missing(f"the text leaves out the function that {op.primitive} calls", op)
        stand_in = print if op.primitive == "debug_callback" else missing
        return module.keyword("callback", stand_in), operands
    function, structure, static = internals.callback_parts(flat)
    arguments = None if structure is None else _arguments(op, structure, static)
    name = getattr(function, "__name__", "")
    name = f"{name.strip('_')}_callback" if name.isidentifier() else "callback"
    if arguments:
        return module.keyword(name.replace("callback_callback", "callback"), function), arguments
    parameter = module.keyword(name, flat)
    module.note(f"{module.text(parameter)} takes the arrays of its arguments, one by one.")
    return parameter, operands


def _missing(problem: str, op: Operation) -> Callable[..., NoReturn]:
    def callback(*args: object, **kwargs: object) -> NoReturn:
        raise NumlensError(
            f"{problem} at {op.origin}. Pass it as the keyword argument that the source names."
        )

    return callback


@spells(OPEN_CALL)
def _open_call(
    module: Module,
    op: Operation,
    name: str,
    settings: Sequence[tuple[str, object]],
    **functions: Graph | tuple[Graph, ...],
) -> Code:
    """The function gets the operands, and the parameters by name."""

    def function(graph: Graph, key: str) -> Code:
        parameters = [Parameter("", value) for value in graph.inputs]
        return module.nested(graph, key, parameters, packed(graph.outputs))

    keywords = {sanitised(key): expression(value) for key, value in settings}
    for key, held in ((sanitised(key.partition(":")[2]), x) for key, x in functions.items()):
        graphs = [
            function(each, key) for each in (held if isinstance(held, tuple) else [held]) if each
        ]
        keywords[key] = expression(graphs if isinstance(held, tuple) else graphs[0])
    problem = f"numlens has no definition of {name}, which is called"
    stand_in = module.once(("open call", name), lambda: _missing(problem, op))
    for value in op.outputs:
        value.hint = value.hint or f"{word(name)}_output"
    return call(module.keyword(name, stand_in), *map(as_array, op.inputs), **keywords)


def _raising(module: Module, messages: Sequence[str]) -> Code:
    """Equinox's ``error_if`` calls back only to raise, which needs nothing but its messages."""

    def write(name: str) -> list[list[str]]:
        listed = [f"{module.text(_folded(message))}," for message in messages]
        body = ["messages = [", *indented(listed), "]", "raise RuntimeError(messages[index])"]
        return [[f"def {name}(index):", *indented(body)]]

    return module.defined(("raising", *messages), "raise_error", write)


def _folded(message: str) -> Code:
    """A long string as adjacent short ones."""
    pieces = re.findall(r".{1,72}(?: |\Z)|.{1,72}", message, re.DOTALL) or [""]
    parts = [part for piece in pieces for part in (*expression(piece).parts, " ")]
    return Code(("(", *parts[:-1], ")")) if len(pieces) > 1 else expression(message)


@spells("pure_callback", "io_callback")
def _host_callback(
    module: Module,
    op: Operation,
    callback: object = None,
    result_avals: object = (),
    sharding: object = None,
    vmap_method: str | None = None,
    ordered: bool = False,
    raises: Sequence[str] | None = None,
) -> Code:
    if raises is None:
        function, (args, kwargs) = _callback(module, op, callback)
    else:
        function, args, kwargs = _raising(module, raises), op.inputs[-1:], {}
    types = [call("jax.ShapeDtypeStruct", v.type.shape, v.type.dtype) for v in op.outputs]
    pure = op.primitive == "pure_callback"
    return call(
        "jax.pure_callback" if pure else module.imported("jax.experimental", "io_callback"),
        function,
        packed(types),
        *args,
        **_kept(kwargs),
        sharding=sharding and placement(module, sharding),
        vmap_method=vmap_method,
        ordered=ordered or None,
    )


@spells("debug_callback")
def _debug_callback(
    module: Module,
    op: Operation,
    callback: object = None,
    effect: object = "",
    partitioned: bool = False,
) -> Code:
    function, (args, kwargs) = _callback(module, op, callback)
    options = {"ordered": "Ordered" in str(effect) or None, "partitioned": partitioned or None}
    return call("jax.debug.callback", function, *args, **_kept(kwargs), **options)


@spells("debug_print")
def _debug_print(
    module: Module,
    op: Operation,
    fmt: str,
    in_tree: PyTreeDef,
    static_args: Sequence[tuple[int, object]] = (),
    ordered: bool = False,
    partitioned: bool = False,
    has_placeholders: bool = True,
    np_printoptions: object = (),
    logging_record: object = None,
) -> Code:
    options = {"ordered": ordered or None, "partitioned": partitioned or None}
    arguments = _arguments(op, in_tree, dict(static_args))
    if arguments is None:
        printer = _printer(fmt, in_tree, dict(static_args))
        function = module.keyword("print_callback", printer)
        return call("jax.debug.callback", function, *map(as_array, op.inputs), **options)
    args, kwargs = arguments
    unchecked = True if args and not has_placeholders else None
    function_name = "jax.debug.print" if logging_record is None else "jax.debug.log"
    return call(function_name, fmt, *args, **_kept(kwargs), **options, skip_format_check=unchecked)


def _printer(fmt: str, structure: PyTreeDef, static: dict[int, object]) -> Callable[..., None]:
    def print_formatted(*arrays: object) -> None:
        given = iter(arrays)
        places = range(structure.num_leaves)
        args, kwargs = structure.unflatten(
            [static[n] if n in static else next(given) for n in places]
        )
        print(fmt.format(*args, **kwargs))

    return print_formatted


def _kept(kwargs: dict[str, object]) -> dict[str, Code]:
    """The user's keywords, including those that are None."""
    return {key: expression(value) for key, value in kwargs.items()}


@spells("inspect_sharding")
def _inspect_sharding(module: Module, op: Operation, callback: object) -> Code:
    function = module.keyword("sharding_callback", callback)
    return call("jax.debug.inspect_array_sharding", *op.inputs, callback=function)


@spells("dce_sink")
def _dce_sink(module: Module, op: Operation, **options: object) -> Step:
    return Step(None, call_with(op, "lax.dce_sink", *op.inputs, **options))
