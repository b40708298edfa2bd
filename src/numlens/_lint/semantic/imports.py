"""What an import, a module's top-level name or an annotation's class refers to."""

import os
import re
from typing import TYPE_CHECKING

from numlens import _catalog
from numlens._lint.semantic.names import FOREIGN_LIBRARIES, canonical, is_exported
from numlens._lint.semantic.project import SourceModule
from numlens._lint.semantic.values import (
    UNKNOWN,
    AbstractValue,
    Built,
    Definition,
    External,
    Instance,
    only,
)
from numlens._lint.summary.terms import Annotation

if TYPE_CHECKING:
    from numlens._lint.semantic.model import Model

EXTERNAL = AbstractValue()
"""An object of a library's class. Unlike ``UNKNOWN``, which equals it, it ends the search."""

_MOST_STAR_IMPORTS = 4  # In a chain. Modules may import each other's stars in a circle.
_ANY_MODULE = "torch.nn.Module"
# Annotations that leave open what callers pass. Any other external class is taken at its word.
_OPEN_TYPES = re.compile(r"^(typing|collections|builtins)|\.(dtype|device|_size\w*|typing\..*)$")


class Imports:
    """Resolves dotted names through the project's modules, and remembers the results."""

    def __init__(self, model: "Model") -> None:
        self._model = model
        self._project = model.project
        self._known: dict[tuple[str, str], AbstractValue] = {}

    def resolve(self, dotted: str, module: SourceModule) -> AbstractValue:
        """The value of a name that ``module`` imports."""
        key = (module.folder, dotted)
        if key not in self._known:
            self._known[key] = UNKNOWN
            self._known[key] = self._resolve(dotted, module)
        return self._known[key]

    def member(self, module: SourceModule, name: str, depth: int = 0) -> AbstractValue | None:
        """A name of a module's top level, its own or brought by a star import."""
        top = module.scope()
        if name in top.body.variables:
            return self._model.evaluate(top.body.variables[name], top)
        for star in reversed(module.summary.stars) if depth < _MOST_STAR_IMPORTS else ():
            if found := self._project.find(module.folder, star):
                if value := self.member(found.module, name, depth + 1):
                    return value
            elif is_exported(star, name):
                return only(External(f"{star}.{name}"))
        return None

    def instance_of(self, annotation: Annotation, module: SourceModule) -> AbstractValue:
        """An object of the class that an annotation in ``module`` names."""
        dotted, arguments = annotation
        if dotted.endswith(("Optional", "Union")) and arguments:
            others = [part for part in arguments if part != ("None", [])]
            return self.instance_of(others[0], module) if len(others) == 1 else UNKNOWN
        named = self.member(module, dotted) if dotted.isidentifier() else None
        match (named or (self.resolve(dotted, module) if "." in dotted else UNKNOWN)).options:
            case (Definition(scope=cls),) if cls.kind == "class":
                return only(Instance(cls, False))
            case (External(name=name),) if name.startswith("torch.nn.") and name != _ANY_MODULE:
                return only(Built(canonical(name), None))
            case (External(name=name),) if not _OPEN_TYPES.search(name):
                return EXTERNAL
        return UNKNOWN

    def _resolve(self, dotted: str, module: SourceModule) -> AbstractValue:
        found = self._project.find(module.folder, dotted)
        if found is None or canonical(dotted) in _catalog.by_call():
            value = UNKNOWN if dotted.startswith(".") else only(External(dotted))
            is_foreign = dotted.partition(".")[0] in FOREIGN_LIBRARIES
            return value._replace(kind="foreign") if is_foreign else value
        value = only(Definition(found.module.scope()))
        for name in found.attributes:
            value = self._model.attribute(value, name)
        return value if found.attributes else self._shadowing_member(found.module) or value

    def _shadowing_member(self, module: SourceModule) -> AbstractValue | None:
        """What a package exports under a module's own name, as by ``from .total import total``."""
        name = os.path.basename(module.stem)
        package = self._project.find(module.folder, ".")
        if package is None or package.module is module:
            return None
        match package.module.scope().body.variables.get(name):
            case ("name", dotted) if dotted.endswith(f"{name}.{name}"):
                return self.member(module, name)
        return None
