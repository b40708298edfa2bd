"""The edits that make a ``scan`` or a ``fori_loop`` hold its carry in another form."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from numlens._errors import NumlensError
from numlens._source import Edit
from numlens._stabilize.patch.files import SourceFile, unused_name
from numlens._stabilize.patch.precedence import ATOM, Text, needed_within, precedence_of
from numlens._stabilize.patch.writing import OutOfReach, other_place
from numlens._stabilize.patch.written import Files, is_literal
from numlens._stabilize.search.proposal import LoopPatch


class _LoopParameters(NamedTuple):
    """A loop's parameters up to the initial carry, and the carry's place among the body's."""

    parameters: tuple[str, ...]
    carry: int


class _CarryForm(NamedTuple):
    """Templates for a form of the carry. ``{0}`` is the carry as the user has it.

    ``start`` is its first value. The body takes it as ``parameter``, begins with ``opening``, and
    ends with ``closing`` and by returning ``returned``. The loop's result is assigned to ``final``,
    from which ``restored`` gives what it was before.
    """

    start: str
    parameter: str
    opening: str
    closing: tuple[str, ...]
    returned: str
    final: str
    restored: str


def _rescaled(size: str, zero: str) -> _CarryForm:
    return _CarryForm(
        start="({0}, " + zero + ")",
        parameter="{carry}",
        opening="{0}, {log_scale} = {carry}",
        closing=(
            "{size} = {stop_gradient}(" + size + ")",
            "{scale} = {where}({size} > 0, {size}, 1.0)",
        ),
        returned="{0} / {scale}, {log_scale} + {log}({scale})",
        final="{scaled}, {log_scale}",
        restored="{scaled} * {exp}({log_scale})",
    )


_FORMS = {
    "element": _rescaled("{abs}({0})", "{zeros_like}({0})"),
    "row": _rescaled("{abs}({0}).max(-1, keepdims=True)", "{zeros_like}({0}[..., :1])"),
    "whole": _rescaled("{abs}({0}).max()", "0.0"),
    None: _CarryForm(
        start="{log}({0})",
        parameter="{log_carry}",
        opening="{0} = {exp}({log_carry})",
        closing=(),
        returned="{log}({0})",
        final="{log_total}",
        restored="{exp}({log_total})",
    ),
}
_TREES = (ast.Tuple, ast.List, ast.Dict)
_LOOPS = {
    "scan": _LoopParameters(("f", "init"), 0),
    "fori_loop": _LoopParameters(("lower", "upper", "body_fun", "init_val"), 1),
}
_FUNCTIONS = {name: f"jax.numpy.{name}" for name in ("abs", "exp", "log", "where", "zeros_like")}
_FUNCTIONS["stop_gradient"] = "jax.lax.stop_gradient"
_VARIABLES = ["step", "carry", "new", "size", "scale", "log_scale", "scaled"]
_VARIABLES += ["log_carry", "log_total", "outputs", "log_scales"]


def loop_patched(patch: LoopPatch, files: Files) -> SourceFile:
    """Raises ``OutOfReach`` unless the loop, its body and its result are plainly written."""
    origin, later = patch.loop.origin, patch.undone_by.origin
    if origin and later and (origin.path, origin.function) != (later.own.path, later.own.function):
        raise OutOfReach(other_place(later.own, files))
    file = files(origin.path) if origin else None
    call = file.node_at(origin.span) if file and origin else None
    if not (file and isinstance(call, ast.Call) and file.takes_statements_before(call)):
        raise OutOfReach(None)
    try:
        return file.edited(_WrittenLoop(file, call, patch).edits())
    except NumlensError:  # The file's encoding cannot hold the edit.
        raise OutOfReach(None) from None


class _WrittenLoop:
    """One call of a loop in the source."""

    def __init__(self, file: SourceFile, call: ast.Call, patch: LoopPatch) -> None:
        self._file, self._call, self._form = file, call, _FORMS[patch.size]
        self._spoils_outputs = patch.stacks_carry and patch.size is not None
        self._rank = patch.scaled_rank
        name = ast.unparse(call.func).rpartition(".")[2]
        if name not in _LOOPS:
            raise OutOfReach(None)
        self._is_scan, (parameters, self._place) = name == "scan", _LOOPS[name]
        given = dict(zip(parameters, call.args, strict=False))
        given |= {keyword.arg or "": keyword.value for keyword in call.keywords}
        if not given.keys() >= set(parameters):
            raise OutOfReach(None)
        self._function, self._initial = (given[each] for each in parameters[-2:])
        self._body = self._definition()
        taken = file.names_in(file.scope(call)) | file.names_in(self._body)
        self._words = {stem: unused_name(stem, taken) for stem in _VARIABLES}
        self._words |= {key: file.spelling(dotted)[0] for key, dotted in _FUNCTIONS.items()}

    def edits(self) -> Iterator[Edit]:
        file, body, form = self._file, self._body, self._form
        used = (dotted for key, dotted in _FUNCTIONS.items() if f"{{{key}}}" in repr(form))
        yield from map(file.importing, sorted({file.spelling(x)[1] or "" for x in used} - {""}))
        carry = body.args.args[self._place]
        opening, parameter = self._filled(form.opening, carry.arg), self._filled(form.parameter)
        if isinstance(body, ast.Lambda):
            names = ", ".join(parameter if each is carry else each.arg for each in body.args.args)
            lines = (f"    {line}" for line in (opening, *self._ending(body.body)))
            yield from self._calling([f"def {self._words['step']}({names}):", *lines, ""])
            return
        first, last = body.body[ast.get_docstring(body) is not None], body.body[-1]
        assert isinstance(last, ast.Return) and last.value is not None
        *closing, returning = self._ending(last.value)
        added = {first: [opening]}
        added.setdefault(last, []).extend(closing)
        yield from (file.lines_before(statement, lines) for statement, lines in added.items())
        yield from (Edit(file.location(carry), parameter), Edit(file.location(last), returning))
        yield from self._calling([])

    def _filled(self, template: str, carry: str = "") -> str:
        return template.format(carry, **self._words)

    def _definition(self) -> ast.Lambda | ast.FunctionDef:
        """The body, if only this loop uses it and it returns once, at its end."""
        file, given = self._file, self._function
        scopes = (x for x in file.outwards(given) if isinstance(x, ast.FunctionDef))
        found = (
            each
            for scope in scopes
            for each in scope.body
            if isinstance(each, ast.FunctionDef) and each.name == getattr(given, "id", None)
            if file.uses(each.name, scope) == 1 and file.stands_alone(each.body[-1])
            if [x for x in ast.walk(each) if isinstance(x, ast.Return) and x.value]
            == each.body[-1:]
        )
        body = given if isinstance(given, ast.Lambda) else next(found, None)
        if body is None or len(body.args.args) != 2 or body.args.defaults:
            raise OutOfReach(None)
        return body

    def _ending(self, returned: ast.expr) -> list[str]:
        """The lines that stand for returning an expression."""
        file, form, rest = self._file, self._form, None
        if self._is_scan:
            if not (isinstance(returned, ast.Tuple) and len(returned.elts) == 2):
                raise OutOfReach(None)
            returned, rest = returned.elts
            self._spoils_outputs &= not isinstance(rest, ast.Constant)
        if isinstance(returned, _TREES) or self._rank is not None and isinstance(rest, _TREES):
            raise OutOfReach(None)
        new, lines = file.one_line(returned), []
        if form.closing and not isinstance(returned, ast.Name):
            new, lines = self._words["new"], [f"{self._words['new']} = {new}"]
        lines += (self._filled(line, new) for line in form.closing)
        carry = self._filled(form.returned, new)
        if rest is None:
            return [*lines, f"return {carry}"]
        output = self._filled(
            "{0}" if self._rank is None else "({0}, {log_scale})", file.one_line(rest)
        )
        return [*lines, f"return {_first(carry)}, {output}"]

    def _calling(self, before: list[str]) -> Iterator[Edit]:
        """The call with the carry in its new form, and its result restored."""
        file, call, form = self._file, self._call, self._form
        statement, parent = file.statement(call), file.parent(call)
        initial = Text(file.one_line(self._initial), precedence_of(self._initial))
        start = _FORMS["whole"].start if form.closing and is_literal(self._initial) else form.start
        operand = initial.within(ATOM) if "}[" in start else initial.source
        changed = {self._initial: self._filled(start, operand)}
        if isinstance(self._function, ast.Lambda):
            changed[self._function] = self._words["step"]
        final, restored = self._filled(form.final), self._filled(form.restored)
        node: ast.expr
        match parent:
            case ast.Assign(targets=[ast.Tuple(elts=[_, _]) as targets]) if self._is_scan:
                yield from self._unpacked(targets)
                yield from (Edit(file.location(x), text) for x, text in changed.items())
                yield file.lines_before(statement, before)
                return
            case ast.Subscript(slice=ast.Constant(value=0)) if self._is_scan and self._rank is None:
                node, final = parent, f"{_first(final)}, _"
            case _ if not self._is_scan:
                node = call
            case _:
                raise OutOfReach(None)
        text = Text(restored, precedence_of(ast.parse(restored, mode="eval").body))
        yield file.lines_before(statement, [*before, f"{final} = {file.one_line(call, changed)}"])
        yield Edit(file.location(node), text.within(needed_within(file.parent(node), node)))

    def _unpacked(self, targets: ast.Tuple) -> Iterator[Edit]:
        """New targets for a scan's two results, and lines after it that restore the user's own."""
        file, form, (total, stacked) = self._file, self._form, targets.elts
        second, restored = file.one_line(stacked), {total: self._filled(form.restored)}
        if self._rank is not None:
            rows = f"[:{', None' * self._rank}]" if self._rank else ""
            second = self._filled("({outputs}, {log_scales})")
            restored[stacked] = self._filled("{outputs} * {exp}({log_scales}){0}", rows)
        elif self._spoils_outputs and second != "_":
            raise OutOfReach(None)
        needed = {name: text for x, text in restored.items() if (name := file.one_line(x)) != "_"}
        first = _first(self._filled(form.final)) if file.one_line(total) in needed else "_"
        yield Edit(file.location(targets), f"{first}, {second}")
        yield file.lines_after(file.statement(targets), map(" = ".join, needed.items()))


def _first(source: str) -> str:
    """As the first item of a pair."""
    return f"({source})" if isinstance(ast.parse(source, mode="eval").body, ast.Tuple) else source
