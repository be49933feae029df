"""Characters with no pronunciation, in a corpus and in a single sentence."""

import logging

import pytest

from istp_cli.config import Config, TextConfig
from istp_cli.errors import TextError
from istp_cli.steps.prepare.g2p import phonemize_file
from istp_cli.text.characters import find_unreadable_characters
from istp_cli.text.frontend import Frontend


@pytest.mark.parametrize(
    ("text", "expected"),
    [("да, да 😀", "да😀"), ("说あ和𠮷", "あ𠮷"), ("[да]", "да"), ("Ά β 5€ ½ Ⅻ café 嗰 3°C ×2 5¢ “ok”… [♥]", "")],
)
def test_finds_exactly_the_characters_that_the_frontend_rejects(text, expected):
    assert find_unreadable_characters(text) == expected
    if expected:
        with pytest.raises(TextError, match=f"cannot read the character '{expected[0]}'"):
            Frontend().phones(text)
    else:
        assert Frontend().phones(text)


def test_g2p_writes_no_phones_for_unreadable_utterances_and_lists_them(tmp_path, caplog):
    (tmp_path / "text").write_text("u1 说あ\nu2 你好\nu3 да\n", encoding="utf-8")
    with caplog.at_level(logging.WARNING, logger="istp_cli"):
        phonemize_file(str(tmp_path / "text"), str(tmp_path / "phones"), Config(text=TextConfig(sandhi="surface")))
    lines = (tmp_path / "phones").read_text(encoding="utf-8").splitlines()
    assert [line.strip() for line in lines] == ["u1", "u2 n i2 h ao3", "u3"]
    assert "2 of 3 utterances" in caplog.text
    assert "u1 ('あ'), u3 ('д')" in caplog.text


def test_g2p_fails_when_no_transcript_is_readable(tmp_path):
    (tmp_path / "text").write_text("u1 да\nu2 нет\n", encoding="utf-8")
    with pytest.raises(TextError, match=r"(?s)no transcript is readable.*u1.*`phones` table"):
        phonemize_file(str(tmp_path / "text"), str(tmp_path / "phones"), Config())
    assert not (tmp_path / "phones").exists()


def test_lexicon_makes_unsupported_characters_readable():
    frontend = Frontend({"да": ["D", "AA1"]})
    assert Frontend().find_unreadable_characters("say да") == "да"
    assert frontend.find_unreadable_characters("say да") == ""
    assert frontend.find_unreadable_characters("say нет") == "нет"
