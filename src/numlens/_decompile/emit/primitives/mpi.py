"""The operations of mpi4jax."""

import sys
from types import ModuleType

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.registry import refusal, spells, unknown_parameter
from numlens._decompile.emit.steps import Step, packed
from numlens._decompile.syntax import Code, as_array, attribute, call
from numlens._ir import Operation
from numlens._jax import internals

# For each function, the parameters that follow its operands.
_POSITIONAL = {
    "allgather": (),
    "allreduce": ("op",),
    "alltoall": (),
    "barrier": (),
    "bcast": ("root",),
    "gather": ("root",),
    "recv": ("source",),
    "reduce": ("op", "root"),
    "scan": ("op",),
    "scatter": ("root",),
    "send": ("dest",),
    "sendrecv": ("source", "dest"),
}
_KEYWORDS = ("tag", "sendtag", "recvtag", "comm", "status")
_CONSTANTS = {
    "op": ("SUM", "PROD", "MIN", "MAX", "LAND", "LOR", "LXOR", "BAND", "BOR", "BXOR"),
    "comm": ("COMM_WORLD", "COMM_SELF"),
    "source": ("ANY_SOURCE", "PROC_NULL"),
    "dest": ("PROC_NULL",),
}
# What these compute, or even the shape of their result, depends on who runs them.
_RANKED = ("bcast", "gather", "recv", "reduce", "scatter", "send", "sendrecv")


@spells(*(f"{name}_mpi" for name in _POSITIONAL))
def _mpi(module: Module, operation: Operation, /, **params: object) -> Step:
    name = operation.primitive.removesuffix("_mpi")
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or operation.printed:
        reason = "the text leaves out its communicator. Decompile the function itself."
        raise refusal(operation, reason)
    if params.pop("_must_transpose", False):
        reason = "mpi4jax cannot run it in forward-mode differentiation. Use reverse mode."
        raise refusal(operation, reason)
    transposed = params.pop("transpose", False)
    if unknown := sorted(params.keys() - {*_POSITIONAL[name], *_KEYWORDS}):
        raise unknown_parameter(operation, unknown[0])

    values = {key: internals.mpi_object(value) for key, value in params.items()}
    if name in _RANKED:
        rank, size = values["comm"].Get_rank(), values["comm"].Get_size()
        module.note(f"It was traced on MPI rank {rank} of {size}. Other ranks may run other code.")
    defaults = {"tag": 0 if name == "send" else mpi.ANY_TAG, "sendtag": 0, "recvtag": mpi.ANY_TAG}
    written = {
        key: _written(module, mpi, key, value)
        for key, value in values.items()
        if not (key in defaults and value == defaults[key]) and value is not internals.mpi_default()
    }
    function = attribute(module.imported("mpi4jax"), name)
    operands = list(map(as_array, operation.inputs))
    if transposed:
        linear = call("jax.linear_transpose", call("partial", function, **written), *operands)
        return Step(tuple(operation.outputs), call(linear, *operands))
    args = [written.pop(key) for key in _POSITIONAL[name]]
    return Step(packed(operation.outputs), call(function, *operands, *args, **written))


def _written(module: Module, mpi: ModuleType, key: str, value: object) -> Code | int:
    """One of MPI's constants by its name. Another communicator or operation is a parameter."""
    for name in _CONSTANTS.get(key, ()):
        if getattr(mpi, name) == value:
            return attribute(module.imported("mpi4py", "MPI"), name)
    return value if isinstance(value, int) else module.keyword(key, value)
