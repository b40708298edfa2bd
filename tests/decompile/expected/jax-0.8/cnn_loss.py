import jax
import jax.numpy as jnp
from jax import lax


def grad_cnn_loss(params, images, labels):
    """Gradient of models.py:cnn_loss.

    Traced with params["dense"]: f32[64, 10], params["filters"]: f32[3, 3, 1, 4],
    images: f32[2, 8, 8, 1], labels: i32[2].
    """
    if (
        len(params) != 2
        or params["dense"].shape != (64, 10)
        or params["filters"].shape[:-2] != (3, 3)
        or params["filters"].shape[3:] != (4,)
        or images.shape[:-1] != (2, 8, 8)
        or labels.ndim != 1
    ):
        raise ValueError(
            'traced with params: 2 leaves, params["dense"]: f32[64, 10], '
            'params["filters"]: f32[3, 3, 1, 4], images: f32[2, 8, 8, 1], labels: i32[2]'
        )
    filtered = lax.conv_general_dilated(
        images, params["filters"], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    features = jax.nn.relu(filtered)
    pooled = lax.reduce_window(features, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    flat = pooled.reshape(2, 64)
    errors = flat @ params["dense"] - jax.nn.one_hot(labels, 10)

    # Backward pass
    d_errors = 0.05 * (2.0 * errors)
    d_dense = flat.T @ d_errors
    d_flat = d_errors @ params["dense"].T
    d_pooled = d_flat.reshape(2, 4, 4, 4)

    def max_pool(operand):
        return lax.reduce_window(operand, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    _, pool_vjp = jax.vjp(max_pool, features)
    (d_features,) = pool_vjp(d_pooled)
    d_filtered = jnp.where(filtered > 0.0, d_features, 0.0)
    d_filters = lax.conv_general_dilated(
        images, d_filtered, (1, 1), ((1, 1), (1, 1)), dimension_numbers=("CHWN", "IHWO", "HWNC")
    )
    return {"dense": d_dense, "filters": d_filters}
