"""Learns an embedding from pairs. One late batch pairs an example with itself."""

import jax
import jax.numpy as jnp
import numpy as np


def distance(weights, a, b):
    """Between two examples, once they are embedded."""
    gap = jnp.tanh(a @ weights) - jnp.tanh(b @ weights)
    return jnp.sqrt(jnp.sum(gap**2, axis=-1))


def loss_fn(weights, a, b):
    return jnp.mean((distance(weights, a, b) - 1) ** 2)


@jax.jit
def train_step(weights, a, b):
    loss, grads = jax.value_and_grad(loss_fn)(weights, a, b)
    return weights - 0.1 * grads, loss


random = np.random.default_rng(0)
data = random.normal(size=(2000, 8)).astype(np.float32)
weights = random.normal(size=(8, 4)).astype(np.float32)
for _ in range(1000):
    first, second = random.integers(len(data), size=(2, 8))
    weights, loss = train_step(weights, data[first], data[second])
print(f"final loss: {loss:.3f}")
