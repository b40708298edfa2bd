"""An encoder in Flax linen, whose outputs are normalised. A padded row is all zeros."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from flax.training.train_state import TrainState


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x):
        hidden = nn.Dense(8, use_bias=False)(x)
        return hidden / (jnp.linalg.norm(hidden, axis=-1, keepdims=True) + 1e-6)


@jax.jit
def train_step(state, x):
    def loss_fn(params):
        return jnp.mean((state.apply_fn({"params": params}, x) - 0.5) ** 2)

    return state.apply_gradients(grads=jax.grad(loss_fn)(state.params))


batches = np.random.default_rng(0).normal(size=(4, 16, 4)).astype(np.float32)
batches[-1, 10:] = 0
params = Encoder().init(jax.random.key(0), batches[0])["params"]
state = TrainState.create(apply_fn=Encoder().apply, params=params, tx=optax.sgd(0.1))
for x in batches:
    state = train_step(state, x)
