"""Filtering of training utterances, with the reason for each exclusion."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from pathlib import Path
from typing import Any

from istp_cli.config import TrainConfig
from istp_cli.errors import ModelError
from istp_cli.kaldi.tables import write_table
from istp_cli.metrics.pseudo_label_checks import compute_median_units_per_phone, find_pseudo_label_defect
from istp_cli.models.nn.distributed import is_main_process
from istp_cli.pipeline.experiment import Experiment
from istp_cli.steps.prepare.g2p import read_phones
from istp_cli.steps.tokenizer.decode_t2u import make_target_reader
from istp_cli.utils.frames import count_unit_frames
from istp_cli.utils.units import dedup_units

logger = logging.getLogger(__name__)
# Each bucket's upper bound in seconds, and its label.
DURATION_BUCKETS = ((0.5, "under 0.5 s"), (2, "0.5 to 2 s"), (10, "2 to 10 s"), (float("inf"), "over 10 s"))
# A language with fewer utterances counts only toward the overall exclusion limit.
MIN_LANGUAGE_UTTERANCES = 50
T2U_HINT = "Train the T2U longer, or set t2u.bart.monotonic=true."


class ExclusionReason(Enum):
    """Why an utterance is excluded from training.

    Attributes:
        description: The text that is stored in the `left_out` table and the step's record.
        hint: The suggested fix, in which `{section}` stands for the model's training section.
    """

    NO_FRAMES = "shorter than one frame", "Check the segments' times and the audio."
    TOO_LONG = "longer than max_seconds", "Cut long recordings with a segments file, or raise {section}.max_seconds."
    NO_PHONES = "no phones", "Check that the transcripts contain words."
    NO_TARGET = "no T2U output within the length cap", T2U_HINT
    LOOPING = "a target that loops", T2U_HINT
    TRUNCATED = "a target far too short for its transcript", T2U_HINT
    OVERLONG = "a target far too long for its transcript", T2U_HINT
    PHONES_OVERRUN = "more phones than frames", "Check that the transcripts match the audio."
    UNITS_OVERRUN = (
        "a target too long for its frames",
        "Decode shorter targets: lower decode.max_units_per_phone (BART) or decode.blank_penalty (CTC).",
    )
    UNALIGNED = "more units than its mel frames can hold", "Lower u2s.mel.hop, or set u2s.upsampling=cross_attention."
    RARE_UNITS = "only units that are too rare to learn", "Raise t2u.max_units."
    T2U_OVERRUN = "too many units for the T2U", "Raise t2u.bart.max_length."

    def __init__(self, description: str, hint: str) -> None:
        self.description = description
        self.hint = hint


REASON_BY_DEFECT = {
    "looping": ExclusionReason.LOOPING,
    "truncated": ExclusionReason.TRUNCATED,
    "too long": ExclusionReason.OVERLONG,
}


def find_exclusions(
    seconds: Mapping[str, float], config: TrainConfig, filter_fn: Callable[[str], ExclusionReason | None]
) -> dict[str, ExclusionReason]:
    """Return the exclusion reason of each key that cannot be trained on.

    Args:
        seconds: The duration of each utterance, by key.
        config: Supplies `max_seconds`.
        filter_fn: Returns the model-specific reason to exclude a key, or None.
    """
    exclusions = {}
    for key, duration in seconds.items():
        if count_unit_frames(duration) == 0:
            exclusions[key] = ExclusionReason.NO_FRAMES
        elif duration > config.max_seconds:
            exclusions[key] = ExclusionReason.TOO_LONG
        elif reason := filter_fn(key):
            exclusions[key] = reason
    return exclusions


def find_invalid_targets(experiment: Experiment, round_index: int, dataset_name: str) -> dict[str, ExclusionReason]:
    """Return the keys whose pseudo-labels loop or have an implausible length, if `guards.targets` is on.

    Args:
        experiment: The experiment.
        round_index: The round whose CTC tokenizer learns the pseudo-labels.
        dataset_name: The dataset to check.
    """
    config = experiment.config
    if not config.guards.targets or config.loop.targets == "self":
        return {}
    read_target = make_target_reader(experiment, round_index, dataset_name)
    phones = read_phones(experiment, dataset_name)
    exclusions = {}
    languages = experiment.get_languages(dataset_name)

    def select_keys(language: str) -> Iterator[str]:
        return (key for key, key_language in languages.items() if key_language == language)

    for language in sorted(set(languages.values())):
        lengths = ((len(phones[key].split()), len(dedup_units(read_target(key)))) for key in select_keys(language))
        units_per_phone = compute_median_units_per_phone(lengths)
        for key in select_keys(language):
            units = dedup_units(read_target(key))
            defect = find_pseudo_label_defect(units, phones[key].split(), units_per_phone, config.guards.length_ratio)
            if defect:
                exclusions[key] = REASON_BY_DEFECT[defect]
    return exclusions


def report_exclusions(
    exclusions: Mapping[str, ExclusionReason],
    seconds: Mapping[str, float],
    languages: Mapping[str, str],
    max_percent: float,
    section: str,
    table_path: Path,
) -> dict[str, Any]:
    """Write and log the exclusions from a training set, and return their counts for the step's record.

    Args:
        exclusions: The reason for each excluded key.
        seconds: The duration of every utterance of the set, by key.
        languages: The language of every utterance, by key.
        max_percent: The limit on excluded utterances, overall and for each language.
        section: The config section that sets the limit, such as `s2u.train`.
        table_path: The table to which the exclusions are written.

    Raises:
        ModelError: If the limit is exceeded or no utterance remains.
    """
    if is_main_process():
        write_table(table_path, {key: reason.description for key, reason in exclusions.items()})
    group_counts = Counter(
        (reason.description, languages[key], next(label for bound, label in DURATION_BUCKETS if seconds[key] < bound))
        for key, reason in exclusions.items()
    )
    for (description, language, bucket), count in sorted(group_counts.items()):
        logger.info(f"left out: {count} utterances ({language}, {bucket}): {description}")

    # The empty language stands for the whole set.
    utterance_counts = {"": len(seconds)}
    for language, count in Counter(languages.values()).items():
        if count >= MIN_LANGUAGE_UTTERANCES:
            utterance_counts[language] = count
    for language, utterance_count in utterance_counts.items():
        reason_counts = Counter(reason for key, reason in exclusions.items() if language in ("", languages[key]))
        excluded_count = reason_counts.total()
        if excluded_count * 100 > max_percent * utterance_count or (not language and excluded_count == utterance_count):
            main_reason = reason_counts.most_common(1)[0][0]
            raise ModelError(
                f"{excluded_count} of {utterance_count} training utterances{f' in {language}' if language else ''} "
                f"cannot be used, most for this reason: {main_reason.description}. {table_path} lists them, and "
                f"{section}.max_left_out allows {max_percent:g}%.\n{main_reason.hint.format(section=section)}"
            )
    rows = [
        {"reason": description, "language": language, "duration": bucket, "count": count}
        for (description, language, bucket), count in group_counts.items()
    ]
    return {"utterances": len(seconds) - len(exclusions), "left_out": len(exclusions), "left_out_by": rows}
