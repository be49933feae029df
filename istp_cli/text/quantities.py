"""The spoken names of units, currencies and symbols, and the number patterns that both languages use."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

INTEGER = r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)"
# The lookbehind prevents a match inside a number, which also keeps the time linear on long digit strings.
NUMBER = rf"(?<![0-9])(?:{INTEGER}(?:\.[0-9]+)?|(?<![a-z.])\.[0-9]+)"
# The boundaries of a number that is not part of a longer one, such as a decimal, a time or a date.
START = r"(?<![0-9])(?<![0-9][.,:/])"
END = r"(?![0-9]|[.,:/][0-9])"
# A longer number is read digit by digit.
MAX_AMOUNT_DIGITS = 15

Replacement = str | Callable[[re.Match[str]], str]
Rule = tuple[re.Pattern[str], Replacement]


class SpokenName(NamedTuple):
    """A symbol's name in English, singular and plural, and in Mandarin."""

    singular: str
    plural: str
    mandarin: str


def _parse_name_table(table: str) -> dict[str, SpokenName]:
    """Parse rows of `symbols, English, Mandarin`. "(s)" marks a regular plural and "|" precedes an irregular one."""
    names = {}
    for row in re.split("[;\n]", table.strip()):
        symbols, english, mandarin = (cell.strip() for cell in row.split(","))
        singular, plural = (
            english.split("|") if "|" in english else (english.replace("(s)", ""), english.replace("(s)", "s"))
        )
        names.update(dict.fromkeys(symbols.split(), SpokenName(singular, plural, mandarin)))
    return names


UNITS = _parse_name_table("""
    km, kilometer(s), 公里; m, meter(s), 米; cm, centimeter(s), 厘米; mm, millimeter(s), 毫米
    μm, micrometer(s), 微米; nm, nanometer(s), 纳米; mi, mile(s), 英里; ft, foot|feet, 英尺; yd, yard(s), 码
    km² km2, square kilometer(s), 平方公里; m² m2, square meter(s), 平方米; cm² cm2, square centimeter(s), 平方厘米
    m³ m3, cubic meter(s), 立方米; cm³ cm3, cubic centimeter(s), 立方厘米; ft², square foot|square feet, 平方英尺
    kg, kilogram(s), 千克; g, gram(s), 克; mg, milligram(s), 毫克; μg, microgram(s), 微克
    lb lbs, pound(s), 磅; oz, ounce(s), 盎司; l, liter(s), 升; ml, milliliter(s), 毫升; gal, gallon(s), 加仑
    tsp, teaspoon(s), 茶匙; tbsp, tablespoon(s), 汤匙; kcal, kilocalorie(s), 千卡
    h hr hrs, hour(s), 小时; min mins, minute(s), 分钟; s sec secs, second(s), 秒; ms, millisecond(s), 毫秒
    km/h kph, kilometer(s) per hour, 公里每小时; mph, mile(s) per hour, 英里每小时; m/s, meter(s) per second, 米每秒
    hz, hertz, 赫兹; khz, kilohertz, 千赫; mhz, megahertz, 兆赫; ghz, gigahertz, 吉赫; db, decibel(s), 分贝
    kb, kilobyte(s), k.b.; mb, megabyte(s), 兆; gb, gigabyte(s), g.b.; tb, terabyte(s), t.b.
    kbps, kilobit(s) per second, 千比特每秒; mbps, megabit(s) per second, 兆比特每秒
    v, volt(s), 伏; kw, kilowatt(s), 千瓦; kwh, kilowatt hour(s), 千瓦时; mah, milliamp hour(s), 毫安时
    °c, degree(s) celsius, 摄氏度; °f, degree(s) fahrenheit, 华氏度; °, degree(s), 度; ¢, cent(s), 美分
    ω, ohm(s), 欧姆; kω, kiloohm(s), 千欧; μs, microsecond(s), 微秒; μl, microliter(s), 微升; dl, deciliter(s), 分升
    mmol, millimole(s), 毫摩尔
""")
CURRENCIES = _parse_name_table("""
    $ us$, dollar(s), 美元; hk$, hong kong dollar(s), 港元; £, pound(s), 英镑; €, euro(s), 欧元
    ¥, yen, 元; ₹, rupee(s), 卢比; ₩, won, 韩元; ₽, ruble(s), 卢布
""")
SIGNS = _parse_name_table("""
    &, and, 和; +, plus, 加; =, equals, 等于; ×, times, 乘; ÷, divided by, 除以; ±, plus or minus, 正负; @, at, at
    ≈, approximately, 约等于; ≠, is not equal to, 不等于; ≤, less than or equal to, 小于等于; %, percent, 百分号
    ≥, greater than or equal to, 大于等于; ², squared, 的平方; ³, cubed, 的立方; §, section, 节; °, degrees, 度
    ‰, per mille, 千分号; ¢, cents, 美分
""")


def build_alternation(symbols: Iterable[str]) -> str:
    """Return a regular expression that matches any of the literal `symbols`, longest first."""
    return "|".join(map(re.escape, sorted(symbols, key=len, reverse=True)))


# From "2g" to "6g", the mobile network is more likely than the weight.
UNIT = rf"(?!(?<=(?<![0-9.])[2-6])g)(?:{build_alternation(UNITS)})(?![a-z0-9])"
# Any dash between two numbers, or after the first one's sign or unit, marks a range as a hyphen does.
LONG_DASH = r"(?<=[0-9%‰°年月日号点时万亿元])[—―]+(?=-?[0-9])|(?<=°c)[—―]+(?=-?[0-9])|(?<=[0-9]) [—―]+ (?=[0-9])"
CURRENCY = build_alternation(CURRENCIES)
SIGN = build_alternation(SIGNS)


def is_serial_number(digits: str) -> bool:
    """Return whether the integer `digits` is read digit by digit: a code, a telephone number or an overlong amount."""
    if len(digits.replace(",", "")) > MAX_AMOUNT_DIGITS or (digits.startswith("0") and len(digits) > 1):
        return True
    return digits.isdigit() and len(digits) >= 10 and not digits.endswith("000")


def apply_rules(rules: Iterable[Rule], text: str) -> str:
    """Return `text` after each substitution in `rules`, in order."""
    for pattern, replacement in rules:
        text = pattern.sub(replacement, text)
    return text
