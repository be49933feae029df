"""Deterministic selection of utterances: held-out sets, and duration-limited samples."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice

from corpus import shuffle_by_hash
from istp_cli.kaldi.audio import read_durations
from istp_cli.kaldi.data_dir import DataDir, Utterance
from script import CorpusError, logger

# Speakers are added to a held-out set until it has this fraction, or this number, of each language's utterances.
HELD_OUT_FRACTION = 0.05
MAX_TARGET_UTTERANCES = 1000
# A speaker stays in training if the speaker, or all held-out sets together, would exceed this fraction of a language.
MAX_SPEAKER_FRACTION = 1 / 3
MAX_HELD_OUT_FRACTION = 0.6

DURATION_BATCH_SIZE = 500


def split_held_out(utt2spk: dict[str, str], utt2lang: dict[str, str], roles: list[str]) -> dict[str, set[str]]:
    """Return the keys of a held-out set for each role. Sets are speaker-disjoint where a language has enough speakers.

    Args:
        utt2spk: The speaker of each utterance.
        utt2lang: The language of each utterance.
        roles: The names of the held-out sets, in the order in which they are filled.
    """
    total_counts = Counter(utt2lang.values())
    keys_by_speaker = defaultdict(list)
    for key, speaker in utt2spk.items():
        keys_by_speaker[speaker].append(key)
    unused_speakers = dict.fromkeys(shuffle_by_hash(keys_by_speaker))
    held_out: dict[str, set[str]] = {role: set() for role in roles}
    role_counts: dict[str, Counter[str]] = {role: Counter() for role in roles}
    target_counts = {
        language: min(math.ceil(HELD_OUT_FRACTION * total), MAX_TARGET_UTTERANCES)
        for language, total in total_counts.items()
    }

    def can_hold_out(language: str, utterance_count: int) -> bool:
        held_out_count = sum(role_counts[role][language] for role in roles)
        return (
            utterance_count <= MAX_SPEAKER_FRACTION * total_counts[language]
            and held_out_count + utterance_count <= MAX_HELD_OUT_FRACTION * total_counts[language]
        )

    for role in roles:
        for speaker in list(unused_speakers):
            speaker_counts = Counter(utt2lang[key] for key in keys_by_speaker[speaker])
            is_needed = any(role_counts[role][language] < target_counts[language] for language in speaker_counts)
            if is_needed and all(
                can_hold_out(language, utterance_count) for language, utterance_count in speaker_counts.items()
            ):
                held_out[role].update(keys_by_speaker[speaker])
                role_counts[role] += speaker_counts
                del unused_speakers[speaker]

    for language in sorted(total_counts):
        unfilled_roles = [role for role in roles if not role_counts[role][language]]
        keys = (key for speaker in unused_speakers for key in keys_by_speaker[speaker] if utt2lang[key] == language)
        candidate_keys = shuffle_by_hash(keys) if unfilled_roles else []
        for role in unfilled_roles:
            if len(candidate_keys) > target_counts[language]:
                logger.warning(
                    f"Language {language} has too few speakers to hold one out, so its {role} utterances "
                    "come from training speakers, and their scores will be optimistic"
                )
                held_out[role].update(candidate_keys[: target_counts[language]])
                del candidate_keys[: target_counts[language]]

    if not all(held_out.values()):
        raise CorpusError(
            f"{len(utt2spk)} utterances are too few to split. Give more, or give --valid_set and --test_sets."
        )
    return held_out


def select_hours(utterances: Iterable[Utterance], hours: float) -> dict[str, float]:
    """Return the seconds of each of the first `utterances`, up to the one at which their sum reaches `hours`."""
    selected_durations_s: dict[str, float] = {}
    total_s = 0.0
    utterance_iterator = iter(utterances)
    # Only as much audio is opened as the selection needs.
    while batch := list(islice(utterance_iterator, DURATION_BATCH_SIZE)):
        durations_s = read_durations(batch)
        for utterance in batch:
            selected_durations_s[utterance.key] = durations_s[utterance.key]
            total_s += durations_s[utterance.key]
            if total_s >= 3600 * hours:
                return selected_durations_s
    return selected_durations_s


def sample_hours(data: DataDir, hours: float) -> DataDir:
    """Return a deterministic sample of `data` that reaches `hours`. A larger sample contains every smaller one."""
    utterances = {utterance.key: utterance for utterance in data.utterances}
    durations_s = select_hours((utterances[key] for key in shuffle_by_hash(utterances)), hours)
    if (total_s := sum(durations_s.values())) < 3600 * hours:
        logger.warning(f"The training set has only {total_s / 3600:.2f} of the {hours:g} hours requested; using all")
    return data.subset(durations_s)
