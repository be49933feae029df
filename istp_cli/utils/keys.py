"""Sampling and grouping utterance keys, and the keys of augmented utterances."""

import hashlib
from collections.abc import Iterable, Mapping

PERTURBATIONS = ("noise", "reverb", "pitch", "tempo", "telephone", "silence", "gain")


def make_augmented_key(kind: str, key: str) -> str:
    """Return the key of utterance `key` after augmentation `kind`: a prefix, as in Kaldi's speed perturbation."""
    return f"{kind}-{key}"


def get_augmentation_kind(key: str) -> str:
    """Return the `kind` that `make_augmented_key` prefixed to `key`."""
    return key.partition("-")[0]


def get_source_key(key: str) -> str | None:
    """Return the key that the robustness utterance `key` derives from, or None if it has no perturbation prefix."""
    kind, _, source_key = key.partition("-")
    return source_key if kind in PERTURBATIONS else None


def shuffle_keys(keys: Iterable[str], seed: int) -> list[str]:
    """Return `keys` in a random order for `seed`. The relative order of two keys is independent of the other keys."""
    return sorted(keys, key=lambda key: hashlib.sha1(f"{seed} {key}".encode()).digest())


def sample_keys(durations_s: Mapping[str, float], budget_seconds: float, seed: int) -> list[str]:
    """Return a sorted random sample of keys whose total duration just reaches a budget, or all keys.

    Args:
        durations_s: The duration of each utterance in seconds, by key.
        budget_seconds: The total duration to reach.
        seed: The seed of `shuffle_keys`.
    """
    sampled_keys = []
    for key in shuffle_keys(durations_s, seed):
        if budget_seconds <= 0:
            break
        sampled_keys.append(key)
        budget_seconds -= durations_s[key]
    return sorted(sampled_keys)


def group_keys_by_value(table: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the keys of each value in `table`, such as utt2lang, sorted by value."""
    groups: dict[str, list[str]] = {}
    for key, value in table.items():
        groups.setdefault(value, []).append(key)
    return dict(sorted(groups.items()))
