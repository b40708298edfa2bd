"""The optional dependencies, and the message for a missing one."""

from importlib.util import find_spec

from numlens._errors import NumlensError

_MODULES = {
    "jax": ("jax", "lark", "mpmath", "ruff"),
    "plot": ("matplotlib",),
    "server": ("pygls",),
    "torch": ("torch", "numpy", "xxhash"),
}


def require(extra: str, job: str) -> None:
    """Raise, naming the extra to install, unless all that ``job`` needs is there."""
    missing = [module for module in _MODULES[extra] if find_spec(module) is None]
    if missing:
        raise NumlensError(
            f"{job} needs {', '.join(missing)}. Install the [{extra}] extra: "
            f'run pip install ".[{extra}]" in a clone of numlens.'
        )


def require_a_framework(job: str) -> None:
    """Raise unless NumPy is there, as it is with either of the extras for a framework."""
    if find_spec("numpy") is None:
        raise NumlensError(
            f"{job} needs JAX or PyTorch. Install the [jax] or the [torch] extra: "
            'run pip install ".[jax]" or ".[torch]" in a clone of numlens.'
        )
