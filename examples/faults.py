"""Small functions that go wrong in float32, for ``numlens explain`` and ``numlens stabilize``."""

import jax
import jax.numpy as jnp


def root_or_line(x):
    curved = jnp.sqrt(x)
    return jnp.where(x > 1, curved, 0.5 * (x + 1))


def sqrt_gap(x):
    return jnp.sqrt(x + 1) - jnp.sqrt(x)


def penalty(w):
    return 0.1 * jnp.linalg.norm(w)


def log_likelihood(ps):
    def step(total, p):
        return total + jnp.log(p), None

    return jax.lax.scan(step, 0.0, ps)[0]
