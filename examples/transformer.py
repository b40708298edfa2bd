"""A Flax transformer's training step. `step_inputs` gives arguments for `--args-from`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

LAYERS, WIDTH, WORDS = 12, 8, 19


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, mask):
        attend = nn.MultiHeadDotProductAttention(num_heads=2, name="attention")
        x = x + attend(nn.LayerNorm()(x), mask=mask)
        hidden = nn.gelu(nn.Dense(2 * WIDTH, name="up")(nn.LayerNorm()(x)))
        return x + nn.Dense(WIDTH, name="down")(nn.Dropout(0.1, deterministic=False)(hidden))


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x, mask = nn.Embed(WORDS, WIDTH)(tokens), nn.make_causal_mask(tokens)
        for _ in range(LAYERS):
            x = Block()(x, mask)
        return nn.Dense(WORDS, name="head")(nn.LayerNorm()(x))


optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-4, eps=1e-3))


def train_step(params, opt_state, tokens, key):
    def loss_of(params):
        logits = Transformer().apply(params, tokens[:, :-1], rngs={"dropout": key})
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    loss, grads = jax.value_and_grad(loss_of)(params)
    updates, opt_state = optimizer.update(grads, opt_state, params)
    return optax.apply_updates(params, updates), opt_state, loss


def step_inputs():
    key, tokens = jax.random.key(0), jnp.arange(12).reshape(2, 6)
    params = Transformer().init(key, tokens[:, :-1])
    return params, optimizer.init(params), tokens, key
