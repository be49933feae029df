"""Every call of a private torch API. Each has a fallback on public APIs, for a torch release that lacks it."""

import platform
from collections.abc import Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# The number of input rows for which oneDNN optimizes a prepacked weight's layout.
PREPACK_BATCH_SIZE = 512


def _find_private_function(name: str) -> Any:
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        return None


_is_avx512_bf16_supported = _find_private_function("cpu._is_avx512_bf16_supported")
_is_amx_tile_supported = _find_private_function("cpu._is_amx_tile_supported")
_is_mkldnn_bf16_supported = _find_private_function("ops.mkldnn._is_mkldnn_bf16_supported")
_reorder_linear_weight = _find_private_function("ops.mkldnn._reorder_linear_weight")
_linear_pointwise = _find_private_function("ops.mkldnn._linear_pointwise")
_qlinear_prepack = _find_private_function("ops.onednn.qlinear_prepack")
_qlinear_pointwise = _find_private_function("ops.onednn.qlinear_pointwise.default")
_gelu_ = _find_private_function("_C._nn.gelu_")
_flash_attention_forward = _find_private_function("ops.aten._flash_attention_forward")
_ctc_loss = _find_private_function("_ctc_loss")
_foreach_lerp_ = _find_private_function("_foreach_lerp_")


def has_cpu_bf16_instructions() -> bool:
    """Return whether the CPU has AVX-512 bf16 instructions, and oneDNN may use them."""
    if _is_avx512_bf16_supported is None or _is_mkldnn_bf16_supported is None:
        return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    # The second test honors ONEDNN_MAX_CPU_ISA.
    return _is_avx512_bf16_supported() and _is_mkldnn_bf16_supported()


def has_cpu_amx_instructions() -> bool:
    """Return whether the CPU has Intel's AMX matrix instructions."""
    return _is_amx_tile_supported is not None and _is_amx_tile_supported()


def _has_x86_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and platform.machine() == "x86_64"


def has_onednn_linear(dtype: torch.dtype) -> bool:
    """Return whether oneDNN's fused linear kernel accepts CPU tensors of `dtype`."""
    if _reorder_linear_weight is None or _linear_pointwise is None or not _has_x86_onednn():
        return False
    # With AVX2 alone, oneDNN rejects bf16.
    return dtype != torch.bfloat16 or (_is_mkldnn_bf16_supported is not None and _is_mkldnn_bf16_supported())


def prepack_weight(weight: Tensor) -> Tensor:
    """Return `weight` `(out_features, in_features)` in the layout that `apply_fused_linear` multiplies fastest."""
    if weight.is_cpu and has_onednn_linear(weight.dtype):
        return _reorder_linear_weight(weight, PREPACK_BATCH_SIZE)
    return weight


def apply_fused_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    """Apply a linear layer and an optional GELU, in one oneDNN kernel where possible. It has no gradient.

    Args:
        inputs: `(..., in_features)`.
        weight: `(out_features, in_features)`, dense or from `prepack_weight`.
        bias: `(out_features,)`.
        gelu: Whether to apply a GELU to the result.
    """
    if weight.is_mkldnn or (inputs.is_cpu and has_onednn_linear(inputs.dtype)):
        return _linear_pointwise(inputs, weight, bias, "gelu" if gelu else "none", [], "none")
    outputs = functional.linear(inputs, weight, bias)
    return functional.gelu(outputs) if gelu else outputs


def has_onednn_int8() -> bool:
    """Return whether `multiply_int8` uses oneDNN's integer kernel. Its fallback is no faster than fp32."""
    return _qlinear_prepack is not None and _qlinear_pointwise is not None and _has_x86_onednn()


def prepack_int8_weight(weight: Tensor) -> Tensor:
    """Return the int8 CPU tensor `weight` `(out_features, in_features)` in the form that `multiply_int8` takes."""
    return _qlinear_prepack(weight, [PREPACK_BATCH_SIZE, weight.shape[1]]) if has_onednn_int8() else weight.float()


def multiply_int8(inputs: Tensor, zero_point: int, weight: Tensor, weight_scales: Tensor) -> Tensor:
    """Return `(inputs - zero_point) @ weight.T * weight_scales` in float32.

    Args:
        inputs: uint8 `(..., in_features)`.
        zero_point: The value in `inputs` that represents 0.
        weight: From `prepack_int8_weight`.
        weight_scales: float32 `(out_features,)`.
    """
    if not weight.is_mkldnn:
        return functional.linear(inputs.float().sub_(zero_point), weight).mul_(weight_scales)
    weight_zero_point = torch.zeros(1, dtype=torch.int32)
    return _qlinear_pointwise(
        inputs, 1.0, zero_point, weight, weight_scales, weight_zero_point, None, 1.0, 0, torch.float32, "none", [], ""
    )


def apply_gelu_in_place(inputs: Tensor) -> Tensor:
    """Overwrite `inputs` with their GELU, and return them."""
    return _gelu_(inputs) if _gelu_ is not None else inputs.copy_(functional.gelu(inputs))


def compute_varlen_attention(query: Tensor, key: Tensor, value: Tensor, lengths: Sequence[int]) -> Tensor:
    """Compute self-attention within each packed sequence, in one FlashAttention call on a GPU.

    torch's public `varlen_attn` may dispatch to cuDNN, which compiles a plan for every new shape.

    Args:
        query: `(sum(lengths), heads, head_dim)`. On a GPU, the dtype and `head_dim` must suit FlashAttention.
        key: The same shape.
        value: The same shape, which is also that of the result.
        lengths: The length of each sequence.
    """
    if _flash_attention_forward is not None and query.is_cuda:
        offsets = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32).pin_memory()
        offsets = offsets.to(query.device, non_blocking=True)
        max_length = max(lengths)
        outputs, *_ = _flash_attention_forward(
            query, key, value, offsets, offsets, max_length, max_length, 0.0, False, False
        )
        return outputs
    sequences = zip(*(tensor.transpose(0, 1).split(list(lengths), 1) for tensor in (query, key, value)), strict=True)
    return torch.cat([functional.scaled_dot_product_attention(*inputs) for inputs in sequences], dim=1).transpose(0, 1)


def compute_ctc_forward(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Run the CTC forward algorithm, with the blank at index 0.

    Args:
        log_probs: `(time, batch, classes)`.
        targets: `(batch, length)`.
        input_lengths: `(batch,)`.
        target_lengths: `(batch,)`.

    Returns:
        The losses `(batch,)`, and `log_alpha` `(batch, time, 2 * max(target_lengths) + 1)`, which is arbitrary past
        each sequence's frames and states.
    """
    if _ctc_loss is not None:
        return _ctc_loss(log_probs, targets, input_lengths, target_lengths)
    batch_size = len(targets)
    max_length = int(target_lengths.max())
    labels = targets.new_zeros(batch_size, 2 * max_length + 1)
    labels[:, 1::2] = targets[:, :max_length]
    emissions = log_probs.gather(2, labels.expand(len(log_probs), -1, -1))
    # A path may skip a blank only between two different labels.
    cannot_skip = labels == functional.pad(labels, (2, 0))[:, :-2]
    # Two extra states of zero probability precede state 0.
    previous = log_probs.new_full((batch_size, labels.shape[1] + 2), -torch.inf)
    previous[:, 2] = 0
    frames = []
    for emission in emissions:
        predecessors = [previous[:, 2:], previous[:, 1:-1], previous[:, :-2].masked_fill(cannot_skip, -torch.inf)]
        previous = functional.pad(torch.stack(predecessors).logsumexp(dim=0) + emission, (2, 0), value=-torch.inf)
        frames.append(previous)
    log_alpha = torch.stack(frames, dim=1)
    last_frames = log_alpha[torch.arange(batch_size, device=log_alpha.device), input_lengths - 1]
    final_states = torch.stack([2 * target_lengths + 1, 2 * target_lengths + 2], dim=1)
    return -last_frames.gather(1, final_states).logsumexp(dim=1), log_alpha[:, :, 2:]


def lerp_in_place(tensors: list[Tensor], targets: list[Tensor], weight: float) -> None:
    """Move each of `tensors` by the fraction `weight` towards its counterpart in `targets`, in few kernel launches."""
    if _foreach_lerp_ is not None:
        _foreach_lerp_(tensors, targets, weight)
        return
    for tensor, target in zip(tensors, targets, strict=True):
        tensor.lerp_(target, weight)
