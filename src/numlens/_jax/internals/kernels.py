"""The private objects in which Pallas keeps a kernel's grid, its blocks and its accesses."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from jax.tree_util import PyTreeDef

from numlens._ir import Graph, Type
from numlens._jax.internals.missing import no_longer_offered
from numlens._jax.internals.parameters import ref_views
from numlens._jax.pallas import BlockAxis, KernelBlock, KernelScratch, with_grid_axes


def kernel_parameters(params: Mapping[str, Any], read: Callable[[Any], Graph]) -> dict[str, Any]:
    """The parameters of a ``pallas_call``, with its grid mapping taken apart.

    ``params`` has the kernel as a graph already. A size of the grid that is an operand is None.
    """
    own = dict(params)
    mapping = own.pop("grid_mapping")
    try:
        grid = tuple(size if isinstance(size, int) else None for size in mapping.grid)
        if mapping.vmapped_dims:
            axes = [axis for axis in range(len(grid)) if axis not in mapping.vmapped_dims]
            own["jaxpr"] = with_grid_axes(own["jaxpr"], axes)
        own |= {
            "grid": grid,
            "grid_names": mapping.grid_names,
            "blocks": tuple(map(_block, mapping.block_mappings)),
            "index_maps": tuple(read(block.index_map_jaxpr) for block in mapping.block_mappings),
            "prefetched": mapping.num_index_operands,
            "scratch": tuple(
                KernelScratch(_type(aval), aval.memory_space) for aval in mapping.scratch_avals
            ),
        }
    except AttributeError:
        raise no_longer_offered("a way to read the grid of a kernel") from None
    return {key: value for key, value in own.items() if key != "out_avals"}


def _type(aval: Any) -> Type:
    return Type(aval.dtype, tuple(aval.shape))


def _block(mapping: Any) -> KernelBlock:
    axes = tuple(BlockAxis(type(x).__name__, dataclasses.astuple(x)) for x in mapping.block_shape)
    space = (getattr(mapping, "transformed_block_aval", None) or mapping.block_aval).memory_space
    options = {
        "memory_space": None if getattr(space, "name", "") == "DEFAULT" else space,
        "pipeline_mode": mapping.pipeline_mode,
        "transforms": getattr(mapping, "transforms", None) or None,
    }
    given = tuple((key, value) for key, value in options.items() if value is not None)
    return KernelBlock(axes, _type(mapping.array_aval), given)


def masked_access(tree: PyTreeDef) -> dict[str, object]:
    """For a load, a store or an atomic update: its views, and which other operands it has."""
    _, transforms, *others = tree.children()
    given = tuple(each.num_leaves > 0 for each in others)
    return {"views": ref_views(transforms), "given": given}
