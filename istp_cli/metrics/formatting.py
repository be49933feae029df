"""Scores as aligned lines of text, for the `istp eval` commands."""

from collections.abc import Mapping
from typing import Any

from istp_cli.metrics.registry import METRICS, NOT_MEASURABLE, get_metric

LABEL_WIDTH = 28
MIN_DECIMALS = 2
# Fields that describe the scored data are not metrics. Unless listed here, they are labeled with their key.
FIELD_LABELS = {
    "frame_rate": "Frame rate (Hz)",
    "chance": "Chance (%)",
    "not_in_common": "Utterances with no units",
    "missing": "Missing hypotheses",
    "extra": "Extra hypotheses",
}


def format_scores(scores: Mapping[str, Any], scope: str = "") -> list[str]:
    """Return one line per value: its label, the value, and its 95% confidence interval if it has one.

    Args:
        scores: The result of `Scores.to_dict`, with any further fields.
        scope: Passed to `get_metric`.

    Raises:
        KeyError: A value has an interval but no registry entry.
    """
    intervals = scores["intervals"]
    lines = []
    for key, value in scores.items():
        if key in METRICS or key in intervals:
            metric = get_metric(key, scope)
            label = metric.label_with_unit
            text = str(value) if isinstance(value, int) else metric.format_value(value, MIN_DECIMALS)
            if key in intervals:
                text += f"  (95%: {metric.format_interval(intervals[key], MIN_DECIMALS)})"
        elif key == "intervals":
            continue
        else:
            label = FIELD_LABELS.get(key, key.replace("_", " ").capitalize())
            text = _format_field(value)
        lines.append(f"{label:<{LABEL_WIDTH - 1}} {text}")
    return lines


def _format_field(value: object) -> str:
    if value is None:
        return NOT_MEASURABLE
    return f"{value:.{MIN_DECIMALS}f}" if isinstance(value, float) else str(value)
