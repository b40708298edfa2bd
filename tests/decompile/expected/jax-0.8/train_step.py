from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from optax import EmptyState, ScaleByAdamState


def block_forward(block, salt, x, root, broadcast_is_nonzero, key):
    layer_norm_0_mus = x.mean(axis=-1)
    layer_norm_0_difference = jnp.square(x).mean(axis=-1) - jnp.square(layer_norm_0_mus)
    layer_norm_0_var = jnp.maximum(0.0, layer_norm_0_difference)
    layer_norm_0_centred_x = x - layer_norm_0_mus[..., None]
    layer_norm_0_shifted_var = layer_norm_0_var[..., None] + 1e-6
    layer_norm_0_rsqrt_shifted_var = lax.rsqrt(layer_norm_0_shifted_var)
    layer_norm_0_product = layer_norm_0_rsqrt_shifted_var * block["LayerNorm_0"]["scale"]
    layer_norm_0_product_2 = layer_norm_0_centred_x * layer_norm_0_product
    layer_norm_0_output = layer_norm_0_product_2 + block["LayerNorm_0"]["bias"]
    query_projection = jnp.einsum(
        "ijk,klm->ijlm", layer_norm_0_output, block["attention"]["query"]["kernel"]
    )
    key_projection = jnp.einsum(
        "ijk,klm->ijlm", layer_norm_0_output, block["attention"]["key"]["kernel"]
    )
    new_key = key_projection + block["attention"]["key"]["bias"]
    value_projection = jnp.einsum(
        "ijk,klm->ijlm", layer_norm_0_output, block["attention"]["value"]["kernel"]
    )
    value = value_projection + block["attention"]["value"]["bias"]
    query = (query_projection + block["attention"]["query"]["bias"]) / root
    attn_weights = jnp.einsum("ijkl,imkl->ikjm", query, new_key)
    attn_weights = jnp.where(broadcast_is_nonzero, attn_weights, -3.4028235e38)
    shifted_attn_weights = attn_weights - lax.stop_gradient(
        attn_weights.max(axis=-1, keepdims=True)
    )
    softmax_exponential = jnp.exp(shifted_attn_weights)
    softmax_exponential_sum = softmax_exponential.sum(axis=-1, keepdims=True)
    attn_weights = softmax_exponential / softmax_exponential_sum
    dot_product_attention_output = jnp.einsum("ijkl,iljm->ikjm", attn_weights, value)
    out_projection = jnp.einsum(
        "ijkl,klm->ijm", dot_product_attention_output, block["attention"]["out"]["kernel"]
    )
    new_x = x + (out_projection + block["attention"]["out"]["bias"])

    layer_norm_1_mus = new_x.mean(axis=-1)
    layer_norm_1_difference = jnp.square(new_x).mean(axis=-1) - jnp.square(layer_norm_1_mus)
    layer_norm_1_var = jnp.maximum(0.0, layer_norm_1_difference)
    layer_norm_1_centred_x = new_x - layer_norm_1_mus[..., None]
    layer_norm_1_shifted_var = layer_norm_1_var[..., None] + 1e-6
    layer_norm_1_rsqrt_shifted_var = lax.rsqrt(layer_norm_1_shifted_var)
    layer_norm_1_product = layer_norm_1_rsqrt_shifted_var * block["LayerNorm_1"]["scale"]
    layer_norm_1_product_2 = layer_norm_1_centred_x * layer_norm_1_product
    layer_norm_1_output = layer_norm_1_product_2 + block["LayerNorm_1"]["bias"]
    up_output = layer_norm_1_output @ block["up"]["kernel"] + block["up"]["bias"]
    tanh_product = jnp.tanh(0.7978846 * (up_output + 0.044715 * up_output**3))
    gelu_product = 0.5 * (1.0 + tanh_product)
    hidden = up_output * gelu_product

    mask = jax.random.bernoulli(jax.random.fold_in(key, jnp.uint32(salt)), 0.9, (2, 5, 16))
    masked_scaled_hidden = jnp.where(mask, hidden / 0.9, 0.0)
    down_output = masked_scaled_hidden @ block["down"]["kernel"] + block["down"]["bias"]
    return (
        new_x + down_output,
        SimpleNamespace(
            x=x,
            layer_norm_0_mus=layer_norm_0_mus,
            layer_norm_0_difference=layer_norm_0_difference,
            layer_norm_0_var=layer_norm_0_var,
            layer_norm_0_centred_x=layer_norm_0_centred_x,
            layer_norm_0_shifted_var=layer_norm_0_shifted_var,
            layer_norm_0_rsqrt_shifted_var=layer_norm_0_rsqrt_shifted_var,
            layer_norm_0_product=layer_norm_0_product,
            layer_norm_0_output=layer_norm_0_output,
            key=new_key,
            value=value,
            query=query,
            softmax_exponential=softmax_exponential,
            softmax_exponential_sum=softmax_exponential_sum,
            attn_weights=attn_weights,
            dot_product_attention_output=dot_product_attention_output,
            new_x=new_x,
            layer_norm_1_mus=layer_norm_1_mus,
            layer_norm_1_difference=layer_norm_1_difference,
            layer_norm_1_var=layer_norm_1_var,
            layer_norm_1_centred_x=layer_norm_1_centred_x,
            layer_norm_1_shifted_var=layer_norm_1_shifted_var,
            layer_norm_1_rsqrt_shifted_var=layer_norm_1_rsqrt_shifted_var,
            layer_norm_1_product=layer_norm_1_product,
            layer_norm_1_output=layer_norm_1_output,
            up_output=up_output,
            tanh_product=tanh_product,
            gelu_product=gelu_product,
            mask=mask,
            masked_scaled_hidden=masked_scaled_hidden,
        ),
    )


def block_backward(block, record, d_x, broadcast_is_nonzero, root):
    d_down_bias = d_x.sum(axis=(0, 1))
    d_down_kernel = jnp.einsum("ijk,ijl->kl", record.masked_scaled_hidden, d_x)
    d_hidden = jnp.where(record.mask, d_x @ block["down"]["kernel"].T, 0.0) / 0.9
    d_up_output_term = 0.5 * (record.up_output * d_hidden) * (1.0 - record.tanh_product)
    d_up_output_term = 0.7978846 * (d_up_output_term + d_up_output_term * record.tanh_product)
    d_up_output_term_2 = 0.044715 * d_up_output_term * (3.0 * record.up_output**2)
    d_up_output = d_hidden * record.gelu_product + d_up_output_term + d_up_output_term_2
    d_up_bias = d_up_output.sum(axis=(0, 1))
    d_up_kernel = jnp.einsum("ijk,ijl->kl", record.layer_norm_1_output, d_up_output)
    d_layer_norm_1_output = d_up_output @ block["up"]["kernel"].T
    d_layer_norm_1_bias = d_layer_norm_1_output.sum(axis=(0, 1))
    d_layer_norm_1_product = record.layer_norm_1_centred_x * d_layer_norm_1_output
    d_layer_norm_1_centred_x = d_layer_norm_1_output * record.layer_norm_1_product
    d_layer_norm_1_scale_term = record.layer_norm_1_rsqrt_shifted_var * d_layer_norm_1_product
    d_layer_norm_1_scale = d_layer_norm_1_scale_term.sum(axis=(0, 1))
    d_layer_norm_1_var_term = d_layer_norm_1_product * block["LayerNorm_1"]["scale"]
    layer_norm_1_ratio = record.layer_norm_1_rsqrt_shifted_var / record.layer_norm_1_shifted_var
    d_layer_norm_1_var = (
        d_layer_norm_1_var_term.sum(axis=-1, keepdims=True) * (-0.5 * layer_norm_1_ratio)
    )[..., 0]
    layer_norm_1_is_equal = record.layer_norm_1_difference == record.layer_norm_1_var
    is_zero = record.layer_norm_1_var == 0.0
    layer_norm_1_selected = jnp.where(is_zero, jnp.float32(2.0), jnp.float32(1.0))
    layer_norm_1_ratio = (
        jnp.where(layer_norm_1_is_equal, jnp.float32(1.0), jnp.float32(0.0)) / layer_norm_1_selected
    )
    d_layer_norm_1_difference = d_layer_norm_1_var * layer_norm_1_ratio
    d_new_x_via_layer_norm_1 = -d_layer_norm_1_difference * (2.0 * record.layer_norm_1_mus)
    d_new_x_via_layer_norm_1 = (
        ((-d_layer_norm_1_centred_x).sum(axis=-1) + d_new_x_via_layer_norm_1) / 8.0
    )[..., None]
    d_new_x_via_layer_norm_1_2 = (d_layer_norm_1_difference / 8.0)[..., None] * (2.0 * record.new_x)
    d_new_x = d_x + d_layer_norm_1_centred_x + d_new_x_via_layer_norm_1 + d_new_x_via_layer_norm_1_2

    d_out_bias = d_new_x.sum(axis=(0, 1))
    d_out_kernel = jnp.einsum("ijkl,ijm->klm", record.dot_product_attention_output, d_new_x)
    d_dot_product_attention_output = jnp.einsum(
        "ijk,lmk->ijlm", d_new_x, block["attention"]["out"]["kernel"]
    )
    d_attn_weights = jnp.einsum("ijkl,imkl->ikjm", d_dot_product_attention_output, record.value)
    d_value = jnp.einsum("ijkl,ikjm->iljm", record.attn_weights, d_dot_product_attention_output)
    d_attn_weights_term = d_attn_weights * record.softmax_exponential_sum**-2
    d_attn_weights_term = (d_attn_weights_term * record.softmax_exponential).sum(
        axis=-1, keepdims=True
    )
    d_attn_weights_term = d_attn_weights / record.softmax_exponential_sum - d_attn_weights_term
    d_attn_weights = jnp.where(
        broadcast_is_nonzero, d_attn_weights_term * record.softmax_exponential, 0.0
    )
    d_key = jnp.einsum("ijkl,ikjm->iljm", d_attn_weights, record.query)
    d_query = jnp.einsum("ijkl,iljm->ikjm", d_attn_weights, record.key) / root
    d_value_bias = d_value.sum(axis=(0, 1))
    d_value_kernel = jnp.einsum("ijk,ijlm->klm", record.layer_norm_0_output, d_value)
    d_layer_norm_0_output_via_value = jnp.einsum(
        "ijkl,mkl->ijm", d_value, block["attention"]["value"]["kernel"]
    )
    d_key_bias = d_key.sum(axis=(0, 1))
    d_key_kernel = jnp.einsum("ijk,ijlm->klm", record.layer_norm_0_output, d_key)
    d_layer_norm_0_output_via_key = jnp.einsum(
        "ijkl,mkl->ijm", d_key, block["attention"]["key"]["kernel"]
    )
    d_query_bias = d_query.sum(axis=(0, 1))
    d_query_kernel = jnp.einsum("ijk,ijlm->klm", record.layer_norm_0_output, d_query)
    d_layer_norm_0_output_via_query = jnp.einsum(
        "ijkl,mkl->ijm", d_query, block["attention"]["query"]["kernel"]
    )
    d_layer_norm_0_output = (
        d_layer_norm_0_output_via_value
        + d_layer_norm_0_output_via_key
        + d_layer_norm_0_output_via_query
    )
    d_layer_norm_0_bias = d_layer_norm_0_output.sum(axis=(0, 1))
    d_layer_norm_0_product = record.layer_norm_0_centred_x * d_layer_norm_0_output
    d_layer_norm_0_centred_x = d_layer_norm_0_output * record.layer_norm_0_product
    d_layer_norm_0_scale_term = record.layer_norm_0_rsqrt_shifted_var * d_layer_norm_0_product
    d_layer_norm_0_scale = d_layer_norm_0_scale_term.sum(axis=(0, 1))
    d_layer_norm_0_var_term = d_layer_norm_0_product * block["LayerNorm_0"]["scale"]
    layer_norm_0_ratio = record.layer_norm_0_rsqrt_shifted_var / record.layer_norm_0_shifted_var
    d_layer_norm_0_var = (
        d_layer_norm_0_var_term.sum(axis=-1, keepdims=True) * (-0.5 * layer_norm_0_ratio)
    )[..., 0]
    layer_norm_0_is_equal = record.layer_norm_0_difference == record.layer_norm_0_var
    is_zero = record.layer_norm_0_var == 0.0
    layer_norm_0_selected = jnp.where(is_zero, jnp.float32(2.0), jnp.float32(1.0))
    layer_norm_0_ratio = (
        jnp.where(layer_norm_0_is_equal, jnp.float32(1.0), jnp.float32(0.0)) / layer_norm_0_selected
    )
    d_layer_norm_0_difference = d_layer_norm_0_var * layer_norm_0_ratio
    d_layer_norm_0_term = -d_layer_norm_0_difference * (2.0 * record.layer_norm_0_mus)
    d_layer_norm_0_term = (((-d_layer_norm_0_centred_x).sum(axis=-1) + d_layer_norm_0_term) / 8.0)[
        ..., None
    ]
    d_layer_norm_0_term_2 = (d_layer_norm_0_difference / 8.0)[..., None] * (2.0 * record.x)
    return (
        d_new_x + d_layer_norm_0_centred_x + d_layer_norm_0_term + d_layer_norm_0_term_2,
        {
            "LayerNorm_0": {"bias": d_layer_norm_0_bias, "scale": d_layer_norm_0_scale},
            "LayerNorm_1": {"bias": d_layer_norm_1_bias, "scale": d_layer_norm_1_scale},
            "attention": {
                "key": {"bias": d_key_bias, "kernel": d_key_kernel},
                "out": {"bias": d_out_bias, "kernel": d_out_kernel},
                "query": {"bias": d_query_bias, "kernel": d_query_kernel},
                "value": {"bias": d_value_bias, "kernel": d_value_kernel},
            },
            "down": {"bias": d_down_bias, "kernel": d_down_kernel},
            "up": {"bias": d_up_bias, "kernel": d_up_kernel},
        },
    )


def train_step(params, opt_state, tokens, key):
    """Decompiled from transformer.py:train_step.

    Traced with params: 197 arrays of 7,539 f32, opt_state: 395 arrays of 1 i32 and 15,078 f32,
    tokens: i32[2, 6], key: key<fry>[].
    """
    if (
        len(jax.tree.leaves(params)) != 197
        or len(jax.tree.leaves(opt_state)) != 395
        or sum(map(np.size, jax.tree.leaves(params))) != 7539
        or sum(map(np.size, jax.tree.leaves(opt_state))) != 15079
        or tokens.shape != (2, 6)
    ):
        raise ValueError(
            "traced with params: 197 leaves, opt_state: 395 leaves, params: 7539 elements, "
            "opt_state: 15079 elements, tokens: i32[2, 6]"
        )
    tokens_part = tokens[:, :-1]
    x = params["params"]["Embed_0"]["embedding"].at[tokens_part].get(mode="fill")
    positions = jnp.arange(5)

    root = jnp.sqrt(4.0).astype(jnp.float32)
    is_nonzero = (positions[None, :, None] >= positions)[:, None].astype(jnp.float32) != 0.0
    broadcast_is_nonzero = jnp.broadcast_to(is_nonzero, (2, 1, 5, 5))
    blocks = [params["params"][f"Block_{i}"] for i in range(12)]
    salts = [
        2836409690,
        2526540881,
        3556840165,
        272335242,
        1112166450,
        2834020146,
        2600367425,
        895192943,
        539095227,
        3248257538,
        3789862209,
        2002989009,
    ]
    saved = []
    for block, salt in zip(blocks, salts, strict=True):
        x, record = block_forward(block, salt, x, root, broadcast_is_nonzero, key)
        saved.append(record)

    mus = x.mean(axis=-1)
    layer_norm_0_difference = jnp.square(x).mean(axis=-1) - jnp.square(mus)
    var = jnp.maximum(0.0, layer_norm_0_difference)
    centred_x = x - mus[..., None]
    shifted_var = var[..., None] + 1e-6
    rsqrt_shifted_var = lax.rsqrt(shifted_var)
    layer_norm_0_product = rsqrt_shifted_var * params["params"]["LayerNorm_0"]["scale"]
    layer_norm_0_output = centred_x * layer_norm_0_product + params["params"]["LayerNorm_0"]["bias"]
    head_projection = layer_norm_0_output @ params["params"]["head"]["kernel"]
    logits = head_projection + params["params"]["head"]["bias"]

    tokens_part_2 = tokens[:, 1:][..., None]
    gathered_logits = jnp.take_along_axis(logits, tokens_part_2, axis=2)
    label_logits = gathered_logits.at[..., 0].get(wrap_negative_indices=False, mode="fill")
    floored_row_max = logits.max(axis=-1, initial=-jnp.inf)
    masked_floored_row_max = jnp.where(jnp.isfinite(floored_row_max), floored_row_max, 0.0)
    logsumexp_frozen = lax.stop_gradient(masked_floored_row_max)
    logsumexp_exponential = jnp.exp(logits - logsumexp_frozen[..., None])
    logsumexp_row_sum = logsumexp_exponential.sum(axis=-1)
    abs_logsumexp_row_sum = jnp.abs(logsumexp_row_sum)
    mean = (jnp.log(abs_logsumexp_row_sum) + logsumexp_frozen - label_logits).mean()

    # Backward pass
    d_logits_term = 0.1 / abs_logsumexp_row_sum
    is_nonnegative = logsumexp_row_sum >= 0.0
    d_logits_term_2 = jnp.where(is_nonnegative, 0.0, d_logits_term)
    d_logits_term = (jnp.where(is_nonnegative, d_logits_term, 0.0) - d_logits_term_2)[..., None]
    d_gathered_logits = jnp.zeros((2, 5, 1)).at[..., 0].add(-0.1)
    zeros = jnp.zeros((2, 5, 19))
    d_logits_term_3 = zeros.at[
        jnp.arange(2)[:, None, None], jnp.arange(5)[None, :, None], tokens_part_2
    ].add(d_gathered_logits)
    d_logits = d_logits_term * logsumexp_exponential + d_logits_term_3

    d_head_bias = d_logits.sum(axis=(0, 1))
    d_head_kernel = jnp.einsum("ijk,ijl->kl", layer_norm_0_output, d_logits)
    d_layer_norm_0_output = d_logits @ params["params"]["head"]["kernel"].T
    d_layer_norm_0_bias = d_layer_norm_0_output.sum(axis=(0, 1))
    d_layer_norm_0_product = centred_x * d_layer_norm_0_output
    d_centred_x = d_layer_norm_0_output * layer_norm_0_product
    d_layer_norm_0_scale = (rsqrt_shifted_var * d_layer_norm_0_product).sum(axis=(0, 1))
    d_var_via_layer_norm_0 = d_layer_norm_0_product * params["params"]["LayerNorm_0"]["scale"]
    layer_norm_0_product = -0.5 * (rsqrt_shifted_var / shifted_var)
    d_var = (d_var_via_layer_norm_0.sum(axis=-1, keepdims=True) * layer_norm_0_product)[..., 0]
    layer_norm_0_selected = jnp.where(
        layer_norm_0_difference == var, jnp.float32(1.0), jnp.float32(0.0)
    )
    layer_norm_0_ratio = layer_norm_0_selected / jnp.where(
        var == 0.0, jnp.float32(2.0), jnp.float32(1.0)
    )
    d_layer_norm_0_difference = d_var * layer_norm_0_ratio
    scaled_d_mus = ((-d_centred_x).sum(axis=-1) + -d_layer_norm_0_difference * (2.0 * mus)) / 8.0
    d_x = (
        d_centred_x
        + scaled_d_mus[..., None]
        + (d_layer_norm_0_difference / 8.0)[..., None] * (2.0 * x)
    )

    d_blocks = []
    for block, record in zip(reversed(blocks), reversed(saved), strict=True):
        d_x, d_block = block_backward(block, record, d_x, broadcast_is_nonzero, root)
        d_blocks.insert(0, d_block)

    d_embedding = jnp.zeros((19, 8)).at[tokens_part].add(d_x)
    grads = {
        "params": {
            **dict(zip([f"Block_{i}" for i in range(12)], d_blocks, strict=True)),
            "Embed_0": {"embedding": d_embedding},
            "LayerNorm_0": {"bias": d_layer_norm_0_bias, "scale": d_layer_norm_0_scale},
            "head": {"bias": d_head_bias, "kernel": d_head_kernel},
        }
    }
    squared = jax.tree.map(lambda grad: jnp.square(grad) + 0.0, grads)
    sums = jax.tree.map(lambda squared: squared.sum(), squared)
    g_norm_squared = jnp.copy(sum(jax.tree.leaves(sums), jnp.float32(0.0)))
    is_small = jnp.sqrt(g_norm_squared) < 1.0
    g_norm = jnp.sqrt(jnp.where(is_small, 1.0, g_norm_squared))
    updates = jax.tree.map(lambda grad: jnp.where(is_small, grad, grad / g_norm), grads)
    new_mu = jax.tree.map(lambda update, mu: 0.1 * update + 0.9 * mu, updates, opt_state[1][0].mu)
    new_nu = jax.tree.map(
        lambda update, nu: 0.001 * update**2 + 0.999 * nu, updates, opt_state[1][0].nu
    )
    is_small = opt_state[1][0].count < 2147483647
    new_count = jnp.where(is_small, opt_state[1][0].count + 1, 2147483647)
    update_fn_difference = 1.0 - 0.9**new_count
    mu = jax.tree.map(lambda mu: mu / update_fn_difference, new_mu)
    update_fn_difference = 1.0 - 0.999**new_count
    nu = jax.tree.map(lambda nu: nu / update_fn_difference, new_nu)
    updates = jax.tree.map(lambda nu, mu: mu / (jnp.sqrt(nu + 0.0) + 0.001), nu, mu)
    updates = jax.tree.map(lambda param, update: update + 0.0001 * param, params, updates)
    updates = jax.tree.map(lambda update: -0.0003 * update, updates)

    new_params = jax.tree.map(lambda param, update: param + update, params, updates)
    return (
        new_params,
        (
            EmptyState(),
            (ScaleByAdamState(count=new_count, mu=new_mu, nu=new_nu), EmptyState(), EmptyState()),
        ),
        mean,
    )
