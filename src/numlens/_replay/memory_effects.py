"""How each operator treats memory, as far as recording it needs to know."""

import re
from enum import Enum, auto
from typing import NamedTuple

from numlens._torch.operators import Operator
from numlens._torch.unobserved import COLLECTIVES


class OperatorKind(Enum):
    """The recorder has a handler for each."""

    IGNORED = auto()  # Bookkeeping, some of which depends on reference counts.
    ALLOCATES = auto()  # It returns memory that nothing has written.
    RESIZES = auto()
    ADOPTS = auto()  # It gives a tensor a storage, as loading or receiving one does.
    LIFTS = auto()  # It brings in a tensor that was made from a list or a NumPy array.
    VIEWS = auto()
    COMMUNICATES = auto()  # Its results arrive after it has returned.
    COMPUTES = auto()


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_KINDS = {
    OperatorKind.IGNORED: _names(
        "detach alias record_stream is_pinned _pin_memory is_same_size is_set_to "
        "_has_same_storage_numel _has_compatible_shallow_copy_type"
    ),
    OperatorKind.ALLOCATES: _names(
        "empty empty_like empty_strided empty_permuted new_empty new_empty_strided"
    ),
    OperatorKind.RESIZES: _names("resize resize_as _resize_output"),
    OperatorKind.ADOPTS: _names("set"),
    OperatorKind.LIFTS: _names("lift_fresh"),
    OperatorKind.VIEWS: _names(
        "_unsafe_view unsafe_split unsafe_split_with_sizes "
        "_empty_affine_quantized _empty_per_channel_affine_quantized empty_quantized"
    ),
}
_IGNORED_NAMESPACES = {"profiler", "prim"}
# These take only the shape from their first argument, or write all of it without reading it.
_SHAPE_ONLY = re.compile(r".*_like|new_.*")
_OVERWRITING = _names(
    "copy fill zero normal uniform random bernoulli exponential cauchy geometric log_normal "
    "_foreach_copy _foreach_zero"
)
_PATCHING = _names("index_put index_copy index_fill masked_fill masked_scatter scatter put")
_PICKING = _names("index index_select embedding gather take masked_select")
# Arithmetic on unwritten memory is a fault. Copying it, or selecting the rest, is not.
_COPYING = _names("clone where masked_fill fill copy nan_to_num isnan isfinite")
_ARITHMETIC = _names(
    "sum mean amax amin max min linalg_vector_norm cumsum mm bmm mv dot addmm baddbmm convolution "
    "index_add scatter_add _softmax _log_softmax native_layer_norm _local_scalar_dense"
)
# After their first result come work areas, which they need not fill.
_WITH_SCRATCH = re.compile(
    r"(?!.*backward)"
    r".*(ctc_loss|_rnn|embedding_bag|attention|batch_norm|nll_loss|log_sigmoid_forward|_fused_)"
)


class MemoryEffects(NamedTuple):
    """What an operator reads and writes."""

    kind: OperatorKind
    unread: frozenset[str]
    """The parameters whose values do not matter."""
    picks: bool
    """Whether it reads a small part of what may be a huge first argument."""
    patches: bool
    """Whether it writes a part of its first argument, and leaves the rest."""
    arithmetic: bool
    """Whether it computes with its inputs, so that an unwritten one is a fault."""
    scratch: bool
    """Whether only its first result is meaningful."""
    random: bool
    """Whether it may draw from a generator."""


def effects_of(operator: Operator) -> MemoryEffects:
    kernel = operator.kernel
    in_place = "self" in operator.written
    unread = {name for name in operator.written if name in operator.keyword_only}
    if _SHAPE_ONLY.fullmatch(kernel) or (in_place and kernel in _OVERWRITING):
        unread.add("self")
    return MemoryEffects(
        kind=_kind(operator),
        unread=frozenset(unread),
        picks=kernel in _PICKING,
        patches=in_place and kernel in _PATCHING,
        arithmetic=kernel in _ARITHMETIC
        or ("pointwise" in operator.tags and kernel not in _COPYING),
        scratch=bool(_WITH_SCRATCH.match(kernel)),
        random="nondeterministic_seeded" in operator.tags,
    )


def _kind(operator: Operator) -> OperatorKind:
    if operator.namespace in _IGNORED_NAMESPACES:
        return OperatorKind.IGNORED
    if operator.namespace in COLLECTIVES:
        return OperatorKind.COMMUNICATES
    for kind, kernels in _KINDS.items():
        if operator.kernel in kernels:
            return kind
    return (
        OperatorKind.VIEWS
        if operator.is_view or "inplace_view" in operator.tags
        else OperatorKind.COMPUTES
    )
