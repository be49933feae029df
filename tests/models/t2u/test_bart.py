import itertools

import numpy as np
import pytest
import torch

from istp_cli.config import BartConfig, DecodeConfig, TrainConfig
from istp_cli.models.nn import incremental_decoder
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.t2u.bart import BartT2U, _BartDecoderState
from istp_cli.models.t2u.beam_search import EOS, run_beam_search
from istp_cli.text.phone_ids import PhoneSet
from istp_cli.training.sampler import TrainingDataset
from istp_cli.training.trainer import train_model

SENTENCES = [np.random.default_rng(length).integers(1, 7, length) for length in (3, 11, 6)]
PHONE_BATCH = PaddedBatch.from_arrays(SENTENCES)


def build_model(monotonic, max_length=128):
    """Return a BART whose classes 1 to 12 are the units 100 to 111."""
    torch.manual_seed(0)
    config = BartConfig(width=32, layers=2, heads=4, monotonic=monotonic, max_length=max_length, dropout=0)
    return BartT2U(config, PhoneSet(list("abcdef")), range(100, 112), 4096).eval()


@torch.no_grad()
def test_logits_match_transformers_bart_without_monotonic_biases():
    import transformers

    model = build_model(monotonic=False)
    sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 128}
    config = transformers.BartConfig(
        vocab_size=len(model.shared.weight),
        d_model=32,
        max_position_embeddings=128,
        pad_token_id=None,
        **{f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()},
    )
    reference_model = transformers.BartForConditionalGeneration(config).eval()
    missing_keys = reference_model.model.load_state_dict(model.state_dict(), strict=False).missing_keys
    assert all("embed_tokens" in key for key in missing_keys)
    classes = torch.randint(1, 13, (3, 9))
    source = model.add_boundaries(PHONE_BATCH)
    decoder_inputs = torch.nn.functional.pad(classes[:, :-1], (1, 0))
    expected = reference_model(source.values + 13, source.mask.long(), decoder_input_ids=decoder_inputs).logits
    torch.testing.assert_close(model.compute_logits(PHONE_BATCH, classes), expected[..., :13], atol=1e-4, rtol=0)


@pytest.mark.parametrize("monotonic", [False, True])
@torch.no_grad()
def test_logits_are_causal(monotonic):
    model = build_model(monotonic)
    classes = torch.randint(1, 13, (3, 12))
    model.aligner.emissions.normal_(std=3)
    modified_classes = torch.cat([classes[:, :5], classes[:, 5:] % 12 + 1], dim=1)
    logits = model.compute_logits(PHONE_BATCH, classes)
    modified_logits = model.compute_logits(PHONE_BATCH, modified_classes)
    torch.testing.assert_close(logits[:, :6], modified_logits[:, :6])
    assert not torch.allclose(logits[:, 6], modified_logits[:, 6], atol=1e-3)


@torch.no_grad()
def test_cached_batch_decoding_matches_uncached_greedy_decoding():
    model = build_model(monotonic=False, max_length=24)
    for sentence, (units, _) in zip(SENTENCES, model.generate(PHONE_BATCH, DecodeConfig()), strict=True):
        classes = [EOS]
        while len(classes) <= 24 and (len(classes) == 1 or classes[-1] != EOS):
            targets = torch.tensor([[*classes[1:], EOS]])
            logits = model.compute_logits(PaddedBatch.from_arrays([sentence]), targets)[0, -1]
            logits[classes[-1]] = -torch.inf
            classes.append(int(logits.argmax()))
        assert units.tolist() == [99 + class_id for class_id in classes if class_id != EOS]


@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.parametrize(
    ("eos_bias", "expected"), [(50, [(1, True)] * 3), (-1e3, [(65, False), (105, False), (80, False)])]
)
@torch.no_grad()
def test_output_is_never_empty_and_truncation_is_reported(beam, eos_bias, expected):
    model = build_model(monotonic=False)
    model.output_bias[EOS] = eos_bias
    outputs = model.generate(PHONE_BATCH, DecodeConfig(beam=beam))
    assert [(len(units), has_eos) for units, has_eos in outputs] == expected


@pytest.mark.parametrize("eos_bias", [-50, 50])
@torch.no_grad()
def test_monotonic_decoding_neither_loops_nor_stops_early(eos_bias):
    model = build_model(monotonic=True)
    sentence = np.random.default_rng(0).integers(1, 7, 30)
    model.output_bias[EOS] = eos_bias
    ((units, has_eos),) = model.generate(PaddedBatch.from_arrays([sentence]), DecodeConfig(max_units_per_phone=2))
    assert has_eos
    assert 14 <= len(units) <= 2 * 32 + 1


@torch.no_grad()
def test_wide_beam_matches_exhaustive_search():
    model = build_model(monotonic=False)
    phones = PaddedBatch.from_arrays(SENTENCES[:1])
    state = _BartDecoderState(model, model.add_boundaries(phones), max_length=3, max_units_per_phone=3)
    ((best_classes, _),) = run_beam_search(state, torch.tensor([3]), beam_size=160)

    def compute_mean_log_prob(classes):
        targets = torch.tensor([[*classes, EOS]])
        return model.compute_logits(phones, targets).log_softmax(-1).gather(-1, targets[..., None]).mean()

    candidates = [*itertools.permutations(range(1, 13), 1), *itertools.permutations(range(1, 13), 2)]
    assert tuple(best_classes) == max(candidates, key=compute_mean_log_prob)


@torch.no_grad()
def test_attention_biases_are_16_byte_aligned_for_cuda(monkeypatch):
    compute_attention = incremental_decoder.compute_cached_attention
    address_remainders = set()

    def record_bias_address(query, key_value, bias):
        address_remainders.add(bias.data_ptr() % 16)
        return compute_attention(query, key_value, bias)

    monkeypatch.setattr(incremental_decoder, "compute_cached_attention", record_bias_address)
    build_model(monotonic=True).generate(PaddedBatch.from_arrays([np.tile([1, 2, 3], 2)]), DecodeConfig())
    assert address_remainders == {0}


def test_learned_alignment_generalizes_to_longer_sentences(tmp_path):
    rng = np.random.default_rng(0)

    def sample_sentence(length):
        return np.cumsum(rng.integers(1, 6, length)) % 6 + 1

    def convert_to_units(phones):
        return np.array([unit for phone in phones for unit in [98 + 2 * phone, 99 + 2 * phone][: 1 + phone % 2]])

    def load_examples(keys):
        return [sentences[int(key)] for key in keys], [convert_to_units(sentences[int(key)]) for key in keys]

    model = build_model(monotonic=True)
    sentences = [sample_sentence(rng.integers(4, 15)) for _ in range(200)]
    dataset = TrainingDataset(list(map(str, range(200))), np.ones(200), ["en"] * 200, load_examples)
    config = TrainConfig(epochs=8, batch_seconds=16, learning_rate=1e-2, precision="fp32")
    train_model(model, dataset, [], config, 0, tmp_path / "checkpoint")
    test_sentences = [sample_sentence(40) for _ in range(4)]
    test_batch = PaddedBatch.from_arrays(test_sentences).to(model.output_bias.device)
    expected = [convert_to_units(sentence).tolist() for sentence in test_sentences]
    with torch.no_grad():
        for beam in (1, 3):
            assert [units.tolist() for units, _ in model.generate(test_batch, DecodeConfig(beam=beam))] == expected


@pytest.mark.parametrize("beam", [1, 3])
@torch.no_grad()
def test_monotonic_decoding_matches_teacher_forcing_and_is_batch_invariant(beam):
    model = build_model(monotonic=True)
    model.aligner.emissions.normal_(std=3)
    classes = torch.tensor([[3, 5, 2]] * 3)
    state = _BartDecoderState(model, model.add_boundaries(PHONE_BATCH), max_length=3, max_units_per_phone=99)
    expected = model.compute_logits(PHONE_BATCH, classes).log_softmax(-1)
    torch.testing.assert_close(state.compute_log_probs(torch.tensor([EOS] * 3), 0)[:, 1:], expected[:, 0, 1:])
    torch.testing.assert_close(state.compute_log_probs(classes[:, 0], 1)[:, 4:], expected[:, 1, 4:])
    config = DecodeConfig(beam=beam)
    batched_outputs = model.generate(PHONE_BATCH, config)
    single_outputs = [model.generate(PaddedBatch.from_arrays([sentence]), config)[0] for sentence in SENTENCES]
    assert [units.tolist() for units, _ in batched_outputs] == [units.tolist() for units, _ in single_outputs]
