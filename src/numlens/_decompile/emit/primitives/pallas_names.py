"""The names of Pallas and its backends, with the imports that people give them."""

from numlens._decompile.emit.module import Module
from numlens._decompile.syntax import Code, attribute

BACKENDS = {"tpu": "pltpu", "triton": "plgpu"}


def pallas_name(module: Module, name: str, backend: str | None = None) -> Code:
    if backend:
        library = module.imported("jax.experimental.pallas", backend, alias=BACKENDS[backend])
        return attribute(library, name)
    return attribute(module.imported("jax.experimental", "pallas", alias="pl"), name)
