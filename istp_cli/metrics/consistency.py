"""Consistency of the units of utterances with the same text: unit edit distance (UED) and SelfBLEU-4."""

import random
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from istp_cli.errors import TableError
from istp_cli.metrics.bootstrap import Scores, assign_bootstrap_clusters, bootstrap_sums, check_speakers, divide_or_nan
from istp_cli.metrics.sequences import BLEU_ORDER, MAX_SEQUENCE_LENGTH, PackedSequences, Tokens

MAX_GROUP_SIZE = 100
# All pairs of a group are compared in one call, whose time is quadratic in the group's total length.
MAX_GROUP_LENGTH = 2 * MAX_SEQUENCE_LENGTH
# NLTK's smoothing method 1 substitutes this for a match count of 0.
_SMOOTHING_EPSILON = 0.1
_NOT_ALPHANUMERIC = re.compile(r"[\W_]")
_SPACE_ADJACENT_TO_HAN = re.compile("(?<=[\u3400-\u9fff]) | (?=[\u3400-\u9fff])")


def consistency(
    units: Mapping[str, Tokens], texts: Mapping[str, str], utt2spk: Mapping[str, str] | None = None
) -> Scores:
    """Compute `ued` and `self_bleu4` on the deduplicated units of each group of utterances with the same text.

    Args:
        units: Units by utterance key.
        texts: Transcripts by utterance key.
        utt2spk: If given, UED uses only pairs of different speakers.
    """
    keys = sorted(units.keys() & texts.keys())
    if not keys:
        raise TableError("the units and the text have no utterance in common. Use the same keys in both.")
    if utt2spk is not None:
        check_speakers(keys, utt2spk)
    groups = group_by_text(keys, texts)
    rows = np.zeros((len(groups), 5))
    for row, group in zip(rows, groups, strict=True):
        packed = PackedSequences.from_sequences([units[key] for key in group]).collapse_repeats()
        if len(packed.tokens) > MAX_GROUP_LENGTH:
            raise TableError(
                f"utterance {group[packed.lengths.argmax()]} and {len(group) - 1} more with its text have "
                f"{len(packed.tokens):,} units after deduplication, and the limit for scoring is {MAX_GROUP_LENGTH:,}. "
                "Split the recordings with a segments file, and tokenize them again."
            )
        speaker_ids = np.unique([key if utt2spk is None else utt2spk[key] for key in group], return_inverse=True)[1]
        pair_mask = speaker_ids[:, None] != speaker_ids
        strings = packed.to_strings()
        distances = cdist(strings, strings, scorer=Levenshtein.distance)[pair_mask]
        group_reference_length = packed.lengths @ pair_mask.sum(axis=1)
        row[:] = distances.sum(), group_reference_length, len(distances), compute_self_bleu4(packed).mean(), 1
    # A pair has two speakers, so the bootstrap clusters are sentences.
    clusters = assign_bootstrap_clusters([group[0] for group in groups])
    edit_count, reference_length, pair_count, self_bleu_sum, group_count = bootstrap_sums(rows, clusters)
    scores = Scores()
    scores.add_estimate("ued", 100 * divide_or_nan(edit_count, reference_length))
    scores.add_estimate("self_bleu4", divide_or_nan(self_bleu_sum, group_count))
    scores.update(
        groups=len(groups),
        pairs=int(pair_count[0]),
        utterances=sum(map(len, groups)),
        without_text=len(units) - len(keys),
    )
    return scores


def compute_self_bleu4(group: PackedSequences) -> np.ndarray:
    """Return NLTK's sentence BLEU-4 of each of the two or more sequences in `group`, against all the others."""
    lengths = group.lengths
    matches = count_shared_ngrams(group)
    totals = np.maximum(lengths - np.arange(BLEU_ORDER)[:, None], 1)
    log_precision = np.log(np.maximum(matches, _SMOOTHING_EPSILON) / totals).mean(axis=0)
    # The brevity penalty uses the closest reference length. Ties go to the shorter reference.
    length_distances = 2.0 * np.abs(lengths[:, None] - lengths) + (lengths > lengths[:, None])
    np.fill_diagonal(length_distances, np.inf)
    log_brevity_penalty = np.minimum(1 - lengths[length_distances.argmin(axis=1)] / totals[0], 0)
    return 100 * np.exp(log_precision + log_brevity_penalty) * (matches[0] > 0)


def count_shared_ngrams(group: PackedSequences) -> np.ndarray:
    """Return `(BLEU_ORDER, sequences)`: each sequence's clipped n-gram matches against the rest of `group`."""
    return np.array([_count_clipped_matches(*counts, len(group.lengths)) for counts in group.count_ngrams()])


def _count_clipped_matches(
    ngram_ids: np.ndarray, sequence_ids: np.ndarray, counts: np.ndarray, sequence_count: int
) -> np.ndarray:
    """Sum each sequence's n-gram counts, each clipped to the n-gram's maximum count in any other sequence.

    Clipping changes only an n-gram's highest count, which becomes the second highest.
    """
    order = np.lexsort((-counts, ngram_ids))
    ngram_ids = ngram_ids[order]
    counts = counts[order]
    is_highest = np.diff(ngram_ids, prepend=-1) != 0
    next_counts = np.where(np.diff(ngram_ids, append=-1) == 0, np.roll(counts, -1), 0)
    return np.bincount(sequence_ids[order], weights=np.where(is_highest, next_counts, counts), minlength=sequence_count)


def group_by_text(keys: Iterable[str], texts: Mapping[str, str]) -> list[list[str]]:
    """Return the groups of two or more `keys` whose `texts` are equal after normalization.

    A group larger than `MAX_GROUP_SIZE` is subsampled with a fixed seed, independently of the other groups.
    """
    groups = defaultdict(list)
    normalize_text = cache(normalize_group_text)
    for key in keys:
        groups[normalize_text(texts[key])].append(key)
    return [
        random.Random(0).sample(group, MAX_GROUP_SIZE) if len(group) > MAX_GROUP_SIZE else group
        for text, group in groups.items()
        if text and len(group) > 1
    ]


def normalize_group_text(text: str) -> str:
    """Return `text` casefolded, without punctuation, and without spaces next to Chinese characters."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = _NOT_ALPHANUMERIC.sub(lambda match: _normalize_character(match[0]), text)
    return _SPACE_ADJACENT_TO_HAN.sub("", " ".join(text.split()))


@cache
def _normalize_character(character: str) -> str:
    category = unicodedata.category(character)
    if character in "'’" or category == "Cf":
        return ""
    return " " if category.startswith("P") else character
