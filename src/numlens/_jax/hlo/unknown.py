"""Tracing an operation that has no rule, which becomes an open call."""

from collections.abc import Mapping, Sequence

import jax
from jax.extend.core import Primitive

from numlens._jax.hlo.attributes import UNKNOWN_SIZE, tensor_type
from numlens._jax.hlo.data import Datum
from numlens._jax.hlo.rules import RuleInput, operator_of

_INCIDENTAL = ("api_version", "call_target_name", "callee", "has_side_effect")

open_call = Primitive("open_call")
open_call.multiple_results = True
open_call.def_abstract_eval(
    lambda *_, name, settings, types: [jax.core.ShapedArray(*x) for x in types]
)


def left_open(use: RuleInput, name: str, operands: Sequence[object]) -> Sequence[Datum]:
    """A call that the user fills in. Its short attributes are its settings."""
    if any(x.type.startswith("tuple") for x in use.node.results) or any(
        UNKNOWN_SIZE in x.shape for x in use.types
    ):
        raise ValueError("numlens has no definition of it, and cannot tell what it gives")
    settings = _settings(use.attributes) | {
        f"function_{n}": operator_of(x) or "unknown" for n, x in enumerate(use.node.regions)
    }
    types = tuple((type_.shape, type_.dtype) for type_ in use.types)
    arrays = iter(
        open_call.bind(
            *jax.tree.leaves(operands), name=name, settings=tuple(settings.items()), types=types
        )
    )
    return [next(arrays) if tensor_type(each.type) else None for each in use.node.results]


def _settings(attributes: Mapping[str, object]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in attributes.items():
        if isinstance(value, dict) and key.endswith("backend_config"):
            found |= _settings(value)
        elif (
            isinstance(value, (int, float, str))
            and "." not in key
            and key not in _INCIDENTAL
            and value != ""
        ):
            found[key] = value
    return found
