"""A classifier in Flax NNX. Its loss takes the logarithm of a softmax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx


def loss_fn(model, x, labels):
    log_probabilities = jnp.log(jax.nn.softmax(model(x)))
    return -jnp.mean(jnp.sum(jax.nn.one_hot(labels, 3) * log_probabilities, axis=-1))


@nnx.jit
def train_step(model, optimizer, x, labels):
    loss, grads = nnx.value_and_grad(loss_fn)(model, x, labels)
    optimizer.update(model, grads)
    return loss


random = np.random.default_rng(0)
batches = random.normal(size=(8, 16, 4)).astype(np.float32)
batches[5, 0] *= 1000  # One reading is in other units.
model = nnx.Linear(4, 3, rngs=nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)
for x in batches:
    loss = train_step(model, optimizer, x, x[:, :3].argmax(axis=-1))
print(f"final loss: {loss:.3f}")
