"""The value of each kind of term, in terms of the model's other answers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numlens._lint import conventions
from numlens._lint.semantic import operators, refinements
from numlens._lint.semantic.imports import EXTERNAL
from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.values import (
    NO_GRADIENT,
    NOTHING,
    NUMBER,
    UNKNOWN,
    AbstractValue,
    Definition,
    constant,
    join,
    only,
    set_at,
)
from numlens._lint.semantic.views import CallSite
from numlens._lint.summary import terms
from numlens._lint.summary.terms import Term, last_word

if TYPE_CHECKING:
    from numlens._lint.semantic.model import Model


def _all(model: "Model", parts: list[Term], scope: LexicalScope) -> tuple[AbstractValue, ...]:
    return tuple([model.evaluate(part, scope) for part in parts])


def _const(model: "Model", term: terms.ConstTerm, scope: LexicalScope) -> AbstractValue:
    _, literal = term
    return constant(literal)


def _kind(model: "Model", term: terms.KindTerm, scope: LexicalScope) -> AbstractValue:
    _, kind = term
    return NOTHING if kind == "nothing" else AbstractValue(kind)


def _name(model: "Model", term: terms.NameTerm, scope: LexicalScope) -> AbstractValue:
    _, dotted = term
    return model.imports.resolve(dotted, scope.module)


def _global(model: "Model", term: terms.GlobalTerm, scope: LexicalScope) -> AbstractValue:
    _, name = term
    return model.imports.member(scope.module, name) or UNKNOWN


def _def(model: "Model", term: terms.DefTerm, scope: LexicalScope) -> AbstractValue:
    _, number, _ = term
    return only(Definition(scope.module.scope(number)))


def _free(model: "Model", term: terms.FreeTerm, scope: LexicalScope) -> AbstractValue:
    _, number, name = term
    owner = scope.module.scope(number)
    return model.evaluate(owner.body.variables[name], owner)


def _param(model: "Model", term: terms.ParamTerm, scope: LexicalScope) -> AbstractValue:
    _, name = term
    return model.callers.parameter(scope, name)


def _var(model: "Model", term: terms.VarTerm, scope: LexicalScope) -> AbstractValue:
    _, name, line, assigned, hints = term

    def work() -> AbstractValue:
        value = set_at(model.evaluate(assigned, scope), scope, line)
        for hint in hints:
            if hint[0] == "columns":
                value = operators.as_one_of_several(value)
            elif hint[0] != "choice":
                value = refinements.by_hint(value, hint)
            elif _is_left_to_users(model, assigned, scope):
                choice = set_at(constant(hint[1]), scope, line)
                value = join([value, choice._replace(closed=False)])
        return refinements.by_name(value, name)

    return model.memo.once(term, work)


def _is_left_to_users(model: "Model", term: Term, scope: LexicalScope) -> bool:
    """Whether it is a parameter of a function that no code in view calls."""
    is_parameter = (term[2] if term[0] == "typed" else term)[0] == "param"
    return is_parameter and not scope.is_private and not model.callers.of(scope)


def _typed(model: "Model", term: terms.TypedTerm, scope: LexicalScope) -> AbstractValue:
    _, annotation, inner = term
    stated = refinements.by_annotation(annotation)
    is_parameter = inner[0] == "param"
    if stated.kind == "unknown" and is_parameter:
        stated = model.imports.instance_of(annotation, scope.module)
    if stated is EXTERNAL or stated.kind in ("array", "foreign", "jax", "slice", "object"):
        return stated
    is_table = stated.kind in ("dict", "set") or (stated.kind == "list" and stated.element)
    if is_parameter and is_table:
        return stated
    value = refinements.declared(stated, model.evaluate(inner, scope))
    if value.kind in ("unknown", "nothing") and stated.kind == "unknown":
        named = model.imports.instance_of(annotation, scope.module)
        return value if named is UNKNOWN else named
    return value


def _either(model: "Model", term: terms.EitherTerm, scope: LexicalScope) -> AbstractValue:
    _, parts = term
    return model.memo.once(term, lambda: join(_all(model, parts, scope)))


def _loop(model: "Model", term: terms.LoopTerm, scope: LexicalScope) -> AbstractValue:
    _, on_entry, after_a_pass = term

    def work() -> AbstractValue:
        entry = model.evaluate(on_entry, scope)
        model.memo.assume(term, entry)
        return join([entry, model.evaluate(after_a_pass, scope)])

    return model.memo.once(term, work)


def _attr(model: "Model", term: terms.AttrTerm, scope: LexicalScope) -> AbstractValue:
    _, owner, name = term
    return model.attribute(model.evaluate(owner, scope), name)


def _item(model: "Model", term: terms.ItemTerm, scope: LexicalScope) -> AbstractValue:
    _, base, index = term
    key = model.evaluate(index, scope)
    value = operators.subscript(model.evaluate(base, scope), key)
    if isinstance(key.literal, str):
        return refinements.of_field(key.literal, value)
    field = conventions.field_in_constant(last_word(index))  # One that is out of view.
    return value if field is None else refinements.of_field(field, value)


def _call(model: "Model", term: terms.CallTerm, scope: LexicalScope) -> AbstractValue:
    def work() -> AbstractValue:
        call = CallSite(scope, term)
        value = model.result(call)
        if value.kind != "tensor":
            return value
        if value.device == "default" and (call.in_device_context or not model.default_is_cpu):
            value = value._replace(device=None)
        return value._replace(gradient=NO_GRADIENT) if call.in_no_grad else value

    return model.memo.once(term, work)


def _seq(model: "Model", term: terms.SeqTerm, scope: LexicalScope) -> AbstractValue:
    _, kind, parts = term
    items = _all(model, parts, scope)
    if any(part[0] == "star" for part in parts):
        return AbstractValue(kind, element=join(items))
    return AbstractValue(kind, items=items)


def _each(model: "Model", term: terms.EachTerm, scope: LexicalScope) -> AbstractValue:
    _, kind, item = term
    return AbstractValue(kind, element=model.evaluate(item, scope))


def _dict(model: "Model", term: terms.DictTerm, scope: LexicalScope) -> AbstractValue:
    _, keys, values = term
    return AbstractValue("dict", keys=_all(model, keys, scope), items=_all(model, values, scope))


def _element(
    model: "Model", term: terms.ElementTerm | terms.StarTerm, scope: LexicalScope
) -> AbstractValue:
    _, source = term
    return operators.element(model.evaluate(source, scope))


def _unpack(model: "Model", term: terms.UnpackTerm, scope: LexicalScope) -> AbstractValue:
    _, source, position = term
    return operators.unpacked(model.evaluate(source, scope), position)


def _math(model: "Model", term: terms.MathTerm, scope: LexicalScope) -> AbstractValue:
    _, operator, operands = term
    return operators.arithmetic(operator, _all(model, operands, scope))


def _compare(model: "Model", term: terms.CompareTerm, scope: LexicalScope) -> AbstractValue:
    _, operands = term
    return operators.comparison(_all(model, operands, scope))


def _not(model: "Model", term: terms.NotTerm, scope: LexicalScope) -> AbstractValue:
    _, operand = term
    literal = model.evaluate(operand, scope).literal
    return NUMBER if literal is ... else constant(not literal)


def _detached(model: "Model", term: terms.DetachedTerm, scope: LexicalScope) -> AbstractValue:
    _, inner = term
    return model.evaluate(inner, scope)._replace(gradient=NO_GRADIENT)


def _changed(model: "Model", term: terms.ChangedTerm, scope: LexicalScope) -> AbstractValue:
    _, before, written = term
    return operators.changed(model.evaluate(before, scope), model.evaluate(written, scope))


# By tag. Each takes only its own kind of term, which the type of a table cannot say.
EVALUATORS: dict[str, Callable[["Model", Any, LexicalScope], AbstractValue]] = {
    "const": _const,
    "kind": _kind,
    "name": _name,
    "global": _global,
    "def": _def,
    "free": _free,
    "param": _param,
    "var": _var,
    "typed": _typed,
    "either": _either,
    "loop": _loop,
    "attr": _attr,
    "item": _item,
    "call": _call,
    "seq": _seq,
    "each": _each,
    "dict": _dict,
    "element": _element,
    "unpack": _unpack,
    "math": _math,
    "compare": _compare,
    "not": _not,
    "detached": _detached,
    "changed": _changed,
    "star": _element,
    "slice": lambda model, term, scope: AbstractValue("slice"),
}
