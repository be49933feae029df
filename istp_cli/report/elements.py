"""The format-independent elements of a report. Their strings are plain text, which each renderer escapes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from istp_cli.metrics.registry import MetricSpec

SIGNIFICANCE_MARKS = {1: "▲", -1: "▼"}
# A column with a longer cell holds prose, not numbers.
MAX_NUMBER_LENGTH = 16


class Cell(NamedTuple):
    """One table cell."""

    text: str
    note: str = ""
    """Secondary text, such as a confidence interval."""
    significance_sign: int = 0
    """1 if a paired test finds the value better than the reference system's, -1 if worse, and otherwise 0."""


@dataclass(frozen=True)
class Table:
    """A table whose first column holds the row labels."""

    header: list[str]
    rows: list[list[Cell]]
    caption: str = ""
    reference: str = ""
    """The label of the row or column to highlight."""

    @property
    def text_columns(self) -> list[bool]:
        """For each column, whether it is left-aligned."""
        return [
            index == 0 or any(len(row[index].text) > MAX_NUMBER_LENGTH for row in self.rows)
            for index in range(len(self.header))
        ]


@dataclass(frozen=True)
class DefinitionList:
    """Descriptions by term."""

    entries: Mapping[str, str]


@dataclass(frozen=True)
class Callout:
    """An emphasized statement, followed by its explanation."""

    headline: str
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Subheading:
    """A heading inside a section."""

    text: str


# A string is a paragraph.
Block = str | Table | DefinitionList | Callout | Subheading


@dataclass(frozen=True)
class ReportSection:
    """A titled sequence of blocks. A report's first section supplies the document's title."""

    title: str
    blocks: Sequence[Block]
    is_collapsed: bool = False
    """Whether the HTML page initially shows only the title."""


def make_metric_cell(metric: MetricSpec, scores: Mapping[str, Any], significance_sign: int = 0) -> Cell:
    """Return a cell with a metric's value and confidence interval, or an empty cell if it has no value.

    Args:
        metric: The metric to show.
        scores: Values by key, with their confidence intervals under `intervals`.
        significance_sign: See `Cell`.
    """
    value = scores.get(metric.json_key)
    if value is None:
        return Cell("")
    interval = scores.get("intervals", {}).get(metric.json_key, ())
    return Cell(metric.format_value(value), metric.format_interval(interval), significance_sign)


def define_metrics(metrics: Iterable[MetricSpec]) -> dict[str, str]:
    """Return the glossary entries of `metrics`."""
    return {metric.label: metric.definition for metric in metrics}
