"""Where values live: ``shard_map``, sharding constraints, ``reshard`` and ``device_put``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax

from numlens._decompiler.emit.primitives import meshes
from numlens._decompiler.emit.primitives.registry import call_with, refusal, spells
from numlens._decompiler.emit.steps import Step, packed
from numlens._decompiler.syntax import Code, as_array, call
from numlens._ir import Graph, Operation

if TYPE_CHECKING:
    from numlens._decompiler.emit.module import Module


@spells("shard_map")
def _shard_map(
    module: Module,
    op: Operation,
    graph: Graph,
    mesh: Any,
    in_specs: Sequence[Any],
    out_specs: Sequence[Any],
    newly_manual_axes: frozenset[Any],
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
    sharding: Any,
    context_mesh: Any = None,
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
    module: Module, op: Operation, dst_sharding: Any, concrete_mesh: Any = None, **options: Any
) -> Code:
    source = dict(op.inputs[0].type.placement).get("sharding", dst_sharding)
    if source.mesh.axis_types != dst_sharding.mesh.axis_types and not meshes.is_ambient(
        dst_sharding.mesh
    ):
        raise refusal(
            op,
            "it changes the axis types of the mesh, as auto_axes and explicit_axes do, and a "
            "jaxpr does not record that. Decompile the function inside on its own.",
        )
    target = dst_sharding.update(mesh=concrete_mesh) if concrete_mesh else dst_sharding
    return call_with(op, "jax.reshard", *op.inputs, meshes.placement(module, target), **options)


@spells("device_put")
def _device_put(
    module: Module,
    op: Operation,
    devices: Sequence[Any],
    srcs: Sequence[Any] = (),
    copy_semantics: Sequence[Any] = (),
) -> Step:
    """``srcs`` only matters to a transpose, which infers it again."""
    targets = [meshes.placement(module, device) for device in devices]
    given = [meshes.one_or_all(targets)] if any(device is not None for device in devices) else []
    copies = any(semantics.name == "ALWAYS_COPY" for semantics in copy_semantics)
    code = call("jax.device_put", packed(op.inputs), *given, may_alias=False if copies else None)
    return Step(packed(op.outputs), code)
