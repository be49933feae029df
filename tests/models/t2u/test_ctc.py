import numpy as np
import pytest
import torch

from istp_cli.config import CtcT2UConfig, DecodeConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.t2u.ctc import NUM_BOUNDARY_PHONES, CtcT2U
from istp_cli.text.phone_ids import UNKNOWN_PHONE_ID, PhoneSet

ACTIVE_UNITS = [10, 20, 30]
# Slot posteriors over the blank and ACTIVE_UNITS.
PEAK_BLANK = [0.97, 0.01, 0.01, 0.01]
PEAK_10 = [0.1, 0.8, 0.05, 0.05]
PEAK_30 = [0.1, 0.05, 0.05, 0.8]
HIGH_ENTROPY = [0.5, 0.1, 0.25, 0.15]


def build_model():
    torch.manual_seed(0)
    return CtcT2U(CtcT2UConfig(width=16, layers=2, slots=2), PhoneSet(["a1", "a2", "b"]), ACTIVE_UNITS, 64).eval()


def mock_posteriors(model, phones, slot_posteriors):
    """Give the first slots of a two-phone sentence `slot_posteriors`, and all other slots PEAK_BLANK."""
    posteriors = torch.tensor(PEAK_BLANK).repeat(2 * (phones.values.shape[1] + 2 * NUM_BOUNDARY_PHONES), 1)
    first_slot = 2 * NUM_BOUNDARY_PHONES
    posteriors[first_slot : first_slot + len(slot_posteriors)] = torch.tensor(slot_posteriors)
    logits = PaddedBatch(posteriors.log()[None], torch.tensor([2 * (2 + 2 * NUM_BOUNDARY_PHONES)]))
    model._compute_logits = lambda _: logits


def decode_sentence(model, phones):
    ((units, _),) = model.generate(phones, DecodeConfig())
    return units.tolist()


@pytest.mark.parametrize(
    ("slot_posteriors", "expected_units"),
    [
        ([PEAK_10, PEAK_BLANK, PEAK_BLANK, HIGH_ENTROPY], [10, 20]),
        ([PEAK_10, PEAK_30, PEAK_BLANK, PEAK_BLANK], [10, 30]),
        ([PEAK_10, PEAK_BLANK, PEAK_BLANK, PEAK_10], [10]),
        ([PEAK_BLANK, PEAK_BLANK, [0.9, 0.02, 0.02, 0.06], PEAK_BLANK], [30]),
    ],
    ids=["high-entropy phone emits a unit", "blank phone emits none", "repeats are merged", "output is never empty"],
)
def test_decodes_slot_posteriors(slot_posteriors, expected_units):
    model = build_model()
    phones = PaddedBatch.from_arrays([np.array([1, 3])])
    mock_posteriors(model, phones, slot_posteriors)
    assert decode_sentence(model, phones) == expected_units


@torch.no_grad()
def test_decoding_is_batch_invariant():
    model = build_model()
    sentences = [np.random.default_rng(length).integers(1, 4, length) for length in (1, 8, 21)]
    batched_outputs = model.generate(PaddedBatch.from_arrays(sentences), DecodeConfig())
    for sentence, (units, _) in zip(sentences, batched_outputs, strict=True):
        assert decode_sentence(model, PaddedBatch.from_arrays([sentence])) == units.tolist()


def test_unseen_tone_maps_to_a_phone_with_the_same_base():
    assert PhoneSet(["a1", "b"]).encode(["b", "a4", "c"]).tolist() == [2, 1, UNKNOWN_PHONE_ID]


@pytest.mark.parametrize(("purity", "expected_units"), [(0, [10]), (3, [20, 30])])
@torch.no_grad()
def test_purity_prefers_phone_specific_units(purity, expected_units):
    model = CtcT2U(CtcT2UConfig(width=16, slots=1, purity=purity), PhoneSet(["a", "b"]), ACTIVE_UNITS, 64).eval()
    # Unit 10 is the most probable for both phones, and each phone also has a unit that the other lacks.
    logits_by_phone = torch.tensor([PEAK_BLANK, [0.1, 0.5, 0.39, 0.01], [0.1, 0.5, 0.01, 0.39], PEAK_BLANK]).log()

    def look_up_logits(phones):
        bounded_phones = phones.add_boundary_tokens(3, NUM_BOUNDARY_PHONES)
        return bounded_phones.with_values(logits_by_phone[bounded_phones.values])

    model._compute_logits = look_up_logits
    phones = PaddedBatch.from_arrays([np.array([1, 2])])
    model.finish(iter([(phones, phones)] * 20))
    assert decode_sentence(model, phones) == expected_units


@torch.no_grad()
def test_purity_keeps_a_confident_unit_in_a_neighboring_phones_slot():
    model = CtcT2U(CtcT2UConfig(width=16, slots=2, purity=6), PhoneSet(["a", "b"]), ACTIVE_UNITS, 64).eval()
    phones = PaddedBatch.from_arrays([np.array([1, 2])])
    model.log_purity[model.phone_components[1:3, 0]] = torch.tensor([[0.9, 0.1, 0.1], [0.1, 0.1, 0.9]]).log()
    mock_posteriors(model, phones, [PEAK_10, [0.05, 0.03, 0.02, 0.9]])
    assert decode_sentence(model, phones) == [10, 30]


def test_target_longer_than_its_slots_has_a_finite_batch_invariant_loss():
    model = build_model()
    sentences = [np.array([1, 3]), np.array([2])]
    targets = [np.tile([10, 20, 20, 30], 20), np.array([20])]
    losses = [
        model(PaddedBatch.from_arrays([phones]), PaddedBatch.from_arrays([units]))
        for phones, units in zip(sentences, targets, strict=True)
    ]
    assert all(loss.isfinite() for loss in losses)
    torch.testing.assert_close(model(PaddedBatch.from_arrays(sentences), PaddedBatch.from_arrays(targets)), sum(losses))


@pytest.mark.parametrize(("tonal_purity", "expected_count"), [(False, 1), (True, 2)])
def test_tonal_purity_separates_tones_but_never_english_stress(tonal_purity, expected_count):
    config = CtcT2UConfig(width=16, layers=1, purity=1, tonal_purity=tonal_purity)
    classes = CtcT2U(config, PhoneSet(["AH0", "AH1", "a1", "a2"]), [10], 64).purity_classes.tolist()
    assert (len(set(classes[1:3])), len(set(classes[3:5]))) == (1, expected_count)
