"""The largest magnitude in an array, which also tells whether all of it is finite."""

import jax
import jax.numpy as jnp
import numpy as np


def largest(array: jax.Array | np.ndarray) -> float:
    """NaN if the array holds one. An array on an accelerator is not copied to the host."""
    if not array.size:
        return 0.0
    if isinstance(array, jax.Array):
        if not array.is_fully_addressable:  # Other processes watch their own parts.
            return float(np.max([largest(shard.data) for shard in array.addressable_shards]))
        if any(device.platform != "cpu" for device in array.devices()):
            return float(_on_device(array))
    host = np.asarray(array)
    if host.dtype not in (np.float32, np.float64):
        host = np.abs(host).astype(np.float32)
    return float(np.maximum(host.max(), -host.min()))


@jax.jit
def _on_device(array: jax.Array) -> jax.Array:
    return jnp.abs(array).max()
