import jax.numpy as jnp


def grad_mlp_loss(params, x, y):
    """Gradient of models.py:mlp_loss.

    Traced with params["b1"]: f32[16], params["w1"]: f32[4, 16], params["w2"]: f32[16, 1],
    x: f32[8, 4], y: f32[8, 1].
    """
    if (
        len(params) != 3
        or params["w1"].ndim != 2
        or params["w2"].ndim != 2
        or x.shape[:-1] != (8,)
        or y.shape[1:] != (1,)
    ):
        raise ValueError(
            'traced with params: 3 leaves, params["w1"]: f32[4, 16], '
            'params["w2"]: f32[16, 1], x: f32[8, 4], y: f32[8, 1]'
        )
    hidden = jnp.tanh(x @ params["w1"] + params["b1"])
    residual = hidden @ params["w2"] - y

    # Backward pass
    d_residual = 0.125 * (2.0 * residual)
    d_w2 = hidden.T @ d_residual
    d_hidden = d_residual @ params["w2"].T
    scaled_d_hidden = d_hidden * (1.0 - hidden)
    d_pre_hidden = scaled_d_hidden + scaled_d_hidden * hidden
    d_b1 = d_pre_hidden.sum(axis=0)
    d_w1 = x.T @ d_pre_hidden
    return {"b1": d_b1, "w1": d_w1, "w2": d_w2}
