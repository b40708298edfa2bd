"""Running recorded operations again, as they ran or in float64."""

from contextlib import suppress

import torch

from numlens._torch.operators import written_by
from numlens._watch.for_torch.tape import Memory, Record, Records, View

_RANDOM = "nondeterministic_seeded"
# Their results do not follow from their operands. cuDNN's backward pass overwrites its work area.
_UNREPEATABLE = ("empty", "new_empty", "lift_fresh", "set", "resize", "_cudnn_rnn_backward")


class _Overwritten(Exception):
    """A tensor has been overwritten, and cannot be computed again."""


class Rerun:
    """The values of some records' tensors. With ``wide``, each float is computed in float64.

    It starts from whatever has no record, or cannot be run again. Integers are as they were.
    """

    def __init__(self, records: Records, wide: bool) -> None:
        self._wide = wide
        self._computed: dict[tuple[Memory, int], torch.Tensor] = {}
        for _, record in sorted(records.items()):
            views = [view for view in record.results if view]
            is_needed = any(self._widens(view) or not view.is_current for view in views)
            if is_needed and is_repeatable(record):
                # PyTorch refuses in many ways, as for an operator that has no float64 kernel.
                with suppress(_Overwritten, RuntimeError, TypeError, ValueError, IndexError):
                    self._run(record)

    def tensor(self, view: View) -> torch.Tensor | None:
        """None if it is lost."""
        with suppress(_Overwritten, RuntimeError):
            return view.of(self._flat(view))
        return None

    def _widens(self, view: View) -> bool:
        return self._wide and view.dtype.is_floating_point

    def _flat(self, view: View) -> torch.Tensor:
        """All of a view's memory."""
        computed = self._computed.get((view.memory, view.writer))
        dtype = torch.float64 if self._widens(view) else view.dtype
        is_better = self._widens(view) or not view.is_current
        if computed is not None and computed.dtype == dtype and is_better:
            return computed
        if not view.is_current:
            raise _Overwritten
        storage = view.memory.storage
        return torch.empty(0, dtype=view.dtype, device=storage.device).set_(storage).to(dtype)

    def _run(self, record: Record) -> None:
        copies: dict[Memory, torch.Tensor] = {}  # An operator may write to any of its operands.

        def thawed(value: object) -> object:
            if isinstance(value, View):
                if value.memory not in copies:
                    copies[value.memory] = self._flat(value).clone()
                return value.of(copies[value.memory])
            if value is NotImplemented:
                raise _Overwritten
            if self._wide and isinstance(value, torch.dtype) and value.is_floating_point:
                return torch.float64
            return list(map(thawed, value)) if isinstance(value, list) else value

        args = tuple(map(thawed, record.args))
        kwargs = {name: thawed(value) for name, value in record.kwargs.items()}
        returned = record.operator.function(*args, **kwargs)
        results = written_by(record.operator, args, kwargs, returned)
        for view, result in zip(record.results, results, strict=True):
            if view is not None:
                if view.memory not in copies:
                    size = view.memory.storage.nbytes() // view.dtype.itemsize
                    copies[view.memory] = result.new_zeros(size)
                    view.of(copies[view.memory]).copy_(result)
                self._computed[view.memory, view.writer] = copies[view.memory]


def is_repeatable(record: Record) -> bool:
    """Whether running an operation again gives the same, and changes nothing else."""
    operator = record.operator
    draws = _RANDOM in operator.tags and record.argument("dropout_p") != 0
    return operator.namespace == "aten" and not (draws or operator.name.startswith(_UNREPEATABLE))
