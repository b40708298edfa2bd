"""Fits a level with NumPyro. One observation is missing, and is masked out."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal


def model(observed):
    level = numpyro.sample("level", dist.Normal(0, 10))
    misfit = (observed - level) ** 2
    numpyro.factor("misfit", -jnp.where(jnp.isnan(observed), 0, misfit).sum())


svi = SVI(model, AutoNormal(model), numpyro.optim.Adam(0.1), Trace_ELBO())
state = svi.init(jax.random.key(0), jnp.array([1.2, 0.8, 1.0]))
update = jax.jit(svi.update)
for observed in ([1.2, 0.8, 1.0], [0.9, 1.1, 1.3], [1.1, jnp.nan, 0.7], [1.0, 1.2, 0.9]):
    state, loss = update(state, jnp.array(observed))
print(f"level: {svi.get_params(state)['level_auto_loc']:.2f}")
