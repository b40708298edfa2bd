"""The user's script, and running it in this process as ``python`` would."""

import os
import pkgutil
import runpy
import shutil
import sys
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import TracebackType

from numlens._errors import NumlensError
from numlens._source.frames import is_ours

_SHEBANG_BYTES = 1024


@dataclass(frozen=True)
class Script:
    """A path or, with ``is_module``, the name of a module; and its arguments."""

    name: str
    arguments: tuple[str, ...] = ()
    is_module: bool = False

    @classmethod
    def named(cls, name: str, arguments: tuple[str, ...], is_module: bool) -> "Script":
        """The script on a command line, where ``name`` may also be a Python command on the PATH."""
        command = None if is_module or os.path.exists(name) else python_command(name)
        return cls(command or name, arguments, is_module)

    def check(self, notebook_advice: str) -> None:
        """Raise ``NumlensError`` if there is plainly nothing to run, or if it is a notebook."""
        if self.is_module:
            return
        if not os.path.exists(self.name):
            raise NumlensError(
                f"cannot run {self.name}: there is no such file or Python command. "
                "For a module, use -m."
            )
        if self.name.endswith(".ipynb"):
            raise NumlensError(f"cannot run {self.name}: it is a notebook. {notebook_advice}")

    def words(self) -> list[str]:
        """What follows ``python`` on a command line that runs it."""
        return [*(["-m"] if self.is_module else []), self.name, *self.arguments]

    def named_files(self) -> list[str]:
        """The words of the command line that may name a file: also the ``x`` of ``--data=x``."""
        values = (word.partition("=")[2] for word in self.arguments)
        return [self.name, *self.arguments, *values]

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


def python_command(name: str) -> str | None:
    """The file of a command on the PATH, if Python runs it."""
    if (path := shutil.which(name)) is None:
        return None
    with open(path, "rb") as file:
        start = file.read(_SHEBANG_BYTES)
    # For a long path, pip writes a first line for the shell, and names Python in the second.
    return (
        path if start.startswith(b"#!") and b"python" in b"".join(start.splitlines()[:2]) else None
    )


def _search_first(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path.insert(0, folder)


def without_numlens(
    traceback: TracebackType | None, relay_files: tuple[str, ...]
) -> TracebackType | None:
    """A traceback without numlens's frames, or those of ``relay_files`` that numlens called."""
    kept, after_ours = [], False
    while traceback is not None:
        filename = traceback.tb_frame.f_code.co_filename
        if not is_ours(filename) and not (after_ours and filename.endswith(relay_files)):
            kept.append(traceback)
        after_ours, traceback = is_ours(filename), traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback
