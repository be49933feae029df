"""End-to-end G2P for each category of transcript."""

import logging
import os
import subprocess
import sys

import pytest

from istp_cli.errors import TextError
from istp_cli.text.frontend import PHONES, Frontend, phonemize_table
from istp_cli.text.phone_set import ENGLISH_PHONES, MANDARIN_PHONES

FRONTEND = Frontend(sandhi="citation")


def get_phone_string(text):
    return " ".join(FRONTEND.phones(text))


@pytest.mark.parametrize(
    "text", ["I'll go", "I’ll go", "I’LL GO", "i`ll Go", "“Iʼll go!”", "'I'll—go'", "Ｉ＇ｌｌ　ｇｏ"]
)
def test_phones_are_invariant_to_case_apostrophes_and_quotes(text):
    assert get_phone_string(text) == "AY1 L G OW1"


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("3.05", "three point zero five"),
        ("50%", "fifty percent"),
        ("-5", "minus five"),
        ("10:30", "ten thirty"),
        ("$4.50", "four dollars fifty cents"),
        ("1,000", "one thousand"),
        ("2nd", "second"),
        ("well-known", "well known"),
        ("café", "cafe"),
        ("cafe\u0301 Straße ﬁne Œuvre", "cafe strasse fine oeuvre"),
        ("soft\u00adware\u200b\ufeff is\u00a0here™", "software is here"),
        ("−3.5℃", "minus three point five degrees celsius"),
        ("1½ kg", "one and a half kilograms"),
    ],
)
def test_normalizes_numbers_symbols_and_accents(written, spoken):
    assert get_phone_string(written) == get_phone_string(spoken)


@pytest.mark.parametrize("length", [37, 5000])
def test_reads_long_number_digit_by_digit(length):
    assert get_phone_string("7" * length) == " ".join(["S EH1 V AH0 N"] * length)
    assert get_phone_string("7" * length + "是") == "q i1 " * length + "sh i4"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2025年", "er4 l ing2 er4 u3 n ian2"),
        ("２０２５年！", "er4 l ing2 er4 u3 n ian2"),
        ("二〇二五年", "er4 l ing2 er4 u3 n ian2"),
        ("3.5公斤", "s an1 d ian3 u3 g ong1 j in1"),
        ("（Ａ股）", "EY1 g u3"),
        ("銀行", "in2 h ang2"),
        ("音樂", "in1 ve4"),
        ("衣著簡樸", "i1 zh uo2 j ian3 p u3"),
        ("显著", "x ian3 zh u4"),
    ],
)
def test_normalizes_chinese_digits_width_and_traditional_characters(text, expected):
    assert get_phone_string(text) == expected


@pytest.mark.parametrize("text", ["银 行 行长 重 新 调 查", "2025 年 3 月 增长 5 %", "睡\u3000觉"])
def test_ignores_spaces_between_chinese_words(text):
    assert get_phone_string(text) == get_phone_string("".join(text.split()))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("衣着简朴", "i1 zh uo2 j ian3 p u3"),
        ("总行", "z ong3 h ang2"),
        ("行业", "h ang2 ie4"),
        ("行走", "x ing2 z ou3"),
        ("嗯", "en2"),
        ("呣", "m u2"),
        ("的", "d e5"),
        ("还没还钱", "h ai2 m ei2 h uan2 q ian2"),
        ("长得很长", "zh ang3 d e5 h en3 ch ang2"),
        ("慢慢地走", "m an4 m an4 d e5 z ou3"),
        ("这块地很大", "zh e4 k uai4 d i4 h en3 d a4"),
        ("两只猫", "l iang3 zh i1 m ao1"),
        ("哪儿", "n a3 er5"),
        ("女儿", "n v3 er2"),
        ("龘㐀𠀀", "d a2 q iou1 h e1"),
    ],
)
def test_pronounces_polyphones_interjections_erhua_and_rare_characters(text, expected):
    assert get_phone_string(text) == expected


def test_code_switched_spans_use_their_language_g2p():
    assert get_phone_string("打开WiFi设置") == "d a3 k ai1 W AY1 F AY2 sh e4 zh i4"
    assert (
        get_phone_string("他说I have 3 cats和2只狗")
        == f"{get_phone_string('他说')} {get_phone_string('I have three cats')} {get_phone_string('和两只狗')}"
    )


def test_english_and_mandarin_phone_sets_are_disjoint():
    english, mandarin = (
        {phone.rstrip("012345") for phone in phone_set} for phone_set in (ENGLISH_PHONES, MANDARIN_PHONES)
    )
    assert len(english) == 39
    assert not english & mandarin
    assert len(set(PHONES)) == len(PHONES)


def test_drops_and_counts_markup(caplog):
    frontend = Frontend()
    texts = {"a": "<unk> go<COMMA>on [background noise]", "b": "{breath}", "c": "银［笑］行"}
    with caplog.at_level(logging.INFO, logger="istp_cli"):
        table = phonemize_table(texts, frontend, "data/text")
    assert table == {"a": ["G", "OW1", "AA1", "N"], "b": [], "c": ["in2", "h", "ang2"]}
    assert frontend.dropped_markup_count == 5
    assert caplog.messages == ["data/text: markup tags dropped, such as <unk> or [noise]: 5"]


def test_comparisons_and_parentheses_are_not_markup():
    assert get_phone_string("x < y (and) y > z") == get_phone_string("x less than y and y greater than z")


@pytest.mark.parametrize("character", ["п", "あ", "한", "ع", "٣", "क", "😀", "\ufffd", "\x00", "𠮷"])
@pytest.mark.parametrize("sentence", ["say {} now", "请说{}吧"])
def test_unsupported_script_error_names_character(sentence, character):
    with pytest.raises(TextError, match=rf"(?s)^data/text: utterance u2: .*U\+{ord(character):04X}.*`phones` table"):
        phonemize_table({"u1": "fine", "u2": sentence.format(character)}, FRONTEND, "data/text")


def test_runs_without_network_or_nltk_data(tmp_path):
    script = """
import sys
def reject_socket_events(event, arguments):
    if event.startswith("socket."):
        raise RuntimeError(event)
sys.addaudithook(reject_socket_events)
from istp_cli.text.frontend import Frontend
print(*Frontend().phones("activationist, 2nd"), *Frontend().phones("第2"))
assert not {"nltk", "g2p_en", "torch"} & sys.modules.keys()
"""
    environment = {**os.environ, "HOME": str(tmp_path), "NLTK_DATA": str(tmp_path), "PYTHONUTF8": "1"}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout == "AE2 K T IH0 V EY1 SH AH0 N IH0 S T S EH1 K AH0 N D d i4 er4\n", result.stderr
