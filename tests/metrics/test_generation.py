import numpy as np
import pytest

from istp_cli.metrics.generation import (
    UtteranceScores,
    compute_corpus_error_rates,
    compute_speaking_rate_scores,
    compute_speech_scores,
    compute_transcript_error_rate,
    count_transcript_errors,
)


def test_speech_scores_average_over_non_nan_values():
    rows = np.array([[0, 3, 10, 0.8, 0.5], [300, 2, np.nan, 0.4, 0.6], [30, 4, 12, 0.6, np.nan], [np.nan] * 5])
    scores = compute_speech_scores(UtteranceScores(*rows.T), np.arange(4))
    expected = {"error_rate": 110, "capped_error_rate": 130 / 3, "mos": 3, "rate": 11, "nearer_reference_voice": 50}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert scores.to_dict()["intervals"]["mos"] == [2, 4]


def test_speaking_rate_scores_exclude_pairs_below_the_minimum_ratio():
    output, reference, source = np.array([[11, 10, 13], [10, 10, 11.9], [9, 12.5, 10], [9, np.nan, 10]]).T
    scores = compute_speaking_rate_scores(output, reference, source, np.arange(4))
    assert scores == {"rate_pairs": 2, "gap_to_reference": 2.25, "gap_to_source": 1.5, "nearer_reference_rate": 50}


@pytest.mark.parametrize(
    ("reference", "hypothesis", "language", "expected"),
    [
        ("Well-known, “GO” $5!", "wellknown go 5", "en", (0, 3)),
        ("I’ll go", "I'll go", "en", (1, 2)),
        ("I’ll go", "ill go", "en", (0, 2)),
        ("say [this] now", "say now", "en", (1, 3)),
        ("¿qué", "qué", "en", (1, 1)),
        ("一～二＋＝＜＞＄", "一二", "zh", (0, 2)),
        ("打开WiFi", "打 开 wifi", "zh", (2, 6)),
        ("这是，好。", "這是好", "zh", (0, 3)),
        ("這是", "這是", "zh", (1, 2)),
        ("go now", "", "en", (2, 2)),
        ("…", "go", "en", (1, 0)),
    ],
)
def test_counts_errors_after_seed_tts_normalization(reference, hypothesis, language, expected):
    assert count_transcript_errors(reference, hypothesis, language) == expected


def test_corpus_error_rate_pools_edits_over_utterances():
    transcripts = [("a b c d", "a x c d e", "en"), ("好", "好", "zh")]
    assert compute_transcript_error_rate(*transcripts[0]) == 50
    assert compute_corpus_error_rates(transcripts, np.arange(2))[0] == pytest.approx(40)
