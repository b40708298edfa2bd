"""Meshes and shardings as code. Each mesh is defined once, at the top of the module."""

from collections.abc import Hashable, Sequence

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from numlens._decompile.emit.module import Module
from numlens._decompile.syntax import (
    Code,
    NoLiteral,
    call,
    dotted,
    expression,
    index,
    method,
    resolve,
)
from numlens._jax import internals
from numlens._jax.versions.interface import partitions

AxisName = Hashable | Sequence[Hashable]


def axis(name: AxisName) -> Hashable:
    """One mesh axis or several. ``pmap`` names an axis that the user did not with an object."""
    if isinstance(name, (tuple, list)):
        return axis(name[0]) if len(name) == 1 else tuple(map(axis, name))
    return name if isinstance(name, (str, int)) or name is None else "unnamed"


def spec(given: PartitionSpec) -> Code:
    free = dotted("PartitionSpec.UNCONSTRAINED")
    parts = [free if p is PartitionSpec.UNCONSTRAINED else axis(p) for p in partitions(given)]
    pending = {key: set(getattr(given, key)) or None for key in ("unreduced", "reduced")}
    return call("PartitionSpec", *parts, **pending)


def is_ambient(mesh: Mesh | AbstractMesh) -> bool:
    """Whether a mesh is the one that an enclosing ``shard_map`` set."""
    return AxisType.Manual in mesh.axis_types


def mesh_of(module: Module, mesh: Mesh | AbstractMesh) -> Code:
    places = device_places(mesh)
    names, kinds = tuple(map(axis, mesh.axis_names)), tuple(mesh.axis_types)

    def write(name: str) -> list[list[str]]:
        grid = devices(places)
        if len(names) > 1:
            grid = method(call("np.array", grid), "reshape", *mesh.axis_sizes)
        automatic = all(kind == AxisType.Auto for kind in kinds)
        code = call("jax.sharding.Mesh", grid, names, axis_types=None if automatic else kinds)
        require_devices(module, places)
        return [[f"{name} = {module.text(code)}"]]

    return module.defined(("mesh", names, kinds, mesh.axis_sizes, places), "mesh", write)


def device_places(mesh: Mesh | AbstractMesh) -> tuple[int, ...]:
    """Where a mesh's devices stand in ``jax.devices()``. An abstract mesh may have none."""
    if isinstance(mesh, AbstractMesh):
        current = internals.current_mesh()
        if current is None or current.shape_tuple != mesh.shape_tuple:
            return tuple(range(mesh.size))
        mesh = current
    if not set(mesh.devices.flat) <= set(jax.devices()):
        raise NoLiteral("a mesh of devices that are not of the default platform")
    return tuple(map(jax.devices().index, mesh.devices.flat))


def devices(places: tuple[int, ...]) -> Code:
    every = call("jax.devices")
    if np.array_equal(np.diff(places), np.ones(len(places) - 1)):
        return index(every, slice(places[0] or None, places[-1] + 1))
    return method(index(call("np.array", every), list(places)), "tolist")


def require_devices(module: Module, places: tuple[int, ...]) -> None:
    if max(places) > 0:
        module.note(f"It needs {max(places) + 1} devices.")


def placement(module: Module, target: object) -> Code:
    """Wherever a value can be put: a sharding, a device, a memory space, or None."""
    if target is None or internals.is_unset(target):
        return expression(None)
    if isinstance(target, PartitionSpec):
        return spec(target)
    if isinstance(target, jax.Device):
        default = target.platform == jax.default_backend()
        every = call("jax.devices", *([] if default else [target.platform]))
        return index(every, jax.devices(target.platform).index(target))
    if not isinstance(target, jax.sharding.Sharding):
        return expression(target)
    memory = None if target.memory_kind == "device" else target.memory_kind
    if isinstance(target, NamedSharding):
        if is_ambient(target.mesh):
            return spec(target.spec)
        parts = mesh_of(module, target.mesh), spec(target.spec)
        return call(module.imported("jax.sharding", "NamedSharding"), *parts, memory_kind=memory)
    if len(target.device_set) > 1:
        raise NoLiteral(f"a {type(target).__name__}")
    single = "jax.sharding.make_single_device_sharding"
    single = single if resolve(single) else "jax.sharding.SingleDeviceSharding"
    return call(single, placement(module, *target.device_set), memory_kind=memory)


def placements(module: Module, targets: Sequence[object]) -> Code | tuple[Code, ...] | None:
    """Where each argument or result of a ``jit`` goes, or None if that is left to JAX."""
    return one_or_all([placement(module, target) for target in targets]) or None


def one_or_all(codes: list[Code]) -> Code | tuple[Code, ...]:
    """JAX takes one spec or sharding as that of every argument."""
    return codes[0] if len(set(codes)) == 1 else tuple(codes)
