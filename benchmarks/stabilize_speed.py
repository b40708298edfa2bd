"""Time ``stabilize`` on functions with a fault, against compiling and running each once.

python benchmarks/stabilize_speed.py
"""

import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

import numlens


def classifier(params, x, labels):
    hidden = jnp.tanh(x @ params["w1"] + params["b1"])
    probabilities = 1 / (1 + jnp.exp(-(hidden @ params["w2"] + params["b2"])))
    return -jnp.mean(labels * jnp.log(probabilities) + (1 - labels) * jnp.log(1 - probabilities))


def classifier_inputs():
    random = np.random.default_rng(0)
    shapes = {"w1": (8, 32), "b1": (32,), "w2": (32,), "b2": ()}
    params = {name: jnp.asarray(10 * random.normal(size=shape)) for name, shape in shapes.items()}
    return params, jnp.asarray(random.normal(size=(16, 8))), jnp.arange(16.0) % 2


def pair_energy(positions):
    distances = jnp.linalg.norm(positions[:, None] - positions, axis=-1)
    return jnp.where(jnp.eye(len(positions), dtype=bool), 0, distances**-12 - distances**-6).sum()


CASES = {
    "softplus": (jax.grad(lambda x: jnp.log(1 + jnp.exp(x))), 100.0),
    "softmax": (lambda x: jnp.exp(x) / jnp.exp(x).sum(), jnp.array([100.0, 99.0])),
    "norm at zero": (jax.grad(jnp.linalg.norm), jnp.zeros(3)),
    "one-pass variance": (lambda x: (x**2).mean() - x.mean() ** 2, 1e4 + jnp.arange(4.0)),
    "sinc": (jax.grad(lambda x: jnp.sin(x) / x), 0.0),
    "quadratic formula": (lambda a, b, c: (jnp.sqrt(b * b - 4 * a * c) - b) / 2 / a, 1.0, 1e4, 1.0),
    "normal tail": (lambda z: jnp.log(ndtr(z)), -20.0),
    "pair potential": (jax.grad(pair_energy), jnp.arange(12.0).reshape(4, 3) / 4),
    "classifier of 321 weights": (jax.grad(classifier), *classifier_inputs()),
}


def seconds(function, args):
    """CPU time with nothing compiled yet, as other work would distort the wall clock."""
    jax.clear_caches()
    start = time.process_time()
    jax.block_until_ready(function(*args))
    return time.process_time() - start


def main():
    numlens.stabilize(jnp.sin)(1.0)  # So that no case is charged for the imports.
    times, ratios = [], []
    for name, (function, *args) in CASES.items():
        times.append(seconds(numlens.stabilize(function), args))
        ratios.append(times[-1] / seconds(jax.jit(function), args))
        print(f"{name}: {times[-1]:.1f} s, {ratios[-1]:.0f} times one compilation", flush=True)
    print(f"median: {statistics.median(times):.1f} s, {statistics.median(ratios):.0f} times")


if __name__ == "__main__":
    main()
