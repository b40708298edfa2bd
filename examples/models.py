"""Small models to decompile. Each `*_inputs` function gives arguments for `--args-from`."""

import jax
import jax.numpy as jnp
from jax import lax


def mlp_loss(params, x, y):
    hidden = jnp.tanh(x @ params["w1"] + params["b1"])
    residual = hidden @ params["w2"] - y
    return jnp.mean(residual**2)


def mlp_inputs():
    return {"w1": draw(4, 16), "b1": draw(16), "w2": draw(16, 1)}, draw(8, 4), draw(8, 1)


def attention_loss(params, x):
    query = x @ params["wq"]
    key = x @ params["wk"]
    value = x @ params["wv"]
    scores = jnp.einsum("bqd,bkd->bqk", query, key) / 2.0
    weights = jax.nn.softmax(scores)
    mixed = weights @ value
    return jnp.sum(mixed**2)


def attention_inputs():
    return {"wq": draw(6, 4), "wk": draw(6, 4, seed=1), "wv": draw(6, 5)}, draw(2, 3, 6)


def cnn_loss(params, images, labels):
    layout = ("NHWC", "HWIO", "NHWC")
    filtered = lax.conv_general_dilated(
        images, params["filters"], (1, 1), "SAME", None, None, layout
    )
    features = jax.nn.relu(filtered)
    pooled = lax.reduce_window(features, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    flat = pooled.reshape(len(images), -1)
    errors = flat @ params["dense"] - jax.nn.one_hot(labels, 10)
    return jnp.mean(errors**2)


def cnn_inputs():
    params = {"filters": draw(3, 3, 1, 4), "dense": draw(64, 10)}
    return params, draw(2, 8, 8, 1), jnp.array([3, 7])


def rnn_loss(params, inputs):
    def cell(state, x):
        new_state = jnp.tanh(params["recurrent"] @ state + params["input"] @ x)
        return new_state, None

    last, _ = lax.scan(cell, jnp.zeros(5), inputs)
    return jnp.sum(last**2)


def rnn_inputs():
    return {"recurrent": draw(5, 5), "input": draw(5, 3)}, draw(7, 3)


def lennard_jones(positions, senders, receivers):
    offsets = positions[receivers] - positions[senders]
    distance_squared = jnp.sum(offsets**2, axis=-1)
    attraction = distance_squared**-3
    return jnp.sum(4.0 * (attraction**2 - attraction))


def lennard_jones_inputs():
    return 2 * draw(5, 3), jnp.array([0, 0, 1, 2, 3, 3]), jnp.array([1, 2, 4, 3, 1, 4])


def draw(*shape, seed=0):
    return 0.5 * jax.random.normal(jax.random.key(seed), shape)
