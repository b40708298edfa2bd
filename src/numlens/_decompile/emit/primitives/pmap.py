"""``pmap``, which JAX traces as a ``jit`` around a ``shard_map`` of blocks of one."""

from jax.sharding import AxisType, PartitionSpec

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives import meshes
from numlens._decompile.emit.steps import Parameter, packed
from numlens._decompile.syntax import Code, as_array, call, expression
from numlens._ir import Graph, Operation, Type, Value
from numlens._jax.versions.interface import PMAP_NAMES


def as_pmap(module: Module, op: Operation, graph: Graph) -> Code | None:
    """The call of ``jax.pmap`` that a ``jit`` of ``graph`` is, if it is one."""
    if graph.name not in PMAP_NAMES or len(graph.operations) != 1 or module.options.literal:
        return None
    (inner,) = graph.operations
    if (
        inner.primitive != "shard_map"
        or inner.params["check_vma"]
        or inner.outputs != graph.outputs
    ):
        return None
    mesh, body = inner.params["mesh"], inner.params["graph"]
    if mesh.axis_types != (AxisType.Auto,) or not set(inner.inputs) <= set(graph.inputs):
        return None
    in_axes, out_axes = (
        [_mapped(s) for s in inner.params[key]] for key in ("in_specs", "out_specs")
    )
    blocks = zip([*body.inputs, *body.outputs], in_axes + out_axes, strict=True)
    if set(in_axes) <= {None} or any(n is not None and a.type.shape[n] != 1 for a, n in blocks):
        return None

    single = module.prepared(_without_blocks(body, in_axes, out_axes))
    outer = dict(zip(graph.inputs, op.inputs, strict=True))
    operands = [outer[atom] for atom in inner.inputs]  # type: ignore[index]
    parameters = [Parameter("", value) for value in single.inputs]
    names = dict(zip(single.inputs, operands, strict=True))
    function = module.nested(single, "per_device", parameters, packed(single.outputs), None, names)
    places = meshes.device_places(mesh)
    meshes.require_devices(module, places)
    mapped = call(
        "jax.pmap",
        function,
        axis_name=meshes.axis(mesh.axis_names) if isinstance(mesh.axis_names[0], str) else None,
        devices=None if places == tuple(range(mesh.size)) else meshes.devices(places),
        **_axes("in_axes", in_axes),
        **_axes("out_axes", out_axes),
    )
    return call(mapped, *map(as_array, operands))


def _mapped(spec: PartitionSpec) -> int | None:
    return next((place for place, names in enumerate(spec) if names is not None), None)


def _axes(keyword: str, axes: list[int | None]) -> dict[str, object]:
    if set(axes) <= {0}:
        return {}
    return {keyword: meshes.one_or_all([expression(axis) for axis in axes])}


def _without_blocks(body: Graph, in_axes: list[int | None], out_axes: list[int | None]) -> Graph:
    """``body`` between reshapes that undo its own, so that simplifying removes both."""
    operations: list[Operation] = []

    def dropped(type_: Type, axis: int | None) -> Type:
        return type_._replace(shape=tuple(s for n, s in enumerate(type_.shape) if n != axis))

    def reshaped(value: Value, type_: Type) -> Value:
        operations.append(Operation("reshape", [value], [Value(type_)], {"new_sizes": type_.shape}))
        return operations[-1].outputs[0]

    inputs = [Value(dropped(v.type, axis)) for v, axis in zip(body.inputs, in_axes, strict=True)]
    blocks = [reshaped(value, block.type) for value, block in zip(inputs, body.inputs, strict=True)]
    results = [Value(atom.type) for atom in body.outputs]
    effectful = any(operation.effectful for operation in body.operations)
    operations.append(
        Operation("closed_call", list(blocks), results, {"graph": body}, effectful=effectful)
    )
    outputs = [
        reshaped(v, dropped(v.type, axis)) for v, axis in zip(results, out_axes, strict=True)
    ]
    return Graph(inputs, operations, list(outputs))
