"""The names of the built-in systems. They are keys in results.json, so they must not change."""

import re

PHONE_RECOGNIZER = "phone recogniser"
TRIPHONES = "its triphones"
KMEANS = "k-means"
MATCHED_KMEANS = "k-means, like bitrate"
CONTROLS = (PHONE_RECOGNIZER, TRIPHONES, MATCHED_KMEANS, KMEANS)
# The speaker probe's baseline and its positive control.
TRANSCRIPT_PHONES = "transcripts' phones"
SPEAKER_CONTROL = "early-layer k-means"
VOCODED = "true recording, vocoded"


def format_round_name(round_index: int) -> str:
    """Return the name of the tokenizer of round `round_index`."""
    return f"round {round_index}"


def format_synthesis_name(round_index: int, is_conversion: bool) -> str:
    """Return the name of round `round_index`'s voice conversion if `is_conversion`, and otherwise of its TTS."""
    return f"{'conversion' if is_conversion else 'TTS'}, {format_round_name(round_index)}"


def format_length_formula_name(round_index: int) -> str:
    """Return the name of the speaking-rate baseline of round `round_index`."""
    return f"length formula alone, {format_round_name(round_index)}"


def is_reserved_name(name: str, in_experiment: bool) -> bool:
    """Return whether a built-in system has `name`. Rounds and controls exist only if `in_experiment`."""
    is_experiment_system = name in CONTROLS or re.fullmatch(r"round \d+", name) is not None
    return name in (TRANSCRIPT_PHONES, SPEAKER_CONTROL) or (in_experiment and is_experiment_system)
