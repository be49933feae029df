"""Tone sandhi of 一, 不 and third tones, on the syllables of one clause."""

import re
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Literal

Sandhi = Literal["surface", "citation", "dictionary"]

_CITATION_SYLLABLES = {"一": "yi1", "不": "bu4"}
_YI_OR_BU = re.compile("[一不]")
_THIRD_TONE_PAIR = re.compile("3[^0-9]*3")
_DIGITS = "零〇一二三四五六七八九"
# Ordinals, dates, digit strings and the last digit of a number keep the first tone.
_FIRST_TONE_YI = re.compile(
    f"(?<=第)一|(?:(?<=[{_DIGITS}十])(?<![唯惟统单之第]一)|(?<=[{_DIGITS}十]点))一(?![百千起定直般样些切共刻]|点(?![{_DIGITS}]))"
    f"|(?<=[月周])一(?=[日号])|(?<=星期|礼拜)一|(?<=分之)一"
    f"|一(?=[{_DIGITS}十]|点[{_DIGITS}]+(?!点)(?<!点一)|[月号楼]|年级|等[奖功]|季度|把手|审)"
)
# Words in which 一 ends a morpheme, also inside a longer word such as 统一战线.
_FINAL_YI_WORDS = {"统一", "唯一", "惟一", "单一", "专一", "划一", "之一"}
# The segmenter joins these to 一, which still counts the measure word after it: 这一/年.
_DETERMINERS = "这那哪每某另同任上下前后有"
# The middle of 看一看 and 好不好 is unstressed. 一步一步 and 不是不是 repeat a word instead.
_REDUPLICATION = re.compile(f"(?<=(?<![一不{_DIGITS}十两几每这那])([^一不{_DIGITS}十]))[一不](?=\\1)")


def apply_sandhi(
    words: Sequence[str], syllables: list[str], sandhi: Sandhi, is_word: Callable[[str], bool]
) -> list[str]:
    """Return the syllables of a clause in one tone convention.

    Args:
        words: The clause's words, in Han characters.
        syllables: One numbered syllable for each character, as the dictionaries give it.
        sandhi: `surface` applies sandhi, `citation` reverts the dictionaries' sandhi, `dictionary` changes nothing.
        is_word: Whether two characters form a word, which decides the structure of a longer one.
    """
    if sandhi == "dictionary":
        return syllables
    text = "".join(words)
    if not _YI_OR_BU.search(text) and (sandhi == "citation" or not _THIRD_TONE_PAIR.search("".join(syllables))):
        return syllables
    indices = [match.start() for match in _YI_OR_BU.finditer(text) if syllables[match.start()][:-1] in ("yi", "bu")]
    citation = syllables.copy()
    for index in indices:
        citation[index] = _CITATION_SYLLABLES[text[index]]
    if sandhi == "citation":
        return citation
    surface = citation.copy()
    word_ends = list(accumulate(map(len, words)))
    for index in indices:
        if index + 1 < len(text):
            surface[index] = citation[index][:-1] + _get_yi_bu_tone(text, index, citation[index + 1], word_ends)
    _apply_third_tone_sandhi(text, surface, word_ends, is_word)
    return surface


def _get_yi_bu_tone(text: str, index: int, next_syllable: str, word_ends: list[int]) -> str:
    if text[index] == "一" and _keeps_first_tone(text, index, word_ends):
        return "1"
    if _REDUPLICATION.match(text, index):
        return "5"
    # 个 has the fourth tone underlyingly, where a dictionary lists it as neutral.
    return "2" if next_syllable[-1] == "4" or text[index + 1] == "个" else "4"


def _keeps_first_tone(text: str, index: int, word_ends: list[int]) -> bool:
    if _FIRST_TONE_YI.match(text, index):
        return True
    if index == 0 or index in word_ends:
        return False
    if index + 1 in word_ends:
        return text[index - 1] not in _DETERMINERS
    return text[index - 1 : index + 1] in _FINAL_YI_WORDS


def _apply_third_tone_sandhi(
    text: str, syllables: list[str], word_ends: list[int], is_word: Callable[[str], bool]
) -> None:
    """Raise a third tone before another, in place, from the innermost constituent outward."""
    tones = "".join([syllable[-1] for syllable in syllables])
    if "33" not in tones:
        return
    boundaries = set(word_ends)

    def get_sort_key(index: int) -> tuple[int, int]:
        if index + 1 in boundaries:
            # Right to left across words, which gives 我/很/好 the tones 3 2 3.
            return 2, -index
        # 小老虎 is 小 + 老虎 (3 2 3), and 展览馆 is 展览 + 馆 (2 2 3).
        return (0 if is_word(text[index : index + 2]) else 1), index

    for index in sorted((match.start() for match in re.finditer("3(?=3)", tones)), key=get_sort_key):
        if syllables[index + 1][-1] == "3":
            syllables[index] = syllables[index][:-1] + "2"
