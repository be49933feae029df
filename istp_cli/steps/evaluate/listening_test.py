"""Listening tests: writes blinded MOS and AB pages with their key, and computes the statistics of the ratings."""

import csv
import json
import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from istp_cli.errors import TableError
from istp_cli.evaluation.cache import hash_arrays
from istp_cli.files import write_text
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.audio_files import write_audio
from istp_cli.kaldi.utterance import Utterance
from istp_cli.metrics.listening_test import (
    CorrelationResult,
    MannWhitneyResult,
    MosResult,
    PreferenceResult,
    compute_mos,
    compute_rank_correlation,
    run_mann_whitney_tests,
    run_preference_test,
)
from istp_cli.pipeline.output_check import check_outputs, list_audio_files
from istp_cli.pipeline.output_kinds import LISTENING_KEY_FILE, LISTENING_PAGES_DIR, list_listening_test_outputs
from istp_cli.report.listening_test import AB_OPTIONS, MOS_OPTIONS, RATING_CSV_COLUMNS, render_ab_page, render_mos_page
from istp_cli.utils.hashing import hash_values
from istp_cli.utils.keys import shuffle_keys

logger = logging.getLogger(__name__)

# All clips have one sample rate and one RMS level, so that neither identifies a system.
CLIP_SAMPLE_RATE = 24000
CLIP_RMS = 0.05
MAX_CLIP_PEAK = 0.99
MAX_CLIPS = 2000


class AbTestResults(PreferenceResult):
    """The AB preference test of two systems."""

    first: str
    second: str


class ListeningTestResults(TypedDict):
    """The output of `istp listening stats`. `mos` is by system, and `spearman` by automatic metric."""

    listeners: int
    mos: dict[str, MosResult]
    mos_tests: list[MannWhitneyResult]
    ab: list[AbTestResults]
    spearman: dict[str, CorrelationResult]


class _MosItem(TypedDict):
    """An entry of the key file: the system, utterance key and automatic scores of one clip."""

    system: str
    key: str
    scores: Mapping[str, float | None]


class _AbItem(TypedDict):
    """An entry of the key file: the systems and clip ids of one AB pair, in the order of presentation."""

    systems: Sequence[str]
    key: str
    clips: list[str]


class _RatingRow(NamedTuple):
    """One row of a ratings file. `location` is PATH:LINE."""

    location: str
    listener: str
    item_id: str
    rating: str


def write_listening_test(
    speech: Mapping[str, Mapping[str, Utterance]],
    scores: Mapping[str, Mapping[str, Mapping[str, float | None]]],
    output_dir: Path,
    utterance_count: int,
) -> None:
    """Write the pages for the listeners, and beside them the key that maps their item ids to systems.

    Args:
        speech: The audio by system name, then by utterance key.
        scores: Automatic scores by system name, utterance key and metric key, to correlate with the ratings.
        output_dir: The directory to write. Listeners get only its subdirectory of pages.
        utterance_count: The number of utterance keys to sample.
    """
    keys = shuffle_keys(set.intersection(*map(set, speech.values())), 0)[:utterance_count]
    if not 0 < len(keys) * len(speech) <= MAX_CLIPS:
        raise TableError(
            f"the systems have {len(keys)} keys in common, which gives {len(keys) * len(speech)} clips; the valid "
            f"range is 1 to {MAX_CLIPS}. Give speech for the same keys, or sample fewer."
        )
    input_utterances = (utterance for utterances in speech.values() for utterance in utterances.values())
    check_outputs(list_listening_test_outputs(output_dir), list_audio_files(input_utterances))

    clips = {}
    mos_items: dict[str, _MosItem] = {}
    for system, utterances in speech.items():
        audio = read_audio((utterances[key] for key in keys), CLIP_SAMPLE_RATE)
        for key, (_, samples) in zip(keys, audio, strict=True):
            # The id hashes the samples, so that a rating is never attributed to regenerated audio.
            clip_id = f"c{hash_values(system, key, hash_arrays([samples]))}"
            clips[clip_id] = _normalize_level(samples)
            mos_items[clip_id] = {"system": system, "key": key, "scores": scores.get(system, {}).get(key, {})}
    ab_items = _build_ab_items(list(speech), keys, mos_items)

    key_path = output_dir / LISTENING_KEY_FILE
    # Listeners may still be rating pages from an earlier run, so their items stay in the key.
    previous_items = json.loads(key_path.read_bytes()) if key_path.exists() else {}
    write_text(key_path, json.dumps(previous_items | mos_items | ab_items, ensure_ascii=False, indent=1))
    pages_dir = output_dir / LISTENING_PAGES_DIR
    shutil.rmtree(pages_dir / "clips", ignore_errors=True)
    for clip_id in sorted(clips):
        write_audio(pages_dir / "clips" / f"{clip_id}.wav", clips[clip_id], CLIP_SAMPLE_RATE)
    write_text(pages_dir / "mos.html", render_mos_page({clip_id: [clip_id] for clip_id in sorted(mos_items)}))
    (pages_dir / "ab.html").unlink(missing_ok=True)
    if ab_items:
        clip_ids = {item_id: ab_items[item_id]["clips"] for item_id in sorted(ab_items)}
        write_text(pages_dir / "ab.html", render_ab_page(clip_ids))
    logger.info(f"wrote {pages_dir}: give that directory to the listeners, and keep {key_path} private")


def summarize_ratings(test_dir: Path, rating_paths: Sequence[Path]) -> ListeningTestResults:
    """Return the MOS of each system, the significance tests, and the correlation with each automatic score.

    Args:
        test_dir: The directory that `write_listening_test` wrote.
        rating_paths: The CSV files that its pages saved.
    """
    key_path = test_dir / LISTENING_KEY_FILE
    if not key_path.is_file():
        raise TableError(
            f"{test_dir} has no {LISTENING_KEY_FILE}. Give the directory that holds the key and the pages."
        )
    items = json.loads(key_path.read_bytes())
    ratings = _load_ratings(rating_paths, items, key_path)
    ratings_by_system = defaultdict(list)
    ratings_by_item = defaultdict(list)
    votes_by_pair = defaultdict(list)
    for (_, item_id), rating in ratings.items():
        if systems := items[item_id].get("systems"):
            votes_by_pair[tuple(sorted(systems))].append(rating if systems == sorted(systems) else -rating)
        else:
            ratings_by_system[items[item_id]["system"]].append(rating)
            ratings_by_item[item_id].append(rating)
    mos_ratings = dict(sorted(ratings_by_system.items()))
    item_means = [float(np.mean(item_ratings)) for item_ratings in ratings_by_item.values()]
    item_scores = [items[item_id]["scores"] for item_id in ratings_by_item]
    return {
        "listeners": len({listener for listener, _ in ratings}),
        "mos": compute_mos(mos_ratings),
        "mos_tests": run_mann_whitney_tests(mos_ratings),
        "ab": [
            {"first": first, "second": second, **run_preference_test(votes)}
            for (first, second), votes in sorted(votes_by_pair.items())
        ],
        "spearman": {
            metric_key: compute_rank_correlation(item_means, [scores.get(metric_key) for scores in item_scores])
            for metric_key in sorted({metric_key for scores in item_scores for metric_key in scores})
        },
    }


def _normalize_level(samples: np.ndarray) -> np.ndarray:
    if not len(samples):
        return samples
    return min(CLIP_RMS / max(samples.std(), 1e-6), MAX_CLIP_PEAK / max(np.abs(samples).max(), 1e-6)) * samples


def _build_ab_items(
    systems: Sequence[str], keys: Sequence[str], mos_items: Mapping[str, _MosItem]
) -> dict[str, _AbItem]:
    """Pair every two `systems` on every key. Each system is presented first for half of the keys."""
    clip_ids = {(item["system"], item["key"]): clip_id for clip_id, item in mos_items.items()}
    ab_items: dict[str, _AbItem] = {}
    for pair in combinations(systems, 2):
        for index, key in enumerate(shuffle_keys(keys, int(hash_values(pair), 16))):
            ordered_pair = pair[::-1] if index % 2 else pair
            pair_clips = [clip_ids[system, key] for system in ordered_pair]
            ab_items[f"p{hash_values(pair_clips)}"] = {"systems": ordered_pair, "key": key, "clips": pair_clips}
    return ab_items


def _load_ratings(paths: Sequence[Path], items: Mapping[str, Any], key_path: Path) -> dict[tuple[str, str], float]:
    """Return the ratings in `paths` by listener and item id, validated against the `items` of `key_path`."""
    ratings: dict[tuple[str, str], float] = {}
    for row in (row for path in paths for row in _read_rating_rows(path)):
        if row.item_id not in items:
            raise TableError(
                f"{row.location}: {key_path} has no item {row.item_id}. Use the key of the pages that were rated."
            )
        options = AB_OPTIONS if "systems" in items[row.item_id] else MOS_OPTIONS
        option = row.rating.lower().removesuffix(".0").removesuffix(",0")
        if option not in options:
            raise TableError(f"{row.location}: the rating is {row.rating!r}. Write one of: {', '.join(options)}.")
        if ratings.setdefault((row.listener, row.item_id), options[option].value) != options[option].value:
            raise TableError(
                f"{row.location}: listener {row.listener} has conflicting ratings for item {row.item_id}. "
                "Keep one file, or rename a listener."
            )
    if not ratings:
        raise TableError(f"{', '.join(map(str, paths))}: no ratings. Give the CSV files that the pages saved.")
    return ratings


def _read_rating_rows(path: Path) -> Iterator[_RatingRow]:
    """Read a CSV file as a spreadsheet may save it: any separator and column order, and lines before the header."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise TableError(f"{path} is not UTF-8 text. Save it again as CSV in UTF-8.") from None
    for header_index, separator in product(range(len(lines)), ",;\t"):
        column_names = [name.strip(' "').lower() for name in lines[header_index].split(separator)]
        if set(RATING_CSV_COLUMNS) <= set(column_names):
            break
    else:
        raise TableError(f"{path} has no header {','.join(RATING_CSV_COLUMNS)}. Give a CSV file that a page saved.")
    reader = csv.reader(lines[header_index + 1 :], delimiter=separator, skipinitialspace=True)
    for line_number, cells in enumerate(reader, header_index + 2):
        cells = [" ".join(cell.split()) for cell in cells] + [""] * len(column_names)
        listener, item_id, rating = (cells[column_names.index(column)] for column in RATING_CSV_COLUMNS)
        if rating:
            yield _RatingRow(f"{path}:{line_number}", listener, item_id, rating)
