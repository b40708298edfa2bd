"""Acting as soon as a program has imported a module."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType


def when_imported(name: str, then: Callable[[], None]) -> Callable[[], None]:
    """Call ``then`` once the module is there, which may be now. The result cancels the wait."""
    hook = _ImportHook(name, then)
    if sys.modules.get(name) is not None:
        then()
    else:
        sys.meta_path.insert(0, hook)
    return hook.remove


class _ImportHook(MetaPathFinder):
    """Calls ``then`` once, as soon as the module called ``name`` has been imported."""

    def __init__(self, name: str, then: Callable[[], None]) -> None:
        self._name = name
        self._then = then
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            self._wrap(spec.loader)
        return spec

    def remove(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def _wrap(self, loader: Loader) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)  # Another hook may have done so.
            execute(module)
            self.remove()
            self._then()

        vars(loader)["exec_module"] = exec_module
