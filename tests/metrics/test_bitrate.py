import numpy as np
import pytest

from istp_cli.errors import TableError
from istp_cli.metrics.bitrate import bitrate


@pytest.mark.parametrize("convert_units", [list, np.array, lambda units: [f"u{unit}" for unit in units]])
def test_bitrate_is_entropy_times_deduplicated_unit_rate(convert_units):
    scores = bitrate(
        {"a": convert_units([5, 5, 6, 5]), "b": convert_units([5, 7, 7, 5, 8, 6])}, {"a": 1.5, "b": 0.5, "unused": 9}
    )
    assert (scores["entropy"], scores["units_per_second"], scores["bitrate"]) == (1.75, 4, 7)
    assert (scores["live_units"], scores["effective_units"]) == (4, 2**1.75)


@pytest.mark.parametrize(
    ("units", "vocabulary_size", "expected"),
    [([0, 0, 255, 3], None, 256), (["0", "255", "3"], None, 256), (["a", "7", "a"], None, 2), ([0, 9, 3], 4096, 4096)],
)
def test_uniform_bitrate_uses_the_given_or_inferred_vocabulary_size(units, vocabulary_size, expected):
    scores = bitrate({"a": units}, {"a": 0.5}, vocabulary_size=vocabulary_size)
    assert (scores["vocabulary_size"], scores["bitrate_uniform"]) == (expected, 6 * np.log2(expected))


def test_rejects_a_vocabulary_size_below_the_distinct_unit_count():
    with pytest.raises(TableError, match="3 distinct units, more than the vocabulary size of 2"):
        bitrate({"a": [1, 2, 3]}, {"a": 1}, vocabulary_size=2)


def test_constant_units_have_zero_bitrate():
    assert bitrate({"a": [3, 3, 3]}, {"a": 1})["bitrate"] == 0


@pytest.mark.parametrize(("units", "seconds"), [([], 1), ([1, 2], 0)])
def test_bitrate_is_none_for_zero_units_or_zero_duration(units, seconds):
    assert bitrate({"a": units}, {"a": seconds})["bitrate"] is None


@pytest.mark.parametrize("seconds", [{}, {"a": -1}, {"a": float("nan")}, {"a": float("inf")}])
def test_rejects_a_missing_or_invalid_duration(seconds):
    with pytest.raises(TableError, match="utterance a "):
        bitrate({"a": [1]}, seconds)


@pytest.mark.parametrize("convert_units", [list, np.array])
def test_scores_do_not_depend_on_the_batch_size(convert_units, monkeypatch):
    rng = np.random.default_rng(0)
    # Later batches add unit ids, and some utterances are empty.
    units = {f"{index:02d}": convert_units(rng.integers(index + 1, size=index % 9)) for index in range(40)}
    expected = bitrate(units, dict.fromkeys(units, 2))
    monkeypatch.setattr("istp_cli.metrics.bitrate.UTTERANCES_PER_BATCH", 3)
    actual = bitrate(units, dict.fromkeys(units, 2))
    assert actual == pytest.approx(expected)
    np.testing.assert_allclose(actual.resampled["bitrate"], expected.resampled["bitrate"])
