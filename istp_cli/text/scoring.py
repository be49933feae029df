"""The transcript normalization of Seed-TTS's run_wer.py."""

import string

from zhon import hanzi

from istp_cli.text.language import has_han

# Only the ASCII apostrophe is kept, so "I’ll" becomes "ill", as it does in Seed-TTS's published figures.
_PUNCTUATION_TABLE = str.maketrans("", "", (hanzi.punctuation + string.punctuation).replace("'", ""))


def get_scoring_language(text: str) -> str:
    """Return "zh" if `text` has a Han character, and "en" otherwise."""
    return "zh" if has_han(text) else "en"


def normalize_transcript(text: str, language: str, is_hypothesis: bool = False) -> str:
    """Return a transcript without punctuation, as tokens separated by spaces.

    Args:
        text: A reference transcript or a recognizer's output.
        language: "zh" for characters with their case kept. Any other value gives lower-case words.
        is_hypothesis: Whether `text` is a recognizer's output, whose Chinese is converted to simplified characters.
    """
    text = text.translate(_PUNCTUATION_TABLE)
    if language != "zh":
        return " ".join(text.lower().split())
    if is_hypothesis:
        from istp_cli.text.mandarin import convert_to_simplified  # Deferred: its dictionaries take a second to load.

        text = convert_to_simplified(text)
    return " ".join("".join(text.split()))


def tokenize_hypothesis(text: str, language: str) -> list[str]:
    """Return the tokens of a recognizer's output. The arguments are those of `normalize_transcript`."""
    return normalize_transcript(text, language, is_hypothesis=True).split()
