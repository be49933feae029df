import numpy as np
import pytest
from scipy import stats

from istp_cli.metrics.agreement import agreement
from istp_cli.metrics.bitrate import bitrate
from istp_cli.metrics.bootstrap import Scores, assign_bootstrap_clusters, bootstrap_sums, run_paired_test
from istp_cli.metrics.consistency import consistency


def bootstrap_mean(values, utt2spk=None):
    keys = [f"u{index}" for index in range(len(values))]
    scores = Scores()
    clusters = assign_bootstrap_clusters(keys, utt2spk and dict(zip(keys, utt2spk, strict=True)))
    sums, counts = bootstrap_sums(np.column_stack([values, np.ones(len(values))]), clusters)
    scores.add_estimate("mean", sums / counts)
    return scores


def get_interval_width(scores, name="mean"):
    return np.ptp(scores.to_dict()["intervals"][name])


@pytest.mark.parametrize("sample_count", [200, 5000])
def test_interval_matches_scipy_bootstrap(sample_count):
    values = np.random.default_rng(0).exponential(size=sample_count)
    expected = stats.bootstrap([values], np.mean, n_resamples=2000, method="percentile", random_state=1)
    actual = bootstrap_mean(values).to_dict()
    assert actual["mean"] == pytest.approx(values.mean())
    assert actual["intervals"]["mean"] == pytest.approx(expected.confidence_interval, abs=0.3 * expected.standard_error)


def test_resamples_speakers_only_above_the_minimum_speaker_count():
    values = np.repeat(np.random.default_rng(0).normal(size=20), 25)
    speakers = np.repeat(range(20), 25).tolist()
    assert get_interval_width(bootstrap_mean(values, speakers)) == pytest.approx(
        5 * get_interval_width(bootstrap_mean(values)), rel=0.2
    )
    assert get_interval_width(bootstrap_mean(values[:100], speakers[:100])) == get_interval_width(
        bootstrap_mean(values[:100])
    )


def test_one_utterance_has_no_interval():
    assert bootstrap_mean([3.0]).to_dict() == {"mean": 3, "intervals": {}}


def test_paired_test_matches_the_paired_t_test():
    rng = np.random.default_rng(3)
    first = rng.normal(0, 10, 300)
    for shift in (0, 0.05, 0.12, 0.5):
        second = first + rng.normal(shift, 1, 300)
        actual = run_paired_test(bootstrap_mean(second), bootstrap_mean(first), "mean")
        expected = stats.ttest_rel(second, first)
        assert actual["p"] == pytest.approx(expected.pvalue, abs=0.06)
        assert actual["interval"] == pytest.approx(expected.confidence_interval(), abs=0.02)
    assert actual["p"] < 0.01 < actual["difference"] < get_interval_width(bootstrap_mean(first))
    assert run_paired_test(bootstrap_mean(first), bootstrap_mean(first), "mean") == {
        "difference": 0,
        "interval": [0, 0],
        "p": 1,
    }


def test_every_estimate_lies_within_its_interval():
    rng = np.random.default_rng(0)
    units = {f"u{index}": rng.zipf(1.3, 40) % 5000 for index in range(60)}
    noisy = {key: np.where(rng.random(40) < 0.2, 0, sequence) for key, sequence in units.items()}
    texts = {key: f"text {index % 20}" for index, key in enumerate(units)}
    for scores in (agreement(units, noisy), consistency(units, texts), bitrate(units, dict.fromkeys(units, 2))):
        intervals = scores.to_dict()["intervals"]
        assert len(intervals) >= 2
        assert all(low < scores[name] < high for name, (low, high) in intervals.items())
