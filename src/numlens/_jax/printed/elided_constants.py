"""The constants whose values a text leaves out: its constvars, then its ``[...]`` literals."""

import re
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from numlens._errors import NumlensError
from numlens._ir import Atom, Constant, Type
from numlens._jax.printed.extract import SHOWN, Malformed, Position
from numlens._jax.printed.parser import TOO_DEEP
from numlens._jax.printed.pending_equation import PendingEquation
from numlens._jax.printed.tree import MAX_DEPTH, Document, Equation, Lambda, PrintedParameter, Word

ELIDED = "[...]"
MAX_EQUATIONS = 1_000_000


class Nesting:
    """Which jaxprs each jaxpr holds, and which left-out constants it uses at any depth."""

    def __init__(self, document: Document) -> None:
        self.held: dict[Position, list[Lambda | None]] = {}  # By the place of the parameter.
        self._elided: dict[Lambda, tuple[Word, ...]] = {}
        self._extent: dict[Lambda, tuple[int, int]] = {}  # Its depth, and its equations in all.
        self._visit(document.main, {}, 0)
        own = document.main.constants
        others = set(self._elided[document.main]) - set(own)
        self.elided = (*own, *sorted(others, key=lambda word: (word.text == ELIDED, word.place)))

    def needs(self, jaxprs: Sequence[Lambda | None]) -> tuple[Word, ...]:
        found = (word for jaxpr in jaxprs if jaxpr for word in self._elided[jaxpr])
        return tuple(dict.fromkeys(found))

    def _inner(self, equation: Equation, hoisted: dict[str, Lambda]) -> Iterator[Lambda]:
        for parameter in equation.parameters:
            if (held := _held(parameter, hoisted)) is not None:
                self.held[parameter.place] = held
            for jaxpr in filter(None, held or ()):
                if parameter.key == "solve_jaxpr":  # Its constants are among the operands.
                    jaxpr.inputs, jaxpr.constants = jaxpr.constants + jaxpr.inputs, []
                yield jaxpr

    def _visit(self, jaxpr: Lambda, hoisted: dict[str, Lambda], level: int) -> None:
        if level <= MAX_DEPTH and jaxpr not in self._elided:
            hoisted = jaxpr.hoisted or hoisted
            inner = [
                each for equation in jaxpr.equations for each in self._inner(equation, hoisted)
            ]
            for each in inner:
                self._visit(each, hoisted, level + 1)
            words = [word for e in jaxpr.equations for word in e.operands] + jaxpr.outputs
            literals = [word for word in words if word.text == ELIDED]
            self._elided[jaxpr] = (*jaxpr.constants, *literals, *self.needs(inner))
            depth = max((self._extent[each][0] + 1 for each in inner), default=0)
            count = len(jaxpr.equations) + sum(self._extent[each][1] for each in inner)
            self._extent[jaxpr] = depth, count
        if level > MAX_DEPTH or level + self._extent[jaxpr][0] > MAX_DEPTH:
            raise Malformed(TOO_DEEP, jaxpr.place)
        if self._extent[jaxpr][1] > MAX_EQUATIONS:
            raise Malformed(
                f"this has more than {MAX_EQUATIONS:,} equations, counting those of each call. "
                "Decompile an inner part alone.",
                jaxpr.place,
            )


def _held(parameter: PrintedParameter, hoisted: dict[str, Lambda]) -> list[Lambda | None] | None:
    """The jaxprs in a parameter, or None if it is not a kind that holds them."""
    if not parameter.key.endswith(("jaxpr", "jaxprs", "branches", "call", "callee")):
        return None
    if parameter.text in hoisted:
        return [hoisted[parameter.text]]
    found: list[Lambda | None] = []
    for piece in parameter.pieces or [parameter.text]:
        if isinstance(piece, Lambda):
            found.append(piece)
            continue
        for name in re.findall(r"[^\s(),]+", re.sub(r"_LinearSolveTuple|\w+=", " ", piece)):
            if name != "None" and name not in hoisted:
                problem = f"no jaxpr is called {name[:SHOWN]}. Paste the `let` lines above it too."
                raise Malformed(problem, parameter.place)
            found.append(hoisted.get(name))
    return found


def given_constant(value: object, type_: Type, number: int) -> Constant:
    """A value from ``consts``, after a check that it is of the type which the text declares."""
    refusal = f"constant {number} of the jaxpr must be {type_}"
    if type_.kind != "array":
        raise NumlensError(f"{refusal}, which has no fixed value. Leave out the constants.")
    data: jax.Array | np.ndarray
    try:
        if type_.family == "key":
            data = _as_key(value)
            fits = data.dtype == type_.dtype
        else:
            data = given = np.asarray(value)
            fits = given.dtype.kind not in "OSU" and (
                given.dtype.kind != "c" or type_.family == "complex"
            )
            if fits:
                with np.errstate(all="ignore"):
                    data = given.astype(type_.dtype)
                fits = type_.inexact or np.array_equal(data, given)
    except (TypeError, ValueError, OverflowError) as error:
        raise NumlensError(f"{refusal}, but a {type(value).__name__} was given.") from error
    if not fits or data.shape != type_.shape:
        found = Type((data if type_.family == "key" else given).dtype, data.shape)
        raise NumlensError(f"{refusal}, but {found} was given.")
    return Constant(type_, data)


def _as_key(value: object) -> jax.Array:
    """A typed random key, from one or from its raw words."""
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value
    key: jax.Array = jax.random.wrap_key_data(jnp.asarray(value, jnp.uint32))
    return key


def pass_on(pending: PendingEquation, needed: dict[str, list[Atom]]) -> None:
    """Give an equation the constants that its jaxprs, by parameter, now take as first inputs."""
    params, inputs = pending.params, pending.inputs
    if pending.primitive == "while":
        count = params["cond_nconsts"]
        tested, used = needed["cond_jaxpr"], needed["body_jaxpr"]
        pending.inputs = [*tested, *inputs[:count], *used, *inputs[count:]]
        params.update(
            cond_nconsts=count + len(tested), body_nconsts=params["body_nconsts"] + len(used)
        )
        return
    if len(needed) > 1 or pending.primitive.startswith(("custom_linear", "reduce", "scatter")):
        raise Malformed("a jaxpr in here uses a constant that the text leaves out. Give its value.")
    (extra,) = needed.values()
    start = 1 if pending.primitive == "cond" else 0
    pending.inputs = [*inputs[:start], *extra, *inputs[start:]]
    if pending.primitive.startswith("custom_"):
        params["num_consts"] = params.get("num_consts", 0) + len(extra)
    fillers = {"in_specs": PartitionSpec(), "in_names": {}, "in_axes": None, "prevent_cse": False}
    for key, filler in {**fillers, "in_shardings": None, "in_layouts": None}.items():
        if type(params.get(key)) is tuple:
            params[key] = (filler,) * len(extra) + params[key]
