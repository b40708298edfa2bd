"""What a watch could not see, in sentences."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FrameType

from numlens._catalog import by_aten
from numlens._launch.starts import ProcessKind
from numlens._phrases import few
from numlens._source import Location
from numlens._source.frames import is_ours
from numlens._torch import internals
from numlens._torch.operators import DispatchedCall
from numlens._torch.script_errors import belongs_to_script
from numlens._torch.sites import NOWHERE, TORCH_FOLDER, StackLocator

COLLECTIVES = {"c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd"}
_BUILT_IN = {"prim", "prims", "profiler", "quantized", "mkldnn", "mkl", "inductor", *COLLECTIVES}
_NATIVE = tuple(EXTENSION_SUFFIXES)
_LINKS_WITHIN = 1 << 20  # A shared library names those that it links to near its start.


class Unobserved:
    """Collects the parts of a run that the dispatcher does not show."""

    def __init__(self, locator: StackLocator) -> None:
        self._locator = locator
        self._kernels: dict[str, Location] = {}
        self._processes: dict[Location, ProcessKind] = {}
        self._compiled_code: dict[CodeType, None] = {}
        self._captures: dict[Location, None] = {}
        self._daemons: dict[str, None] = {}
        self._unread: dict[str, str] = {}

    def saw_foreign(self, call: DispatchedCall) -> None:
        """Note a call of an operator outside ATen, unless it is known what that does."""
        name = call.operator.name
        if name in self._kernels or call.operator.namespace in _BUILT_IN or name in by_aten():
            return
        schema = internals.schema(call.operator.function)
        # A library may ask an operator for its version, which involves no tensor.
        if schema is None or "Tensor" in str(schema):
            self._kernels[name] = call.origin().stack.site

    def saw_triton(self, kernel: str, frame: FrameType) -> None:
        """Note the launch of a Triton kernel. The stack of ``frame`` begins inside Triton."""
        if (name := f"the Triton kernel {kernel}") not in self._kernels:
            stack = self._locator.stack(frame)
            self._kernels[name] = (stack.site, *stack.callers)[-1]

    def saw_process(self, site: Location, kind: ProcessKind) -> None:
        """Note that the line at ``site`` started a process that is not watched."""
        if site != NOWHERE:
            self._processes[site] = kind

    def own_processes(self) -> list[Location]:
        """The lines that started such a process with work of its own, unlike a pool's worker."""
        return [site for site, kind in self._processes.items() if kind is ProcessKind.PYTHON]

    def saw_compiled(self, code: CodeType) -> None:
        """Note a function as it is compiled, since PyTorch has forgotten it by the exit."""
        self._compiled_code[code] = None

    def saw_capture(self, site: Location) -> None:
        """Note a line that ran while a CUDA graph was being captured."""
        self._captures[site] = None

    @property
    def has_captures(self) -> bool:
        return bool(self._captures)

    def saw_daemon(self, thread: threading.Thread) -> None:
        """Note a background thread if it runs the user's code, unlike those of tqdm or a queue."""
        target = getattr(thread, "_target", None) or type(thread).run
        code = getattr(target, "__code__", None)
        if code is not None and self._locator.is_users(code):
            self._daemons[f"{code.co_name} ({self._locator.definition(code).line_name})"] = None

    def could_not_read(self, call: DispatchedCall, error: Exception) -> None:
        """Note that examining a call's tensors failed, as it does for some layouts."""
        if belongs_to_script(error):
            raise error
        if (name := call.operator.name) not in self._unread:
            place = call.origin().stack.site.line_name
            self._unread[name] = f"{name} at {place} ({type(error).__name__})"

    def sentences(self, for_values: bool = False) -> list[str]:
        """One remark for each kind of thing that was not seen.

        They speak of variation, unless the watch was only ``for_values``.
        """
        kernels = [f"{name} at {site.line_name}" for name, site in self._kernels.items()]
        loaders = {site: kind is ProcessKind.LOADER for site, kind in self._processes.items()}
        unknown = "" if for_values else ", of which the catalog knows nothing"
        parts = {
            "the single operations in the code that torch.compile generated for {}. Set "
            "TORCH_COMPILE_DISABLE=1 to see them.": self._compiled(),
            "the operations captured in a CUDA graph at {}, since nothing may be read back then. "
            "Turn the graphs off to see them.": [site.line_name for site in self._captures],
            f"the inside of {{}}{unknown}.": kernels,
            "kernels that the extension {} may call directly.": sorted(set(_extensions())),
            "the worker processes started at {}. To see a DataLoader's work, set num_workers=0.": [
                site.line_name for site, is_loader in loaders.items() if is_loader
            ],
            "the processes started at {}. `numlens trace` and `replay` follow them.": [
                site.line_name for site, is_loader in loaders.items() if not is_loader
            ],
            "the daemon thread that runs {}.": list(self._daemons),
            "the values of {}.": list(self._unread.values()),
        }
        unseen = [f"not seen: {text.format(few(names))}" for text, names in parts.items() if names]
        return unseen + internals.losses()

    def _compiled(self) -> list[str]:
        if (codes := internals.compiled_code()) is None:
            return ["any function"]
        return list(dict.fromkeys(map(self._compiled_name, [*self._compiled_code, *codes])))

    def _compiled_name(self, code: CodeType) -> str:
        if is_ours(code.co_filename) or code.co_filename.startswith(TORCH_FOLDER):
            return "a model"  # The function is only a wrapper around its call.
        return f"{code.co_name} ({self._locator.definition(code).line_name})"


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
