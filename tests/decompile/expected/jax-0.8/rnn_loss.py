import jax.numpy as jnp
from jax import lax


def grad_rnn_loss(params, inputs):
    """Gradient of models.py:rnn_loss.

    Traced with params["input"]: f32[5, 3], params["recurrent"]: f32[5, 5], inputs: f32[7, 3].
    """
    if len(params) != 2 or inputs.shape[1:] != (3,):
        raise ValueError("traced with params: 2 leaves, inputs: f32[7, 3]")

    def cell(state, x):
        new_state = jnp.tanh(params["recurrent"] @ state + params["input"] @ x)
        return new_state, (state, new_state, 1.0 - new_state)

    last, (stacked_state, stacked_new_state, stacked_one_minus_new_state) = lax.scan(
        cell, jnp.zeros(5), inputs
    )

    # Backward pass
    def cell_backward(carry, items):
        d_recurrent, d_input, d_new_state = carry
        state, inputs_t, new_state, one_minus_new_state = items
        scaled_d_new_state = d_new_state * one_minus_new_state
        d_pre_new_state = scaled_d_new_state + scaled_d_new_state * new_state
        d_input = d_input + jnp.outer(d_pre_new_state, inputs_t)
        d_recurrent = d_recurrent + jnp.outer(d_pre_new_state, state)
        return (d_recurrent, d_input, d_pre_new_state @ params["recurrent"]), None

    (d_recurrent, d_input, _), _ = lax.scan(
        cell_backward,
        (jnp.zeros((5, 5)), jnp.zeros((5, 3)), 2.0 * last),
        (stacked_state, inputs, stacked_new_state, stacked_one_minus_new_state),
        reverse=True,
    )
    return {"input": d_input, "recurrent": d_recurrent}
