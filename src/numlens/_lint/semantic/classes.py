"""The project's classes: their ancestors, their descendants and their attributes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from numlens._lint import conventions
from numlens._lint.semantic import refinements
from numlens._lint.semantic.names import canonical
from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.values import (
    NOTHING,
    UNKNOWN,
    AbstractValue,
    Built,
    Definition,
    External,
    Instance,
    join,
    only,
    set_at,
)
from numlens._lint.summary.terms import EXTENDS, STORES, Term

if TYPE_CHECKING:
    from numlens._lint.semantic.model import Model

INHERITED_LAYERS = {"aggr_module": "torch_geometric.nn.MultiAggregation"}
"""The attributes in which torch_geometric's base classes keep a layer."""

_MOVES = ("to", "cuda", "type_as")
_MOST_RELATIVES = 40  # A larger family is a framework's, and says little of any one member.


class Classes:
    """Works out a class's relatives when first asked, and remembers them."""

    def __init__(self, model: "Model") -> None:
        self.model = model
        self._ancestors: dict[LexicalScope, list[LexicalScope | str]] = {}
        self._descendants: dict[LexicalScope, list[LexicalScope]] = {}

    def ancestors(self, cls: LexicalScope) -> list[LexicalScope | str]:
        """The class and its bases, nearest first. An external one is given by its name."""
        if cls not in self._ancestors:
            self._ancestors[cls] = [cls]
            found: list[LexicalScope | str] = [cls]
            for term, _ in cls.body.bases:
                for option in self.model.evaluate(term, cls).options:
                    if isinstance(option, Definition) and option.scope.kind == "class":
                        found += self.ancestors(option.scope)
                    elif isinstance(option, External):
                        found.append(canonical(option.name))
            self._ancestors[cls] = list(dict.fromkeys(found))[:_MOST_RELATIVES]
        return self._ancestors[cls]

    def external_bases(self, cls: LexicalScope) -> list[str]:
        return [base for base in self.ancestors(cls) if isinstance(base, str)]

    def descendants(self, cls: LexicalScope) -> list[LexicalScope]:
        """The classes derived from it, unless they are too many to tell anything."""
        if cls not in self._descendants:
            found = self._descendants[cls] = []
            waiting = [cls]
            while waiting and len(found) < _MOST_RELATIVES:
                for child in self.model.project.scopes_with(EXTENDS.format(waiting.pop().name)):
                    is_new = child is not cls and child not in found
                    if is_new and len(found) < _MOST_RELATIVES and cls in self.ancestors(child):
                        found.append(child)
                        waiting.append(child)
        return self._descendants[cls]

    def is_module(self, cls: LexicalScope | None) -> bool:
        """Whether it is an ``nn.Module``, or looks like one whose base is out of view."""
        if cls is None:
            return False
        bases = self.external_bases(cls)
        if any(map(conventions.is_module_class, bases)):
            return True
        if any(map(conventions.is_other_than_a_module, bases)):
            return False
        own = [ancestor for ancestor in self.ancestors(cls) if isinstance(ancestor, LexicalScope)]
        is_open = sum(len(ancestor.body.bases) for ancestor in own) >= len(own) + len(bases) or any(
            not base.startswith(("abc.", "typing.", "builtins.")) for base in bases
        )
        return cls.module.uses_torch and is_open and "forward" in cls.body.variables

    def member(self, cls: LexicalScope, name: str, above: bool = False) -> AbstractValue | None:
        """A method or a class attribute, as lookup from ``cls`` finds it in the project."""
        for ancestor in self.ancestors(cls)[above:]:
            if isinstance(ancestor, LexicalScope) and name in ancestor.body.variables:
                return self.model.evaluate(ancestor.body.variables[name], ancestor)
        return None

    def attribute(self, instance: Instance, name: str) -> AbstractValue:
        """What an object's attribute holds, by all that its class and its relatives assign."""

        def work() -> AbstractValue:
            value = join(self._sources(instance, name))
            return self._inherited(instance.cls, name) if value is NOTHING else value

        key = f"{instance.exact:d}{instance.above:d}.{name}"
        value = self.model.memo.once((instance.cls, key), work, NOTHING)
        return UNKNOWN if value is NOTHING else value

    def _sources(self, instance: Instance, name: str) -> Iterator[AbstractValue]:
        cls = instance.cls
        member = self.member(cls, name, instance.above)
        is_method = member is not None and any(isinstance(o, Definition) for o in member.options)
        if member is not None:
            yield self._through_instance(member)
        if is_method or instance.above:
            return
        family = [
            relative for relative in self.ancestors(cls) if isinstance(relative, LexicalScope)
        ]
        for child in () if instance.exact else self.descendants(cls):
            family.append(child)
            if name in child.body.variables:
                yield self._through_instance(self.model.evaluate(child.body.variables[name], child))
        if member is not None and "dataclass" in cls.body.decorators:
            yield from self._fields(cls, name)
        key = STORES.format(name)
        inside = [
            scope for relative in family for scope in relative.module.scopes_with_in(key, relative)
        ]
        for scope in inside + cls.module.scopes_with_in(key, None)[:_MOST_RELATIVES]:
            yield from self._stored(scope, name, family)

    def _stored(
        self, scope: LexicalScope, name: str, family: list[LexicalScope]
    ) -> Iterator[AbstractValue]:
        for owner, term, (line, _, _, _), _, _ in scope.body.stores[name]:
            if _only_moves(term, name):
                continue
            options = self.model.evaluate(owner, scope).options
            if any(isinstance(option, Instance) and option.cls in family for option in options):
                value = set_at(self.model.evaluate(term, scope), scope, line)
                # Moving a module moves what it holds.
                yield value._replace(device=None) if value.device == "default" else value

    def _fields(self, cls: LexicalScope, name: str) -> Iterator[AbstractValue]:
        fields = list(cls.body.variables)
        for _, arguments in self.model.callers.of(cls):
            if (given := arguments.named(name, fields)) is not None:
                yield given

    def _through_instance(self, member: AbstractValue) -> AbstractValue:
        match member.options:
            case (Definition(scope=scope),) if scope.kind == "function":
                decorators = scope.body.decorators
                if "property" in decorators or "cached_property" in decorators:
                    return self.model.returned(scope)
                return only(Definition(scope, bound="staticmethod" not in decorators))
        return member

    def _inherited(self, cls: LexicalScope, name: str) -> AbstractValue:
        """An attribute that the project does not define."""
        for base in self.external_bases(cls):
            if name == "propagate" and base.startswith("torch_geometric."):
                return only(Built("torch_geometric.nn.MessagePassing", None, name))
            if name in INHERITED_LAYERS and base.startswith("torch_geometric."):
                return only(Built(INHERITED_LAYERS[name], None))
            if name == "__init__" and base != "builtins.object":
                return only(Built(base, None, name))
        return refinements.of_field(name)


def _only_moves(term: Term, name: str) -> bool:
    """Whether it is as in ``self.table = self.table.to(device)``, which says nothing new."""
    match term:
        case ("call", ("attr", ("attr", _, moved), method), _, _, _, _):
            return moved == name and method in _MOVES
    return False
