"""Removal of non-speech markup, such as <unk> and [noise], while other words in brackets are retained."""

import re

# A space just inside an angle bracket makes it a comparison: "a < b and c > d".
_BRACKETED = re.compile(r"<(?![\s\d=])[^<>]*(?<![\s<])>|\[[^\[\]]*\]|\{[^{}]*\}")
_EVENT_NAMES = """
    unk unknown oov sil silence sp spn nsn noise noises noisy vocalized vocalised spoken background nonspeech speech
    non no pause short long laugh laughs laughing laughter chuckle chuckles giggle giggles cough coughs coughing breath
    breaths breathing inhale exhale sigh sighs sneeze sneezes sniff sniffs gasp gasps lipsmack smack click throat clears
    music applause cheering crosstalk overlap inaudible unintelligible indistinct foreign static beep blank audio hm
    hesitation filler fil spk sta int ens nps sonant lg br cg ls ns eps pad bos eos cls sep mask comma period
    questionmark exclamationpoint 笑 笑声 大笑 噪音 噪声 杂音 静音 音乐 掌声 鼓掌 咳 咳嗽 呼吸 叹气 停顿 听不清
"""
_ELEMENT_NAMES = "s p b i u a br em strong span div sub sup script style img speak voice break emphasis prosody other"
_EVENTS = frozenset(_EVENT_NAMES.split())
_ELEMENTS = frozenset(_ELEMENT_NAMES.split())
_LETTER_RUN = re.compile(r"[^\W\d_]+")
# <COMMA>, </s>, <NON/>, <|en|> and <break time="1s">.
_TAG_SYNTAX = re.compile(r"<(?:[A-Z]+|/\w+|\w+ ?/|\|.*\||[\w-]+ [\w:-]+=.*)>")
_IDENTIFIER = re.compile(r".[A-Za-z]+_\w+.")


def _is_markup(bracketed: str) -> bool:
    # Brackets with no letters, such as a footnote's [1] or MagicData's [*], have no words to keep.
    words = _LETTER_RUN.findall(bracketed.lower())
    if _EVENTS.issuperset(words) or _TAG_SYNTAX.fullmatch(bracketed) or _IDENTIFIER.fullmatch(bracketed):
        return True
    return bracketed[0] == "<" and bracketed[1:-1] in _ELEMENTS


def strip_markup(text: str) -> tuple[str, int]:
    """Return `text` with a space for each known tag and parentheses for other brackets, and the number of tags."""
    tag_count = 0

    def replace_brackets(match: re.Match[str]) -> str:
        nonlocal tag_count
        if _is_markup(match[0]):
            tag_count += 1
            return " "
        return f"({match[0][1:-1]})"

    return _BRACKETED.sub(replace_brackets, text), tag_count
