"""Acronym detection in mixed-case text."""

import re
from collections.abc import Container
from functools import cache

from istp_cli.text.language import HAN
from istp_cli.text.lexicon import DATA_DIR
from istp_cli.text.quantities import UNITS

# Longer words in capitals are left to the dictionary, which lists both NASA and USDA.
_MAX_ACRONYM_LENGTH = 3
_CAPITALS = re.compile(r"(?<![A-Za-z])(?<![A-Za-z]')[A-Z]{2,}(?![A-Z])(?:'[A-Z]+)?")
_CAPITALS_RUN = re.compile(rf"{_CAPITALS.pattern}(?: (?:[AI] )?{_CAPITALS.pattern})*(?:'?s)?(?![A-Za-z$])")
# These are acronyms in isolation, and ordinary words inside an upper-case phrase.
_AMBIGUOUS_WORDS = {"us", "it", "who", "led", "sat", "app"}
_AFTER_NUMBER = re.compile(r"(?<=[0-9])|(?<=[0-9][ /])|(?<=[a-zA-Z]/)")
_NUMBER_SUFFIXES = {*UNITS, "pm", "nd", "rd", "th", "bn", "mn"}
# The symbols of seconds, meters, hours and grams are lower case, so the capitals in 4S店 and 3M公司 are letters.
_LETTER_AFTER_DIGIT = re.compile(rf"(?<=[0-9])(?:[SMHG](?= ?[{HAN}])|(?<!0)S(?![A-Za-z]))")


@cache
def _load_short_words() -> frozenset[str]:
    return frozenset((DATA_DIR / "short_words.txt").read_text(encoding="utf-8").split())


def spell_acronyms(text: str, lexicon: Container[str]) -> str:
    """Return `text` with a period after each letter of its acronyms: "the UN vote" becomes "the U.N. vote".

    Args:
        text: Text with lower-case letters or Han characters, in which upper case is therefore significant.
        lexicon: The user's words in lower case, which are left unchanged.
    """
    short_words = _load_short_words()

    def spell_run(run: re.Match[str]) -> str:
        words = [word.lower() for word in _CAPITALS.findall(run[0])]
        is_phrase = any(word in short_words or len(word) > _MAX_ACRONYM_LENGTH for word in words)

        def spell_word(match: re.Match[str]) -> str:
            word = match[0].lower()
            is_word = word in short_words or word in lexicon or (is_phrase and word in _AMBIGUOUS_WORDS)
            is_unit = word in _NUMBER_SUFFIXES and _AFTER_NUMBER.match(text, run.start() + match.start())
            if is_word or is_unit or len(word) > _MAX_ACRONYM_LENGTH:
                return match[0]
            return "".join(f"{letter}." for letter in match[0])

        return re.sub(r"(?<=[A-Z])\.'?s$", "'s", _CAPITALS.sub(spell_word, run[0]))

    # The semicolon keeps the rules for units from joining the letter to its number again.
    return _LETTER_AFTER_DIGIT.sub(r";\g<0>.", _CAPITALS_RUN.sub(spell_run, text))
