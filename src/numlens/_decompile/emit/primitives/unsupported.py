"""JAX's primitives that have no spelling, each with the reason and what to do instead."""

from fnmatch import fnmatchcase

UNKNOWN = (
    "numlens knows no primitive of this name. Upgrade numlens, or decompile the code around it."
)

_AROUND = "Decompile the code around it."
# Names, or patterns of names, by their reason.
_REASONS = {
    f"JAX makes it only while compiling, and no public function gives it. {_AROUND}": """
        coo_spm[mv] csr_spm[mv] dimension_size geqp3 philox?x32 select_and_scatter
        shape_assertion threefry4x32 zeros_like""",
    f"it is internal to JAX, and no public function gives it. {_AROUND}": """
        accum_grad_in_ref custom_transpose_call from_edtype full_to_shard pgather pmax_scatter
        pmin_scatter pxor raw_bits relayout run_state shard_to_full tie to_edtype""",
    "it stands for a derivative that JAX cannot evaluate, such as forward mode of a custom_vjp. "
    "Use reverse mode there, or give the function a custom_jvp.": """
        call_hi_primitive_linearized custom_lin unreachable""",
    "it is a part of Pallas that numlens does not write, such as a DMA or a semaphore. "
    f"{_AROUND}": """
        core_map create_linear dma_wait mpmd_map pin run_scoped semaphore_* unpin
        tpu_custom_call with_memory_space_constraint""",
    "it calls a cuDNN kernel, whose arguments a jaxpr does not keep in their public form. "
    'Trace the function without cuDNN, as with implementation="xla".': """
        cudnn_fusion dot_product_attention_* scaled_matmul scaled_matmul_wrapper""",
    "it is a product with block scaling or structured sparsity, which numlens does not write. "
    f"{_AROUND}": "dot_general_ext",
    "it only attaches metadata for XLA, which numlens does not write. "
    "Trace the function without that metadata.": "xla_metadata_call xla_metadata_value",
    "it is one half of an asynchronous collective, whose future has no array type. "
    "Use the collective that waits for its result.": "*_start *_done",
    "it joins the parts of an array that different hosts hold, so it has no meaning on one. "
    f"{_AROUND}": "global_array_to_host_local_array host_local_array_to_global_array",
    "it is the pmap that JAX has retired. Turn the setting jax_pmap_shmap_merge on, or give "
    "numlens the printed jaxpr.": "xla_pmap",
    "it acts on one of JAX's experimental mutable containers. Use a Ref.": """
        box_get box_set log_extend log_read new_box new_log""",
}


def reason_for(primitive: str) -> str | None:
    for reason, patterns in _REASONS.items():
        if any(fnmatchcase(primitive, pattern) for pattern in patterns.split()):
            return reason
    return None
