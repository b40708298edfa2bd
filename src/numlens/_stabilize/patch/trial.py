"""Running the text that a patch writes beside the text that it replaces, at ordinary inputs.

The search has judged the formula. This judges its spelling, and does so at other sizes than the
run's, so that a wrong variable or a size written as a number shows.
"""

import ast
import gc
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType

import jax
import jax.numpy as jnp
import numpy as np

from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import (
    Expr,
    Shape,
    is_float,
    is_not_negative,
    walk,
)
from numlens._stabilize.algebra.numeric import evaluate
from numlens._stabilize.patch.files import Node, SourceFile, operands_of
from numlens._stabilize.patch.writing import PatchedFile
from numlens._stabilize.patch.written import indices_of, is_array_call, is_selection

Inputs = Sequence[jax.Array | np.ndarray]
_LEAST = 0.1  # Of a positive input. Nearer to zero, a series may take over.
_OTHER_SIZES = (3, 5, 7, 11, 13, 17, 19, 23)


def agrees(patched: PatchedFile, signed: bool) -> bool | None:
    """Whether both give the same values and gradients. None if the old text cannot run alone.

    Unless ``signed``, all inputs are positive.
    """
    verdicts = [_agrees(_Trial(patched, place), signed) for place in range(len(patched.changes))]
    return False if False in verdicts else None if None in verdicts else True


def lower_bounds(signed: bool) -> tuple[float, ...]:
    """Of each round of ordinary inputs, which reach up to 1: positive ones, then of both signs."""
    return (_LEAST, -1) if signed else (_LEAST,)


def _agrees(trial: "_Trial", signed: bool) -> bool | None:
    with jax.enable_x64(True):
        for shapes in trial.shapes():
            samples = list(trial.samples(shapes, signed))
            try:
                jax.eval_shape(trial.old, samples[0])
            except Exception:  # noqa: BLE001 - the user's expression may raise anything
                continue
            with suppress(Exception):
                both = jax.jit(trial.results)
                return all(_is_close(*pair) for sample in samples for pair in both(sample))
            return False
    return None


def _is_close(old: jax.Array, new: jax.Array) -> bool:
    finite = np.isfinite(old)
    want, got = np.asarray(old)[finite], np.asarray(new)[finite]
    allowed = thresholds.TRIAL_TOLERANCE * (np.abs(want) + np.abs(want).mean() if want.size else 0)
    return bool((np.abs(got - want) <= allowed + thresholds.TRIAL_FLOOR).all())


class _Trial:
    """Both texts as functions of the formula's inputs, each of which the source names somehow."""

    def __init__(self, patched: PatchedFile, place: int) -> None:
        """For the change at ``place``. One that is no identity is compared with its formula."""
        formula, file, change = patched.formula, patched.formula.file, patched.changes[place]
        self._inputs = _inputs_of(patched)
        self._namespace = {"jax": jax, "jnp": jnp, **_globals_of(file.path), **formula.variables}
        places = {
            _key(file, node, node): n
            for n, part in enumerate(self._inputs)
            for node in formula.nodes[part]
        }
        printer = change.printer
        new: dict[str, ast.expr] = {}
        # No random number can stand for an index, so both texts run without their indexing.
        skipped = set(map(_selection_key, printer.selections))
        in_terms = partial(_InTermsOfInputs, file, places, formula.variables, skipped)
        for each in (earlier.printer for earlier in patched.changes[: place + 1]):
            for line in (*each.assignments, f"_ = {each.text.source}"):
                name, _, source = line.partition(" = ")
                tree = ast.parse(source, mode="eval").body
                new[name] = in_terms(new, {}).of(tree, each.node)
        whole = in_terms({}, {printer.node: new["_"]}).of(change.part.node, None)
        self._new = partial(self._run, _compiled(whole))
        self.old: Callable[[Inputs], jax.Array] = partial(self._evaluated, change.part.new)
        if change.is_identity:
            self.old = partial(self._run, _compiled(in_terms({}, {}).of(change.part.node, None)))

    def shapes(self) -> Iterator[list[Shape]]:
        """Other sizes first. Under ``vmap`` the text sees fewer axes, so one shape comes last."""
        shapes = [x.atom.type.shape if x.op == "leaf" else x.shape for x in self._inputs]
        sizes = sorted({size for shape in shapes for size in shape} - {1})
        other = dict(zip(sizes, (n for n in _OTHER_SIZES if n not in sizes), strict=False))
        yield [tuple(other.get(size, size) for size in shape) for shape in shapes]
        yield shapes
        yield [_OTHER_SIZES[:1] if shape else () for shape in shapes]

    def samples(self, shapes: Sequence[Shape], signed: bool) -> Iterator[list[np.ndarray]]:
        random = np.random.default_rng(0)
        for low in lower_bounds(signed):
            lows = (_LEAST if is_float(x) and is_not_negative(x) else low for x in self._inputs)
            drawn = (
                np.asarray(random.uniform(a, 1, shape))
                for a, shape in zip(lows, shapes, strict=True)
            )
            yield [
                x if is_float(part) else (x > 0.5).astype(_dtype_of(part))
                for x, part in zip(drawn, self._inputs, strict=True)
            ]

    def results(self, inputs: list[jax.Array]) -> list[tuple[jax.Array, jax.Array]]:
        """The value and each gradient, from the old text and from the new."""
        sides = []
        for function in (self.old, self._new):
            value, pull_back = jax.vjp(function, inputs)
            weights = jnp.linspace(1, 2, value.size, dtype=value.dtype).reshape(value.shape)
            slopes = zip(pull_back(weights)[0], self._inputs, strict=True)
            sides.append([value, *(slope for slope, part in slopes if is_float(part))])
        if sides[0][0].shape != sides[1][0].shape:
            raise ValueError("the shape has changed")
        # A slope means nothing beside a value that is not finite.
        is_defined = jnp.isfinite(sides[0][0]).all()
        sides[0][1:] = [jnp.where(is_defined, slope, jnp.nan) for slope in sides[0][1:]]
        return list(zip(*sides, strict=True))

    def _evaluated(self, expr: Expr, inputs: Inputs) -> jax.Array:
        return evaluate(expr, dict(zip(self._inputs, inputs, strict=True)))

    def _run(self, code: CodeType, inputs: Inputs) -> jax.Array:
        given = {_input_name(place): array for place, array in enumerate(inputs)}
        return jnp.asarray(eval(code, self._namespace | given))


def _inputs_of(patched: PatchedFile) -> list[Expr]:
    """The parts that get random values: the formula's own inputs, and what it calls unchanged."""
    new = [change.part.new for change in patched.changes]
    nodes, kept = patched.formula.nodes, set(walk(*new))
    given = set(walk(*patched.inputs))

    def is_input(part: Expr) -> bool:
        is_opaque = part in kept and not all(map(is_array_call, nodes.get(part, ())))
        # A mask from ``eye`` is made of nothing that the source names.
        is_constant = part in kept and all(
            x.op == "number" or x not in nodes for x in walk(part)[:-1]
        )
        return part in nodes and part.op != "number" and (part in given or is_opaque or is_constant)

    old = (change.part.old for change in patched.changes)
    return list(filter(is_input, walk(*old, *new, stop=is_input)))


class _InTermsOfInputs:
    """Writes an expression in terms of the inputs, with the other variables put in."""

    def __init__(
        self,
        file: SourceFile,
        places: dict[Hashable, int],
        kept: dict[str, object],
        skipped: set[str],
        new: dict[str, ast.expr],
        changed: Mapping[ast.AST, ast.expr],
    ) -> None:
        """``new`` are the variables that the patch adds, and ``changed`` what it replaces."""
        self._file, self._places, self._kept = file, places, kept
        self._skipped, self._new, self._changed = skipped, new, changed

    def of(self, node: ast.AST, at: Node | None) -> ast.expr:
        """``at`` is where a node that is not in the file is to stand."""
        file = self._file
        if node in self._changed:
            return self._changed[node]
        if (place := self._places.get(_key(file, node, at or node))) is not None:
            return ast.Name(_input_name(place), ast.Load())
        if is_selection(node) and _selection_key(node) in self._skipped:
            return self.of(operands_of(node)[0], at)
        if isinstance(node, ast.AugAssign):
            return ast.BinOp(self.of(node.target, at), node.op, self.of(node.value, at))
        if isinstance(node, ast.Name):
            value = None if node.id in self._kept else file.value_of(node, at)
            own = self._new.get(node.id, ast.Name(node.id, ast.Load()))
            return own if value is None else self.of(value, None)
        fields = {name: self._field(field, at) for name, field in ast.iter_fields(node)}
        return type(node)(**fields)  # type: ignore[return-value]  # Also a keyword or an operator.

    def _field(self, field: object, at: Node | None) -> object:
        if isinstance(field, list):
            return [self._field(each, at) for each in field]
        return self.of(field, at) if isinstance(field, ast.AST) else field


def _key(file: SourceFile, node: ast.AST, at: ast.AST) -> Hashable:
    """The same for expressions that read alike, and whose variables have the same values."""
    names = [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]
    text = ast.unparse(node) if isinstance(node, (ast.expr, ast.AugAssign)) else None
    return text, *(file.binding(name, at) for name in names)


def _selection_key(selection: ast.expr) -> str:
    """The same for expressions that select alike, from whichever array."""
    return " ".join(map(ast.dump, indices_of(selection)))


def _input_name(place: int) -> str:
    return f"_input_{place}"


def _compiled(tree: ast.expr) -> CodeType:
    return compile(ast.unparse(tree), "<patch>", "eval")


def _dtype_of(part: Expr) -> np.dtype:
    return part.atom.type.dtype if part.op == "leaf" else np.dtype(bool)


def _globals_of(path: str) -> dict[str, object]:
    """Those of the module that has run a file."""
    modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    if found := next((each for each in modules if each.get("__file__") == path), None):
        return dict(found)
    functions = (each for each in gc.get_objects() if type(each) is FunctionType)
    return next((f.__globals__ for f in functions if f.__code__.co_filename == path), {})
