"""Mandarin G2P to initials and toned finals. Text is segmented first, since the word disambiguates a polyphone."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, chain, groupby

import rjieba
from opencc import OpenCC
from pypinyin.contrib.tone_convert import to_finals, to_initials, to_tone3
from pypinyin.phrases_dict import phrases_dict as common_phrases
from pypinyin.pinyin_dict import pinyin_dict as character_readings
from pypinyin_dict.phrase_pinyin_data.cc_cedict import phrases_dict as cedict_phrases

from istp_cli.text.characters import UnreadableCharacterError
from istp_cli.text.lexicon import DATA_DIR, read_lexicon
from istp_cli.text.mandarin_normalization import remove_word_spaces
from istp_cli.text.phone_set import Pronunciation
from istp_cli.text.polyphone_model import load_polyphone_model
from istp_cli.text.polyphones import FIXED_READING_CHARACTERS, POLYPHONE_RULES, find_rule_reading, select_model_reading
from istp_cli.text.sandhi import Sandhi, apply_sandhi

_CORRECTIONS = read_lexicon(DATA_DIR / "mandarin.txt")
_PHRASES = common_phrases.keys() | cedict_phrases.keys() | _CORRECTIONS.keys()
_MAX_PHRASE_LENGTH = 8
# Syllabic nasals and interjections have no standard final, so each maps to the nearest regular syllable.
_NEAREST_SYLLABLE = {"n": "en", "ng": "eng", "m": "mu", "hm": "hen", "hng": "heng", "ê": "ei"}
_TRADITIONAL_CONVERTER = OpenCC("t2s")
_TAIWAN_CONVERTER = OpenCC("tw2s")


def standardize_text(text: str) -> str:
    """Return `text` in simplified characters, with no spaces between its Chinese words."""
    return convert_to_simplified(remove_word_spaces(text))


def convert_to_simplified(text: str) -> str:
    """Return `text` with traditional characters converted to simplified ones."""
    simplified = _TRADITIONAL_CONVERTER.convert(text)
    if simplified == text:
        return text
    # Only the Taiwan table converts 著 to 着 by context, but it would corrupt text that is already simplified.
    if "著" in text:
        simplified = _TAIWAN_CONVERTER.convert(text)
    if len(simplified) != len(text):
        return simplified
    # A few traditional characters, such as 嗰, have a reading while their simplified forms have none.
    return "".join(
        converted if ord(converted) in character_readings else original
        for original, converted in zip(text, simplified, strict=True)
    )


def _split_by_longest_match(text: str, words: Container[str], max_length: int) -> Iterator[str]:
    """Segment `text` by forward maximum matching against `words`, falling back to single characters."""
    start = 0
    while start < len(text):
        end = min(start + max_length, len(text))
        while end > start + 1 and text[start:end] not in words:
            end -= 1
        yield text[start:end]
        start = end


@cache
def _convert_to_numbered(pinyin: str) -> str:
    return pinyin if pinyin[-1].isdigit() else to_tone3(pinyin, neutral_tone_with_five=True)


@cache
def split_syllable(pinyin: str) -> Pronunciation:
    """Return the initial, if any, and the toned final of `pinyin`, which has a tone mark or a tone digit."""
    numbered = _convert_to_numbered(pinyin)
    syllable = _NEAREST_SYLLABLE.get(numbered[:-1], numbered[:-1])
    initial = to_initials(syllable)
    final = to_finals(syllable) + numbered[-1]
    return (initial, final) if initial else (final,)


def _look_up_entry(entry: str) -> list[str]:
    """Return the syllables of a listed phrase, or the most frequent reading of a character."""
    if entry in _CORRECTIONS:
        return _CORRECTIONS[entry]
    if len(entry) == 1:
        if ord(entry) not in character_readings:
            raise UnreadableCharacterError(entry)
        return character_readings[ord(entry)].split(",")[:1]
    # CC-CEDICT distinguishes the suffix 儿 from the noun; pypinyin often does not.
    use_cedict = entry not in common_phrases or ("儿" in entry and entry in cedict_phrases)
    return [readings[0] for readings in (cedict_phrases if use_cedict else common_phrases)[entry]]


def _look_up_word(word: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Return a word's numbered syllables, and the offsets of the polyphones that no listed phrase covers."""
    if len(word) > 1 and word in _PHRASES:
        return tuple(map(_convert_to_numbered, _look_up_entry(word))), ()
    syllables: list[str] = []
    offsets = []
    for entry in _split_by_longest_match(word, _PHRASES, _MAX_PHRASE_LENGTH):
        if len(entry) == 1 and (entry in POLYPHONE_RULES or _is_model_character(entry)):
            offsets.append(len(syllables))
        syllables += map(_convert_to_numbered, _look_up_entry(entry))
    return tuple(syllables), tuple(offsets)


@cache
def _is_model_character(entry: str) -> bool:
    return entry in load_polyphone_model().readings and entry not in FIXED_READING_CHARACTERS


@dataclass(slots=True)
class Clause:
    """A run of Han characters with one syllable each. Those at `model_indices` still need the polyphone model."""

    text: str
    words: list[str]
    syllables: list[str] = field(default_factory=list)
    model_indices: list[int] = field(default_factory=list)


class MandarinG2P:
    """Converts runs of simplified Han characters to phones, and caches their words.

    Args:
        lexicon: The user's words and their phones, which sandhi does not change.
        sandhi: The tone sandhi convention.
    """

    def __init__(self, lexicon: Mapping[str, Pronunciation], sandhi: Sandhi) -> None:
        self._lexicon = lexicon
        self._sandhi = sandhi
        self._max_entry_length = max(map(len, lexicon), default=0)
        self._look_up_word = cache(_look_up_word)

    def parse(self, text: str) -> Clause:
        """Segment the Han characters of `text` and look them up. Raise TextError at one with no reading."""
        clause = Clause(text, self._segment_words(text))
        syllables = clause.syllables
        for word in clause.words:
            if word in self._lexicon:
                syllables += _get_lexicon_tones(word, self._lexicon[word])
                continue
            start = len(syllables)
            word_syllables, offsets = self._look_up_word(word)
            syllables += word_syllables
            for offset in offsets:
                if syllable := find_rule_reading(text, start + offset):
                    syllables[start + offset] = syllable
                elif _is_model_character(word[offset]):
                    clause.model_indices.append(start + offset)
        return clause

    def resolve_polyphones(self, clauses: Iterable[Clause]) -> None:
        """Set the syllables that `parse` left to the model, in batches over all `clauses`."""
        targets = [(clause, index) for clause in clauses for index in clause.model_indices]
        queries = [(clause.text, index) for clause, index in targets]
        for (clause, index), logits in zip(targets, load_polyphone_model().compute_logits(queries), strict=True):
            clause.syllables[index] = select_model_reading(clause.text[index], logits)

    def get_phones(self, clause: Clause) -> list[str]:
        """Return the phones of a `clause` that has been through `resolve_polyphones`."""
        syllables = apply_sandhi(clause.words, clause.syllables, self._sandhi, _PHRASES.__contains__)
        if not self._lexicon or self._lexicon.keys().isdisjoint(clause.words):
            return list(chain.from_iterable(map(split_syllable, syllables)))
        phones: list[str] = []
        for word, end in zip(clause.words, accumulate(map(len, clause.words)), strict=True):
            phones += self._lexicon.get(word) or chain(*map(split_syllable, syllables[end - len(word) : end]))
        return phones

    def _segment_words(self, text: str) -> list[str]:
        if not self._lexicon:
            return list(rjieba.cut(text, False))
        segments = _split_by_longest_match(text, self._lexicon, self._max_entry_length)
        words: list[str] = []
        for is_listed, group in groupby(segments, self._lexicon.__contains__):
            entries = list(group)
            words += entries if is_listed else rjieba.cut("".join(entries), False)
        return words


def _get_lexicon_tones(word: str, phones: Pronunciation) -> list[str]:
    """Return a bare tone digit for each character of a lexicon entry, as context for its neighbors' sandhi."""
    tones = [phone[-1] for phone in phones if phone[-1].isdigit()]
    return tones if len(tones) == len(word) else ["0"] * len(word)
