"""What a declaration says about an operator, and one call of it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from numlens._runtime.sites import Stack
from numlens._runtime.watch import internals

_WRITTEN_AS = {"index": "__getitem__", "_local_scalar_dense": "item", "_to_copy": "to"}
_SAME_WORK = {"_index_put_impl": "index_put", "_unsafe_index_put": "index_put"}


def kernel_of(name: str) -> str:
    """One name for the in-place and the copying form of an operator."""
    name = name if name.endswith("__") else name.removesuffix("_")
    return _SAME_WORK.get(name, name)


class Operator:
    """One overload of an operator. ``name`` has a namespace unless that is ``aten``."""

    def __init__(self, function: Any) -> None:
        self.function = function
        schema = internals.schema(function)
        qualified = schema.name if schema else f"higher_order::{function.name()}"
        self.namespace: str = qualified.partition("::")[0]
        self.name: str = qualified.removeprefix("aten::")
        self.kernel = kernel_of(self.name)
        self.overload: str = schema.overload_name if schema else ""
        self.tags = frozenset(tag.name for tag in getattr(function, "tags", ()))
        self.decomposition = internals.decomposition(function) if schema else None
        parameters = schema.arguments if schema else ()
        self.positions = {parameter.name: n for n, parameter in enumerate(parameters)}
        self.defaults = {p.name: p.default_value for p in parameters if p.has_default_value()}
        self.keyword_only = frozenset(p.name for p in parameters if p.kwarg_only)
        self.written = tuple(p.name for p in parameters if p.alias_info and p.alias_info.is_write)
        self.is_view = not self.written and any(p.alias_info for p in parameters)


class Origin(NamedTuple):
    """The call in the user's source that an operation goes back to, and the operator it ran."""

    stack: Stack
    operator: str

    @property
    def name(self) -> str:
        """The operator, as near as can be to what the user wrote."""
        return _WRITTEN_AS.get(self.operator) or self.operator.lstrip("_")


class Call:
    """One call that reached the dispatcher. ``call["index"]`` gives an argument by its name."""

    __slots__ = ("_find", "_found", "args", "backward", "kwargs", "operator")

    def __init__(
        self,
        operator: Operator,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        backward: bool,
        find_origin: Callable[[], Origin],
    ) -> None:
        self.operator = operator
        self.args = args
        self.kwargs = kwargs
        self.backward = backward
        self._find = find_origin
        self._found: Origin | None = None

    def origin(self) -> Origin:
        """Found on demand, by a walk of the stack, so only while the call lasts."""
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

    def get(self, name: str, otherwise: Any = None) -> Any:
        return self[name] if name in self.operator.positions else otherwise

    def run(self) -> Any:
        return self.operator.function(*self.args, **self.kwargs)

    def run_with(self, /, **changed: Any) -> Any:
        """Run the operator with other values for some arguments that were given."""
        args = [changed.get(n, v) for n, v in zip(self.operator.positions, self.args, strict=False)]
        kwargs = {name: changed.get(name, value) for name, value in self.kwargs.items()}
        return self.operator.function(*args, **kwargs)


def tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    """The tensors among some arguments or results, those in lists too."""
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors(value)


def dispatches_itself(kind: type[torch.Tensor]) -> bool:
    """Whether a type of tensor wraps others, and turns each call into calls on those."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a tensor is an ordinary block of memory."""
    return tensor.layout is torch.strided and not (
        tensor.is_meta or tensor.is_nested or tensor.is_quantized
    )
