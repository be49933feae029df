import re

import pytest

from istp_cli.metrics.formatting import format_scores


def test_formats_metrics_and_descriptive_fields():
    scores = {"wer": 12.345, "ued": None, "live_units": 7, "log_f0_rmse": 0.1234, "missing": 2, "train_hours": 1.5}
    lines = format_scores(scores | {"intervals": {"wer": [10, 15]}})
    assert [re.split(r" {2,}", line) for line in lines] == [
        ["Agreement WER (%)", "12.35", "(95%: 10.00 to 15.00)"],
        ["UED (%)", "not measurable"],
        ["Active units", "7"],
        ["Log-F0 RMSE", "0.123"],
        ["Missing hypotheses", "2"],
        ["Train hours", "1.50"],
    ]


def test_scope_selects_the_label():
    assert format_scores({"wer": 1.0, "intervals": {}}, scope="resynthesis")[0].startswith("WER (%)")


def test_rejects_an_unregistered_metric():
    with pytest.raises(KeyError, match="unknown metric 'toy'"):
        format_scores({"toy": 1.0, "intervals": {"toy": [0, 2]}})
