"""Unicode normalization, and detection of characters that have no pronunciation."""

import re
import unicodedata
from functools import cache

from anyascii import anyascii

from istp_cli.errors import TextError
from istp_cli.text.greek import GREEK_LETTER
from istp_cli.text.language import HAN, has_han
from istp_cli.text.markup import strip_markup
from istp_cli.text.quantities import CURRENCIES, SIGNS
from istp_cli.text.roman_numerals import NUMERAL_CHARACTER

# Characters that NFKC leaves unchanged or, like "™" and "²", converts to letters and digits that are not spoken.
_SPECIAL_FOLDS = {
    **dict.fromkeys("’‘‛ʼʻ´′＇`｀", "'"),
    **dict.fromkeys("‐‑‒–−﹣", "-"),
    **dict.fromkeys("™℠®©─━♪♫♬♩★☆●■□▲△◆◇→←", " "),
    **dict.fromkeys("º˚", "°"),
    **dict.fromkeys("⁄∕", "/"),
    **{"〜": "~", "○": "〇", "№": "#", "²": "²", "³": "³", "㎡": "m²", "㎢": "km²", "㎥": "m³", "、": ";"},
}
_FOLDABLE_CHARACTER = re.compile(f"[^ -~{HAN}]|[`\uf900-\ufaff\U0002f800-\U0002fa1f]")
_NEITHER_ASCII_NOR_HAN = re.compile(f"[^ -~{HAN}]")


def fold_text(text: str) -> str:
    """Return `normalize_characters(text)` in lower case."""
    return normalize_characters(text).lower()


def normalize_characters(text: str) -> str:
    """Return `text` without accents, width variants, typographic punctuation and invisible characters."""
    return _FOLDABLE_CHARACTER.sub(lambda match: _fold_character(match[0]), text)


@cache
def _fold_character(character: str) -> str:
    if character in _SPECIAL_FOLDS:
        return _SPECIAL_FOLDS[character]
    if NUMERAL_CHARACTER.match(character):
        return character
    if character.isspace():
        return " "
    name = unicodedata.name(character, "")
    if unicodedata.category(character) == "Cf" or name.startswith(("VARIATION SELECTOR", "COMBINING")):
        return ""
    if name.startswith("LATIN"):
        return anyascii(character) or character
    normalized = unicodedata.normalize("NFKD" if name.startswith("GREEK") else "NFKC", character)
    if name.startswith(("VULGAR FRACTION", "CIRCLED", "PARENTHESIZED")):
        # Without the spaces, "1½" would become eleven halves.
        return f" {normalized.replace('⁄', '/')} "
    return normalized if normalized == character else normalize_characters(normalized)


def find_unreadable_characters(text: str) -> str:
    """Return the distinct characters of a transcript that have no built-in pronunciation, in order of appearance.

    Args:
        text: A transcript. Characters inside markup are ignored, because the front end drops markup.
    """
    if all(map(_is_readable, set(text))):
        return ""
    return "".join(character for character in dict.fromkeys(strip_markup(text)[0]) if not _is_readable(character))


@cache
def _is_readable(character: str) -> bool:
    return all(map(_has_pronunciation, fold_text(character)))


def _has_pronunciation(folded_character: str) -> bool:
    if has_han(folded_character):
        from pypinyin.pinyin_dict import pinyin_dict  # Deferred: English corpora do not need it.

        return ord(folded_character) in pinyin_dict
    return (
        " " <= folded_character <= "~"
        or folded_character in SIGNS
        or folded_character in CURRENCIES
        or GREEK_LETTER.match(folded_character) is not None
        or NUMERAL_CHARACTER.match(folded_character) is not None
        or unicodedata.category(folded_character).startswith("P")
    )


def check_readable(text: str) -> None:
    """Raise UnreadableCharacterError unless normalized `text` has only ASCII, Han characters and punctuation."""
    for character in _NEITHER_ASCII_NOR_HAN.findall(text):
        if not unicodedata.category(character).startswith("P"):
            raise UnreadableCharacterError(character)


class UnreadableCharacterError(TextError):
    """A transcript has a character with no pronunciation."""

    def __init__(self, character: str) -> None:
        super().__init__(character)
        self.character = character

    def __str__(self) -> str:
        description = f"U+{ord(self.character):04X} {unicodedata.name(self.character, '')}".strip()
        return (
            f"cannot read the character {self.character!r} ({description}): only English and Mandarin are supported.\n"
            "Remove it, add its word to a lexicon, or supply a `phones` table in the data directory."
        )
