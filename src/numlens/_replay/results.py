"""Recording a run's results: the weights that it ends with, and the files that it saves."""

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import torch

from numlens._patching import replaced
from numlens._phrases import few
from numlens._replay.contents import ContentDigester
from numlens._replay.memory import MemoryTracker
from numlens._replay.recording import RecordingWriter
from numlens._replay.records import RecordedStep, ResultPart, Role, source_digest
from numlens._source.frames import Owner, frames_from, is_ours, owner_of
from numlens._torch import internals
from numlens._torch.sites import TORCH_FOLDER, CallStack
from numlens._torch.watcher import Watcher, patch_when_imported


class _Saver(NamedTuple):
    """A function that writes a file, and its first two parameters."""

    module: str
    name: str
    parameters: tuple[str, ...]
    file: str


_SAVERS = (
    _Saver("torch", "save", ("obj", "f"), "f"),
    _Saver("safetensors.torch", "save_file", ("tensors", "filename"), "filename"),
    _Saver("pickle", "dump", ("obj", "file"), "file"),
    _Saver("numpy", "save", ("file", "arr"), "file"),
    _Saver("numpy", "savetxt", ("fname", "X"), "fname"),
    _Saver("numpy", "savez", ("file",), "file"),
    _Saver("numpy", "savez_compressed", ("file",), "file"),
)
_READING = ("tolist", "numpy", "__reduce_ex__")
_MOST_PARTS = 100  # The entries of a larger mapping are not told apart.
_CLOCK_SLACK = 2.0  # Seconds by which a file system may round a file's time down.


class _Weights(NamedTuple):
    """The tensors of one module. The mappings are the module's own, so they stay current."""

    step: int
    prefix: str
    mappings: Sequence[Mapping[str, torch.Tensor | None]]


class ResultRecorder:
    """Without ``with_weights``, it records only files."""

    def __init__(
        self, watcher: Watcher, writer: RecordingWriter, memory: MemoryTracker, with_weights: bool
    ) -> None:
        self._watcher = watcher
        self._writer = writer
        self._memory = memory
        self._with_weights = with_weights
        self._started = time.time() - _CLOCK_SLACK
        self._steps: dict[tuple[str, CallStack], int] = {}
        self._saving = threading.local()
        self._live: dict[int, _Weights] = {}
        self._module_parameters: weakref.WeakValueDictionary[int, torch.Tensor] = (
            weakref.WeakValueDictionary()
        )
        self.gone: list[_Weights] = []
        """Those of modules that no longer exist. ``write_gone`` lets go of them."""
        self._unread: dict[str, None] = {}
        self._skipped_paths = False

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as stack:
            for saver in _SAVERS:
                patch_when_imported(stack, saver.module, partial(self._watching_saver, saver))
            for name in _READING:
                stack.enter_context(replaced(torch.Tensor, name, partial(self._read, name)))
            if self._with_weights:
                stack.enter_context(internals.calling_modules(self._call_module))
            yield

    def _watching_saver(self, saver: _Saver) -> internals.Patch:
        return replaced(sys.modules[saver.module], saver.name, partial(self._save, saver))

    def saw_update(self, tensor: torch.Tensor) -> None:
        """Note that a tensor with a gradient is changed in place, which makes it a weight."""
        is_new = id(tensor) not in self._live and id(tensor) not in self._module_parameters
        if is_new and self._with_weights:
            self._keep(tensor, _Weights(self._step("tensor", "weights"), "", [{"": tensor.data}]))

    def write_gone(self) -> None:
        while self.gone:
            step, prefix, mappings = self.gone.pop()
            named = [(prefix + name, each) for own in mappings for name, each in own.items()]
            if named := [(name, each) for name, each in named if each is not None]:
                self._writer.result(step, "", [self._part(name, each) for name, each in named])

    def end(self) -> list[str]:
        """Write the weights that still exist, and give remarks on what was not seen."""
        self.gone += list(self._live.values())
        self._live.clear()
        with self._watcher.suspended():
            self.write_gone()
        remarks = {
            f"not seen: the contents of {few(self._unread)} among the results.": self._unread,
            "not seen: the paths of the run's own output, inside saved files.": self._skipped_paths,
        }
        return [text for text, applies in remarks.items() if applies]

    def _call_module(
        self,
        original: Callable[..., object],
        module: torch.nn.Module,
        /,
        *args: object,
        **kwargs: object,
    ) -> object:
        if not internals.is_compiling() and id(module) not in self._live and self._is_on():
            with self._watcher.guarded():
                self._keep_module(module)
        return original(module, *args, **kwargs)

    def _keep_module(self, root: torch.nn.Module) -> None:
        step = self._step(type(root).__name__, "weights")
        for path, module in root.named_modules():
            if id(module) not in self._live:
                mappings = internals.own_tensors(module)
                self._keep(module, _Weights(step, f"{path}." if path else "", mappings))
                for parameter in module.parameters(recurse=False):
                    self._module_parameters[id(parameter)] = parameter

    def _keep(self, owner: object, weights: _Weights) -> None:
        self._live[id(owner)] = weights
        weakref.finalize(owner, self._release, id(owner)).atexit = False

    def _release(self, owner: int) -> None:
        if (weights := self._live.pop(owner, None)) is not None and self._is_on():
            self.gone.append(weights)

    def _save(
        self, saver: _Saver, original: Callable[..., object], /, *args: object, **kwargs: object
    ) -> object:
        if vars(self._saving) or not self._is_on() or _is_internal(saver):
            return original(*args, **kwargs)
        self._saving.now = True
        try:
            result = original(*args, **kwargs)
            with self._watcher.guarded(), self._watcher.suspended():
                self._write_saved(saver, args, kwargs)
            return result
        finally:
            del self._saving.now

    def _write_saved(
        self, saver: _Saver, args: Sequence[object], kwargs: dict[str, object]
    ) -> None:
        given = dict(zip(saver.parameters, args, strict=False)) | kwargs
        file = given.pop(saver.file)
        path = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", None)
        if saver.module == "pickle" and not isinstance(path, (str, os.PathLike)):
            return  # A message for another process.
        named = [given[name] for name in saver.parameters if name != saver.file]
        contents = named[0] if named else {f"arr_{n}": x for n, x in enumerate(args[1:])} | given
        if isinstance(contents, dict) and 0 < len(contents) <= _MOST_PARTS:
            is_named = all(isinstance(key, str) for key in contents)
            entries = contents if is_named else {"": contents}
        else:
            entries = {"": contents}
        label = os.path.basename(os.fsdecode(path)) if isinstance(path, (str, os.PathLike)) else ""
        step = self._step(f"{saver.module}.{saver.name}", "saves")
        self._writer.result(step, label, [self._part(*entry) for entry in entries.items()])

    def _part(self, name: str, value: object) -> ResultPart:
        blocks: set[int] = set()
        digester = ContentDigester(
            lambda each: blocks.add(self._memory.block(each).number), self._started
        )
        digest = digester.of(value)
        self._unread |= digester.unread
        self._skipped_paths |= digester.skipped_paths
        return ResultPart(name, digest, sorted(blocks))

    def _read(
        self,
        name: str,
        original: Callable[..., object],
        tensor: torch.Tensor,
        /,
        *args: object,
        **kwargs: object,
    ) -> object:
        if not internals.is_compiling() and self._is_on():
            with self._watcher.guarded(), internals.without_overrides():
                if (block := self._memory.known_block(tensor)) is not None:
                    self._writer.read(self._step(name, "python"), [block.number])
        return original(tensor, *args, **kwargs)

    def _is_on(self) -> bool:
        return self._watcher.is_observing() and not self._writer.has_ended

    def _step(self, name: str, role: Role) -> int:
        locator = self._watcher.locator
        stack = locator.stack(sys._getframe())
        if (number := self._steps.get((name, stack))) is None:
            digest = source_digest(locator.text(stack.site))
            step = RecordedStep(name, name, role, False, stack.site, stack.callers, digest, "")
            number = self._steps[name, stack] = self._writer.define(step)
        return number


def _is_internal(saver: _Saver) -> bool:
    """Whether PyTorch or Python saves for itself: to pickle a tensor, or to fill a cache."""
    names = (frame.f_code.co_filename for frame in frames_from(sys._getframe()))
    caller = next((name for name in names if not is_ours(name)), "")
    if caller.startswith(TORCH_FOLDER):
        return saver.module != "torch" or caller.endswith(internals.PICKLING_FILE)
    return owner_of(caller) is Owner.PYTHON
