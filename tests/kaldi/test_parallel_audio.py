import numpy as np
import pytest

from istp_cli.errors import AudioError
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.parallel_audio import read_audio_in_parallel
from istp_cli.kaldi.utterance import Utterance


@pytest.mark.parametrize("num_threads", [1, 3])
def test_equals_sequential_reading_and_reports_errors_in_order(write_audio, num_threads):
    rng = np.random.default_rng(0)
    sources = [str(write_audio(f"{index}.flac", rng.uniform(-0.5, 0.5, 8000), 8000)) for index in range(5)]
    utterances = [Utterance(f"u{index}", "r", rng.choice(sources), index / 100) for index in range(60)]
    invalid_utterances = [Utterance("missing", "r", "missing.wav"), Utterance("late", "r", sources[0], 5.0)]
    mixed_utterances = [*utterances[:7], *invalid_utterances, *utterances[7:]]
    skipped_keys = []
    results = read_audio_in_parallel(
        mixed_utterances, num_threads, lambda utterance, _: skipped_keys.append(utterance.key)
    )
    for (utterance, samples), expected in zip(results, read_audio(utterances), strict=True):
        assert utterance == expected[0] and np.array_equal(samples, expected[1])
    assert skipped_keys == ["missing", "late"]
    with pytest.raises(AudioError, match="utterance missing"):
        list(read_audio_in_parallel(mixed_utterances, num_threads))
