"""English text normalization: from the lower-case written form to the spoken form."""

import re

from istp_cli.text.greek import ENGLISH_GREEK_NAMES, GREEK_LETTER
from istp_cli.text.quantities import CURRENCIES, CURRENCY, SIGN, SIGNS, Rule, apply_rules, build_alternation
from istp_cli.text.roman_numerals import NUMBERED_NOUNS, REGNAL_NAMES, REGNAL_TITLES, parse_roman_numeral

# These are never ordinary words, so the period is optional.
_ABBREVIATIONS = {
    "dr": "doctor", "prof": "professor", "capt": "captain", "lt": "lieutenant", "esq": "esquire", "vs": "versus",
    "dept": "department", "approx": "approximately", "govt": "government", "rd": "road", "hwy": "highway",
    "e.g": "for example", "i.e": "that is", "ph.d": "phd", "w/o": "without",
}  # fmt: skip
# These are also words or names, so the period is required.
_DOTTED_ABBREVIATIONS = {
    "ave": "avenue", "gen": "general", "gov": "governor", "col": "colonel", "rev": "reverend", "sen": "senator",
    "vol": "volume", "inc": "incorporated", "corp": "corporation", "co": "company", "ft": "fort", "bros": "brothers",
}  # fmt: skip
_FUNCTION_WORDS = (
    "the|a|an|of|in|on|at|to|for|from|by|with|and|or|but|is|are|was|were|be|have|has|had|i|you|he|she|it|we|they|my"
)
_ROMAN = r"(?=[ivx])(x{0,3}(?:ix|iv|v?i{0,3}))(?![a-z]|'(?!s)|\.\.)"
_SAINTS = re.compile("john|paul|peter|louis|mary|james|george|patrick|andrew|thomas|francis|lawrence|michael|helen")

# These are looked up in the user's lexicon before they are expanded.
EXPANDED_WORDS = {"st", *_ABBREVIATIONS, *_DOTTED_ABBREVIATIONS}
FUNCTION_WORD = re.compile(rf"\b(?:{_FUNCTION_WORDS})\b")


def _expand_saint_or_street(match: re.Match[str]) -> str:
    previous_word = match[1] or ""
    next_word = match[2]
    follows_name = previous_word and not FUNCTION_WORD.fullmatch(previous_word.strip())
    precedes_name = next_word and not FUNCTION_WORD.fullmatch(next_word)
    # "Main St. closed" and "visit St. Paul" differ only in their words.
    is_saint = precedes_name and (not follows_name or _SAINTS.match(next_word))
    return f"{previous_word}{'saint' if is_saint else 'street'} "


def _expand_roman_numeral(match: re.Match[str]) -> str:
    from istp_cli.text.english_numbers import verbalize_cardinal, verbalize_ordinal

    value = parse_roman_numeral(match[3])
    return f"{match[1]} {verbalize_cardinal(value)}" if match[1] else f"{match[2]} the {verbalize_ordinal(value)}"


_WORD_RULES: list[Rule] = [
    (
        re.compile(rf"(?<![\w'.])({build_alternation(_ABBREVIATIONS)})(?![\w'])\.?"),
        lambda m: f"{_ABBREVIATIONS[m[1]]} ",
    ),
    (re.compile(r"(?<![\w'.])([a-z0-9]+ )?(?<![\w'])st(?![\w'])\.?(?= *([a-z]*))"), _expand_saint_or_street),
    # A lone "i" is the pronoun, as in "the part I played", except in "world war i".
    (re.compile(r"\bworld war i(?![\w'])"), "world war one"),
    (re.compile(rf"\b((?:{REGNAL_TITLES}) (?:{REGNAL_NAMES})) i(?=$|[,.;!?]|'s| of )"), r"\1 the first"),
    (re.compile(rf"\b(?:({NUMBERED_NOUNS})|({REGNAL_NAMES})) (?!i\b){_ROMAN}"), _expand_roman_numeral),
    # Next to another single letter, "a" is a letter name.
    (re.compile(r"(?<![\w'])a(?= [b-hj-np-z](?![\w'-]))|(?<=(?<![\w'])[b-hj-np-z] )a(?![\w'.])"), "a."),
]
_PUNCTUATION_RULES: list[Rule] = [
    (re.compile(r"\bwww\."), "w.w.w. dot "),
    (re.compile(r"(?<=[a-z0-9])\.(?=(?:com|org|net|edu|gov|io|cn)\b)"), " dot "),
    (
        re.compile(rf"(?<![\w'.])({build_alternation(_DOTTED_ABBREVIATIONS)})\."),
        lambda m: f"{_DOTTED_ABBREVIATIONS[m[1]]} ",
    ),
    (re.compile(r"\b[a-z]{1,2}&[a-z]\b"), lambda m: " ".join(c if c == "&" else f"{c}." for c in m[0])),
    (re.compile(r"(?<=\b[a-z]\.)a(?![\w'.])|\ba(?=\+)"), "a."),
    (re.compile(r"\b([a-z])\.'s\b"), r"\1's"),
    (re.compile(r"\b([cf])#"), r"\1 sharp "),
    (re.compile(SIGN), lambda m: f" {SIGNS[m[0]].singular} "),
    (re.compile(CURRENCY), lambda m: f" {CURRENCIES[m[0]].plural} "),
    (GREEK_LETTER, lambda m: f" {ENGLISH_GREEK_NAMES[m[0]]} "),
]
_COMPARISON = re.compile(r"(?<=[a-z0-9]) ([<>])(=?) (?=[a-z0-9])|(?<![<>])([<>])(=?)(?= ?[0-9])")
_DIGIT = re.compile("[0-9]")
_NON_WORD_CHARACTER = re.compile("[^a-z' ,;?!-]")
# Most transcripts contain none of these, and one set lookup per word is cheaper than the rules.
_RULE_TRIGGER_WORDS = {
    *"bcdefghjklmnpqrstuvwxyz",
    "st",
    *_ABBREVIATIONS,
    *NUMBERED_NOUNS.split("|"),
    *REGNAL_NAMES.split("|"),
}
_LETTERS = re.compile("[a-z']+")


def _expand_comparison(match: re.Match[str]) -> str:
    words = "less than" if "<" in match[0] else "greater than"
    return f" {words} or equal to " if "=" in match[0] else f" {words} "


def normalize_english(text: str) -> str:
    """Return lower-case `text` with its numbers, symbols and abbreviations expanded to words."""
    if _NON_WORD_CHARACTER.search(text):
        text = _COMPARISON.sub(_expand_comparison, " ".join(text.split()))
        if _DIGIT.search(text):
            from istp_cli.text.english_numbers import NUMBER_RULES  # inflect takes a second to import.

            text = apply_rules(NUMBER_RULES, text)
        text = apply_rules(_PUNCTUATION_RULES, text)
    if not _RULE_TRIGGER_WORDS.isdisjoint(_LETTERS.findall(text)):
        text = apply_rules(_WORD_RULES, " ".join(text.split()))
    return text
