"""An operator as its schema describes it, and one call of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from numlens._torch import internals
from numlens._torch.sites import CallStack

READING_METHODS = ("tolist", "numpy", "__repr__", "__reduce_ex__")
"""The methods that give a tensor's numbers to Python unseen by the dispatcher. ``item()``,
``float()`` and formatting do reach it. ``torch.save`` pickles."""

# What users write for these operators.
_WRITTEN_AS = {"index": "__getitem__", "_local_scalar_dense": "item", "_to_copy": "to"}
# Operators that run another's kernel.
_SAME_WORK = {"_index_put_impl": "index_put", "_unsafe_index_put": "index_put"}
# The parameters that these change, though their schemas do not say so.
ALSO_WRITTEN = dict.fromkeys(
    ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"), ("running_mean", "running_var")
)


def kernel_of(name: str) -> str:
    """One name for the in-place and the copying form of an operator."""
    name = name if name.endswith("__") else name.removesuffix("_")
    return _SAME_WORK.get(name, name)


class Operator:
    """One overload of an operator.

    ``name`` has a namespace unless that is ``aten``, and ``kernel`` is the same for the in-place
    form. ``written`` names the parameters that it changes.
    """

    def __init__(self, function: internals.OpFunction) -> None:
        self.function = function
        schema = internals.schema(function)
        qualified = schema.name if schema else f"higher_order::{function.name()}"
        self.namespace: str = qualified.partition("::")[0]
        self.name: str = qualified.removeprefix("aten::")
        self.kernel = kernel_of(self.name)
        self.overload: str = schema.overload_name if schema else ""
        self.tags = frozenset(tag.name for tag in getattr(function, "tags", ()))
        self.decomposition = internals.decomposition(function) if schema else None
        parameters = schema.arguments if schema else []
        self.positions = {parameter.name: n for n, parameter in enumerate(parameters)}
        self.defaults = {p.name: p.default_value for p in parameters if p.has_default_value()}
        self.keyword_only = frozenset(p.name for p in parameters if p.kwarg_only)
        self.written = tuple(p.name for p in parameters if p.alias_info and p.alias_info.is_write)
        self.is_view = not self.written and any(p.alias_info for p in parameters)


class CallOrigin(NamedTuple):
    """The call in the user's source that an operation goes back to, and the operator it ran."""

    stack: CallStack
    operator: str

    @property
    def name(self) -> str:
        """The operator, as near as can be to what the user wrote."""
        return _WRITTEN_AS.get(self.operator) or self.operator.lstrip("_")


class DispatchedCall:
    """One call that reached the dispatcher. ``call["index"]`` gives an argument by its name.

    ``has_run``, ``result`` and ``raised`` say what became of ``run``, so that after an observer's
    error the watcher neither repeats a call nor mistakes the kernel's error for numlens's.
    """

    __slots__ = (
        *("_find", "_found", "args", "backward", "kwargs", "operator"),
        *("has_run", "raised", "result"),
    )

    args: tuple[Any, ...]  # Their types are the schema's, which differs from operator to operator.
    result: object

    def __init__(
        self,
        operator: Operator,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        backward: bool,
        find_origin: Callable[[], CallOrigin],
    ) -> None:
        self.operator = operator
        self.args = args
        self.kwargs = kwargs
        self.backward = backward
        self.has_run = self.raised = False
        self._find = find_origin
        self._found: CallOrigin | None = None

    def origin(self) -> CallOrigin:
        """Where the call comes from. The first use walks the stack, so make it during the call."""
        if self._found is None:
            self._found = self._find()
        return self._found

    def __contains__(self, name: str) -> bool:
        return name in self.operator.positions

    def __getitem__(self, name: str) -> Any:
        position = self.operator.positions[name]
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(name, self.operator.defaults.get(name))

    def tensors(self) -> Iterator[torch.Tensor]:
        """The tensors among all of the arguments."""
        return tensors((*self.args, *self.kwargs.values()))

    def get(self, name: str, otherwise: object = None) -> object:
        """An argument, or ``otherwise`` if the operator has no such parameter."""
        return self[name] if name in self.operator.positions else otherwise

    def run(self, kernel: Callable[..., object] | None = None) -> object:
        """Run the call as the program made it, by the operator itself or by ``kernel``."""
        try:
            self.result = result = (kernel or self.operator.function)(*self.args, **self.kwargs)
        except Exception:
            self.raised = True
            raise
        self.has_run = True
        return result

    def run_with(self, /, **changed: object) -> object:
        """Run the operator with other values for some arguments that were given."""
        args = [changed.get(n, v) for n, v in zip(self.operator.positions, self.args, strict=False)]
        kwargs = {name: changed.get(name, value) for name, value in self.kwargs.items()}
        return self.operator.function(*args, **kwargs)


def tensors(values: Iterable[object]) -> Iterator[torch.Tensor]:
    """The tensors among some arguments or results, those in lists too."""
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors(value)


def written_by(
    operator: Operator, args: Sequence[object], kwargs: Mapping[str, object], result: object
) -> list[torch.Tensor]:
    """The tensors that a call returned, and then the other ones that it changed."""
    names = operator.written or ALSO_WRITTEN.get(operator.name)
    if not names:
        return [result] if isinstance(result, torch.Tensor) else list(tensors([result]))
    places = [(name, operator.positions[name]) for name in names]
    changed = [args[place] if place < len(args) else kwargs.get(name) for name, place in places]
    return list({id(tensor): tensor for tensor in tensors([result, *changed])}.values())


def dispatches_itself(kind: type[torch.Tensor]) -> bool:
    """Whether a type of tensor wraps others, and turns each call into calls on those."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a tensor is an ordinary block of memory."""
    return tensor.layout is torch.strided and not (
        tensor.is_meta or tensor.is_nested or tensor.is_quantized or internals.is_zero(tensor)
    )
