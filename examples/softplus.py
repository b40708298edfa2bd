"""The softplus, as it is written on paper. Its gradient at 100 is nan in float32."""

import jax.numpy as jnp


def softplus(x):
    grown = jnp.exp(x)
    return jnp.log(1 + grown)
