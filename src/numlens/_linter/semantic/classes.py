"""The project's classes: their ancestors, their descendants and their attributes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from numlens._linter.semantic import conventions
from numlens._linter.semantic.names import canonical
from numlens._linter.semantic.project import Scope
from numlens._linter.semantic.values import (
    NOTHING,
    UNKNOWN,
    Built,
    Defined,
    External,
    Instance,
    Value,
    join,
    only,
    set_at,
)
from numlens._linter.summary.terms import EXTENDS, STORES

if TYPE_CHECKING:
    from numlens._linter.semantic.model import Model

_MOST_RELATIVES = 40
_MODULE_PACKAGES = ("torch.nn.", "torch_geometric.nn.", "torchvision.models.", "e3nn.")
_MODULE_CLASSES = ("LightningModule", "PreTrainedModel", "ScriptModule", "BaseModule")


class Classes:
    def __init__(self, model: "Model") -> None:
        self.model = model

    def ancestors(self, cls: Scope) -> list[Scope | str]:
        """The class and its bases, nearest first. An external one is given by its name."""
        if "ancestors" not in cls.known:
            cls.known["ancestors"] = [cls]
            found: list[Scope | str] = [cls]
            for term, _ in cls.body.bases:
                for option in self.model.value(term, cls).options:
                    if isinstance(option, Defined) and option.scope.kind == "class":
                        found += self.ancestors(option.scope)
                    elif isinstance(option, External):
                        found.append(canonical(option.name))
            cls.known["ancestors"] = list(dict.fromkeys(found))[:_MOST_RELATIVES]
        ancestors: list[Scope | str] = cls.known["ancestors"]
        return ancestors

    def external_bases(self, cls: Scope) -> list[str]:
        return [base for base in self.ancestors(cls) if isinstance(base, str)]

    def descendants(self, cls: Scope) -> list[Scope]:
        """The classes derived from it, unless they are too many to tell anything."""
        if "descendants" not in cls.known:
            found = cls.known["descendants"] = []
            waiting = [cls]
            while waiting and len(found) < _MOST_RELATIVES:
                for child in self.model.project.having(EXTENDS.format(waiting.pop().name)):
                    if len(found) < _MOST_RELATIVES and child is not cls and child not in found:
                        related = cls in self.ancestors(child)
                        found += [child] * related
                        waiting += [child] * related
        descendants: list[Scope] = cls.known["descendants"]
        return descendants

    def is_module(self, cls: Scope | None) -> bool:
        """Whether it is an ``nn.Module``, or looks like one whose base is out of view."""
        if cls is None:
            return False
        bases = self.external_bases(cls)
        if any(b.startswith(_MODULE_PACKAGES) or b.endswith(_MODULE_CLASSES) for b in bases):
            return True
        if any(base.endswith("Function") or base.startswith(("flax", "jax")) for base in bases):
            return False
        own = [ancestor for ancestor in self.ancestors(cls) if isinstance(ancestor, Scope)]
        is_open = sum(len(ancestor.body.bases) for ancestor in own) >= len(own) + len(bases) or any(
            not base.startswith(("abc.", "typing.", "builtins.")) for base in bases
        )
        return cls.module.uses_torch and is_open and "forward" in cls.body.variables

    def member(self, cls: Scope, name: str, above: bool = False) -> Value | None:
        """A method or a class attribute, as lookup from ``cls`` finds it in the project."""
        for ancestor in self.ancestors(cls)[above:]:
            if isinstance(ancestor, Scope) and name in ancestor.body.variables:
                return self.model.value(ancestor.body.variables[name], ancestor)
        return None

    def attribute(self, instance: Instance, name: str) -> Value:
        def work() -> Value:
            value = join(self._sources(instance, name))
            return self._inherited(instance.cls, name) if value is NOTHING else value

        key = f"{instance.exact:d}{instance.above:d}.{name}"
        value = self.model.memo.once(instance.cls, key, work, NOTHING)
        return UNKNOWN if value is NOTHING else value

    def _sources(self, instance: Instance, name: str) -> Iterator[Value]:
        cls = instance.cls
        member = self.member(cls, name, instance.above)
        is_method = member is not None and any(isinstance(o, Defined) for o in member.options)
        if member is not None:
            yield self._through_instance(member)
        if is_method or instance.above:
            return
        family = [relative for relative in self.ancestors(cls) if isinstance(relative, Scope)]
        for child in () if instance.exact else self.descendants(cls):
            family.append(child)
            if name in child.body.variables:
                yield self._through_instance(self.model.value(child.body.variables[name], child))
        if member is not None and "dataclass" in cls.body.decorators:
            yield from self._fields(cls, name)
        key = STORES.format(name)
        inside = [
            scope for relative in family for scope in relative.module.having_in(key, relative)
        ]
        for scope in inside + cls.module.having_in(key, None)[:_MOST_RELATIVES]:
            yield from self._stored(scope, name, family)

    def _stored(self, scope: Scope, name: str, family: list[Scope]) -> Iterator[Value]:
        for owner, term, span, _, _ in scope.body.stores[name]:
            options = self.model.value(owner, scope).options
            if any(isinstance(option, Instance) and option.cls in family for option in options):
                value = set_at(self.model.value(term, scope), scope, span[0])
                # Moving a module moves what it holds.
                yield value._replace(device=None) if value.device == "default" else value

    def _fields(self, cls: Scope, name: str) -> Iterator[Value]:
        fields = list(cls.body.variables)
        for _, arguments in self.model.callers.of(cls):
            if (given := arguments.named(name, fields)) is not None:
                yield given

    def _through_instance(self, member: Value) -> Value:
        match member.options:
            case (Defined(scope=scope),) if scope.kind == "function":
                decorators = scope.body.decorators
                if "property" in decorators or "cached_property" in decorators:
                    return self.model.returned(scope)
                return only(Defined(scope, bound="staticmethod" not in decorators))
        return member

    def _inherited(self, cls: Scope, name: str) -> Value:
        """An attribute that the project does not define."""
        for base in self.external_bases(cls):
            if name == "propagate" and base.startswith("torch_geometric."):
                return only(Built("torch_geometric.nn.MessagePassing", None, name))
            if name == "aggr_module" and base.startswith("torch_geometric."):
                return only(Built("torch_geometric.nn.MultiAggregation", None))
            if name == "__init__" and base != "builtins.object":
                return only(Built(base, None, name))
        return conventions.of_field(name)
