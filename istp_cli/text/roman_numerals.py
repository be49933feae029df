"""Roman numerals to digits, where capitals or Unicode's numeral characters show that they are numerals."""

import re
import unicodedata

from istp_cli.text.language import HAN

NUMERAL_CHARACTERS = "\u2160-\u217f"
NUMERAL_CHARACTER = re.compile(f"[{NUMERAL_CHARACTERS}]")
# Words that take a cardinal number, as in "chapter four", and names that take an ordinal one.
NUMBERED_NOUNS = "chapter|part|book|volume|act|scene|section|phase|type|class|stage|war|article|title|level|grade|bowl"
REGNAL_NAMES = (
    "henry|george|edward|charles|james|william|richard|louis|elizabeth|philip|napoleon|paul|pius|benedict|john|leo|"
    "gregory|clement|innocent|urban|alexander|nicholas|peter|frederick|ferdinand|francis|catherine|mary|ivan|wilhelm|"
    "felipe|carlos|alfonso|gustav|ramses|ramesses|constantine|leopold|otto|joseph|boniface|sixtus|julius|albert|robert"
)
REGNAL_TITLES = "king|queen|pope|emperor|empress|tsar|czar|kaiser|pharaoh|sultan|prince|duke"

_VALUES = {"i": 1, "v": 5, "x": 10, "l": 50, "c": 100, "d": 500, "m": 1000}
_NUMERAL = re.compile(
    rf"[{NUMERAL_CHARACTERS}]+"
    r"|(?<![A-Za-z0-9'.&-])(?=[IVXL])(?:XL|L?X{0,3})(?:IX|IV|V?I{0,3})(?<=[IVXL])(?![A-Za-z0-9&]|'(?!s)|[.-][A-Za-z])"
)
_CONTEXT_LENGTH = 50
_AFTER_NUMBERED_NOUN = re.compile(rf"\b(?i:{NUMBERED_NOUNS}) $")
_AFTER_REGNAL_NAME = re.compile(
    rf"\b(?=[A-Z])(?:(?i:{REGNAL_NAMES})|(?i:{REGNAL_TITLES}) [A-Z][a-z]+)(?: [A-Z][a-z]+\.?){{0,2}} $"
)
_AFTER_PROPER_NOUN = re.compile(r"\b(?!The |An? )[A-Z][a-z]+ $")
# Before the pronoun, a name is the object of a verb ("tell James I left") and a noun has no capital.
_BEFORE_NUMERAL_I = re.compile(
    rf"(?:(?:^|[.!?] |\b(?i:of|under|by|{REGNAL_TITLES}) )(?=[A-Z])(?i:{REGNAL_NAMES})"
    rf"|\b(?=[A-Z])(?i:{NUMBERED_NOUNS})) $"
)
_HAN_CHARACTER = re.compile(f"[{HAN}]")
# Also a clothing size, a placeholder or an initial.
_AMBIGUOUS_NUMERALS = {"I", "V", "X", "L", "XL", "XX", "XXX"}


def parse_roman_numeral(numeral: str) -> int:
    """Return the value of `numeral`, in ASCII letters of either case or in Unicode's numeral characters."""
    values = [_VALUES[letter] for letter in unicodedata.normalize("NFKC", numeral).lower()]
    return sum(
        -value if value < next_value else value for value, next_value in zip(values, [*values[1:], 0], strict=True)
    )


def expand_roman_numerals(text: str) -> str:
    """Return `text`, which still has its case, with digits for its Roman numerals: "Henry VIII" is "Henry the 8th"."""
    return _NUMERAL.sub(_expand_numeral, text)


def _expand_numeral(match: re.Match[str]) -> str:
    numeral = match[0]
    left_context = match.string[max(0, match.start() - _CONTEXT_LENGTH) : match.start()]
    right_context = match.string[match.end() : match.end() + 3]
    value = parse_roman_numeral(numeral)
    if _HAN_CHARACTER.search(left_context[-1:] + right_context[:1]):
        is_graded = numeral == "I" and right_context.startswith(tuple("型期级类区"))
        is_numeral = numeral not in _AMBIGUOUS_NUMERALS or is_graded or left_context.endswith("第")
        # The Han digit, because a Roman two is an ordinal and is never read 两.
        return ("二" if value == 2 else str(value)) if is_numeral else numeral
    if numeral == "I" and not _BEFORE_NUMERAL_I.search(left_context):
        return numeral
    if _AFTER_NUMBERED_NOUN.search(left_context) and numeral != "L":
        return str(value)
    if _AFTER_REGNAL_NAME.search(left_context):
        is_initial = numeral == "L" or (len(numeral) == 1 and numeral != "I" and re.match(r"\. [A-Z]", right_context))
        # A second period keeps the rules for lower-case text from reading an initial as a numeral.
        return f"{numeral}." if is_initial else f"the {value}th"
    if not numeral.isascii() or (numeral not in _AMBIGUOUS_NUMERALS and _AFTER_PROPER_NOUN.search(left_context)):
        return f" {value} "
    return numeral
