"""The private objects that JAX and other libraries put among an equation's parameters."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.tree_util import PyTreeDef

from numlens._ir import Atom
from numlens._jax.internals.functions import closure
from numlens._jax.internals.missing import no_longer_offered
from numlens._jax.refs import AxisIndex


def is_unset(value: object) -> bool:
    """Whether a parameter holds JAX's marker for a sharding that was not given."""
    return type(value).__name__ == "UnspecifiedValue"


def policy_recipe(policy: object) -> tuple[str | None, list[object] | None]:
    """The name of one of JAX's checkpoint policies, with the arguments that made it, if any."""
    stock = vars(jax.checkpoint_policies)
    if found := next((name for name, other in stock.items() if other is policy), None):
        return found, None
    maker = getattr(policy, "__qualname__", type(policy).__name__).partition(".")[0]
    maker = re.sub(r"(?<=.)([A-Z])", r"_\1", maker).lower()
    if not getattr(policy, "__module__", "").startswith("jax.") or maker not in stock:
        return None, None
    cells = getattr(policy, "__closure__", None) or ()
    held = [cell.cell_contents for cell in cells] or list(vars(policy).values())
    if len(held) == 1 and isinstance(held[0], (set, frozenset, tuple)):
        return maker, sorted(held[0])
    return (maker, held) if maker == "save_from_both_policies" else (None, None)


def ref_views(tree: PyTreeDef) -> tuple[tuple[AxisIndex, ...], ...] | None:
    """For each indexing of a Ref, the start, size and stride on each axis. None is traced.

    None for a view that is no plain indexing, or has a traced size.
    """
    traced = object()
    views = []
    for transform in tree.unflatten([traced] * tree.num_leaves):
        if not hasattr(transform, "indices"):
            return None
        parts = []
        for index in transform.indices:
            if index is traced:
                parts.append(AxisIndex(None))
            elif index.size is traced:
                return None
            else:
                start = None if index.start is traced else index.start
                parts.append(AxisIndex(start, index.size, index.stride))
        views.append(tuple(parts))
    return tuple(views)


def callback_parts(flat: object) -> tuple[object, PyTreeDef | None, dict[int, object]]:
    """The user's function in a flat callback, its arguments' structure, and the static leaves.

    Without them there is no structure, and the flat callback is used as it is.
    """
    if hasattr(flat, "callback_func") and hasattr(flat, "in_tree"):
        return flat.callback_func, flat.in_tree, {}
    held = closure(flat)
    if {"callback", "in_tree", "static_args"} <= held.keys():
        return held["callback"], held["in_tree"], dict(held["static_args"])
    return flat, None, {}


class CheckedError(NamedTuple):
    """One error that a ``check`` may raise: when ``failed`` holds, and ``which`` is ``code``."""

    code: int
    failed: Atom
    which: Atom
    message: str
    args: Sequence[object]
    kwargs: Mapping[str, object]


def checked_errors(tree: PyTreeDef, operands: Sequence[Atom]) -> list[CheckedError]:
    """The errors of a ``check`` equation, in the order in which they were made."""
    try:
        error = tree.unflatten(operands)
        found = []
        for code, structure in sorted(error._metadata.items()):
            kind = structure.node_data()[0]
            for effect, payload in error._payload.items():
                if effect.error_type is kind and len(payload) == structure.num_leaves:
                    message = _error_message(structure.unflatten(payload))
                    found.append(
                        CheckedError(code, error._pred[effect], error._code[effect], *message)
                    )
    except AttributeError:
        raise no_longer_offered("a way to read the message of a check") from None
    return found


def _error_message(error: Any) -> tuple[str, Sequence[object], Mapping[str, object]]:
    if hasattr(error, "fmt_string"):
        return error.fmt_string, error.args, error.kwargs
    if hasattr(error, "operand_shape"):
        text = f"out-of-bounds indexing for array of shape {error.operand_shape}"
        return text + ": (index, axis, size) = {}", (error._payload,), {}
    return str(error), (), {}


def ffi_attribute(value: object) -> object:
    """An attribute of a foreign call, out of the wrapper that made it hashable."""
    return dict(value) if isinstance(value, Mapping) else getattr(value, "val", value)


def equinox_messages(callback: object) -> Sequence[str] | None:
    """The messages, if a callback is one by which Equinox's ``error_if`` raises."""
    ours = getattr(callback, "__module__", "") == "equinox._errors"
    raising = ours and getattr(callback, "__name__", "") in ("raises", "tpu_msg")
    return closure(callback).get("msgs") if raising else None


def mpi_object(value: object) -> Any:
    """A communicator, operation or status, out of the wrapper that mpi4jax puts around it."""
    return getattr(value, "wrapped", value)


def mpi_default() -> object:
    """The communicator that mpi4jax uses when given none. Without it, that is a parameter too."""
    return getattr(sys.modules.get("mpi4jax._src.utils"), "_default_comm", None)
