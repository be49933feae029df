"""The decoder of tones in conftest.py, which the synthesis tests use as their oracle."""

import numpy as np
import pytest

from tests.conftest import (
    TONE_LEXICON,
    UNKNOWN_WORD,
    assert_audio_matches_text,
    decode_phones,
    decode_words,
    synthesize_tones,
)

TEXT = "see do may"


def synthesize_phones(phones):
    times_s = np.arange(2400) / 16000
    return np.concatenate([0.3 * np.sin(2 * np.pi * (300 + 650 * phone) * times_s) for phone in phones])


@pytest.mark.parametrize("tempo", [0.6, 1, 1.3])
def test_decodes_corpus_audio_exactly(tempo):
    words = [*TONE_LEXICON, "see", "see"]
    samples = np.pad(synthesize_tones(words, np.random.default_rng(0), tempo), 640)
    assert decode_phones(samples) == [*range(10), 0, 1, 0, 1]
    assert decode_words(samples) == words


@pytest.mark.parametrize(
    "phones",
    [
        pytest.param([0, 2, 4], id="first phones only"),
        pytest.param([1, 3, 5], id="second phones only"),
        pytest.param([1, 0, 3, 2, 5, 4], id="phones swapped"),
        pytest.param([0, 1, 2, 3], id="word deleted"),
        pytest.param([0, 1, 2, 3, 4, 5, 2, 3], id="word inserted"),
        pytest.param([0, 1, 4, 5, 2, 3], id="words swapped"),
    ],
)
def test_rejects_mismatched_phones(phones):
    samples = synthesize_phones(phones)
    assert decode_phones(samples) == phones
    assert decode_words(samples) != TEXT.split()
    with pytest.raises(AssertionError, match="error rate"):
        assert_audio_matches_text(samples, TEXT)


def test_rejects_silence():
    with pytest.raises(AssertionError, match=r"error rate of 1\.00"):
        assert_audio_matches_text(np.zeros(16000), TEXT)


def test_one_deleted_phone_is_within_bound_but_is_word_error():
    samples = synthesize_phones([0, 1, 2, 3, 4])
    assert_audio_matches_text(samples, TEXT)
    assert decode_words(samples) == ["see", "do", UNKNOWN_WORD]
