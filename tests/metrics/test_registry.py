import numpy as np
import pytest

from istp_cli.metrics import registry
from istp_cli.metrics.bootstrap import Scores
from istp_cli.metrics.inputs import MetricInputs
from istp_cli.metrics.registry import METRICS, Direction, MetricSpec, compute_registered_metrics, get_metric


def test_keys_are_unique():
    assert len(METRICS) == len(registry._METRIC_SPECS)


def test_unknown_key_raises():
    with pytest.raises(KeyError, match=r"unknown metric 'nonexistent'.*registry\.py"):
        get_metric("nonexistent", scope="resynthesis")


def test_scoped_entry_overrides_the_unscoped_entry():
    assert get_metric("wer").label == "Agreement WER"
    assert get_metric("wer", scope="resynthesis").label == "WER"
    assert get_metric("wer", scope="resynthesis").json_key == "wer"
    assert get_metric("mos", scope="resynthesis") is get_metric("mos")


def test_formats_values_with_the_entry_decimals():
    metric = MetricSpec("toy", "Toy", "dB", Direction.LOWER, 3, "A toy metric.")
    assert [metric.format_value(value) for value in (1.23456, -0.0001, None)] == ["1.235", "0.000", "not measurable"]
    assert metric.format_interval([1, 2], min_decimals=4) == "1.0000 to 2.0000"


def test_calls_a_shared_compute_function_once(monkeypatch):
    calls = []

    def compute_extremes(inputs):
        calls.append(inputs)
        return Scores(min_unit=inputs.units["a"].min(), max_unit=inputs.units["a"].max())

    for key in ("min_unit", "max_unit"):
        monkeypatch.setitem(METRICS, key, MetricSpec(key, key, "", Direction.NEUTRAL, 0, "", compute_extremes))
    units = {"a": np.array([3, 7])}
    scores = compute_registered_metrics(MetricInputs(units, units, {"a": "hi"}, {"a": ["HH"]}, {"a": "s"}, {"a": 1}))
    assert (scores["min_unit"], scores["max_unit"], len(calls)) == (3, 7, 1)
