"""The level of a tank that drains, solved with Diffrax. It is empty at time 2."""

import diffrax
import jax.numpy as jnp


def outflow(time, level, rate):
    return -rate * jnp.sqrt(level)


def final_level(rate):
    term = diffrax.ODETerm(outflow)
    return diffrax.diffeqsolve(term, diffrax.Euler(), 0, 3, 0.25, jnp.ones(()), rate).ys[0]
