"""Pallas kernels: the call with its grid and blocks, and what only a kernel can do."""

import dataclasses
import enum
from collections.abc import Sequence

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.pallas_names import BACKENDS, pallas_name
from numlens._decompile.emit.primitives.refs import Views, view_of
from numlens._decompile.emit.primitives.registry import refusal, spells
from numlens._decompile.emit.steps import Decorated, Function, Parameter, Step, packed
from numlens._decompile.emit.trees import public_home
from numlens._decompile.idioms.operands import number, plain
from numlens._decompile.syntax import Code, NoLiteral, as_array, attribute, call, expression
from numlens._ir import Atom, Graph, Operation
from numlens._ir.rewrite import made_by
from numlens._jax.pallas import BlockAxis, KernelBlock, KernelScratch


@spells("pallas_call")
def _pallas_call(
    module: Module,
    op: Operation,
    graph: Graph,
    grid: Sequence[int | None],
    blocks: Sequence[KernelBlock],
    index_maps: Sequence[Graph],
    prefetched: int,
    scratch: Sequence[KernelScratch],
    input_output_aliases: Sequence[tuple[int, int]],
    interpret: object,
    debug: bool,
    name: str | None = None,
    compiler_params: object = None,
    cost_estimate: object = None,
    metadata: dict[str, str] | None = None,
    backend: str | None = None,
) -> Code:
    operands = iter(op.inputs)
    sizes = tuple(next(operands) if size is None else size for size in grid)
    arrays = list(operands)
    specs = [_block_spec(module, x, y, len(grid)) for x, y in zip(blocks, index_maps, strict=True)]
    ins, outs = specs[: len(specs) - len(op.outputs)], specs[len(specs) - len(op.outputs) :]
    has_specs = sizes or any(block.options for block in blocks) or not _are_whole(blocks)
    layout: dict[str, object] = {
        "grid": sizes or None,
        "in_specs": ins if has_specs else None,
        "out_specs": packed(outs) if has_specs else None,
        "scratch_shapes": [_scratch(module, each) for each in scratch] or None,
    }
    if prefetched:
        spec = call(pallas_name(module, "PrefetchScalarGridSpec", "tpu"), prefetched, **layout)
        layout = {"grid_spec": spec}
    kernel = call(
        pallas_name(module, "pallas_call"),
        _kernel(module, graph),
        out_shape=packed(
            [call("jax.ShapeDtypeStruct", x.type.shape, x.type.dtype) for x in op.outputs]
        ),
        **layout,
        input_output_aliases=dict(input_output_aliases) or None,
        compiler_params=compiler_params and _setting(module, "compiler_params", compiler_params),
        cost_estimate=cost_estimate and _setting(module, "cost_estimate", cost_estimate),
        metadata=metadata and dict(metadata),
        interpret=_setting(module, "interpret", interpret) if interpret else None,
        debug=debug or None,
        name=name,
        backend=backend,
    )
    return call(kernel, *map(as_array, arrays))


def _kernel(module: Module, graph: Graph) -> Code:
    for value in graph.inputs:
        value.hint = value.hint or "ref"
    outer, module.is_in_kernel = module.is_in_kernel, True
    try:
        function = module.flat(graph, [])
    finally:
        module.is_in_kernel = outer
    function.name = (graph.name or "kernel").strip("_")
    return module.reference(function, graph.inputs, [])


def _are_whole(blocks: Sequence[KernelBlock]) -> bool:
    return all(x.axes == tuple(("Blocked", (size,)) for size in x.array.shape) for x in blocks)


def _block_spec(module: Module, block: KernelBlock, index_map: Graph, rank: int) -> Code:
    options = {key: _setting(module, key, value) for key, value in block.options}
    if _are_whole([block]) and all(number(atom) == 0 for atom in index_map.outputs):
        return call(pallas_name(module, "BlockSpec"), **options)
    for value, letter in zip(index_map.inputs[:rank], "ijkmnp", strict=False):
        value.name = value.name or letter
    parameters = [Parameter("scalars", value) for value in index_map.inputs]
    indices = tuple(map(plain, index_map.outputs))
    function = module.nested(
        dataclasses.replace(index_map, name=None), "index_map", parameters, indices
    )
    shape = tuple(_block_axis(module, axis) for axis in block.axes)
    return call(pallas_name(module, "BlockSpec"), shape, function, **options)


def _block_axis(module: Module, axis: BlockAxis) -> object:
    if axis.kind in ("Blocked", "Squeezed"):
        return axis.arguments[0] if axis.arguments else None
    return call(pallas_name(module, axis.kind), *axis.arguments)


def _scratch(module: Module, scratch: KernelScratch) -> Code:
    type_, space = scratch
    return call(_setting(module, "memory_space", space), type_.shape, type_.dtype)


def _setting(module: Module, name: str, value: object) -> Code:
    """One of Pallas's own objects. One that no public name builds is a parameter of the program."""
    try:
        return expression(value)
    except NoLiteral:
        kind = type(value)
        home = public_home(kind) or ""
    if type(value) is tuple:
        return expression(tuple(_setting(module, name, item) for item in value))
    _, package, backend = home.partition(".pallas")  # The newest JAX also has jax.pallas.
    backend = backend.strip(".")
    if home.startswith("jax.") and package and backend in ("", *BACKENDS):
        maker = pallas_name(module, kind.__name__, backend)
        if isinstance(value, enum.Enum):
            return attribute(maker, value.name)
        if dataclasses.is_dataclass(value):
            fields = {
                x.name: getattr(value, x.name)
                for x in dataclasses.fields(value)
                if getattr(value, x.name) != x.default
            }
            return call(maker, **{key: _setting(module, key, x) for key, x in fields.items()})
    return module.keyword(name, value)


def as_when(module: Module, op: Operation, branches: Sequence[Graph]) -> Step | None:
    """Within a kernel, a choice between doing something and doing nothing is ``pl.when``."""
    test = made_by(op.inputs[0], "convert_element_type")
    if not (module.is_in_kernel and test and test.inputs[0].type.family == "bool"):
        return None
    if op.outputs or len(branches) != 2 or branches[0].operations:
        return None
    captured = dict(zip(branches[1].inputs, op.inputs[1:], strict=True))
    (function,) = module.nested(branches[1], "_", [], None, captured).parts
    assert isinstance(function, Function)
    function.lambda_width = None
    decorator = call(pallas_name(module, "when"), test.inputs[0])
    return Step(None, Code((Decorated(function), *decorator.parts)))


@spells("program_id", "num_programs")
def _grid_position(module: Module, op: Operation, axis: int) -> Code:
    return call(pallas_name(module, op.primitive), axis)


@spells("multiple_of")
def _multiple_of(module: Module, op: Operation, values: Sequence[int]) -> Code:
    return call(pallas_name(module, "multiple_of"), op.inputs[0], packed(values))


@spells("reciprocal")
def _reciprocal(module: Module, op: Operation, **options: object) -> Code:
    return call(pallas_name(module, "reciprocal"), op.inputs[0], **options)


@spells("broadcast_to")
def _broadcast_to(module: Module, op: Operation, shape: Sequence[int]) -> Code:
    return call(pallas_name(module, "broadcast_to"), op.inputs[0], shape)


def _accessed(
    module: Module, op: Operation, views: Views | None, given: Sequence[bool]
) -> tuple[Code, list[Atom | None]]:
    """The part of the Ref, and the operands after its indices. One that is left out is None."""
    others = iter(op.inputs[len(op.inputs) - sum(given) :])
    return view_of(module, op, views), [next(others) if is_given else None for is_given in given]


@spells("masked_load")
def _load(
    module: Module,
    op: Operation,
    given: Sequence[bool],
    views: Views | None = None,
    is_volatile: bool = False,
    **options: object,
) -> Code:
    view, (mask, other) = _accessed(module, op, views, given)
    load = pallas_name(module, "load", "triton")
    return call(load, view, mask=mask, other=other, volatile=is_volatile or None, **options)


@spells("masked_swap")
def _store(
    module: Module,
    op: Operation,
    given: Sequence[bool],
    views: Views | None = None,
    **options: object,
) -> Step:
    if not module.options.literal and module.is_used(op.outputs[0]):
        raise refusal(op, "no public function gives what a masked store replaces. Load it first.")
    view, (value, mask) = _accessed(module, op, views, given)
    return Step(
        None, call(pallas_name(module, "store", "triton"), view, value, mask=mask, **options)
    )


@spells("atomic_rmw")
def _atomic(
    module: Module,
    op: Operation,
    given: Sequence[bool],
    atomic_type: enum.Enum,
    views: Views | None = None,
) -> Code:
    view, (value, mask) = _accessed(module, op, views, given)
    return call(
        pallas_name(module, f"atomic_{atomic_type.value}", "triton"), view, ..., value, mask=mask
    )
