"""The optional dependencies, and the message for one that is missing or too old."""

import sys
from importlib.util import find_spec

from numlens._errors import NumlensError

_MODULES = {
    "jax": ("jax", "lark", "mpmath", "ruff"),
    "plot": ("matplotlib",),
    "server": ("pygls",),
    "torch": ("torch", "numpy", "xxhash"),
}
OLDEST_JAX = "0.8.2"


def require(extra: str, job: str) -> None:
    """Raise, naming the extra to install, unless all that ``job`` needs is there."""
    if extra == "jax":
        refuse_old_jax(job)
    missing = [module for module in _MODULES[extra] if find_spec(module) is None]
    if missing:
        raise NumlensError(
            f"{job} needs {', '.join(missing)}. Install the [{extra}] extra: "
            f'run pip install ".[{extra}]" in a clone of numlens.'
        )


def refuse_old_jax(job: str) -> None:
    """Raise if the JAX that is imported, or else installed, is older than numlens supports."""
    from importlib import metadata  # These two are slow to import, and the linter starts without.

    from packaging.version import Version

    try:
        release = getattr(sys.modules.get("jax"), "__version__", None) or metadata.version("jax")
    except metadata.PackageNotFoundError:
        return
    if Version(release).release < Version(OLDEST_JAX).release:
        raise NumlensError(
            f"{job} needs JAX {OLDEST_JAX} or later, and this is JAX {release}. To keep that "
            "release, save str(jax.make_jaxpr(f)(*args)) or jax.jit(f).lower(*args).as_text() to a "
            "file. In another environment, numlens can decompile, explain and stabilize that "
            "printed jaxpr or StableHLO."
        )


def require_a_framework(job: str) -> None:
    """Raise unless JAX or PyTorch is there, and NumPy, which PyTorch does not bring."""
    if not find_spec("numpy") or not (find_spec("jax") or find_spec("torch")):
        raise NumlensError(
            f"{job} needs JAX or PyTorch. Install the [jax] or the [torch] extra: "
            'run pip install ".[jax]" or ".[torch]" in a clone of numlens.'
        )
