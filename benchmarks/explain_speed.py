"""Time ``explain`` on a Flax transformer with a planted fault, against one eager run of it.

Run: python benchmarks/explain_speed.py [LAYERS]. Needs flax.
"""

import sys
import time

import flax.linen as nn
import jax
import jax.numpy as jnp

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


def main():
    model = Transformer(int(sys.argv[1]) if sys.argv[1:] else 9)
    x = jax.random.normal(jax.random.key(0), (4, 32, 64))
    params = model.init(jax.random.key(1), x)
    gradient = jax.grad(model.apply)
    [fault] = numlens.explain(gradient)(params, x).faults
    print(f"{len(jax.make_jaxpr(gradient)(params, x).eqns)} equations: {fault.message}")

    jobs = (lambda: gradient(params, x), lambda: numlens.explain(gradient)(params, x))
    cold = []
    for job in jobs:
        jax.clear_caches()
        cold.append(seconds(job))
    warm = [min(seconds(job) for _ in range(3)) for job in jobs]
    for label, (eager, explain) in (("first call", cold), ("later calls", warm)):
        print(f"{label}: eager {eager:.2f} s, explain {explain:.2f} s, ratio {explain / eager:.1f}")


if __name__ == "__main__":
    main()
