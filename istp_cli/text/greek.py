"""The names of the Greek letters, in English and Mandarin."""

import re

_LETTERS = "αβγδεζηθικλμνξοπρςστυφχψω"
_ENGLISH_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho sigma sigma tau "
    "upsilon phi chi psi omega"
)
_MANDARIN_NAMES = (
    "阿尔法 贝塔 伽马 德尔塔 艾普西隆 泽塔 伊塔 西塔 约塔 卡帕 兰姆达 谬 纽 克西 奥密克戎 派 柔 西格玛 西格玛 陶 "
    "宇普西隆 斐 凯 普西 欧米伽"
)
GREEK_LETTER = re.compile(f"[{_LETTERS}]")
ENGLISH_GREEK_NAMES = dict(zip(_LETTERS, _ENGLISH_NAMES.split(), strict=True))
MANDARIN_GREEK_NAMES = dict(zip(_LETTERS, _MANDARIN_NAMES.split(), strict=True))
