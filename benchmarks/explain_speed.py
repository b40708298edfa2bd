"""Time ``explain`` on a program with a planted fault, against one eager run of it.

python benchmarks/explain_speed.py [LAYERS]   the gradient of a Flax transformer
python benchmarks/explain_speed.py adamw      an AdamW step of 10 million weights
"""

import resource
import sys
import time

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import numlens


class Transformer(nn.Module):
    layers: int

    @nn.compact
    def __call__(self, x):
        for layer in range(self.layers):
            x = x + nn.MultiHeadDotProductAttention(4)(nn.LayerNorm()(x))
            hidden = nn.Dense(128)(nn.LayerNorm()(x))
            planted = layer == self.layers // 2
            hidden = jnp.log(1 + jnp.exp(50 * hidden)) if planted else nn.gelu(hidden)
            x = x + nn.Dense(x.shape[-1])(hidden)
        return (x**2).mean()


def seconds(job):
    """CPU time, as other work on the machine would distort the wall clock."""
    start = time.process_time()
    jax.block_until_ready(job())
    return time.process_time() - start


def transformer_gradient(layers):
    model = Transformer(layers)
    x = jax.random.normal(jax.random.key(0), (4, 32, 64))
    return jax.grad(model.apply), (model.init(jax.random.key(1), x), x)


def adamw_step(width=1600):
    optimizer = optax.adamw(1e-3)

    def loss(weights, x):
        for w in weights:
            x = jnp.tanh(x @ w)
        return jnp.linalg.norm(x, axis=-1).mean()  # One row of the batch is all zeros.

    def step(weights, state, x):
        updates, state = optimizer.update(jax.grad(loss)(weights, x), state, weights)
        return optax.apply_updates(weights, updates), state

    weights = list(jax.random.normal(jax.random.key(0), (4, width, width)) / width**0.5)
    x = jax.random.normal(jax.random.key(1), (32, width)).at[5].set(0)
    return step, (weights, optimizer.init(weights), x)


def main():
    [which] = sys.argv[1:] or ["9"]
    function, args = adamw_step() if which == "adamw" else transformer_gradient(int(which))
    [fault] = numlens.explain(function)(*args).faults
    print(f"{len(jax.make_jaxpr(function)(*args).eqns)} equations: {fault.message}")

    jobs = (lambda: function(*args), lambda: numlens.explain(function)(*args))
    cold = []
    for job in jobs:
        jax.clear_caches()
        cold.append(seconds(job))
    warm = [min(seconds(job) for _ in range(3)) for job in jobs]
    for label, (eager, explain) in (("first call", cold), ("later calls", warm)):
        print(f"{label}: eager {eager:.2f} s, explain {explain:.2f} s, ratio {explain / eager:.1f}")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
