"""Finding the function that a TARGET names. This imports the user's code, as they asked."""

import importlib
import importlib.util
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

import jax
import numpy as np

from numlens._errors import NumlensError
from numlens._jax.trace.origins import is_users
from numlens._phrases import did_you_mean, first_line

FORMS = "file.py:name, package.module:name, a quoted lambda, or a file that holds a printed jaxpr"

_EXPRESSION_PATH = "<command line>"
_SCOPE = {"jax": jax, "jnp": jax.numpy, "lax": jax.lax, "np": np}
_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_EXPRESSION = re.compile(r"[\s(]*lambda[\s:*]|(?:jax|jnp|lax)\.")


def find(target: str) -> object:
    """The object that ``file.py:name``, ``package.module:name`` or a lambda stands for."""
    place, _, name = target.rpartition(":")
    if re.fullmatch(_DOTTED, name):
        if place.endswith(".py") or os.path.isfile(place):
            return _attribute(_import_file(Path(place).expanduser()), name, place)
        if re.fullmatch(_DOTTED, place) and place != "lambda":
            return _attribute(_import_module(place), name, place)
    if _EXPRESSION.match(target):
        return _evaluate(target.strip())
    if target.endswith(".py"):
        raise NumlensError(f"{target} names no function. Write {target}:name.")
    raise NumlensError(f"cannot find {target}. Give {FORMS}.")


@contextmanager
def running(what: str) -> Iterator[None]:
    """Turn a failure of the user's code into a message that begins ``cannot <what>``."""
    try:
        yield
    except NumlensError:
        raise
    except SystemExit as error:
        raise NumlensError(
            f"cannot {what}: it exits with status {error.code}. "
            'Put the part that is a script under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        raise NumlensError(f"cannot {what}: {_describe(error)}") from error


def _describe(error: Exception) -> str:
    if isinstance(error, SyntaxError) and error.filename:
        excerpt = f"\n    {error.text.strip()}" if error.text else ""
        return f"{error.msg} at {error.filename}:{error.lineno}.{excerpt}"
    reason = first_line(error)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
    if not frames:
        return f"{type(error).__name__}: {reason}."
    last = frames[-1]
    return f"{type(error).__name__} at {last.filename}:{last.lineno}: {reason}.\n    {last.line}"


def _evaluate(text: str) -> object:
    # With no modification time, the entry outlives linecache.checkcache.
    lines = f"{text}\n".splitlines(keepends=True)
    linecache.cache[_EXPRESSION_PATH] = (len(text), None, lines, _EXPRESSION_PATH)
    with running("read the function on the command line"):
        return eval(compile(text, _EXPRESSION_PATH, "eval"), {"__name__": "__main__", **_SCOPE})


def _import_module(name: str) -> ModuleType:
    _search_first(Path.cwd())  # As `python -m` does.
    with _importing(name):
        return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """Import a file under its own name, so that both sibling and relative imports work."""
    if not os.path.isfile(path):
        raise NumlensError(f"cannot read {path}: there is no such file.")
    file = path.absolute()
    parts, root = [] if file.stem == "__init__" else [file.stem], file.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        parts, root = [root.name, *parts], root.parent
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    _search_first(root)
    if root != file.parent and str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # Last: a package's `random.py` must hide nothing.
    with _importing(str(path)):
        name = ".".join(parts)
        if _leads_to(name, file):
            return importlib.import_module(name)
        # The name is taken, or is not one that `import` can spell.
        name = "_" + re.sub(r"\W", "_", str(file.resolve()))
        return sys.modules.get(name) or _execute(name, file)


def _leads_to(name: str, file: Path) -> bool:
    if not re.fullmatch(_DOTTED, name):
        return False
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:
        return False
    except ModuleNotFoundError as error:
        if not name.startswith(error.name or ""):
            raise
        return False
    return bool(spec and spec.origin and Path(spec.origin).resolve() == file.resolve())


def _execute(name: str, file: Path) -> ModuleType:
    loader = SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _search_first(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


@contextmanager
def _importing(name: str) -> Iterator[None]:
    """A module that parses its command line on import must not see numlens's."""
    saved, sys.argv = sys.argv, [name]
    try:
        with running(f"import {name}"):
            yield
    finally:
        sys.argv = saved


def _attribute(found: object, dotted: str, place: str) -> object:
    for name in dotted.split("."):
        with running(f"get {dotted} from {place}"):
            if not hasattr(found, name):
                advice = did_you_mean(name, dir(found))
                raise NumlensError(f"cannot find {dotted} in {place}.{advice}")
            found = getattr(found, name)
    return found
