"""A loss of an Equinox model, and arguments for it."""

import equinox as eqx
import jax
import jax.numpy as jnp


def loss(model, x):
    rates = jnp.log(1 + jnp.exp(jax.vmap(model)(x)))
    return jnp.mean(rates)


gradient = eqx.filter_grad(loss)


def inputs():
    model = eqx.nn.MLP(2, 1, width_size=8, depth=1, key=jax.random.key(0))
    return model, jnp.array([[1.0, 2.0], [1e4, -1e4], [-1e4, 1e4], [1e4, 1e4], [-1e4, -1e4]])
