"""Disambiguation of polyphones that no dictionary word covers: by rule, or else by g2pM's model."""

import re
from collections.abc import Mapping

_NUMBER = "零〇一二两三四五六七八九十百千万几"
_PRONOUN = "我你您他她它咱"
_BENEFACTIVE_VERB = "提供|服务|带来|做出|作出|奠定|打下|着想|加油|干杯|付出|争光|感到|创造|举行|准备|打造|效力|工作$"
_CLASSIFIER_CUE = f"{_NUMBER}这那哪每"

# Constructions of everyday speech, which the model's Wikipedia training data has too few of.
# The first pattern that matches at the character applies.
_RULES = {
    "儿": [("(?<=[女婴孤男幼胎健生])儿", "er2"), ("(?<=.)儿", "er5")],
    "地": [
        (f"(?<=[{_NUMBER}块片亩的在此该本各某外原等满种扫])地|(?<=源|产|住|留|生|中)地", "di4"),
        ("(?<=..)地(?=[^上下里中的区是为和及有])", "de5"),
    ],
    "得": [
        (f"(?<=[{_PRONOUN}们还就也都总可非])得(?![了到过奖分])", "dei3"),
        ("(?<=[制测求可能不未必所而应各共仅])得", "de2"),
        ("(?<=.)得(?![了奖分]|$)", "de5"),
    ],
    "长": [
        ("长(?=得|[着满胖]|[了出大高成](?!$))", "zhang3"),
        (f"(?<=[很太真好最更不较多么越变拉延加期度间米寸尺])长|长(?=时间|[{_NUMBER}约达])", "chang2"),
    ],
    "为": [
        ("(?<=[图设调改换减增降升转变化约均仅称名定选评视分列较极最更])为", "wei2"),
        (f"为(?=[{_PRONOUN}](?!国|校|市|省|军|方|的|们的)|自己|大家|人民(?!币)|什|啥|谁|此)", "wei4"),
        (
            "(?:(?<=^[我你您他她])|(?<=^[我你他她]们)|(?<=[还就我你]要|[正都直]在|专门|努力|积极)|(?<=[想愿去]))为",
            "wei4",
        ),
        (f"为(?=.{{1,10}}(?:{_BENEFACTIVE_VERB})(?!.{{0,3}}的))", "wei4"),
        ("^为(?=[实保确避防纪解满提促加推配支庆感表方应使让求对补]..)", "wei4"),
    ],
    "行": [
        ("(?<=[总支分该本各建工农招交投商每])行", "hang2"),
        (f"(?<=[{_NUMBER}])行(?![不吗人])", "hang2"),
    ],
    "只": [(f"(?<=[{_CLASSIFIER_CUE}])只(?![是有要能会好想])", "zhi1")],
    "还": [(f"还(?=[钱款书债贷清]|给[{_PRONOUN}]|了)", "huan2")],
    "重": [("重(?=[来做写装启试考拍发播读])", "chong2")],
    "调": [("调(?=[高低大小亮暗好成为到至]|一[下调])", "tiao2")],
    "种": [(f"(?<![{_CLASSIFIER_CUE}各某多何])种(?=[了着树花菜地田草])", "zhong4")],
    "应": [("应(?=[该当]|不应|[尽及立先予将按在是有好多从以把向与为由])", "ying1")],
    "教": [(f"教(?=[{_PRONOUN}了过]|[语数英化]|孩子|学生)", "jiao1")],
    "弹": [("弹(?=[了得着一钢吉琴出起])", "tan2")],
    "率": [("率(?=[队军团兵众])", "shuai4")],
    "倒": [
        ("(?<=[砍摔打推撞跌病晕绊吹刮])倒|(?<=[推打难]不)倒|倒(?=在|下)", "dao3"),
        ("倒(?=[入进掉水茶酒杯车也不还]|[一了点][杯碗点些]|垃圾)", "dao4"),
    ],
    "背": [("背(?=着|起|上(?:了|书包|行))", "bei1")],
    "干": [
        ("(?<=[很太晒擦吹烘风晾烤弄拧])干", "gan1"),
        ("干(?=[啥吗嘛活得完过]|什么|[一这那]|了[一几这那什])", "gan4"),
    ],
    "中": [("中(?=了?(?:[大头]奖|奖(?![励金学项])|彩票)|了.{0,4}(?:[奖毒计枪弹邪招]|圈套|埋伏))", "zhong4")],
    "觉": [("(?:(?<=睡.)|(?<=睡..)|(?<=睡...)|(?<=[午懒]))觉(?![得着])", "jiao4")],
    "着": [("(?<=[睡找猜够买]不)着|(?<=[睡找猜够]得)着", "zhao2")],
    "量": [("量(?=一[下量]|体温|血压|身高|尺寸|了)", "liang2")],
    "数": [("数(?=一[数下]|到[一三五十]|[了不][一几清过]|钱|星星)", "shu3")],
    "盛": [("盛(?=米?[饭汤粥]|[一了][碗一])", "cheng2")],
    "空": [("(?<=[有没抽])空", "kong4")],
    "假": [("(?<=[天个的])假$", "jia4")],
    "挑": [("挑(?=[水担着一个了])", "tiao1")],
    "累": [("(?<=[很太好真不么别挺点越又])累|累(?=[了死坏得不吗])", "lei4")],
    "薄": [("(?<=[很太真更较么又超最])薄", "bao2")],
    "切": [("切(?=[成开好碎菜肉片了])", "qie1")],
    "塞": [("(?<=硬)塞|塞(?=[进入给满到了在住])", "sai1")],
    "藏": [("藏(?=[在着了起好到有])", "cang2")],
    "卷": [("卷(?=[起入进走着])", "juan3")],
    "蒙": [("蒙(?=[住上着])", "meng2")],
    "降": [("降(?=[至到低为]|了[一二两三四五六七八九十百不很])", "jiang4")],
    "涌": [("涌(?=[入出向进上来起到])|(?<=上)涌", "yong3")],
    "子": [
        (
            "(?<=[^之其长次幼养独字一二三四五六七八九十])子(?=[疼痛很太真挺里上都也就还不没呢吗吧啊来去拿坏掉])|(?<=[个把只根条块颗].)子",
            "zi5",
        )
    ],
    "差": [(f"差(?=[{_NUMBER}{_PRONOUN}半点了]|多少)", "cha4")],
    "脏": [("(?<=[很太真好不么弄最又])脏|脏(?=[了死水得衣东])", "zang1")],
    "铺": [("铺(?=[好上满着了在开成平])", "pu1")],
    "逮": [("逮(?=[住到着了])", "dai3")],
    "粘": [("粘(?=[上住在好到起])", "zhan1")],
    "喔": [("^喔|喔$", "o1")],
    "著": [("(?<=.)著(?![有书述]|$)", "zhe5")],
}

# Surnames that are not their character's most frequent reading.
_SURNAMES = {
    "曾": "zeng1", "肖": "xiao1", "单": "shan4", "解": "xie4", "仇": "qiu2", "区": "ou1", "查": "zha1", "朴": "piao2",
    "盖": "ge3", "乐": "yue4", "任": "ren2", "华": "hua4", "纪": "ji3", "缪": "miao4", "翟": "zhai2", "燕": "yan1",
    "宁": "ning4", "曲": "qu1", "应": "ying1", "卜": "bu3", "薄": "bo2", "柏": "bai3", "葛": "ge3", "覃": "qin2",
}  # fmt: skip
_HONORIFIC = "先生|女士|小姐|太太|夫人|阿姨|叔叔|爷爷|奶奶|大[爷妈哥姐叔]|师傅|同学|同志|老板|某(?![个些种一])"
_JOB_TITLE = "老师|教授|医生|大夫|律师|博士|经理|主任|书记|警官|教练|[校院局部市县厂处科队]长|总(?![是会能要共统理])"
# 任教授 is "serve as professor", 曾任 "once served" and 区书记 "district secretary".
_NOT_SURNAMES_BEFORE_JOB_TITLE = "任区查"


def _build_surname_rule(surname: str) -> str:
    titles = _HONORIFIC if surname in _NOT_SURNAMES_BEFORE_JOB_TITLE else f"{_HONORIFIC}|{_JOB_TITLE}"
    return f"(?<=姓)(?<!百姓){surname}|{surname}(?={titles})|(?<=[老小]){surname}(?=$|[说啊呀你])(?<![小][区曲]|老区)"


def _compile_rules() -> dict[str, list[tuple[re.Pattern[str], str]]]:
    rules = {surname: [(_build_surname_rule(surname), syllable)] for surname, syllable in _SURNAMES.items()}
    for character, patterns in _RULES.items():
        rules.setdefault(character, []).extend(patterns)
    return {
        character: [(re.compile(pattern), syllable) for pattern, syllable in patterns]
        for character, patterns in rules.items()
    }


POLYPHONE_RULES = _compile_rules()

# Outside dictionary words these have one reading in practice, or the model was not trained on them.
FIXED_READING_CHARACTERS = frozenset("的了和中上大会发要好没那么说家个过把看着得只还种嗯於吽囝怔虺踉")
# The logit margin by which the model must prefer another reading to a character's default one. Its training set
# oversamples rare readings, so it overestimates their probability.
_DEFAULT_READINGS = {
    "应": ("ying1", 8.0), "都": ("dou1", 6.0), "更": ("geng4", 6.0), "弄": ("nong4", 4.0), "少": ("shao3", 3.0),
    "行": ("xing2", 3.0), "长": ("chang2", 2.0), "干": ("gan4", 2.0), "将": ("jiang1", 1.0), "地": ("di4", 3.0),
    "处": ("chu4", 1.0), "啦": ("la5", 5.0), "吧": ("ba5", 3.0), "啊": ("a5", 1.0), "乐": ("le4", 2.0),
    "劲": ("jin4", 3.5), "差": ("cha4", 6.0), "薄": ("bao2", 3.0), "蒙": ("meng2", 3.0), "卷": ("juan3", 2.0),
    "挑": ("tiao1", 5.0), "涌": ("yong3", 6.0), "角": ("jiao3", 3.0), "难": ("nan2", 2.0), "磨": ("mo2", 2.0),
}  # fmt: skip


def find_rule_reading(clause: str, index: int) -> str | None:
    """Return the syllable that a rule gives to a character, or None where no rule matches.

    Args:
        clause: A run of Han characters.
        index: The index of the character in `clause`.
    """
    for pattern, syllable in POLYPHONE_RULES.get(clause[index], ()):
        if pattern.match(clause, index):
            return syllable
    return None


def select_model_reading(character: str, logits: Mapping[str, float]) -> str:
    """Return the most likely syllable of a polyphone.

    Args:
        character: The polyphone.
        logits: The model's logit for each of its readings.
    """
    default_reading, margin = _DEFAULT_READINGS.get(character, ("", 0.0))
    return max(logits, key=lambda reading: logits[reading] + margin * (reading == default_reading))
