"""What a watch could not see, in sentences."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES

from numlens._catalog import by_aten
from numlens._report.wording import listed
from numlens._runtime.sites import NOWHERE, Locator, Site
from numlens._runtime.watch import internals
from numlens._runtime.watch.operators import Call

COLLECTIVES = {"c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd"}
_BUILT_IN = {"prim", "prims", "profiler", "quantized", "mkldnn", "mkl", "inductor", *COLLECTIVES}
_NATIVE = tuple(EXTENSION_SUFFIXES)
_NAMED = 3
_LINKS_WITHIN = 1 << 20  # A shared library names those that it links to near its start.


class BlindSpots:
    """Collects the parts of a run that the dispatcher does not show."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._kernels: dict[str, Site] = {}
        self._processes: dict[Site, None] = {}
        self._daemons: dict[str, None] = {}
        self._unread: dict[str, str] = {}

    def saw_foreign(self, call: Call) -> None:
        name = call.operator.name
        known = name in self._kernels or call.operator.namespace in _BUILT_IN or name in by_aten()
        if not known:
            self._kernels[name] = call.origin().stack.site

    def saw_process(self, site: Site) -> None:
        if site != NOWHERE:
            self._processes[site] = None

    def saw_daemon(self, thread: threading.Thread) -> None:
        """Note a background thread if it runs the user's code, unlike those of tqdm or a queue."""
        target = getattr(thread, "_target", None) or type(thread).run
        code = getattr(target, "__code__", None)
        if code is not None and self._locator.is_users(code):
            self._daemons[f"{code.co_name} ({self._locator.definition(code)})"] = None

    def could_not_read(self, call: Call, error: Exception) -> None:
        """Note a call whose arguments or results numlens failed to examine."""
        if (name := call.operator.name) not in self._unread:
            self._unread[name] = f"{name} at {call.origin().stack.site} ({type(error).__name__})"

    def sentences(self) -> list[str]:
        kernels = [f"{name} at {site}" for name, site in self._kernels.items()]
        parts = {
            "the code that torch.compile generated for {}. It can add races of its own; set "
            "TORCH_COMPILE_DISABLE=1 to see the operations that it replaces.": self._compiled(),
            "the inside of {}, of which the catalog knows nothing.": kernels,
            "kernels that the extension {} may call directly.": sorted(set(_extensions())),
            "the worker processes started at {}. To see a DataLoader's work, set num_workers=0.": [
                str(site) for site in self._processes
            ],
            "the daemon thread that runs {}.": list(self._daemons),
            "the values of {}.": list(self._unread.values()),
        }
        unseen = [f"not seen: {text.format(few(names))}" for text, names in parts.items() if names]
        return unseen + internals.losses()

    def _compiled(self) -> list[str]:
        if (codes := internals.compiled_code()) is None:
            return ["any function"]
        named = {
            f"{code.co_name} ({self._locator.definition(code)})": None
            for code in codes
            if not code.co_name.startswith("torch_dynamo_resume")
        }
        return list(named)


def few(names: Iterable[str]) -> str:
    """The first few names, and how many more there are."""
    names = list(dict.fromkeys(names))
    more = [f"{len(names) - _NAMED} more"] if len(names) > _NAMED else []
    return listed(names[:_NAMED] + more)


def _extensions() -> Iterator[str]:
    """The loaded packages with native code that is linked to PyTorch."""
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if package in ("torch", "functorch", "numpy") or package in sys.stdlib_module_names:
            continue
        # Asking a lazy module for an attribute could import it.
        with suppress(AttributeError):
            path = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(path, str) and path.endswith(_NATIVE) and _links_to_torch(path):
                yield package


@cache
def _links_to_torch(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return (b"c10.dll" if os.name == "nt" else b"libc10.") in file.read(_LINKS_WITHIN)
    except OSError:
        return False
