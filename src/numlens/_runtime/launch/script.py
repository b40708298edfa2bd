"""The user's script, and running it in this process as ``python`` would."""

import os
import pkgutil
import runpy
import sys
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import TracebackType

from numlens._errors import NumlensError
from numlens._runtime.sites import is_ours


@dataclass(frozen=True)
class Script:
    """A path or, with ``is_module``, the name of a module; and its arguments."""

    name: str
    arguments: tuple[str, ...] = ()
    is_module: bool = False

    def check(self) -> None:
        """Raise if there is plainly nothing to run."""
        if self.is_module:
            return
        if not os.path.exists(self.name):
            raise NumlensError(
                f"cannot run {self.name}: there is no such file. For a module, use -m."
            )
        if self.name.endswith(".ipynb"):
            raise NumlensError(
                f"cannot run {self.name}: it is a notebook. In a cell, use `with numlens.trace()` "
                "or numlens.assert_reproducible."
            )

    def run(self) -> None:
        """Run it in the namespace of ``__main__``, which must be unused."""
        sys.argv = ["-m" if self.is_module else self.name, *self.arguments]
        path = os.path.abspath(self.name)
        run_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # As python does.
        if self.is_module:
            _search_first(os.getcwd())
            run_module(self.name)
        elif pkgutil.get_importer(path) is not None:  # A folder or a zip file.
            sys.path.insert(0, path)
            run_module("__main__", alter_argv=False)
        else:
            _search_first(os.path.dirname(os.path.realpath(path)))
            loader = SourceFileLoader("__main__", path)
            namespace = vars(sys.modules["__main__"])
            namespace.update(__file__=path, __cached__=None, __loader__=loader)
            exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), namespace)


def _search_first(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path.insert(0, folder)


def without_numlens(traceback: TracebackType | None) -> TracebackType | None:
    """A traceback without the frames that watching has added."""
    kept, after_ours = [], False
    while traceback is not None:
        filename = traceback.tb_frame.f_code.co_filename
        if not is_ours(filename) and not (after_ours and filename.endswith("_ops.py")):
            kept.append(traceback)
        after_ours, traceback = is_ours(filename), traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback
