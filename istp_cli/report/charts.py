"""The charts of a tokenizer report, as inline SVG."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from istp_cli.evaluation.result_types import TokenizerResults
from istp_cli.metrics.registry import get_metric
from istp_cli.metrics.system_names import format_round_name
from istp_cli.report.results_view import SetResults, list_primary_sets

# The Okabe-Ito palette, which is colorblind-safe. The first color is reserved for the rounds.
COLORS = ("#0072b2", "#d55e00", "#e69f00", "#009e73", "#cc79a7", "#000000", "#777777", "#56b4e9")
MARKERS = "sD^vP*X<>"
ROUND_CURVE_KEYS = ("wer", "ued", "content_per", "live_units", "bitrate", "duration_r2")
MAX_SETS_PER_METRIC = 2
MAX_LEGEND_LABEL_LENGTH = 29
RC_PARAMS: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "istp",
    "text.parse_math": False,
    "font.size": 9,
    "figure.constrained_layout.hspace": 0.07,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "axes.axisbelow": True,
    "legend.frameon": False,
}


class Chart(NamedTuple):
    """A chart. `svg` is markup, in which matplotlib has escaped all text."""

    title: str
    caption: str
    svg: str


@contextmanager
def use_chart_style() -> Iterator[None]:
    """Apply `RC_PARAMS` to the figures that are created and rendered inside the context."""
    with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():
        # The browser renders the text, so glyphs that matplotlib's font lacks are harmless.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def plot_tokenizer_charts(results: TokenizerResults) -> list[Chart]:
    """Return the charts for which `results` has data."""
    with use_chart_style():
        return [*_plot_round_curves(results), *_plot_against_bitrate(results), *_plot_codebook_usage(results)]


def render_svg(figure: Figure, lines: Mapping[str, Line2D]) -> str:
    """Return `figure` as an SVG element, with a legend of `lines` by label."""
    if lines:
        # The labels are set afterwards, since the legend would drop one that starts with an underscore.
        legend = figure.legend(lines.values(), ["x"] * len(lines), loc="outside lower center", ncols=5)
        for text, label in zip(legend.get_texts(), lines, strict=True):
            is_truncated = len(label) > MAX_LEGEND_LABEL_LENGTH
            text.set_text(f"{label[: MAX_LEGEND_LABEL_LENGTH - 1]}…" if is_truncated else label)
    output = io.StringIO()
    figure.savefig(output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # The style element would apply to the whole page, and the group ids would collide between charts.
    svg = re.sub(r"^.*?(?=<svg)|<style.*?</style>", "", output.getvalue(), flags=re.DOTALL)
    return re.sub(r'<g id="\w+"', "<g", svg)


def _plot_round_curves(results: TokenizerResults) -> Iterator[Chart]:
    rounds = [round_results["round"] for round_results in results["rounds"]]
    if len(rounds) < 2:
        return
    primary_sets = list_primary_sets(results)

    def has_curve(set_results: SetResults, key: str) -> bool:
        return format_round_name(0) in set_results.list_tokenizers_with(key)

    keys = [key for key in ROUND_CURVE_KEYS if any(has_curve(set_results, key) for set_results in primary_sets)]
    figure = Figure(figsize=(10, 5.2), layout="constrained")
    lines = {}
    for subplot_index, key in enumerate(keys, 1):
        axes = figure.add_subplot(2, 3, subplot_index, title=get_metric(key).label_with_unit, xlabel="Round")
        for set_results, color, marker in zip(primary_sets, cycle(COLORS), cycle(MARKERS)):
            if has_curve(set_results, key):
                estimates = [_get_estimate(set_results, format_round_name(index), key) for index in rounds]
                values, lower_bounds, upper_bounds = np.array(estimates).T
                (lines[set_results.title],) = axes.plot(rounds, values, color=color, marker=marker, markersize=4)
                axes.fill_between(rounds, lower_bounds, upper_bounds, color=color, alpha=0.15, linewidth=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_ylim(bottom=min(0, axes.get_ylim()[0]) if key.endswith("r2") else 0)
    yield Chart("By round", "The bands are 95% confidence intervals.", render_svg(figure, lines))


def _plot_against_bitrate(results: TokenizerResults) -> Iterator[Chart]:
    subplots = []
    for key in ("ued", "content_per"):
        scored_sets = [
            set_results for set_results in list_primary_sets(results) if set_results.list_tokenizers_with(key)
        ]
        subplots += [(set_results, key) for set_results in scored_sets[:MAX_SETS_PER_METRIC]]
    if not subplots:
        return
    row_count = -(-len(subplots) // 2)
    figure = Figure(figsize=(10, 0.8 + 3.2 * row_count), layout="constrained")
    styles = _assign_styles(results)
    lines = {}
    for subplot_index, (set_results, key) in enumerate(subplots, 1):
        axes = figure.add_subplot(row_count, 2, subplot_index, title=set_results.title)
        axes.set(xlabel=get_metric("bitrate").label_with_unit, ylabel=get_metric(key).label_with_unit)
        for tokenizer in set_results.list_tokenizers_with(key):
            x, x_low, x_high = _get_estimate(set_results, tokenizer, "bitrate")
            y, y_low, y_high = _get_estimate(set_results, tokenizer, key)
            style = styles[tokenizer]
            axes.plot([x_low, x_high, np.nan, x, x], [y, y, np.nan, y_low, y_high], color=style["color"], linewidth=0.8)
            (lines[tokenizer],) = axes.plot(x, y, linestyle="", markersize=7, clip_on=False, **style)
        _connect_rounds(axes, set_results, key)
        axes.set(xlim=(0, 1.05 * axes.get_xlim()[1]), ylim=(0, 1.05 * axes.get_ylim()[1]))
    caption = (
        "Lower is better on the vertical axis. At a low bitrate, a low UED is meaningful only if the content PER is "
        "low too. The bars are 95% confidence intervals."
    )
    yield Chart("Consistency and content against bitrate", caption, render_svg(figure, lines))


def _connect_rounds(axes: Axes, set_results: SetResults, key: str) -> None:
    names = [format_round_name(round_results["round"]) for round_results in set_results.results["rounds"]]
    points = [(scores.get("bitrate"), scores.get(key)) for scores in map(set_results.get_scores, names)]
    axes.plot(*np.array(points, float).reshape(-1, 2).T, color=COLORS[0], linewidth=0.7, alpha=0.4, zorder=1)


def _plot_codebook_usage(results: TokenizerResults) -> Iterator[Chart]:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="Frequency rank", ylabel="Relative frequency (%)")
    styles = _assign_styles(results)
    lines = {}
    for name, system in results["tokenizers"].items():
        if system.get("usage") and (system["role"] != "round" or name in (format_round_name(0), results["reference"])):
            (lines[name],) = axes.plot(*np.array(system["usage"]).T, markevery=[-1], **styles[name])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.minorticks_off()
    if lines:
        caption = (
            "Deduplicated units of all test sets. A curve ends at the number of active units; a flatter curve means "
            "more uniform usage."
        )
        yield Chart("Codebook usage", caption, render_svg(figure, lines))


def _assign_styles(results: TokenizerResults) -> dict[str, dict[str, Any]]:
    """Give the rounds increasingly dark blues, and every other tokenizer a distinct color and marker."""
    round_count = len(results["rounds"])
    other_styles = zip(cycle(COLORS[1:]), cycle(MARKERS))
    styles: dict[str, dict[str, Any]] = {}
    for index, (name, system) in enumerate(results["tokenizers"].items()):
        if system["role"] == "round":
            styles[name] = {
                "color": matplotlib.colormaps["Blues"](0.4 + 0.6 * (index + 1) / round_count),
                "marker": "o",
            }
        else:
            color, marker = next(other_styles)
            styles[name] = {"color": color, "marker": marker}
    return styles


def _get_estimate(set_results: SetResults, tokenizer: str, key: str) -> tuple[float, float, float]:
    """Return a metric's value, which is NaN if it is missing, and the bounds of its confidence interval."""
    scores = set_results.get_scores(tokenizer)
    value = np.nan if scores.get(key) is None else scores[key]
    lower_bound, upper_bound = scores["intervals"].get(key, (value, value))
    return value, lower_bound, upper_bound
