"""How much watching slows a healthy training step, against the plain step.

    python benchmarks/watch_overhead.py [jax] [torch] [cuda]

The JAX steps donate their state, and the loop reads each loss. Exits 1 if a ratio is over its
limit. The last step of each framework is small or eager, and has none. ``cuda`` is PyTorch on a
GPU, and runs only if it is named.
"""

import statistics
import sys
import time
from contextlib import nullcontext
from functools import partial

import numpy as np

import numlens

ROUNDS, SECONDS = 7, 0.6


def jax_step(width, batch, jit=True):
    import jax
    import jax.numpy as jnp
    import optax

    random, optimizer = np.random.default_rng(0), optax.adam(1e-3)
    weights = [jnp.asarray(random.normal(size=(width, width)) / width, "f") for _ in range(4)]
    x, state = random.normal(size=(batch, width)).astype("f"), [weights, optimizer.init(weights)]

    def loss(weights, x):
        for w in weights:
            x = jnp.tanh(x @ w)
        return jnp.mean((x - 0.5) ** 2)

    def update(weights, moments, x):
        value, grads = jax.value_and_grad(loss)(weights, x)
        changes, moments = optimizer.update(grads, moments)
        return optax.apply_updates(weights, changes), moments, value

    compiled = jax.jit(update, donate_argnums=(0, 1)) if jit else update

    def step():
        *state[:], value = compiled(*state, x)
        float(value)

    return step


def torch_step(width, length, masked=False, device="cpu"):
    import torch

    layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    x = torch.randn(8, length, width, device=device)
    mask = torch.full((length, length), -torch.inf).triu(1) if masked else None

    def step():
        optimizer.zero_grad()
        loss = model(x, mask).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()

    return step


# For each step: what makes it, and the limit of its ratio.
STEPS = {
    "jax": {
        "1M weights, batch of 256": (partial(jax_step, 512, 256), 1.3),
        "4M weights, batch of 32": (partial(jax_step, 1024, 32), 1.3),
        "1M weights, no jit": (partial(jax_step, 512, 256, jit=False), None),
    },
    "torch": {
        "transformer": (partial(torch_step, 192, 64), 1.6),
        "transformer, -inf mask": (partial(torch_step, 192, 64, masked=True), 1.6),
        "transformer of width 16": (partial(torch_step, 16, 8), None),
    },
    "cuda": {
        "transformer of width 1024": (partial(torch_step, 1024, 256, device="cuda"), None),
        "transformer of width 2048": (partial(torch_step, 2048, 1024, device="cuda"), None),
    },
}


def seconds(step, watch):
    """The mean time of a step in the middle of a run."""
    with watch():
        for _ in range(3):
            step()
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < SECONDS:
            step()
            count += 1
    return elapsed / count


def main():
    over = False
    for framework in sys.argv[1:] or ("jax", "torch"):
        for name, (make, limit) in STEPS[framework].items():
            step = make()
            # Taking turns spreads the machine's other load over both.
            rounds = [
                (seconds(step, nullcontext), seconds(step, numlens.watch)) for _ in range(ROUNDS)
            ]
            before, after = map(statistics.median, zip(*rounds, strict=True))
            ratio = after / before
            bound = f" (at most {limit})" if limit else ""
            print(f"{framework}, {name}: {before * 1000:.1f} ms, watched {ratio:.2f}x{bound}")
            over |= bool(limit and ratio > limit)
    return int(over)


if __name__ == "__main__":
    sys.exit(main())
