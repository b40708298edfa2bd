"""Primitives that few programs have: tokens and scaled products."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numlens._decompiler.emit.primitives.registry import SPELLINGS, call_with, forwarding, spells
from numlens._decompiler.syntax import Code
from numlens._ir import Operation

if TYPE_CHECKING:
    from numlens._decompiler.emit.module import Module

SPELLINGS.update(after_all=forwarding("lax.after_all"), create_token=forwarding("lax.create_token"))


@spells("scaled_dot")
def _scaled_dot(module: Module, op: Operation, **params: Any) -> Code:
    lhs, rhs, lhs_scale, rhs_scale = op.inputs
    return call_with(
        op, "lax.scaled_dot", lhs, rhs, lhs_scale=lhs_scale, rhs_scale=rhs_scale, **params
    )
