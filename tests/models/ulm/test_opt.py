import numpy as np
import torch

from istp_cli.config import UlmConfig
from istp_cli.models.ulm.bpe import Bpe
from istp_cli.models.ulm.opt import UnitLM
from istp_cli.utils.units import dedup_units

EDGE_UNITS = Bpe(num_units=9).edge_units
PROMPTS = [np.array([3]), np.array([1, 4, 1, 5, 2, 6]), np.array([0, 8])]


def build_model(context_length=64):
    torch.manual_seed(0)
    model = UnitLM(UlmConfig(width=16, layers=2, inner=32, chunk=context_length), 9).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.5 * torch.randn_like(weight)
    return model


def compute_reference_logits(model, tokens):
    """Return transformers' logits for the next token, with the boundary token and a repeat banned."""
    logits = model.opt(torch.tensor([[9, *tokens]])).logits[0, -1, :9]
    return logits.index_fill(0, torch.tensor(tokens[-1]), -torch.inf)


def test_cached_batch_decoding_matches_uncached_greedy_decoding():
    model = build_model()
    for prompt, output in zip(PROMPTS, model.sample(PROMPTS, 20, 0, [0] * 3, EDGE_UNITS), strict=True):
        tokens = prompt.tolist()
        for _ in range(20):
            tokens.append(int(compute_reference_logits(model, tokens).argmax()))
        assert tokens[-20:] == output.tolist()


def test_samples_follow_the_temperature_scaled_distribution():
    model = build_model()
    samples = model.sample([PROMPTS[2]] * 3000, 1, 2, list(range(3000)), EDGE_UNITS)[:, 0]
    expected = (compute_reference_logits(model, [0, 8]) / 2).softmax(0)
    np.testing.assert_allclose(np.bincount(samples, minlength=9) / 3000, expected, atol=0.025)


def test_sampling_is_batch_invariant():
    model = build_model()
    batched_outputs = model.sample(PROMPTS, 9, 1, [5, 6, 7], EDGE_UNITS)
    assert np.array_equal(batched_outputs[2], model.sample(PROMPTS[2:], 9, 1, [7], EDGE_UNITS)[0])


def test_sampling_continues_beyond_the_context_length():
    (output,) = build_model(context_length=8).sample([np.arange(20) % 9], 50, 1, [0], EDGE_UNITS)
    assert len(dedup_units(output)) == 50
