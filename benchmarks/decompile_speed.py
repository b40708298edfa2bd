"""How long decompiling takes beside tracing alone, and how it grows with a program's length."""

import random
import time
import tracemalloc
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

import numlens

WIDTH, HEADS, TOKENS = 8, 2, 4
MATRICES = ("query", "key", "value", "out", "up", "down")


def normalise(x, gain):
    centred = x - x.mean(axis=-1, keepdims=True)
    return gain * centred * lax.rsqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5)


def block(x, layer):
    normed = normalise(x, layer["first_gain"])
    query, key, value = ((normed @ layer[n]).reshape(TOKENS, HEADS, -1) for n in MATRICES[:3])
    weights = jax.nn.softmax(jnp.einsum("qhd,khd->hqk", query, key) / 2.0)
    x += jnp.einsum("hqk,khd->qhd", weights, value).reshape(x.shape) @ layer["out"]
    return x + jax.nn.gelu(normalise(x, layer["second_gain"]) @ layer["up"]) @ layer["down"]


def transformer_loss(layers, x):
    for layer in layers:
        x = block(x, layer)
    return (x**2).mean()


def transformer_inputs(depth):
    def array(*shape):
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    layer = dict.fromkeys(MATRICES, array(WIDTH, WIDTH))
    layer |= dict.fromkeys(("first_gain", "second_gain"), array(WIDTH))
    return [layer] * depth, array(TOKENS, WIDTH)


def chain(length, x):
    for _ in range(length // 2):
        x = jnp.sin(x) + 1.0
    return x


def irregular_chain(length, x):
    """It has no loop to find, so all of it is searched and written."""
    for step in random.Random(0).choices([lax.sin, lax.cos, lax.tanh, lax.atan, lax.erf], k=length):
        x = step(x)
    return x


def seconds(function, *args):
    """The best of three, each with JAX's caches cleared."""
    times = []
    for _ in range(3):
        jax.clear_caches()
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes(function, *args):
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    gradient = jax.grad(transformer_loss)
    numlens.decompile(gradient)(*transformer_inputs(1))  # Load what loads lazily.
    print(f"JAX {jax.__version__}")
    for depth in (12, 120):
        args = transformer_inputs(depth)
        traced = seconds(jax.make_jaxpr(gradient), *args)
        ratio = seconds(numlens.decompile(gradient), *args) / traced
        print(f"transformer gradient, {depth} layers: {ratio:.2f} times the tracing alone")

    for program in (chain, irregular_chain):
        short, long = (jax.make_jaxpr(partial(program, n))(jnp.ones(3)) for n in (10_000, 100_000))
        for name, measure in (("time", seconds), ("memory", peak_bytes)):
            ratio = measure(numlens.decompile_jaxpr, long) / measure(numlens.decompile_jaxpr, short)
            print(f"{program.__name__}, 100,000 equations: {ratio:.1f} times the {name} of 10,000")


if __name__ == "__main__":
    main()
