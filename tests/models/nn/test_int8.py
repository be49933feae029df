"""Dynamic int8 quantization, compared with integer and float references."""

import pytest
import torch
from torch.nn import functional

from istp_cli.models.nn import int8, torch_internals
from istp_cli.models.nn.linear import Linear, prepack_linear, prepack_linear_layers


@pytest.fixture(autouse=True)
def random_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("input_range", int8.ZERO_POINTS)
def test_rows_round_to_the_nearest_level_without_overflow(input_range):
    inputs = torch.randn(200, 37) * 10 ** torch.linspace(-12, 12, 200)[:, None]
    inputs[0] = 0
    inputs[1] = torch.linspace(-0.76, -0.74, 37)
    if input_range == "gelu":
        inputs = functional.gelu(inputs)
    layer = int8.Int8Linear(torch.eye(37), None, False, input_range)
    quantized, bounds = layer.quantize_inputs(inputs)
    expected = inputs.double() / bounds * layer.num_positive_levels + layer.zero_point
    assert (quantized - expected).abs().max() <= 0.5001
    assert ((quantized.amax(dim=1) == 255) | (quantized.amin(dim=1) <= 1))[120:].all()


@pytest.mark.parametrize("num_rows", [1, 24, 300])
@pytest.mark.parametrize("in_features", [1, 63, 256])
def test_product_of_extreme_values_does_not_saturate(num_rows, in_features):
    shape = (16, in_features)
    weight, _ = int8.quantize_weight(torch.cat([torch.ones(shape), torch.randn(shape).sign(), torch.randn(shape)]))
    inputs = torch.full((num_rows, in_features), 255, dtype=torch.uint8)
    inputs[1::2].random_()
    actual = torch_internals.multiply_int8(inputs, 128, torch_internals.prepack_int8_weight(weight), torch.ones(48))
    assert torch.equal(actual.long(), (inputs.long() - 128) @ weight.long().T)


@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize("has_bias", [False, True])
def test_layer_approximates_fp32(gelu, has_bias):
    weight = torch.randn(48, 64) / 8
    weight[0] = 0
    linear = Linear(weight, torch.randn(48) if has_bias else None, gelu)
    inputs = torch.randn(2, 9, 64)
    expected = linear(inputs)
    assert 0 < (prepack_linear(linear, torch.int8)(inputs) - expected).norm() / expected.norm() < 0.02


def test_gelu_range_reduces_the_error_of_gelu_outputs():
    inputs = functional.gelu(torch.randn(50, 256))
    symmetric_error, gelu_error = (
        (int8.Int8Linear(torch.eye(256), None, False, input_range)(inputs) - inputs).norm()
        for input_range in ("symmetric", "gelu")
    )
    assert gelu_error < 0.7 * symmetric_error


def test_row_does_not_depend_on_its_batch():
    layer = prepack_linear(Linear(torch.randn(48, 64), torch.randn(48), gelu=True), torch.int8)
    inputs = torch.randn(40, 64)
    inputs[20:] *= 1000
    assert torch.equal(layer(inputs)[:3], layer(inputs[:3]))


def test_only_layers_with_an_int8_range_are_quantized():
    layers = torch.nn.Sequential(Linear(torch.eye(8), None), Linear(torch.eye(8), None, int8_range="symmetric"))
    assert [isinstance(layer, int8.Int8Linear) for layer in prepack_linear_layers(layers, "int8")] == [False, True]
