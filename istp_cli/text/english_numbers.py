"""Verbalization of numbers, dates, times, money and measurements in lower-case English text."""

import re
from functools import lru_cache

import inflect

from istp_cli.text.quantities import (
    CURRENCIES,
    CURRENCY,
    END,
    INTEGER,
    LONG_DASH,
    NUMBER,
    START,
    UNIT,
    UNITS,
    Replacement,
    Rule,
    build_alternation,
    is_serial_number,
)

_INFLECT_ENGINE = inflect.engine()
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = _MONTH_NAMES.split()
_MONTH = rf"\b({'|'.join(_MONTHS)}|(?:{'|'.join(month[:3] for month in _MONTHS)}|sept)\b\.?)(?![a-z])"
_DAY = r"(3[01]|[12][0-9]|0?[1-9])"
_YEAR = r"(1[0-9]{3}|20[0-9]{2})"
_NOT_AN_AMOUNT = rf"{END}(?! ?(?:%|{UNIT}|{CURRENCY}))"
_MAGNITUDES = [(10**12, "trillion"), (10**9, "billion"), (10**6, "million"), (1000, "thousand")]
_SCALES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion"}
_SCALE = r"(?: ?(thousand|million|billion|trillion|bn|mn|[kmb])\b)?"
_PRICE = rf"({CURRENCY}) ?({NUMBER})(?:-(?:{CURRENCY})?({NUMBER}))?{_SCALE}(?![0-9])"
_TELEPHONE = r"(?:1-)?(?:\([0-9]{3}\) ?|[0-9]{3}[-. ])[0-9]{3}[-. ][0-9]{4}"
# In "5 may go", the month is a verb.
_DAY_THEN_MONTH = rf"(?:\bthe )?{START}{_DAY}(?:st|nd|rd|th)? (?!(?:may|march) [a-z]){_MONTH}"
# A plural after four digits makes them a count, and not a year.
_COUNTED_NOUN = r" ?%| (?:people|men|women|children|feet)\b| (?!onwards)[a-z]{2,}[^\Wsiua]s\b"
# Before 1500 a number is a year only with such a word before it, or at the start of a sentence.
_YEAR_CUE = (
    r"(?:^|[.!?] |\(|\b(?:between|and|from|to|by|of|before|after|till|around|during|through|early|late|born|died) )"
)
_PER_WORDS = "second|minute|hour|day|night|week|month|year|person|mile|gallon|liter|litre|pound|share|unit"
_MINOR_CURRENCY_UNITS = {"dollar": ("cent", "cents"), "euro": ("cent", "cents"), "pound": ("penny", "pence")}


@lru_cache(maxsize=100_000)
def verbalize_cardinal(value: int) -> str:
    """Return the words for a non-negative `value`: 21 gives "twenty one"."""
    # inflect is slow, so it only gets numbers under 1000, whose results are cached.
    for magnitude, name in _MAGNITUDES:
        if value >= magnitude:
            count, remainder = divmod(value, magnitude)
            return f"{verbalize_cardinal(count)} {name} {verbalize_cardinal(remainder) if remainder else ''}".strip()
    return str(_INFLECT_ENGINE.number_to_words(str(value), andword="")).replace("-", " ")


@lru_cache(maxsize=10_000)
def verbalize_ordinal(value: int) -> str:
    """Return the ordinal words for a non-negative `value`: 21 gives "twenty first"."""
    return str(_INFLECT_ENGINE.ordinal(verbalize_cardinal(value)))  # type: ignore[arg-type]


def _verbalize_digits(token: str) -> str:
    return " ".join(verbalize_cardinal(int(digit)) for digit in token if digit.isdigit())


def _verbalize_number(token: str) -> str:
    integer_part, point, decimals = token.partition(".")
    words = (
        _verbalize_digits(integer_part)
        if not integer_part or is_serial_number(integer_part)
        else verbalize_cardinal(int(integer_part.replace(",", "")))
    )
    return f"{words} point {_verbalize_digits(decimals)}" if point else words


def _verbalize_digit_pair(value: int) -> str:
    """Return the words for minutes or the last two digits of a year: "oh five", "thirty"."""
    return f"oh {verbalize_cardinal(value)}" if value < 10 else verbalize_cardinal(value)


def _verbalize_year(token: str) -> str:
    century, remainder = divmod(int(token), 100)
    if not century:
        return _verbalize_digit_pair(remainder)
    if century % 10 == 0 and remainder < 10:
        return verbalize_cardinal(int(token))
    return f"{verbalize_cardinal(century)} {_verbalize_digit_pair(remainder) if remainder else 'hundred'}"


def _get_month_name(token: str) -> str:
    return next(month for month in _MONTHS if month.startswith(token[:3]))


def _verbalize_date(year: str, month: str, day: str) -> str:
    if int(month) > 12:
        month, day = day, month
    if int(month) > 12:
        return f" {_verbalize_number(day)} {_verbalize_number(month)} {_verbalize_year(year)} "
    return f" {_MONTHS[int(month) - 1]} {verbalize_ordinal(int(day))} {_verbalize_year(year)} "


def _expand_time(match: re.Match[str]) -> str:
    hour, minute, second, meridiem = match.groups()
    full_hour_suffix = "" if meridiem else "o'clock" if 0 < int(hour) <= 12 else "hundred"
    words = (
        f" {verbalize_cardinal(int(hour))} {_verbalize_digit_pair(int(minute)) if int(minute) else full_hour_suffix} "
    )
    if second and int(second):
        words += f"and {verbalize_cardinal(int(second))} second{'s' * (int(second) > 1)} "
    return f"{words}{meridiem}.m. " if meridiem else words


def _verbalize_money(symbol: str, amount: str, scale: str | None = None, upper_amount: str | None = None) -> str:
    name = CURRENCIES[symbol]
    if scale or upper_amount:
        amounts = (
            f"{_verbalize_number(amount)} to {_verbalize_number(upper_amount)}"
            if upper_amount
            else _verbalize_number(amount)
        )
        return f" {amounts} {_SCALES.get(scale or '', scale or '')} {name.plural} "
    integer_part, _, cents = amount.partition(".")
    if len(cents) != 2 or name.singular not in _MINOR_CURRENCY_UNITS:
        return f" {_verbalize_number(amount)} {name.singular if amount == '1' else name.plural} "
    major_amount = _verbalize_money(symbol, integer_part or "0") if integer_part.strip("0") or cents == "00" else ""
    minor_amount = (
        f"{verbalize_cardinal(int(cents))} {_MINOR_CURRENCY_UNITS[name.singular][cents != '01']}"
        if cents != "00"
        else ""
    )
    return f" {major_amount} {minor_amount} "


def _expand_fraction(match: re.Match[str]) -> str:
    integer_part = match[1]
    numerator = int(match[2])
    denominator = int(match[3])
    if not 0 < numerator < denominator:
        return f" {integer_part or ''} {numerator} {denominator} "
    if denominator == 2:
        denominator_name = "half"
    else:
        denominator_name = (
            "quarter" if denominator == 4 else verbalize_ordinal(denominator).removeprefix("one ")
        ) + "s" * (numerator > 1)
    words = (
        f"{integer_part} and {'a' if numerator == 1 else verbalize_cardinal(numerator)} {denominator_name}"
        if integer_part
        else f"{verbalize_cardinal(numerator)} {denominator_name}"
    )
    if unit := match[4]:
        words += f" {UNITS[unit].plural if integer_part else UNITS[unit].singular}"
    return f" {words} "


def _expand_ordinal(match: re.Match[str]) -> str:
    if is_serial_number(match[1]):
        return f" {_verbalize_digits(match[1])}"
    value = int(match[1].replace(",", ""))
    return f" {verbalize_ordinal(value)}"


def _pluralize_number(words: str) -> str:
    return f" {words[:-1]}ies " if words.endswith("y") else f" {words}{'es' if words.endswith('x') else 's'} "


def _expand_decade(match: re.Match[str]) -> str:
    return _pluralize_number(
        (_verbalize_year(match[1]) if len(match[1]) == 4 else _verbalize_number(match[1])).removeprefix("one ")
    )


def _expand_per_unit(match: re.Match[str]) -> str:
    if match[2].strip() + "/" + match[3] in UNITS:
        return match[0]
    return f"{match[1]}{match[2]} per {UNITS[match[3]].singular if match[3] in UNITS else match[3]}"


def _expand_measurement(match: re.Match[str]) -> str:
    name = UNITS[match[2]]
    return f" {_verbalize_number(match[1])} {name.singular if match[1] == '1' else name.plural} "


_RULES: list[tuple[str, Replacement]] = [
    (LONG_DASH, "-"),
    (rf"([0-9])( ?[a-zμ²³]{{0,12}})/({_PER_WORDS}|{build_alternation(UNITS)})(?![a-z0-9])", _expand_per_unit),
    # The plural of a model's name, not a time in seconds: "F-16s".
    (
        r"(?:(?<=[a-z])|(?<=\b[a-z]-)|(?<=[a-z.]{2}-)(?<!mid-))([0-9]{1,3})s\b",
        lambda m: _pluralize_number(_verbalize_number(m[1])),
    ),
    (rf"{START}([79])/11{END}(?! of)", r"\1 eleven"),
    (
        rf"\b((?:call|dial)(?:s|l?ed|l?ing)? )(911|999|112|[2-8]11){END}(?!{_COUNTED_NOUN})",
        lambda m: m[1] + _verbalize_digits(m[2]),
    ),
    (r"(?<![0-9a-z])a(?=-?[0-9])|(?<=[0-9])a(?![a-z.])", " a. "),
    (rf"(?<![a-z0-9-])-(?={CURRENCY})", " minus "),
    (r"(?<=[0-9]) (?=000(?![0-9]))|(?<=[0-9] 000) (?=[0-9]{3}(?![0-9]))", ","),
    (r"\bno\. ?(?=[0-9])|# ?(?=[0-9])", " number "),
    # Dates, telephone numbers and versions come first: their dashes, slashes and dots are not operators.
    (rf"{START}{_YEAR}([-/.]){_DAY}\2{_DAY}{END}", lambda m: _verbalize_date(m[1], m[3], m[4])),
    (rf"{START}{_DAY}([-/.]){_DAY}\2{_YEAR}{END}", lambda m: _verbalize_date(m[4], m[1], m[3])),
    (rf"{START}{_DAY}/{_DAY}/([0-9]{{2}}){END}", lambda m: _verbalize_date(m[3], m[1], m[2])),
    (rf"{START}{_TELEPHONE}{END}", lambda m: f" {_verbalize_digits(m[0])} "),
    (rf"(?<![0-9])\+[0-9](?:[- ]?[0-9]){{7,14}}{END}", lambda m: f" plus {_verbalize_digits(m[0])} "),
    (rf"{START}(?:[0-9]+-){{2,}}[0-9]+", lambda m: f" {_verbalize_digits(m[0])} "),
    (rf"{START}[0-9]{{3}}-[0-9]{{4}}(?<!00){_NOT_AN_AMOUNT}", lambda m: f" {_verbalize_digits(m[0])} "),
    (rf"{START}[0-9]+(?:\.[0-9]+){{2,}}", lambda m: f" {' point '.join(map(_verbalize_number, m[0].split('.')))} "),
    (_PRICE, lambda m: _verbalize_money(m[1], m[2], m[4], m[3])),
    (rf"({NUMBER}) ?({CURRENCY})", lambda m: _verbalize_money(m[2], m[1])),
    (
        rf"{START}{_YEAR}-([0-9]{{2}}|{_YEAR}){_NOT_AN_AMOUNT}",
        lambda m: f" {_verbalize_year(m[1])} to {_verbalize_year(m[2])} ",
    ),
    (r"(?<=[0-9] )-(?= [0-9][0-9. ]*=)|(?<=[0-9])-(?=[0-9.]+ ?=)", " minus "),
    (r"(?<=[0-9])(?:-| - | ?~ ?)(?=-?[0-9])|(?:(?<=[%°])|(?<=[0-9](?:am|pm|st|nd|rd|th)))-(?=[0-9])", " to "),
    (r"(?<![a-z0-9.-])-(?=\.?[0-9])", " minus "),
    (r"~(?= ?[0-9])", " about "),
    (r"(?<=[0-9]) ?[x*] ?(?=[0-9])", lambda m: " by " if m[0] == "x" else " times "),
    (rf"{START}([01]?[0-9]|2[0-4]):([0-5][0-9])(?::([0-5][0-9]))?{END}(?: ?([ap])\.?m\b\.?)?", _expand_time),
    (rf"{START}(1[0-2]|[1-9]) ?([ap])\.?m\b\.?", r"\1 \2.m. "),
    (r"(?<=[0-9]):(?=[0-9])", " to "),
    (
        rf"{_MONTH} {_DAY}(?:st|nd|rd|th)?\b{_NOT_AN_AMOUNT}",
        lambda m: f"{_get_month_name(m[1])} {verbalize_ordinal(int(m[2]))}",
    ),
    (_DAY_THEN_MONTH, lambda m: f" the {verbalize_ordinal(int(m[1]))} of {_get_month_name(m[2])}"),
    (rf"{_MONTH}(?= {_YEAR})", lambda m: _get_month_name(m[1])),
    (rf"{START}(?:([0-9]{{1,3}}) +)?([0-9]{{1,3}})/([0-9]{{1,4}}){END}(?: ?({UNIT}))?", _expand_fraction),
    (rf"{START}({INTEGER})(?:st|nd|rd|th)(?=s?\b)", _expand_ordinal),
    (rf"'?{START}((?:1[0-9]|20)[0-9]0|[1-9]0|10{{2,6}})'?s\b", _expand_decade),
    (rf"{START}([0-9])' ?([0-9]{{1,2}})(?:\"|”|'')", r"\1 foot \2"),
    (rf"({NUMBER})[ -]?({UNIT})", _expand_measurement),
    (
        rf"\b(in|since|until|year|circa|ad|{'|'.join(_MONTHS)}) {_YEAR}{END}(?! ?%)",
        lambda m: f"{m[1]} {_verbalize_year(m[2])}",
    ),
    (
        rf"\b(the|his|her|its|their) (1[5-9][0-9][0-9]|20[0-9][0-9])(?<!00){END}(?! ?%| people)",
        lambda m: f"{m[1]} {_verbalize_year(m[2])}",
    ),
    (rf"({_YEAR_CUE}|\bthe )(1[0-4][0-9]{{2}}){END}(?!{_COUNTED_NOUN})", lambda m: f"{m[1]}{_verbalize_year(m[2])}"),
    (rf"{START}{_YEAR}(?= ?(?:a\.?d|b\.?c|c\.?e|bce)\b)", lambda m: _verbalize_year(m[1])),
    (rf"{START}(1[5-9][0-9]{{2}}|20[0-9]{{2}}){END}(?!{_COUNTED_NOUN})", lambda m: f" {_verbalize_year(m[0])}"),
    (rf"({NUMBER})('s\b)?", lambda m: f" {_verbalize_number(m[1])}{m[2] or ''} "),
]
NUMBER_RULES: list[Rule] = [(re.compile(pattern), replacement) for pattern, replacement in _RULES]
