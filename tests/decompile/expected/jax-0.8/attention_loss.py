import jax.numpy as jnp
from jax import lax


def grad_attention_loss(params, x):
    """Gradient of models.py:attention_loss.

    Traced with params["wk"]: f32[6, 4], params["wq"]: f32[6, 4], params["wv"]: f32[6, 5],
    x: f32[2, 3, 6].
    """
    if len(params) != 3:
        raise ValueError("traced with params: 3 leaves")
    query = x @ params["wq"]
    key = x @ params["wk"]
    value = x @ params["wv"]
    scores = query @ key.mT / 2.0
    exp_shifted_scores = jnp.exp(scores - lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    exp_shifted_scores_sum = exp_shifted_scores.sum(axis=-1, keepdims=True)
    weights = exp_shifted_scores / exp_shifted_scores_sum
    mixed = weights @ value

    # Backward pass
    d_mixed = 2.0 * mixed
    d_value = weights.mT @ d_mixed
    d_weights = d_mixed @ value.mT
    d_scores_term = d_weights * exp_shifted_scores_sum**-2 * exp_shifted_scores
    d_scores_term_sum = d_scores_term.sum(axis=-1, keepdims=True)
    d_scores = (d_weights / exp_shifted_scores_sum - d_scores_term_sum) * exp_shifted_scores

    d_query_dot_key = d_scores / 2.0
    d_key = d_query_dot_key.mT @ query
    d_query = d_query_dot_key @ key
    d_wv = jnp.einsum("ijk,ijl->kl", x, d_value)
    d_wk = jnp.einsum("ijk,ijl->kl", x, d_key)
    d_wq = jnp.einsum("ijk,ijl->kl", x, d_query)
    return {"wk": d_wk, "wq": d_wq, "wv": d_wv}
