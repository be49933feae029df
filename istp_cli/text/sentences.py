"""Splitting text into sentences and clauses, which are synthesized separately."""

import re
from itertools import pairwise

from istp_cli.text.english_normalization import EXPANDED_WORDS
from istp_cli.text.language import HAN
from istp_cli.text.markup import strip_markup

# In letters. It is about 17 s of speech, the length of the longer utterances in LibriSpeech.
MAX_CHUNK_LENGTH = 250
# A Han character or a digit takes as long to speak as this many letters.
LETTERS_PER_SYLLABLE = 4
_SYLLABIC_CHARACTER = re.compile(f"[{HAN}0-9]")
_CLOSING_PUNCTUATION = "\"'”’)）」』"
_SENTENCE_END = re.compile(
    rf"[.!?…]+[{_CLOSING_PUNCTUATION}]*(?=\s)|[。！？]+[{_CLOSING_PUNCTUATION}]*|[!?]+(?=[{HAN}])|\n\s*\n"
)
_CLAUSE_END = re.compile(r"(?:(?<=[,;:])\s+|(?<=[，；：—]))(?![\s\d])")
_LAST_WORD = re.compile(r"(?<![\w'’])[a-z]+$", re.IGNORECASE)
_ABBREVIATIONS = {*EXPANDED_WORDS, "mr", "mrs", "ms", "dr", "st", "prof", "vs", "mt", "fig"}
_MAX_ABBREVIATION_LENGTH = 8
# The split points for a long sentence, in order of preference.
_SPLIT_PATTERNS = [re.compile(pattern) for pattern in (r"[,;:](?=\s)|[，；：、—]", r"\s", f"[{HAN}]", ".")]


def split_sentences(text: str) -> list[str]:
    """Return the sentences of `text` without markup. A long sentence is split further by `split_long_text`."""
    text, _ = strip_markup(text)
    boundaries = [0, *(match.end() for match in _SENTENCE_END.finditer(text) if not _is_abbreviation(match)), len(text)]
    return [chunk for start, end in pairwise(boundaries) for chunk in split_long_text(text[start:end])]


def split_clauses(sentence: str) -> list[str]:
    """Split `sentence` at clause punctuation, except before a digit, where it may belong to a date or a number."""
    return _CLAUSE_END.split(sentence)


def split_long_text(text: str) -> list[str]:
    """Split `text` recursively near its middle, until no chunk exceeds `MAX_CHUNK_LENGTH`."""
    text = text.strip()
    if len(text) + (LETTERS_PER_SYLLABLE - 1) * len(_SYLLABIC_CHARACTER.findall(text)) <= MAX_CHUNK_LENGTH:
        return [text] if text else []
    candidates = (
        [match.end() for match in pattern.finditer(text, len(text) // 5, 4 * len(text) // 5)]
        for pattern in _SPLIT_PATTERNS
    )
    split_offset = min(next(filter(None, candidates)), key=lambda offset: abs(2 * offset - len(text)))
    return split_long_text(text[:split_offset]) + split_long_text(text[split_offset:])


def _is_abbreviation(match: re.Match[str]) -> bool:
    word = _LAST_WORD.search(match.string, max(0, match.start() - _MAX_ABBREVIATION_LENGTH), match.start())
    if match[0] != "." or not word:
        return False
    if word[0].lower() == "no":
        return match.string[match.end() : match.end() + 3].strip()[:1].isdigit()
    return (len(word[0]) == 1 and word[0] != "I") or word[0].lower() in _ABBREVIATIONS
