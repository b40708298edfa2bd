"""The state of the generator that an operation draws from, on any device."""

from typing import NamedTuple

import torch

from numlens._torch import digests

UNKNOWN_SEED = 0


class GeneratorState(NamedTuple):
    digest: int
    seed: int
    """One more than its seed, or ``UNKNOWN_SEED``."""


NO_DRAW = GeneratorState(0, UNKNOWN_SEED)
"""Stands for the state, where nothing was drawn."""


def state_of(generator: torch.Generator) -> GeneratorState:
    return GeneratorState(digests.of_tensor(generator.get_state()), generator.initial_seed() + 1)


def global_state(device: torch.device | None) -> GeneratorState | None:
    """That of a device's global generator, if it has one."""
    if device is None or device.type == "cpu":
        return state_of(torch.default_generator)
    backend = getattr(torch, device.type, None)  # torch.cuda, torch.mps, torch.xpu and plug-ins.
    if backend is None or not hasattr(backend, "get_rng_state") or not backend.is_available():
        return None
    digest = digests.of_tensor(backend.get_rng_state(device))
    seed = backend.initial_seed() + 1 if hasattr(backend, "initial_seed") else UNKNOWN_SEED
    return GeneratorState(digest, seed)
