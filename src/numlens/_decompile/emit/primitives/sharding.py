"""Where values live: ``shard_map``, sharding constraints, ``reshard`` and ``device_put``."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum

import jax
from jax.experimental.layout import Layout
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives import meshes
from numlens._decompile.emit.primitives.registry import call_with, refusal, spells
from numlens._decompile.emit.steps import Step, packed
from numlens._decompile.syntax import Code, as_array, call
from numlens._errors import Unsupported
from numlens._ir import Graph, Operation, Value
from numlens._jax import internals
from numlens._jax.versions.parameters import is_spread

Spell = Callable[[Operation, dict[str, object]], list[Code | Step]]


@spells("shard_map")
def _shard_map(
    module: Module,
    op: Operation,
    graph: Graph,
    mesh: Mesh | AbstractMesh,
    in_specs: Sequence[PartitionSpec],
    out_specs: Sequence[PartitionSpec],
    newly_manual_axes: frozenset[str],
    check_vma: bool,
) -> Code:
    remaining = set(mesh.axis_names) - set(mesh.manual_axes)
    decorator = call(
        "jax.shard_map",
        mesh=None if meshes.is_ambient(mesh) else meshes.mesh_of(module, mesh),
        in_specs=meshes.one_or_all([meshes.spec(spec) for spec in in_specs]),
        out_specs=meshes.one_or_all([meshes.spec(spec) for spec in out_specs])
        or meshes.spec(jax.P()),
        axis_names=None if newly_manual_axes == remaining else set(newly_manual_axes),
        check_vma=None if check_vma else False,
    )
    if graph.library or not graph.name:
        graph = Graph(graph.inputs, graph.operations, graph.outputs, "per_shard")
    return call(module.define(graph, op.inputs, [decorator]), *map(as_array, op.inputs))


@spells("sharding_constraint")
def _constraint(
    module: Module,
    op: Operation,
    sharding: NamedSharding,
    context_mesh: object = None,
    unconstrained_dims: frozenset[int] = frozenset(),
) -> Code:
    """``vmap`` leaves a new axis unconstrained without saying so in the spec."""
    if unconstrained_dims:
        parts = [*sharding.spec, *[None] * len(op.type.shape)][: len(op.type.shape)]
        free = [jax.P.UNCONSTRAINED if n in unconstrained_dims else p for n, p in enumerate(parts)]
        sharding = sharding.update(spec=jax.P(*free))
    return call("lax.with_sharding_constraint", *op.inputs, meshes.placement(module, sharding))


@spells("reshard")
def _reshard(
    module: Module,
    op: Operation,
    dst_sharding: NamedSharding,
    concrete_mesh: Mesh | None = None,
    **options: object,
) -> Step:
    """``auto_axes`` and ``explicit_axes`` leave only this, to a mesh with other axis types."""
    source = dict(op.inputs[0].type.placement).get("sharding", dst_sharding).mesh
    mesh, comment = concrete_mesh or dst_sharding.mesh, ""
    outer = internals.current_mesh() or max(mesh, source, key=lambda m: len(m.explicit_axes))
    if not meshes.is_ambient(mesh) and mesh.axis_types != outer.axis_types:
        if not set(mesh.explicit_axes) <= set(outer.explicit_axes):
            raise refusal(
                op,
                "it makes mesh axes explicit for a part of the program, and a jaxpr does not say "
                "which part. Decompile the function under explicit_axes on its own.",
            )
        mesh, comment = outer, "auto_axes left the sharding to the compiler. Here it is replicated."
    target = meshes.placement(module, NamedSharding(mesh, dst_sharding.spec))
    return Step(op.outputs[0], call_with(op, "jax.reshard", *op.inputs, target, **options), comment)


def with_out_sharding(module: Module, op: Operation, key: str, spell: Spell) -> list[Code | Step]:
    """An operation that is told its result's sharding, by its own keyword or by resharding."""
    target = meshes.placement(module, op.params[key])
    with suppress(Unsupported):
        return spell(op, op.params | {key: target})
    steps: list[Code | Step] = []
    operands = list(op.inputs)
    for place, atom in enumerate(op.inputs):
        sharding = dict(atom.type.placement).get("sharding")
        if op.primitive != "convert_element_type" and sharding and is_spread(sharding):
            operands[place] = whole = Value(atom.type._replace(placement=()), hint="replicated")
            replicated = meshes.placement(module, NamedSharding(sharding.mesh, jax.P()))
            steps.append(Step(whole, call("jax.reshard", atom, replicated)))
    params = {name: value for name, value in op.params.items() if name != key}
    results = [Value(value.type) for value in op.outputs]
    for step in spell(Operation(op.primitive, operands, results, params, op.origin), params):
        steps.append(Step(packed(results), step) if type(step) is Code else step)
    pairs = zip(op.outputs, results, strict=True)
    return steps + [Step(value, call("jax.reshard", result, target)) for value, result in pairs]


@spells("layout_constraint")
def _layout_constraint(module: Module, op: Operation, layout: Layout) -> Code:
    home = "jax.experimental.layout"
    order = call(module.imported(home, "Layout"), layout.major_to_minor, tiling=layout.tiling)
    return call(module.imported(home, "with_layout_constraint"), *op.inputs, order)


@spells("device_put")
def _device_put(
    module: Module,
    op: Operation,
    devices: Sequence[object],
    srcs: Sequence[object] = (),
    copy_semantics: Sequence[Enum] = (),
) -> Step:
    """``srcs`` only matters to a transpose, which infers it again."""
    targets = [meshes.placement(module, device) for device in devices]
    given = [meshes.one_or_all(targets)] if any(device is not None for device in devices) else []
    copies = any(semantics.name == "ALWAYS_COPY" for semantics in copy_semantics)
    code = call("jax.device_put", packed(op.inputs), *given, may_alias=False if copies else None)
    return Step(packed(op.outputs), code)
