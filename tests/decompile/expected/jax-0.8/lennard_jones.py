import jax.numpy as jnp


def grad_lennard_jones(positions, senders, receivers):
    """Gradient of models.py:lennard_jones.

    Traced with positions: f32[5, 3], senders: i32[6], receivers: i32[6].
    """
    if positions.shape != (5, 3) or senders.ndim != 1 or receivers.ndim != 1:
        raise ValueError("traced with positions: f32[5, 3], senders: i32[6], receivers: i32[6]")
    offsets = positions[receivers] - positions[senders]
    distance_squared = (offsets**2).sum(axis=-1)
    attraction = distance_squared**-3

    # Backward pass
    d_attraction = -4.0 + 4.0 * (2.0 * attraction)
    d_distance_squared = d_attraction * (-3.0 * distance_squared**-4)
    d_offsets = d_distance_squared[:, None] * (2.0 * offsets)
    zeros = jnp.zeros((5, 3))
    scattered_d_offsets = zeros.at[receivers].add(d_offsets, mode="promise_in_bounds")
    return zeros.at[senders].add(-d_offsets, mode="promise_in_bounds") + scattered_d_offsets
