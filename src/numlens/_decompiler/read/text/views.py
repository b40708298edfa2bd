"""The indices of a Ref, as in ``c[i,1:3]``."""

import re
from collections.abc import Callable

from numlens._decompiler.read.refs import Part
from numlens._decompiler.read.text.draft import Draft
from numlens._decompiler.read.text.pasted import Malformed
from numlens._ir import Atom

_FIXED = re.compile(r"(\d*):(\d*)")
_MOVING = re.compile(r"(?P<start>[a-z]+):(?P=start)\+(?P<size>\d+)")


def read_view(draft: Draft, view: str, variable: Callable[[str], Atom]) -> None:
    """Set the ``views`` parameter, and add the traced indices to the inputs."""
    shape = draft.inputs[0].type.shape
    if "][" in view:
        raise Malformed("the text does not give the shapes of a Ref that is indexed twice.")
    indices = "".join(view[1:-1].split())
    if indices in ("...", ""):
        draft.params["views"] = ()
        return
    parts = []
    for index, length in zip(indices.split(","), shape, strict=True):
        if fixed := _FIXED.fullmatch(index):
            start = int(fixed[1] or 0)
            parts.append(Part(start, int(fixed[2] or length) - start))
        elif moving := _MOVING.fullmatch(index):
            draft.inputs.append(variable(moving["start"]))
            parts.append(Part(None, int(moving["size"])))
        elif index.isidentifier():
            draft.inputs.append(variable(index))
            parts.append(Part(None))
        else:
            parts.append(Part(int(index)))
        first, size, _ = parts[-1]
        if size is not None and size > 1 and (first or 0) + 2 * (size - 1) < length:
            draft.losses.add("strides")
    draft.params["views"] = (tuple(parts),)
