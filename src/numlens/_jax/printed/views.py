"""The indices of a Ref, as in ``c[i,1:3]``."""

import re
from collections.abc import Callable

from numlens._ir import Atom
from numlens._jax.printed.extract import Malformed
from numlens._jax.printed.pending_equation import PendingEquation
from numlens._jax.refs import AxisIndex

_FIXED = re.compile(r"(\d*):(\d*)")
_MOVING = re.compile(r"(?P<start>[a-z]+):(?P=start)\+(?P<size>\d+)")


def read_view(pending: PendingEquation, view: str, variable: Callable[[str], Atom]) -> None:
    """Set the ``views`` parameter, and add the traced indices to the inputs."""
    shape = pending.inputs[0].type.shape
    if "][" in view:
        raise Malformed("the text does not give the shapes of a Ref that is indexed twice.")
    indices = "".join(view[1:-1].split())
    if indices in ("...", ""):
        pending.params["views"] = ()
        return
    parts = []
    for index, length in zip(indices.split(","), shape, strict=True):
        if fixed := _FIXED.fullmatch(index):
            start = int(fixed[1] or 0)
            parts.append(AxisIndex(start, int(fixed[2] or length) - start))
        elif moving := _MOVING.fullmatch(index):
            pending.inputs.append(variable(moving["start"]))
            parts.append(AxisIndex(None, int(moving["size"])))
        elif index.isidentifier():
            pending.inputs.append(variable(index))
            parts.append(AxisIndex(None))
        else:
            parts.append(AxisIndex(int(index)))
        first, size, _ = parts[-1]
        if size is not None and size > 1 and (first or 0) + 2 * (size - 1) < length:
            pending.losses.add("strides")
    pending.params["views"] = (tuple(parts),)
