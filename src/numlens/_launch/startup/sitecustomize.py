"""Has each Python that a script starts join the script's run. See ``lineage.py``.

Python imports this at its start, since the folder is on PYTHONPATH. That Python may be of another
environment or release, so this loads the numlens that it is a part of.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def _join(folder: str) -> None:
    spec = PathFinder.find_spec("numlens", [os.path.normpath(os.path.join(folder, "../../.."))])
    if spec is not None and spec.loader is not None:
        sys.modules["numlens"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["numlens"])
        import_module("numlens._launch.lineage").join()


def _import_hidden_namesake() -> None:
    """Import the environment's own ``sitecustomize``, if it has one."""
    if PathFinder.find_spec(__name__) is not None:
        del sys.modules[__name__]
        import_module(__name__)


_FOLDER = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
try:
    _join(_FOLDER)
except Exception as _error:  # noqa: BLE001 - the program must still run
    sys.stderr.write(f"warning: numlens cannot follow {sys.executable}: {_error}\n")
_import_hidden_namesake()
