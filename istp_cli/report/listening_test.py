"""Static MOS and AB listening test pages. They contain no system names and make no network requests."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from istp_cli.report.html import render_template


class RatingOption(NamedTuple):
    """A radio button's label, and its value in the statistics."""

    label: str
    value: int


RATING_CSV_COLUMNS = ("listener", "item", "rating")
# The keys are the values of the CSV column `rating`.
MOS_OPTIONS = {
    str(score): RatingOption(f"{score} {adjective}", score)
    for score, adjective in enumerate(("bad", "poor", "fair", "good", "excellent"), 1)
}
AB_OPTIONS = {"a": RatingOption("A", 1), "same": RatingOption("No difference", 0), "b": RatingOption("B", -1)}


def render_mos_page(clips_by_item: Mapping[str, Sequence[str]]) -> str:
    """Return mos.html. `clips_by_item` gives each item's one clip, as the stem of a WAV file in `clips/`."""
    return _render_page("How meaningful is each clip?", "mos.csv", clips_by_item, MOS_OPTIONS)


def render_ab_page(clips_by_item: Mapping[str, Sequence[str]]) -> str:
    """Return ab.html. `clips_by_item` gives each item's two clips, as the stems of WAV files in `clips/`."""
    return _render_page("Which clip is the more meaningful?", "ab.csv", clips_by_item, AB_OPTIONS)


def _render_page(
    title: str, csv_name: str, clips_by_item: Mapping[str, Sequence[str]], options: Mapping[str, RatingOption]
) -> str:
    return render_template(
        "listening_test.html",
        title=title,
        csv_name=csv_name,
        csv_columns=RATING_CSV_COLUMNS,
        clips_by_item=clips_by_item,
        options=options,
    )
