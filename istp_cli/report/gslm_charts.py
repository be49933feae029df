"""The GSLM study's charts: each metric against the bitrate, and over the grid of settings."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from istp_cli.evaluation.result_types import StudyResults
from istp_cli.report.charts import COLORS, MARKERS, Chart, render_svg, use_chart_style
from istp_cli.report.gslm import BITRATE, CHART_COLUMNS, StudyColumn

SUBPLOTS_PER_ROW = 3


def plot_study_charts(results: StudyResults) -> list[Chart]:
    """Return the charts of `results`, or nothing if it has no metric to plot."""
    columns = [column for column in CHART_COLUMNS if column.get_values(results)]
    if not columns:
        return []
    with use_chart_style():
        return [_plot_against_bitrate(results, columns), _plot_heat_maps(results, [BITRATE, *columns])]


def _create_subplots(subplot_count: int) -> tuple[Figure, list[Axes]]:
    row_count = -(-subplot_count // SUBPLOTS_PER_ROW)
    figure = Figure(figsize=(10, 0.6 + 2.7 * row_count), layout="constrained")
    return figure, [figure.add_subplot(row_count, SUBPLOTS_PER_ROW, index + 1) for index in range(subplot_count)]


def _plot_against_bitrate(results: StudyResults, columns: Sequence[StudyColumn]) -> Chart:
    figure, subplots = _create_subplots(len(columns))
    bitrates = BITRATE.get_values(results)
    settings_by_label: dict[str, list[str]] = {}
    for name, setting in results["settings"].items():
        label = f"N = {setting['width_ms']} ms" if setting["width_ms"] else name
        settings_by_label.setdefault(label, []).append(name)
    lines = {}
    for axes, column in zip(subplots, columns, strict=True):
        axes.set(title=column.metric.label_with_unit, xlabel=BITRATE.metric.label_with_unit)
        values = column.get_values(results)
        for (label, names), color, marker in zip(settings_by_label.items(), cycle(COLORS), cycle(MARKERS)):
            if points := [(bitrates[name], values[name]) for name in names if name in values]:
                (lines[label],) = axes.plot(*np.array(points).T, color=color, marker=marker, markersize=5)
    caption = "Each line connects the vocabulary sizes of one unit width."
    return Chart("Metrics against bitrate", caption, render_svg(figure, lines))


def _plot_heat_maps(results: StudyResults, columns: Sequence[StudyColumn]) -> Chart:
    grid = {
        (setting["width_ms"] or 0, setting["clusters"]): name
        for name, setting in results["settings"].items()
        if setting["in_grid"]
    }
    widths_ms = sorted({width_ms for width_ms, _ in grid})
    cluster_counts = sorted({cluster_count for _, cluster_count in grid})
    columns = [column for column in columns if column.get_values(results).keys() & set(grid.values())]
    figure, subplots = _create_subplots(len(columns))
    for axes, column in zip(subplots, columns, strict=True):
        values = column.get_values(results)
        cells = np.array(
            [[values.get(grid[width_ms, count], np.nan) for count in cluster_counts] for width_ms in widths_ms]
        )
        low, high = np.nanmin(cells), np.nanmax(cells)
        # Only the lighter half of the color map is used, so that the labels stay legible.
        axes.pcolormesh(np.ma.masked_invalid(cells), cmap="Blues", vmin=low, vmax=high + (high - low or 1))
        font_size = min(9, 48 / len(cluster_counts))
        for (row_index, column_index), value in np.ndenumerate(cells):
            if not np.isnan(value):
                text = column.metric.format_value(value)
                axes.text(column_index + 0.5, row_index + 0.5, text, ha="center", va="center", fontsize=font_size)
        rotation = 45 if len(cluster_counts) > 4 else 0
        axes.set_xticks(np.arange(len(cluster_counts)) + 0.5, map(str, cluster_counts), rotation=rotation)
        axes.set_yticks(np.arange(len(widths_ms)) + 0.5, map(str, widths_ms))
        axes.set(title=column.metric.label_with_unit, xlabel="K", ylabel="N (ms)")
        axes.grid(visible=False)
    return Chart("Metrics by setting", "Darker is higher. An empty cell was not measured.", render_svg(figure, {}))
