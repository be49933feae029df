"""Mandarin text normalization: numbers and symbols to Han characters."""

import re
from functools import lru_cache

from cn2an import an2cn

from istp_cli.text.english_normalization import FUNCTION_WORD, normalize_english
from istp_cli.text.greek import GREEK_LETTER, MANDARIN_GREEK_NAMES
from istp_cli.text.language import HAN
from istp_cli.text.quantities import (
    CURRENCIES,
    CURRENCY,
    END,
    LONG_DASH,
    NUMBER,
    SIGN,
    SIGNS,
    START,
    UNIT,
    UNITS,
    Replacement,
    Rule,
    apply_rules,
    build_alternation,
    is_serial_number,
)

_DIGIT_NAMES = str.maketrans("0123456789", "零一二三四五六七八九")
_MONTH = "(1[0-2]|0?[1-9])"
_DAY = "(3[01]|[12][0-9]|0?[1-9])"
_YEAR = "(?:1[0-9]{3}|2[01][0-9]{2})"
# Before these, 2 is a quantity and is read 两. Before 月, 号, 楼 and 年级 it is an ordinal and is read 二.
_MEASURE_WORD = (
    "[个位名只条张本件次遍天周岁倍点米斤吨克升元块毛秒台辆家种份杯瓶双套部场句首款项人间座支把片颗棵篇百千万亿]"
    "|年(?!级)|小时|分钟|公[里斤顷]|[厘毫纳微]米|毫[升克秒]|[平立]方|[美欧港韩]元|英[里尺寸镑]|星期"
)
_CODE_CUE = (
    r"电话|手机|号码|热线|拨打?|致电|客服|座机|传真|分机|总机|专线|报警|qq|q\.q\.|"
    "编号|工号|学号|房间号|邮编|验证码|密码|尾号"
)
_CODE_AFTER_CUE = rf"((?:{_CODE_CUE})[是为:]? ?)([0-9](?:[- ]?[0-9]){{2,}})(?![0-9.]|{_MEASURE_WORD})"
_TELEPHONE = (
    "1[3-9][0-9](?:[- ]?[0-9]{4}){2}|"
    r"\(?0[0-9]{2,3}(?:\) ?|[- ])?[0-9]{3,4}[- ]?[0-9]{4}|[48]00(?:[- ][0-9]{3,4}){2}|400[0-9]{7}(?<!0000)"
)
# Banks, carriers and government hotlines.
_SERVICE_NUMBER = "95[0-9]{3}(?<!00)|123[0-9]{2}(?<!00)|100(?:86|10)"
_AMOUNT_SUFFIX = f"{_MEASURE_WORD}|[多余户例间字票页]"
_NOT_AN_AMOUNT = rf"(?!{_AMOUNT_SUFFIX}|%| ?{UNIT})"
_SCORE = r"([0-9]{1,3}) ?[-:] ?([0-9]{1,3})"
_MATCH_RESULT_CUE = (
    "[获战取大小险完惜告力憾惨击打]?[胜负败平克]|不敌|领先|落后|[输赢]|淘汰|逆转|绝杀|横扫|拿下|夺冠|的?比[分例]"
)
_DURATION_CUE = "距今[约已]?|长达|[已具拥]有|已经|历[时经]|超过|将近|(?:经[历过]|[持延]续|存在|沉睡|跨越)了?"
_PER_NUMERATOR = "[元块米里克斤吨升次人个转瓦度字件片币帧]"
# A number that is directly followed by a Han character is read in Mandarin.
_ENGLISH_CLAUSE = re.compile(rf"[a-z](?:[^{HAN}]*$|[^{HAN}]*[^-0-9.:%{HAN}])")


def _verbalize_digits(token: str) -> str:
    return re.sub("[^0-9]", "", token).translate(_DIGIT_NAMES)


def _verbalize_phone_number(token: str) -> str:
    return _verbalize_digits(token).replace("一", "幺")


@lru_cache(maxsize=100_000)
def _verbalize_cardinal(value: int) -> str:
    return re.sub("^二(?=[千万亿])|(?<=[万亿])二(?=千)", "两", an2cn(value))


def _verbalize_number(token: str) -> str:
    integer_part, point, decimals = token.partition(".")
    words = (
        _verbalize_digits(integer_part)
        if is_serial_number(integer_part)
        else _verbalize_cardinal(int(integer_part.replace(",", "") or 0))
    )
    return f"{words}点{_verbalize_digits(decimals)}" if point else words


def _expand_time(match: re.Match[str]) -> str:
    words = f"{int(match[1])}点"
    if int(match[2]) or int(match[3] or 0):
        words += f"{'零' * (0 < int(match[2]) < 10)}{_verbalize_cardinal(int(match[2]))}分"
    return words + (f"{_verbalize_cardinal(int(match[3]))}秒" if int(match[3] or 0) else "")


def _expand_percentage(match: re.Match[str]) -> str:
    minus, low, high, sign, range_follows = match.groups()
    amounts = f"{_verbalize_number(low)}到{_verbalize_number(high)}" if high else _verbalize_number(low)
    return f"{'负' if minus else ''}{'百' if sign == '%' else '千'}分之{amounts}{'到' if range_follows else ''}"


def _expand_money(match: re.Match[str]) -> str:
    amount = match[2].rstrip("0").rstrip(".") if "." in match[2] else match[2]
    return f"{amount or 0}{match[3] or ''}{CURRENCIES[match[1]].mandarin}"


def _expand_descending_pair(match: re.Match[str]) -> str:
    return f"{match[1]}比{match[2]}" if "-" in match[0] and int(match[1]) >= int(match[2]) else match[0]


def _expand_per_unit(match: re.Match[str]) -> str:
    denominator = UNITS[match[3]].mandarin if match[3] in UNITS else match[3]
    return f"{match[1]}{UNITS[match[2]].mandarin}每{denominator}"


_RULES: list[tuple[str, Replacement]] = [
    (LONG_DASH, "-"),
    (rf"{START}{_SCORE}{END}(?=(?:{_MATCH_RESULT_CUE})(?![方米均责]))", r"\1比\2"),
    (
        rf"((?:比分|比例|比率|之比|战成|打成|战至)[是为]?|以(?=[-:0-9]+(?![-:0-9.%为的到]|{_AMOUNT_SUFFIX}))){_SCORE}{END}(?!%)",
        r"\1\2比\3",
    ),
    # The same unit on both sides makes the dash a range, not a minus sign: "3天-5天".
    (rf"(?<=[0-9])([{HAN}]{{1,3}}|[a-z]{{1,3}})[-~—―]+(?=[0-9][0-9.]*\1)", r"\1到"),
    (rf"(?<![第a-z]){START}2(?=[-~][0-9](?:{_MEASURE_WORD}))", "两"),
    (rf"({_DURATION_CUE})({_YEAR})(?=年(?![0-9])(?!(?<=超过....年)的))", lambda m: m[1] + _verbalize_number(m[2])),
    (
        rf"(?<![元在于到前]){START}(?:1[0-9]|20)00(?=年(?:[以之]?前(?!后)|以上|多))|(?<![元前]){START}1000(?=年)",
        lambda m: _verbalize_number(m[0]),
    ),
    (r"(公元前?)([0-9]{2}[1-9]|[0-9][1-9]0)(?=年)", lambda m: m[1] + _verbalize_digits(m[2])),
    (rf"(?<={_PER_NUMERATOR})/(?={_MEASURE_WORD}|[月日分时亩股户晚])", "每"),
    (rf"(?<={_PER_NUMERATOR})/({UNIT})", lambda m: f"每{UNITS[m[1]].mandarin}"),
    (rf"([0-9] ?)({build_alternation(UNITS)})/({UNIT}|[{HAN}])", _expand_per_unit),
    # Product names, not times in seconds.
    (r"(?<=[0-9])s(?=店)|(?<=[a-z] [0-9])s(?![a-z])", ";s."),
    (
        rf"{START}({_YEAR})([-/.]){_MONTH}\2{_DAY}{END}日?",
        lambda m: f"{_verbalize_digits(m[1])}年{int(m[3])}月{int(m[4])}日 ",
    ),
    (
        rf"{START}({_YEAR})[-~至到]({_YEAR})(?=年|学年|赛季)",
        lambda m: f"{_verbalize_digits(m[1])}到{_verbalize_digits(m[2])}",
    ),
    (
        rf"{START}({_YEAR})[-~]([0-9]{{2}})(?=年|学年|赛季)",
        lambda m: f"{_verbalize_digits(m[1])}到{_verbalize_digits(m[2])}",
    ),
    # "有2000年历史" is a duration; "2000年" and "08年" are calendar years.
    (rf"{START}(?:{_YEAR}|0[0-9])(?=年(?!的?历史|之久))|{START}[0-9]0(?=后)", lambda m: _verbalize_digits(m[0])),
    (rf"{START}[0-9]{{2}}(?=年[0-9]+月)", lambda m: _verbalize_digits(m[0])),
    (rf"{START}0(?=[1-9][月日号点时])", ""),
    (_CODE_AFTER_CUE, lambda m: m[1] + _verbalize_phone_number(m[2])),
    (rf"{START}(?:{_TELEPHONE}){END}", lambda m: _verbalize_phone_number(m[0])),
    (rf"(?<=打)(?:110|119|120|122|114){END}(?!{_MEASURE_WORD})", lambda m: _verbalize_phone_number(m[0])),
    (rf"{START}(?:110|119|120)(?=报警|急救|火警|指挥|接警)", lambda m: _verbalize_phone_number(m[0])),
    (
        rf"(?<![第为是达约了有共到至计¥$]){START}(?:{_SERVICE_NUMBER}){END}{_NOT_AN_AMOUNT}",
        lambda m: _verbalize_phone_number(m[0]),
    ),
    (rf"{START}(?:[0-9]+-){{2,}}[0-9]+", lambda m: _verbalize_digits(m[0])),
    (rf"{START}[0-9]+(?:\.[0-9]+){{2,}}", lambda m: "点".join(map(_verbalize_number, m[0].split(".")))),
    (r"(?<=[0-9]) ?- ?(?=[0-9.]+ ?=)", "减"),
    # A range ascends, so any other pair without a unit is a score.
    (rf"(?<![第图表a-z-]){START}{_SCORE}{END}(?![-‰°等]|{_AMOUNT_SUFFIX}|[%月号]| ?{UNIT})", _expand_descending_pair),
    (r"(?<=[0-9]) ?[x*] ?(?=[0-9])", "乘"),
    (rf"((?<![a-z0-9%‰])-)?({NUMBER})(?:[-~]({NUMBER}))? ?([%‰])([-~](?=[0-9]))?", _expand_percentage),
    (
        r"(?:(?<=[0-9°])|(?<=°c))(?:-| - | ?~ ?)(?=-?[0-9])|(?:(?<=两)|(?<=[0-9][年月日号点万亿]))[-~](?=[0-9])",
        "到",
    ),
    (rf"(?<![a-z0-9-])(?:零下)?-(?={NUMBER}(?:到-?[0-9.]+)? ?(?:°|度|摄氏))", "零下"),
    (r"(?<![a-z0-9-])-(?=[0-9])", "负"),
    (rf"{START}([01]?[0-9]|2[0-4]):([0-5][0-9])(?::([0-5][0-9]))?{END}分?", _expand_time),
    (r"(?<=[0-9]):(?=[0-9])", "比"),
    (rf"{START}([0-9]+)/([0-9]+){END}", lambda m: f"{_verbalize_number(m[2])}分之{_verbalize_number(m[1])}"),
    (rf"({CURRENCY}) ?({NUMBER})([万亿]+)?(?:[美欧港]?元)?", _expand_money),
    (rf"(?<![a-z])({NUMBER}) ?({UNIT})", lambda m: f"{m[1]}{UNITS[m[2]].mandarin}"),
    (rf"(?<![第a-z]){START}2(?={_MEASURE_WORD})", "两"),
    # Flight, model and room numbers are read digit by digit.
    (
        rf"(?<=[a-z])[0-9]{{3,}}{END}(?!{_MEASURE_WORD})|{START}[0-9]{{3,4}}(?=房间|室|路)",
        lambda m: _verbalize_digits(m[0]),
    ),
    (r"(?<![a-z])a(?=[0-9])", "a."),
    (NUMBER, lambda m: _verbalize_number(m[0])),
    (r"(?<![<>])([<>])(=?)(?![<>])", lambda m: ("小于" if m[1] == "<" else "大于") + "等于" * len(m[2])),
    (r"(?<=[a-z])&(?=[a-z])", " and "),
    (SIGN, lambda m: SIGNS[m[0]].mandarin if m[0] != "@" else " at "),
    (CURRENCY, lambda m: CURRENCIES[m[0]].mandarin),
    (GREEK_LETTER.pattern, lambda m: MANDARIN_GREEK_NAMES[m[0]]),
]
_NUMBER_RULES: list[Rule] = [(re.compile(pattern), replacement) for pattern, replacement in _RULES]
_NON_WORD_CHARACTER = re.compile(f"[^{HAN}a-z ,.;?!。“”《》「」()·]")
# Chinese has no article: an "a" with no English word after it is the letter.
_LETTER_A = re.compile(r"(?<![a-z'])a(?![a-z'.]| +[a-z]{2})")
_SPACE_IN_CHINESE = re.compile(f"(?<=[{HAN}]) +(?=[-{HAN}0-9])|(?<=[0-9%]) +(?=[{HAN}])")


def remove_word_spaces(text: str) -> str:
    """Return `text` without the spaces that segmented corpora put between Chinese words."""
    return _SPACE_IN_CHINESE.sub("", text)


def normalize_mandarin(text: str) -> str:
    """Expand the numbers and symbols of lower-case `text`: in English inside an English clause, else in Mandarin."""
    text = _ENGLISH_CLAUSE.sub(
        lambda m: normalize_english(m[0]) if FUNCTION_WORD.search(m[0]) and " " in m[0] else m[0], text
    )
    if _NON_WORD_CHARACTER.search(text):
        text = remove_word_spaces(apply_rules(_NUMBER_RULES, text))
    return _LETTER_A.sub("a.", text)
