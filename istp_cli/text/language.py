"""Language identification by script."""

import re
from collections.abc import Iterable, Mapping

# The body of a character class: the ideographic zero, and every block of unified and compatibility ideographs.
HAN = "\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"

_HAN_CHARACTER = re.compile(f"[{HAN}]")
_LATIN_LETTER = re.compile("[A-Za-zÀ-ÖØ-öø-ɏＡ-Ｚａ-ｚ]")


def has_han(text: str) -> bool:
    """Return whether `text` contains a Han character."""
    return not text.isascii() and _HAN_CHARACTER.search(text) is not None


def infer_language(text: str) -> str:
    """Return "zh" for text with a Han character, "en" for other text with a Latin letter, and "und" for the rest."""
    if has_han(text):
        return "zh"
    return "en" if _LATIN_LETTER.search(text) else "und"


def resolve_utt2lang(
    keys: Iterable[str], utt2lang: dict[str, str] | None, texts: Mapping[str, str] | None
) -> dict[str, str]:
    """Return the language of each utterance.

    Args:
        keys: The utterance keys.
        utt2lang: The data directory's table, which is returned unchanged if it has entries.
        texts: The transcripts, from which the languages are inferred otherwise.
    """
    return utt2lang or {key: infer_language((texts or {}).get(key, "")) for key in keys}
