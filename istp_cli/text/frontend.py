"""The G2P front end for English, Mandarin and code-switched text."""

import logging
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, TypeAlias

from istp_cli.errors import TextError
from istp_cli.progress import Progress
from istp_cli.text.acronyms import spell_acronyms
from istp_cli.text.characters import (
    UnreadableCharacterError,
    check_readable,
    find_unreadable_characters,
    fold_text,
    normalize_characters,
)
from istp_cli.text.english import WORD, EnglishG2P
from istp_cli.text.english_normalization import EXPANDED_WORDS, normalize_english
from istp_cli.text.language import HAN, has_han
from istp_cli.text.lexicon import read_lexicon
from istp_cli.text.markup import strip_markup
from istp_cli.text.phone_set import PHONES, Pronunciation
from istp_cli.text.quantities import build_alternation
from istp_cli.text.roman_numerals import NUMERAL_CHARACTER, NUMERAL_CHARACTERS, expand_roman_numerals
from istp_cli.text.sandhi import Sandhi

if TYPE_CHECKING:
    from istp_cli.text.mandarin import Clause, MandarinG2P

__all__ = ["FRONTEND_VERSION", "PHONES", "Frontend", "get_frontend_id", "phonemize_table", "read_lexicon"]

# Increment this whenever any text's phones change: it is part of the fingerprints of stored phones and models.
FRONTEND_VERSION = 2

logger = logging.getLogger(__name__)

# Bounds the memory that parsed transcripts take.
_TABLE_BATCH_SIZE = 2000
_HAN_RUN = re.compile(f"([{HAN}]+)")
_PLAIN_MANDARIN = re.compile("[\u4e00-\u9fff][\u4e00-\u9fff ]*")
_REGULAR_WORD = re.compile(f"[a-z']*|[{HAN}]+")
_CAPITAL = re.compile(f"[A-Z](?![a-z]{{2}})|[{NUMERAL_CHARACTERS}]")
_WORD_CHARACTER = rf"[^\W{HAN}]"

# Part of a transcript: final phones, or English words or a Mandarin clause that `pronounce` converts in a batch.
Span: TypeAlias = "Pronunciation | list[str] | Clause"


def get_frontend_id(sandhi: Sandhi) -> int | str:
    """Return the front end's identifier for step fingerprints.

    Args:
        sandhi: The tone sandhi convention. `dictionary` keeps release 0.4.0's identifier, so that the phones and
            models of its experiments stay valid.
    """
    return 1 if sandhi == "dictionary" else f"{FRONTEND_VERSION}-{sandhi}"


def _standardize_han_text(text: str) -> str:
    if not has_han(text):
        return text
    from istp_cli.text.mandarin import standardize_text

    return standardize_text(text)


class Frontend:
    """Converts text to phones.

    Args:
        lexicon: Words and their phones, which override the built-in pronunciations.
        sandhi: Mandarin tones as spoken (`surface`), without sandhi (`citation`), or with it only where a
            dictionary word has it (`dictionary`).
    """

    def __init__(self, lexicon: Mapping[str, Sequence[str]] | None = None, sandhi: Sandhi = "surface") -> None:
        self.sandhi = sandhi
        self.dropped_markup_count = 0
        self._lexicon: dict[str, Pronunciation] = {}
        for word, phones in (lexicon or {}).items():
            self._lexicon.setdefault(_standardize_han_text(fold_text(word).strip()), tuple(phones))
        # Entries such as "c++", "r2d2" and "a股" must be matched before their symbols and digits are expanded.
        irregular_words = [
            word for word in self._lexicon if word in EXPANDED_WORDS or not _REGULAR_WORD.fullmatch(word)
        ]
        alternation = build_alternation(irregular_words)
        pattern = f"(?<!{_WORD_CHARACTER})(?<![0-9][.,])({alternation})(?!'?{_WORD_CHARACTER}|[.,][0-9])"
        self._irregular_word = re.compile(pattern, re.IGNORECASE) if irregular_words else None

    @cached_property
    def _english(self) -> EnglishG2P:
        return EnglishG2P(self._lexicon)

    @cached_property
    def _mandarin(self) -> "MandarinG2P":
        from istp_cli.text.mandarin import MandarinG2P  # Its dictionaries take a second to load.

        lexicon = {word: phones for word, phones in self._lexicon.items() if _HAN_RUN.fullmatch(word)}
        return MandarinG2P(lexicon, self.sandhi)

    def phones(self, text: str) -> list[str]:
        """Return the phones of the transcript `text`. Raise TextError for a character with no pronunciation."""
        return self.pronounce([self.parse(text)])[0]

    def parse(self, text: str) -> list[Span]:
        """Normalize and segment `text`, deferring model inference to `pronounce`. Raise TextError as `phones` does."""
        if _PLAIN_MANDARIN.fullmatch(text):
            return [self._mandarin.parse(_standardize_han_text(text.replace(" ", "")))]
        text, tag_count = strip_markup(normalize_characters(text))
        self.dropped_markup_count += tag_count
        text = _standardize_han_text(text)
        is_chinese = has_han(text)
        # In an all-capitals transcript, case marks no acronym or numeral.
        is_cased = is_chinese or not text.isupper() or NUMERAL_CHARACTER.search(text) is not None
        spans: list[Span] = []
        for index, segment in enumerate(self._irregular_word.split(text) if self._irregular_word else [text]):
            if index % 2 and segment.lower() in self._lexicon:
                spans.append(self._lexicon[segment.lower()])
            else:
                spans += self._parse_segment(
                    (self._expand_capitals(segment) if is_cased else segment).lower(), is_chinese
                )
        return [span for span in spans if span]

    def pronounce(self, parsed: Sequence[Sequence[Span]]) -> list[list[str]]:
        """Return the phones of each transcript in `parsed`, batching the OOV and polyphone models over all of them."""
        if words := {word for spans in parsed for span in spans if isinstance(span, list) for word in span}:
            self._english.cache_pronunciations(words)
        if clauses := [span for spans in parsed for span in spans if not isinstance(span, list | tuple)]:
            self._mandarin.resolve_polyphones(clauses)
        transcripts = []
        for spans in parsed:
            phones: list[str] = []
            for span in spans:
                if isinstance(span, list):
                    phones += self._english.get_phones(span)
                else:
                    phones += span if isinstance(span, tuple) else self._mandarin.get_phones(span)
            transcripts.append(phones)
        return transcripts

    def find_unreadable_characters(self, text: str) -> str:
        """Return the characters of `text` with no built-in pronunciation, or "" if the lexicon covers all of them."""
        characters = find_unreadable_characters(text)
        if characters and self._lexicon:
            try:
                self.parse(text)
            except UnreadableCharacterError:
                return characters
            return ""
        return characters

    def _expand_capitals(self, text: str) -> str:
        if not _CAPITAL.search(text):
            return text
        return spell_acronyms(expand_roman_numerals(text), self._lexicon)

    def _parse_segment(self, text: str, is_chinese: bool) -> list[Span]:
        if is_chinese:
            from istp_cli.text.mandarin_normalization import normalize_mandarin  # Deferred: English needs no cn2an.

            text = normalize_mandarin(text)
        else:
            text = normalize_english(text)
        check_readable(text)
        if not is_chinese:
            return [WORD.findall(text)]
        runs = enumerate(_HAN_RUN.split(text))
        return [self._mandarin.parse(run) if index % 2 else WORD.findall(run) for index, run in runs]


def phonemize_table(
    texts: Mapping[str, str], frontend: Frontend, origin: str, unreadable: dict[str, str] | None = None
) -> dict[str, list[str]]:
    """Return the phones of every transcript, by key.

    Args:
        texts: Transcripts by key.
        frontend: The front end that converts them.
        origin: The table's name in messages.
        unreadable: If given, a transcript with an unreadable character gets no phones, and its key and that character
            are added to this dictionary. Otherwise such a transcript raises TextError.
    """
    initial_tag_count = frontend.dropped_markup_count
    phones: dict[str, list[str]] = {}
    items = iter(texts.items())
    with Progress("G2P", len(texts)) as progress:
        while batch := dict(islice(items, _TABLE_BATCH_SIZE)):
            parsed = []
            for key, text in batch.items():
                try:
                    parsed.append(frontend.parse(text))
                except UnreadableCharacterError as error:
                    if unreadable is None:
                        raise TextError(f"{origin}: utterance {key}: {error}") from None
                    unreadable[key] = error.character
                    parsed.append([])
            phones.update(zip(batch, frontend.pronounce(parsed), strict=True))
            progress.advance(len(batch))
    if tag_count := frontend.dropped_markup_count - initial_tag_count:
        logger.info("%s: markup tags dropped, such as <unk> or [noise]: %d", origin, tag_count)
    return phones
