"""English G2P to ARPAbet. In order of precedence: the user's lexicon, the CMU dictionary, rules, g2p_en's model."""

import lzma
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property

from istp_cli.text.homographs import load_homographs, select_homograph_reading
from istp_cli.text.lexicon import DATA_DIR, read_lexicon
from istp_cli.text.oov_model import OovModel
from istp_cli.text.phone_set import Pronunciation

# A lone letter before a period is that letter's name: "a." is EY1, and "a" the article.
WORD = re.compile(r"[a-z]\.|'?[a-z]+(?:'[a-z]+)*'?")

_ONSET = "[b-df-hj-np-tv-z]|[bcfgkps]l|[bcdfgkptvw]r|[cgkprstwz]h|s[ckmnpqt]|[dkst]w|[gk]n|s[cpt]r|[cpst]hr|spl|sch"
_CODA = "[lmnrw]?(?:[b-df-hj-np-tv-z]|[cgpst]h|ck|[cfpsx]t|s[kp]|tch|ght|tz|ff|ss|tt|zz|dd|gg|bb|pp)s?"
_PRONOUNCEABLE = re.compile(f"(?:{_ONSET})?[aeiouy](?:.*[aeiouy])?(?:{_CODA})?")
_MAX_INITIALISM_LENGTH = 5
_REPEATED_LETTER = re.compile(r"(.)\1{2,}")
# The OOV model emits at most 20 phones, so a longer word is split into chunks.
_MAX_OOV_CHUNK_LENGTH = 20
_CLITICS = {"ll": ("AH0", "L"), "d": ("D",), "ve": ("AH0", "V"), "re": ("ER0",)}


@cache
def load_cmudict() -> dict[str, str]:
    """Return each word's space-separated phones: the CMU dictionary, with the corrections in english.txt."""
    with lzma.open(DATA_DIR / "cmudict.txt.xz", "rt", encoding="utf-8") as lines:
        entries = dict(line.split(" ", 1) for line in lines)
    return entries | {word: " ".join(phones) for word, phones in read_lexicon(DATA_DIR / "english.txt").items()}


def _is_initialism(word: str) -> bool:
    """Return whether an out-of-vocabulary (OOV) `word` is spelled out, based on its letters and not its case."""
    letters = word.replace("'", "")
    if not re.search("[aeiouy]", letters):
        return True
    if letters != word or len(word) > _MAX_INITIALISM_LENGTH:
        return False
    return len(word) <= 2 or not _PRONOUNCEABLE.fullmatch(word)


def _get_s_suffix_phones(stem: Pronunciation) -> Pronunciation:
    if stem[-1] in {"S", "Z", "SH", "ZH", "CH", "JH"}:
        return ("IH0", "Z")
    return ("S",) if stem[-1] in {"P", "T", "K", "F", "TH"} else ("Z",)


class EnglishG2P:
    """Converts lower-case English words to phones, and caches the results.

    Args:
        lexicon: The user's words and their phones.
    """

    def __init__(self, lexicon: Mapping[str, Pronunciation]) -> None:
        self._lexicon = lexicon
        self._pronunciation_cache: dict[str, Pronunciation] = {}
        self._oov_predictions: dict[str, Pronunciation] = {}
        self._homographs = load_homographs().keys() - lexicon.keys()

    @cached_property
    def _oov_model(self) -> OovModel:
        return OovModel()

    def cache_pronunciations(self, words: Iterable[str]) -> None:
        """Compute and cache the phones of the uncached `words`, with one batched pass through the OOV model."""
        new_words = set(words).difference(self._pronunciation_cache)
        pending_chunks: set[str] = set()
        for word in new_words:
            self._pronunciation_cache[word] = self._pronounce_word(word, pending_chunks)
        if pending_chunks:
            self._oov_predictions.update(self._oov_model.predict(sorted(pending_chunks)))
            self._pronunciation_cache.update({word: self._pronounce_word(word, pending_chunks) for word in new_words})

    def get_phones(self, words: Sequence[str]) -> list[str]:
        """Return the phones of consecutive `words`, all of which must have been passed to `cache_pronunciations`."""
        phones: list[str] = []
        for index, word in enumerate(words):
            if word in self._homographs:
                phones += select_homograph_reading(words, index) or self._pronunciation_cache[word]
            else:
                phones += self._pronunciation_cache[word]
        return phones

    def _look_up_word(self, word: str) -> Pronunciation:
        return self._lexicon.get(word) or tuple(load_cmudict().get(word, "").split())

    def _pronounce_word(self, word: str, pending_chunks: set[str]) -> Pronunciation:
        """Return the phones of `word`, and add to `pending_chunks` each chunk that still needs an OOV prediction."""
        stripped_word = word.strip("'")
        stem, _, suffix = stripped_word.rpartition("'")
        if word in self._lexicon:
            return self._lexicon[word]
        if word != "a." and word.removesuffix(".") in self._lexicon:
            return self._lexicon[word.removesuffix(".")]
        if stripped_word in self._lexicon or (word == f"'{stripped_word}'" and not self._look_up_word(word)):
            return self._pronounce_word(stripped_word, pending_chunks)
        if stem not in self._lexicon and (
            entry_phones := self._look_up_word(word) or self._look_up_word(stripped_word)
        ):
            return self._normalize_initialism(stripped_word, entry_phones)
        if stem and (suffix == "s" or suffix in _CLITICS):
            phones = self._pronounce_word(stem, pending_chunks)
            return phones and phones + (_CLITICS.get(suffix) or _get_s_suffix_phones(phones))
        if entry_phones := self._look_up_word(stripped_word):
            return entry_phones
        if word.endswith("in'") and (ing_phones := self._look_up_word(f"{stripped_word}g")):
            return (*ing_phones[:-1], "N")
        if len(set(stripped_word)) > 1 and _REPEATED_LETTER.search(stripped_word):
            for shortened in (_REPEATED_LETTER.sub(r"\1\1", stripped_word), _REPEATED_LETTER.sub(r"\1", stripped_word)):
                if entry_phones := self._look_up_word(shortened):
                    return entry_phones
        if _is_initialism(stripped_word):
            return self._spell_letters(stripped_word)
        return self._pronounce_oov(stripped_word, pending_chunks)

    def _normalize_initialism(self, word: str, entry_phones: Pronunciation) -> Pronunciation:
        """Give a listed initialism the stress of its letters, so that "tv", "TV" and "T.V." have the same phones."""
        if not 1 < len(word) <= min(len(entry_phones), _MAX_INITIALISM_LENGTH) or not word.isalpha():
            return entry_phones
        letter_phones = tuple(phone for letter in word for phone in self._look_up_word(f"{letter}."))
        is_spelled = [phone.rstrip("012") for phone in entry_phones] == [phone.rstrip("012") for phone in letter_phones]
        return letter_phones if is_spelled else entry_phones

    def _spell_letters(self, word: str) -> Pronunciation:
        if len(word) > 3 and word.endswith("s") and re.search("[aeiou]", word):
            singular = self._look_up_word(word[:-1]) or self._spell_letters(word[:-1])
            return singular + _get_s_suffix_phones(singular)
        return tuple(phone for letter in word for phone in self._look_up_word(f"{letter}."))

    def _pronounce_oov(self, word: str, pending_chunks: set[str]) -> Pronunciation:
        phones: list[str] = []
        for start in range(0, len(word), _MAX_OOV_CHUNK_LENGTH):
            chunk = word[start : start + _MAX_OOV_CHUNK_LENGTH]
            if chunk not in self._oov_predictions:
                pending_chunks.add(chunk)
            phones += self._oov_predictions.get(chunk) or self._spell_letters(chunk)
        return tuple(phones)
