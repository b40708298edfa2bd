"""Every private name of PyTorch that numlens imports or calls, and what is lost if one is gone.

The files and functions of PyTorch that numlens recognises on the call stack are listed here too.
"""

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from enum import Enum, auto
from functools import cache
from importlib import import_module
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch.autograd.graph import Node

from numlens._errors import NumlensError
from numlens._patching import replaced
from numlens._torch.releases import release_remarks

if TYPE_CHECKING:
    from torch._C import DispatchKey, FunctionSchema


class OpFunction(Protocol):
    """What the dispatcher calls: one overload of an operator, or a higher-order operator."""

    def name(self) -> str: ...

    def __call__(self, *args: object, **kwargs: object) -> object: ...


Patch = AbstractContextManager[object]
"""A block in which ``wrapper(original, *args)`` stands in for one of PyTorch's functions."""


class InternalCaller(Enum):
    """The part of PyTorch that made a call for which the user's line did not ask."""

    BACKWARD = auto()  # Autograd's engine. The site only says who started the backward pass.
    RECEIVING = auto()  # A tensor arrives from another process.
    LOADER = auto()  # A DataLoader sets itself up.


LOADER_FILE = "dataloader.py"
INTERNAL_CALLERS = {
    ("__init__.py", "backward"): InternalCaller.BACKWARD,
    ("__init__.py", "grad"): InternalCaller.BACKWARD,
    ("graph.py", "_engine_run_backward"): InternalCaller.BACKWARD,
    ("reductions.py", "rebuild_tensor"): InternalCaller.RECEIVING,
    ("reductions.py", "rebuild_cuda_tensor"): InternalCaller.RECEIVING,
    (LOADER_FILE, "_try_get_data"): InternalCaller.RECEIVING,
}
"""By the name of PyTorch's file and of the function in it."""
PICKLING_FILE = "storage.py"
"""It calls ``torch.save`` to pickle a tensor."""
DYNAMO = "torch._dynamo.convert_frame"
INDUCTOR_COMPILER = "torch._inductor.compile_fx"
INDUCTOR_GRAPHS = "torch._inductor.output_code"
INDUCTOR_CUDA_GRAPHS = "torch._inductor.cudagraph_trees"
TRITON = "triton.runtime.jit"
AUTOTUNERS = {
    "torch._inductor.runtime.triton_heuristics": "CachingAutotuner.run",
    "triton.runtime.autotuner": "Autotuner.run",
}
"""By module, a method that tries a kernel as often as the clock and its cache decide."""
GENERATED_FILE = re.compile(
    r"<eval_with_key|.*torchinductor_|.*\bc[a-z2-7]{51}\.py$"
    r"|.*_(propagate|edge_updater)_[a-z0-9_]{8}\.py$"
)
"""Matches the names of the files that ``torch.fx``, ``torch.compile`` and PyG's layers write."""

_LOSSES = {
    "lines": "backward operations are reported at the line that started the backward pass",
    "threads": "operations in other threads are not seen",
    "inside": "kernels that use conj() or autocast inside may give other results",
    "inference": "some operations under inference_mode are not recognised",
    "regions": "the kernels that torch.compile generates are not examined",
    "tuning": "the trials of an autotuner count as the program's operations",
    "graphs": "torch.compile may refuse to use CUDA graphs",
    "triton": "a call of a Triton kernel is not noticed",
    "benchmark": "a change of cudnn.benchmark is not noticed",
    "modules": "calls of modules are not seen",
    "arrays": "a tensor that shares a NumPy array's memory may be misjudged",
}

_RESUMED = "torch_dynamo_resume"  # Names what the compiler makes of the code after a graph's break.
_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
}
_OPTIMIZERS = ("adam", "adamw", "adamax", "adagrad", "nadam", "radam", "rmsprop", "sgd")

_gone: dict[str, str] = {}
# While a decomposition runs, the kinds of autocast that are on for the calls inside it.
_casting: ContextVar["list[DispatchKey] | None"] = ContextVar("casting", default=None)


def _find(module: str, path: str, loss: str | None = None) -> Any:
    """The attribute at a dotted ``path`` in a module, or None, in which case ``loss`` is noted."""
    try:
        found: object = import_module(module)
        for name in path.split("."):
            found = getattr(found, name)
    except (ImportError, AttributeError):
        if loss:
            _gone[loss] = f"{module}.{path}"
        return None
    return found


def _require(module: str, path: str) -> type:
    """A class without which nothing can be watched."""
    found: type | None = _find(module, path)
    if found is None:
        raise NumlensError(
            f"cannot watch torch {torch.__version__}: it has no {module}.{path}. "
            "Use a newer numlens, or an older PyTorch."
        )
    return found


def losses() -> list[str]:
    """A sentence for each thing that this release of PyTorch may keep numlens from doing."""
    return release_remarks() + [
        f"torch {torch.__version__} has no {name}, so {_LOSSES[loss]}."
        for loss, name in _gone.items()
    ]


_DISPATCH_MODE = _require("torch.utils._python_dispatch", "TorchDispatchMode")
_require("torch._ops", "OpOverload")

_current_node = _find("torch", "_C._current_autograd_node", "lines")
_next_number = _find("torch", "_C._autograd._get_sequence_nr", "lines")
_push = _find("torch", "_C._push_on_torch_dispatch_stack", "threads")
_pop = _find("torch.utils._python_dispatch", "_pop_mode", "threads")
_has_kernel = _find("torch", "_C._dispatch_has_kernel_for_dispatch_key", "inference")
_keys = _find("torch", "_C.DispatchKey", "inference")
_exclude = _find("torch", "_C._dispatch_tls_set_dispatch_key_excluded", "inside")
_is_excluded = _find("torch", "_C._dispatch_tls_is_dispatch_key_excluded", "inside")
_LAZY_VIEWS, _AUTOCAST, _VIEW_TRACKING = (
    [getattr(_keys, name) for name in names if hasattr(_keys, name)]
    for names in (("Conjugate", "Negative"), ("AutocastCPU", "AutocastCUDA"), ("ADInplaceOrView",))
)
_depth = _find("torch", "_C._len_torch_dispatch_stack")
_mode_at = _find("torch", "_C._get_dispatch_mode")
_mode_in_stack = _find("torch", "_C._get_dispatch_stack_at")
_FAKE = _find("torch", "_C._TorchDispatchModeKey.FAKE")
_compilation = _find("torch._guards", "CompileContext.try_get")
_eval_frame = _find("torch", "_C._dynamo.eval_frame")

without_overrides: Callable[[], AbstractContextManager[None]] = (
    _find("torch", "_C.DisableTorchFunction") or nullcontext
)
"""A block in which ``__torch_function__`` is not consulted, as it is not inside a kernel."""
current_node: Callable[[], Node | None] = _current_node or (lambda: None)
"""The autograd node that this thread is running."""
_is_zero: Callable[[torch.Tensor], bool] = _find("torch", "Tensor._is_zerotensor") or (
    lambda _: False
)
next_node_number: Callable[[], int] = _next_number or (lambda: 0)
"""The number that this thread's next autograd node will get."""


def node_number(node: Node) -> int | None:
    """A node's place among those of the thread that made it."""
    try:
        number: int = node._sequence_nr()
    except AttributeError:
        _gone["lines"] = "Node._sequence_nr"
        return None
    return number


def is_resizable(storage: torch.UntypedStorage) -> bool:
    """False for memory that NumPy can reach."""
    if not hasattr(storage, "resizable"):
        _gone["arrays"] = "UntypedStorage.resizable"
        return True
    return bool(storage.resizable())


def push_mode(mode: object) -> bool:
    """Turn a mode on in this thread alone. ``with mode`` also sets flags for all threads."""
    if _push and _pop:
        _push(mode)
    return bool(_push and _pop)


def pop_mode() -> None:
    """Turn off this thread's innermost mode."""
    if _pop and modes_on():
        _pop()


def modes_on() -> int:
    """How many dispatch modes are on. While a mode handles a call, it does not count itself."""
    return int(_depth()) if _depth else 0


def innermost_mode() -> object:
    """The dispatch mode that would get the next call, or None."""
    return _mode_in_stack(modes_on() - 1) if _mode_in_stack and _pop and modes_on() else None


def update_functions() -> list[tuple[ModuleType, str]]:
    """The function by which each of PyTorch's usual optimizers updates, after any closure."""
    homes = {name: sys.modules.get(f"torch.optim.{name}") for name in _OPTIMIZERS}
    return [(home, name) for name, home in homes.items() if home and hasattr(home, name)]


def honour_lazy_views() -> None:
    """For the rest of a mode's handler, let ``conj()`` take effect inside kernels as it should."""
    if _exclude:
        for key in _LAZY_VIEWS:
            _exclude(key, False)


def schema(function: OpFunction) -> "FunctionSchema | None":
    """An operator's declaration, or None for a higher-order operator such as ``torch.cond``."""
    return getattr(function, "_schema", None)


def bare_kernel(function: OpFunction) -> Callable[..., object]:
    """What calling an operator comes to, without the Python method around it."""
    return getattr(function, "_op", function)


def decomposition(function: OpFunction) -> Callable[..., object] | None:
    """The kernel that computes an operator by calling others, if it has none of its own."""
    run_for_key = getattr(function, "_op_dk", None)
    if not (_has_kernel and _keys and _exclude and run_for_key):
        return None
    name, composite = function.name(), _keys.CompositeImplicitAutograd
    try:
        own = any(_has_kernel(name, key) for key in ("CPU", "CUDA", "CompositeExplicitAutograd"))
        if own or not _has_kernel(name, composite):
            return None
    except RuntimeError:  # TorchScript's own operators are unknown to the dispatcher.
        return None

    def decomposed(*args: object, **kwargs: object) -> object:
        token = _casting.set(honour_autocast(function))
        try:
            return run_for_key(composite, *args, **kwargs)
        finally:
            _casting.reset(token)

    return decomposed


def honour_autocast(function: OpFunction) -> "list[DispatchKey]":
    """For the rest of a mode's handler, let autocast reach the calls inside a kernel.

    Gives the kinds of autocast that are then on. One with a rule for the operator stays off, since
    it has cast the arguments already.
    """
    if not (_exclude and _is_excluded and _has_kernel):
        return []
    if (outside := _casting.get()) is None:
        with torch.overrides.enable_reentrant_dispatch():  # The state at the user's call.
            outside = [key for key in _AUTOCAST if not _is_excluded(key)]
    inside = [key for key in outside if key not in _rules_for(function.name())]
    for key in inside:
        _exclude(key, False)
    return inside


def honour_view_tracking(function: OpFunction) -> None:
    """For the rest of a mode's handler, let views record their base. matmul picks a path by it."""
    for key in _VIEW_TRACKING:
        if _exclude and key not in _rules_for(function.name()):
            _exclude(key, False)


@cache
def _rules_for(name: str) -> "list[DispatchKey]":
    """The kinds of autocast and of view tracking that have a rule for an operator."""
    try:
        return [key for key in (*_AUTOCAST, *_VIEW_TRACKING) if _has_kernel(name, key)]
    except RuntimeError:
        return []


def is_tracer(tensor_type: type) -> bool:
    """Whether tensors of this type stand in for real ones while PyTorch builds a graph."""
    return tensor_type.__module__.startswith("torch._subclasses")


def is_zero(tensor: torch.Tensor) -> bool:
    """Whether a tensor stands for zeros in a second derivative, and has no memory to read."""
    return type(tensor) is torch.Tensor and _is_zero(tensor)


def has_duplicates(tensor: torch.Tensor) -> bool:
    """Whether a tensor is sparse, and stores several values for one element."""
    return tensor.layout is torch.sparse_coo and tensor.coalesce()._nnz() < tensor._nnz()


def is_tracing() -> bool:
    """Whether PyTorch is building or compiling a graph, so that calls are not the program's."""
    if _compilation and _compilation() is not None:
        return True
    return bool(modes_on() and _mode_at and _FAKE is not None and _mode_at(_FAKE))


is_jit_tracing: Callable[[], bool] = _find("torch", "_C._is_tracing") or (lambda: False)
"""Whether ``torch.jit.trace`` is running the calling code."""


def is_compiling() -> bool:
    """Whether ``torch.compile`` is reading the calling code, and not running it."""
    return hasattr(torch.compiler, "is_compiling") and torch.compiler.is_compiling()


def _hide_from_compiler(code: CodeType) -> bool:
    """Keep ``torch.compile`` out of a function and all that it calls. Gives whether that worked."""
    try:
        skip = _eval_frame._FrameAction.SKIP
        _eval_frame.set_code_exec_strategy(code, _eval_frame._FrameExecStrategy(skip, skip))
    except (AttributeError, TypeError):
        return False
    return True


def compiled_code() -> list[CodeType] | None:
    """The functions that ``torch.compile`` has compiled, or None if that cannot be told."""
    if (utilities := sys.modules.get("torch._dynamo.utils")) is None:
        return []
    try:
        codes = list(utilities.orig_code_map.values.values())
    except AttributeError:
        return None
    return [code for code in codes if not code.co_name.startswith(_RESUMED)]


def has_compiled() -> bool:
    """Whether ``torch.compile`` has compiled anything."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return bool(counters.get("stats", {}).get("unique_graphs"))


def noticing_compiled(listener: Callable[[CodeType], None]) -> Callable[[], object]:
    """Give ``listener`` each function that ``torch.compile`` compiles. The result ends that."""
    register = _find(DYNAMO, "register_bytecode_hook")
    if register is None:
        return lambda: None

    def hook(code: CodeType, _: CodeType) -> None:
        if not code.co_name.startswith(_RESUMED):
            listener(code)

    remove: Callable[[], object] = register(hook).remove
    return remove


def _patch(module: str, path: str, wrapper: Callable[..., object], loss: str) -> Patch:
    """Wrap the function at a dotted ``path`` in a module, or else note ``loss``."""
    if _find(module, path, loss) is None:
        return nullcontext()
    owner, _, name = path.rpartition(".")
    return replaced(_find(module, owner) if owner else import_module(module), name, wrapper)


def compiling_regions(wrapper: Callable[..., object]) -> Patch:
    """Wrap Inductor's entry, whose first argument is Dynamo's graph."""
    return _patch(INDUCTOR_COMPILER, "compile_fx", wrapper, "regions")


def calling_regions(wrapper: Callable[..., object]) -> Patch:
    """Wrap each call of a graph that Inductor has compiled, which takes a list of inputs."""
    return _patch(INDUCTOR_GRAPHS, "CompiledFxGraph.__call__", wrapper, "regions")


def running_cuda_graphs(wrapper: Callable[..., object]) -> Patch:
    """Wrap Inductor's manager of CUDA graphs, which warms up, captures or replays a region."""
    return _patch(INDUCTOR_CUDA_GRAPHS, "CUDAGraphTreeManager.run", wrapper, "graphs")


def tuning_kernels(module: str, wrapper: Callable[..., object]) -> Patch:
    """Wrap the method that ``AUTOTUNERS`` names for a module."""
    return _patch(module, AUTOTUNERS[module], wrapper, "tuning")


def launching_triton(wrapper: Callable[..., object]) -> Patch:
    """Wrap each launch of a Triton kernel that is not Inductor's. Its first argument is that."""
    return _patch(TRITON, "JITFunction.run", wrapper, "triton")


def region_facts(graph: object) -> tuple[str, bool, tuple[str, ...], tuple[int, ...]]:
    """Such a graph's source, whether it is a backward pass, its devices and changed inputs."""
    return (
        getattr(graph, "source_code", ""),
        bool(getattr(graph, "fx_kwargs", {}).get("is_backward")),
        tuple(sorted(getattr(graph, "device_types", ()))),
        tuple(getattr(graph, "mutated_input_idxs", ())),
    )


def calling_modules(wrapper: Callable[..., object]) -> Patch:
    """Wrap each call of a module. Unlike a global hook, this sees the keyword arguments."""
    return _patch("torch.nn", "Module._call_impl", wrapper, "modules")


def setting_benchmark(wrapper: Callable[..., object]) -> Patch:
    """Wrap each assignment to ``cudnn.benchmark``."""
    setting = vars(type(torch.backends.cudnn)).get("benchmark")
    if not hasattr(setting, "setter"):
        _gone["benchmark"] = "cudnn.benchmark.setter"
        return nullcontext()
    return replaced(setting, "setter", wrapper)


def own_tensors(module: torch.nn.Module) -> list[Mapping[str, torch.Tensor | None]]:
    """The mappings in which a module keeps its parameters and its buffers. They can outlive it."""
    return [module._parameters, module._buffers]


def saved_buffers(module: torch.nn.Module) -> list[torch.Tensor]:
    """A module's own buffers that its ``state_dict`` holds."""
    unsaved = module._non_persistent_buffers_set
    return [each for name, each in module.named_buffers(recurse=False) if name not in unsaved]


def wrapped_module(module: torch.nn.Module) -> torch.nn.Module | None:
    """The module inside a wrapper for compiling or for several devices."""
    name = _WRAPPERS.get(type(module).__name__)
    return module._modules.get(name) if name else None


def version_of(tensor: torch.Tensor) -> int | None:
    """A number that rises whenever a tensor is changed in place, if it has one."""
    return None if tensor.is_inference() else tensor._version


def inner_tensors(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensors inside a wrapper, such as a ``DTensor``. Any other has none."""
    flatten = getattr(tensor, "__tensor_flatten__", None)
    parts = [getattr(tensor, name) for name in flatten()[0]] if flatten else []
    return [part for part in parts if isinstance(part, torch.Tensor)]


def dispatch_mode(handle: Callable[..., object]) -> AbstractContextManager[object]:
    """A dispatch mode that gives every call to ``handle(function, types, args, kwargs)``."""

    def dispatch(
        self: object, function: OpFunction, types: object, args: object = (), kwargs: object = None
    ) -> object:
        return handle(function, types, args, kwargs or {})

    hidden = _hide_from_compiler(dispatch.__code__)
    members = {
        "__torch_dispatch__": dispatch,
        "supports_higher_order_operators": True,
        # Otherwise torch.compile would run eagerly, and go on doing so after the watch.
        "ignore_compile_internals": classmethod(lambda cls: True),
        # PyTorch's own way to hide it imports the whole compiler, and slows every call.
        "_should_skip_dynamo": classmethod(lambda cls: not hidden),
    }
    if not hasattr(_DISPATCH_MODE, "ignore_compile_internals"):  # As in 2.7, which asks this.
        members["is_infra_mode"] = classmethod(lambda cls: True)
    mode: AbstractContextManager[object] = type("Watch", (_DISPATCH_MODE,), members)()
    return mode
