"""One call of a user's function: what ``decompile``, ``explain`` and ``stabilize`` work on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

Function = Callable[..., object]


@dataclass(frozen=True)
class Invocation:
    """``function(*args, **kwargs)``, with the static arguments chosen as for ``jax.jit``."""

    function: Function
    args: Sequence[object]
    kwargs: Mapping[str, object] = field(default_factory=dict)
    static_argnums: int | Iterable[int] = ()
    static_argnames: str | Iterable[str] = ()
