import numpy as np
import pytest
import torch

from istp_cli.config import SynthesisConfig
from istp_cli.config.loader import load_config
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.u2s.base import DetokenizerInput, VoiceReference
from istp_cli.models.u2s.cross_attention import CrossAttentionDetokenizer
from istp_cli.models.u2s.duration_based import DurationBasedDetokenizer
from istp_cli.models.u2s.flow_matching import PRIOR_STD, FlowCondition
from istp_cli.models.u2s.unit_encoder import DetokenizerVocabulary
from istp_cli.models.u2s.unit_inputs import build_clause_inputs, build_unit_inputs

OVERRIDES = "mel.bins=16 units.width=16 durations.width=16 durations.layers=2 flow.width=16 flow.layers=2 flow.heads=2"
MODEL_CLASSES = {"durations": DurationBasedDetokenizer, "cross_attention": CrossAttentionDetokenizer}


def build_model(upsampling, weight_noise_std=0.1):
    torch.manual_seed(0)
    config = load_config([], [f"u2s.{override}" for override in [*OVERRIDES.split(), f"upsampling={upsampling}"]]).u2s
    model = MODEL_CLASSES[upsampling](config, DetokenizerVocabulary(27, range(20), (3, 3, 3)))
    model.eval().requires_grad_(False)
    for weight in model.parameters():
        weight += weight_noise_std * torch.randn_like(weight)
    if upsampling == "cross_attention":
        model.frames_per_unit.copy_(torch.tensor([3.0, 6.0]))
    else:
        model.duration_predictor.output.bias[0] += 1.5
    return model


def sample_frames(rng, length):
    return np.column_stack([rng.normal(size=(length, 16)), rng.normal(5, 0.1, length)]).astype("f")


def build_input(seed, unit_count=12, reference_frames=30, speed=None, from_text=False):
    """Return a random input whose reference has 8 units."""
    rng = np.random.default_rng(seed)
    frames = sample_frames(rng, 20 + 6 * seed)
    reference = VoiceReference(frames, build_unit_inputs(rng.integers(0, 27, 8), False), reference_frames)
    return DetokenizerInput(build_unit_inputs(rng.integers(0, 27, unit_count), from_text), reference, speed, (seed,))


@pytest.mark.parametrize("upsampling", MODEL_CLASSES)
def test_generation_is_batch_invariant(upsampling):
    model = build_model(upsampling)
    config = SynthesisConfig(steps=3)
    inputs = [build_input(seed, unit_count) for seed, unit_count in enumerate([1, 30, 9])]
    for model_input, batched_mel in zip(inputs, model.generate_mels(inputs, config), strict=True):
        torch.testing.assert_close(model.generate_mels([model_input], config)[0], batched_mel, atol=2e-3, rtol=0)


@pytest.mark.parametrize("upsampling", MODEL_CLASSES)
def test_duration_follows_the_reference_rate_unless_speed_is_set(upsampling):
    model = build_model(upsampling)

    def count_frames(**options):
        return len(model.generate_mels([build_input(0, unit_count=200, **options)], SynthesisConfig(steps=1))[0])

    assert count_frames(reference_frames=45) / count_frames(reference_frames=30) == pytest.approx(1.5, abs=0.05)
    assert count_frames(reference_frames=45, speed=1) == count_frames(reference_frames=30, speed=1)
    assert count_frames(speed=1) / count_frames(speed=2) == pytest.approx(2, abs=0.2)


def test_cross_attention_uses_the_length_formula_with_a_separate_rate_for_t2u_units():
    model = build_model("cross_attention")
    unit_inputs = [build_unit_inputs(np.arange(10), from_text=False), build_unit_inputs(np.arange(5), from_text=True)]
    frames = [sample_frames(np.random.default_rng(0), 40)] * 2
    model.prepare(iter([(PaddedBatch.from_arrays(unit_inputs), PaddedBatch.from_arrays(frames))]))
    inputs = [build_input(0, 12, 30), build_input(0, 12, 30, from_text=True)]
    mels = model.generate_mels(inputs, SynthesisConfig(steps=1))
    assert [len(mel) - model.edge_silence_frames for mel in mels] == [30 / 8 * 12, 30 / 8 * 12 * 2]


def test_flow_with_zero_residual_maps_noise_to_a_gaussian_around_the_prior_mean():
    flow = build_model("durations", weight_noise_std=0).flow
    prior_mean = torch.randn(1, 8, 16)
    noise = torch.randn(1, 8, 16)
    empty_reference = PaddedBatch(torch.zeros(1, 8, 16), torch.tensor([8]))
    condition = FlowCondition(empty_reference, ~empty_reference.mask, prior_mean, torch.zeros(1, 4, 16))
    mel = flow.sample(noise, condition, SynthesisConfig(steps=200, guidance=0, temperature=1))
    torch.testing.assert_close(mel, prior_mean + PRIOR_STD * noise, atol=0.02, rtol=0)


@pytest.mark.parametrize("upsampling", MODEL_CLASSES)
@pytest.mark.parametrize("is_conditional", [False, True])
def test_only_the_conditional_velocity_depends_on_units_and_reference(upsampling, is_conditional):
    model = build_model(upsampling)
    cond_mask = torch.arange(16)[None] < 4
    use_condition = torch.tensor([is_conditional])

    def predict_with_random_condition():
        reference = PaddedBatch(torch.randn(1, 16, 16), torch.tensor([16]))
        hidden = torch.randn(1, 8, 16)
        if upsampling == "durations":
            condition = FlowCondition(reference, cond_mask, prior_mean=torch.randn(1, 16, 16), hidden=hidden)
        else:
            condition = FlowCondition(reference, cond_mask, units=PaddedBatch(hidden, torch.tensor([8])))
        noisy_mel = torch.where(cond_mask[..., None], reference.values, 0.3)
        velocity = model.flow._predict_velocity(noisy_mel, torch.tensor([0.5]), condition, use_condition, use_condition)
        return velocity[:, 4:]

    assert torch.equal(predict_with_random_condition(), predict_with_random_condition()) != is_conditional


def test_training_masks_one_span_of_70_to_100_percent():
    frames = PaddedBatch.from_arrays([np.zeros((length, 1), "f") for length in [200, 100] * 200])
    is_masked = (frames.mask & ~build_model("durations")._sample_cond_mask(frames, torch.rand(2, 400))).int()
    masked_fractions = is_masked.sum(dim=1) / frames.lengths
    assert 0.7 <= masked_fractions.min() < 0.72
    assert 0.98 < masked_fractions.max() <= 1
    assert (torch.nn.functional.pad(is_masked, (1, 1)).diff().abs().sum(dim=1) == 2).all()


def test_upsampling_repeats_each_unit_and_pause_for_its_duration():
    decoder = build_model("durations").coarse_decoder
    segment_lengths = torch.tensor([[0, 3, 2, 0, 0, 0, 4, 1], [0, 0, 1, 1, 5, 0, 0, 0]])
    encoded_units = PaddedBatch(torch.randn(2, 4, 16), torch.tensor([4, 3]))
    slope_parameters = [parameter.view(2, 2, 16, -1)[:, 1] for parameter in decoder.segment_projection.parameters()]
    for parameter in (*decoder.position_projection.parameters(), *slope_parameters):
        parameter.zero_()
    batch_centers = decoder.segment_projection(encoded_units.values).view(2, 8, 2, 16)[:, :, 0]
    batch_frames = decoder._upsample_units(encoded_units, segment_lengths, 16)
    for frames, lengths, centers in zip(batch_frames, segment_lengths, batch_centers, strict=True):
        assert torch.equal(frames[: lengths.sum()], centers.repeat_interleave(lengths, dim=0))
        assert not frames[lengths.sum() :].any()


def test_durations_have_pauses_between_clauses_and_sum_to_the_target():
    model = build_model("durations")
    unit_inputs = PaddedBatch.from_arrays([build_clause_inputs([[1, 2, 3], [4], [5, 6]])])
    model.duration_predictor.output.bias[2] = -20
    encoded_units = model.encoder(unit_inputs)
    (durations,) = model.duration_predictor.predict_durations(encoded_units, unit_inputs, torch.tensor([300.0]), 10)
    assert durations[:, 1].nonzero().ravel().tolist() == [3, 4]
    assert durations.sum() == 300
