"""Each private torch call, compared with its public fallback."""

import numpy as np
import pytest
import torch

from istp_cli.models.nn import torch_internals
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.device import get_default_device
from istp_cli.models.nn.int8 import Int8Linear

PRIVATE_FUNCTIONS = (
    "_is_avx512_bf16_supported",
    "_is_mkldnn_bf16_supported",
    "_reorder_linear_weight",
    "_linear_pointwise",
    "_is_amx_tile_supported",
    "_qlinear_prepack",
    "_qlinear_pointwise",
    "_gelu_",
    "_flash_attention_forward",
    "_ctc_loss",
    "_foreach_lerp_",
)


def run_with_and_without_private_functions(function):
    private_result = function()
    with pytest.MonkeyPatch.context() as patch:
        for name in PRIVATE_FUNCTIONS:
            patch.setattr(torch_internals, name, None)
        return private_result, function()


@pytest.mark.parametrize("name", PRIVATE_FUNCTIONS)
def test_installed_torch_has_the_private_function(name):
    """A fallback is correct but slower, so a torch upgrade that needs one must be noticed."""
    assert getattr(torch_internals, name) is not None


@pytest.mark.parametrize("name", ["_absent", "cpu._absent", "ops.mkldnn._absent"])
def test_missing_private_function_resolves_to_none(name):
    assert torch_internals._find_private_function(name) is None


@pytest.mark.skipif(not hasattr(torch.cpu, "get_capabilities"), reason="the fallback then reports no bf16")
def test_bf16_detection_equals_its_fallback():
    expected, actual = run_with_and_without_private_functions(torch_internals.has_cpu_bf16_instructions)
    assert actual == expected


@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("prepack", [False, True])
def test_fused_linear_equals_its_fallback(gelu, has_bias, prepack):
    torch.manual_seed(0)
    inputs = torch.randn(2, 5, 24)
    weight = torch.randn(16, 24)
    bias = torch.randn(16) if has_bias else None

    def apply_layer():
        layer_weight = torch_internals.prepack_weight(weight) if prepack else weight
        return torch_internals.apply_fused_linear(inputs, layer_weight, bias, gelu)

    torch.testing.assert_close(*run_with_and_without_private_functions(apply_layer))


@pytest.mark.parametrize("gelu", [False, True])
def test_int8_linear_equals_its_fallback(gelu):
    torch.manual_seed(0)
    inputs = torch.randn(2, 5, 24)
    weight = torch.randn(16, 24)
    bias = torch.randn(16)
    outputs = run_with_and_without_private_functions(lambda: Int8Linear(weight, bias, gelu, "symmetric")(inputs))
    torch.testing.assert_close(*outputs)


def test_varlen_attention_and_its_fallback_equal_block_diagonal_attention():
    """The FlashAttention kernel runs only on a GPU. On the CPU, this checks the fallback alone."""
    torch.manual_seed(0)
    lengths = [5, 1, 18]
    query, key, value = torch.randn(3, sum(lengths), 2, 16).to(get_default_device(), torch.bfloat16)
    mask = torch.block_diag(*(torch.ones(length, length) for length in lengths)).bool().to(query.device)
    scores = torch.einsum("qhd,khd->hqk", query.float(), key.float()).masked_fill(~mask, -torch.inf) / 16**0.5
    expected = torch.einsum("hqk,khd->qhd", scores.softmax(dim=-1), value.float())
    for actual in run_with_and_without_private_functions(
        lambda: torch_internals.compute_varlen_attention(query, key, value, lengths)
    ):
        torch.testing.assert_close(actual.float(), expected, atol=0.02, rtol=0)


def test_ctc_forward_equals_its_fallback():
    torch.manual_seed(0)
    device = get_default_device()
    log_probs = torch.randn(12, 5, 6).log_softmax(dim=-1).to(device)
    input_lengths = torch.tensor([12, 7, 1, 2, 4], device=device)
    # With repeated labels, a target that needs more frames than it has, and an empty target.
    sequences = [[1, 1, 2, 3, 3], [4, 5, 4], [2], [3, 3], []]
    targets = PaddedBatch.from_arrays([np.array(sequence, np.int64) for sequence in sequences]).to(device)
    (expected_losses, expected_log_alpha), (losses, log_alpha) = run_with_and_without_private_functions(
        lambda: torch_internals.compute_ctc_forward(log_probs, targets.values, input_lengths, targets.lengths)
    )
    assert losses.isinf().tolist() == [False, False, False, True, False]
    torch.testing.assert_close(losses, expected_losses)
    assert log_alpha.shape == expected_log_alpha.shape
    for index, sequence in enumerate(sequences):
        valid_region = index, slice(int(input_lengths[index])), slice(2 * len(sequence) + 1)
        torch.testing.assert_close(log_alpha[valid_region], expected_log_alpha[valid_region])


def test_lerp_equals_its_fallback():
    def interpolate_tensors():
        tensors = [torch.zeros(2), torch.ones(1)]
        torch_internals.lerp_in_place(tensors, [torch.tensor([4.0, 8.0]), torch.tensor([5.0])], 0.25)
        return [tensor.tolist() for tensor in tensors]

    assert run_with_and_without_private_functions(interpolate_tensors) == ([[1, 2], [2]], [[1, 2], [2]])
