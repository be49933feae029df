"""English G2P, lexicons and batching in the front end."""

import importlib
import random
import sys
from unittest.mock import MagicMock

import numpy as np
import pytest

from istp_cli.errors import TableError
from istp_cli.text import mandarin
from istp_cli.text.frontend import PHONES, Frontend, phonemize_table, read_lexicon
from istp_cli.text.homographs import load_homographs
from istp_cli.text.language import infer_language
from istp_cli.text.lexicon import DATA_DIR
from istp_cli.text.oov_model import OovModel

FRONTEND = Frontend()
OOV_WORDS = ["zorblat", "activationist", "quenthorpe", "o'flannigant", "blick", "unmicrowaveability"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GPU", "JH IY1 P IY1 Y UW1"),
        ("gpus", "JH IY1 P IY1 Y UW1 Z"),
        ("U.S.A", "Y UW1 EH1 S EY1"),
        ("a cat", "AH0 K AE1 T"),
        ("A B C", "EY1 B IY1 S IY1"),
        ("A4", "EY1 F AO1 R"),
        ("giraffe's", "JH ER0 AE1 F S"),
        ("ostrich's", "AO1 S T R IH0 CH IH0 Z"),
        ("walruses'", "W AA1 L R AH0 S IH0 Z"),
        ("whistlin'", "W IH1 S L IH0 N"),
        ("'em", "AH0 M"),
        ("we record the record", "W IY1 R IH0 K AO1 R D DH AH0 R EH1 K ER0 D"),
        ("to read", "T UW1 R IY1 D"),
        ("rock 'n' roll", "R AA1 K AH0 N R OW1 L"),
        ("hmmmm", "HH M"),
        ("...", ""),
    ],
)
def test_pronounces_initialisms_possessives_and_homographs(text, expected):
    assert FRONTEND.phones(text) == expected.split()


def test_batched_oov_model_matches_g2p_en(monkeypatch):
    for module in ("nltk", "nltk.corpus", "nltk.tokenize"):
        monkeypatch.setitem(sys.modules, module, MagicMock())
    reference_g2p = importlib.import_module("g2p_en").G2p()
    # These modules now refer to the mocks, so a later test must import them again.
    for module in ("g2p_en", "g2p_en.g2p"):
        del sys.modules[module]
    assert OovModel().predict(OOV_WORDS) == {word: tuple(reference_g2p.predict(word)) for word in OOV_WORDS}


def test_long_oov_word_is_not_truncated():
    assert len(FRONTEND.phones("pneumonoultramicroscopicsilicovolcanoconiosis")) > 30


def test_random_text_gives_valid_phones_independent_of_batching():
    rng = random.Random(0)
    fragments = [
        *"0123456789 .,:/-~%$¥°'\"<>[]#&+=x年个第点行儿",
        *OOV_WORDS,
        "st",
        "am",
        "km",
        "may ",
        "2024",
        "00",
        "a",
    ]
    texts = {f"u{index}": "".join(rng.choices(fragments, k=rng.randint(0, 9))) for index in range(400)}
    table = phonemize_table(texts, Frontend(), "text")
    assert table == {key: FRONTEND.phones(text) for key, text in texts.items()}
    assert {phone for phones in table.values() for phone in phones} <= set(PHONES)


def test_dictionary_pronunciations_use_only_valid_phones():
    syllables = {readings.split(",")[0] for readings in mandarin.character_readings.values()}
    for phrases in (mandarin.common_phrases, mandarin.cedict_phrases):
        syllables.update(readings[0] for phrase in phrases.values() for readings in phrase)
    for word, corrected in read_lexicon(DATA_DIR / "mandarin.txt").items():
        assert len(word) == len(corrected)
        syllables.update(corrected)
    pronunciations = [*map(mandarin.split_syllable, syllables), *read_lexicon(DATA_DIR / "english.txt").values()]
    pronunciations += [reading for readings in load_homographs().values() for reading in readings]
    assert {phone for phones in pronunciations for phone in phones} <= set(PHONES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Tomato", "T AH0 M AA1 T OW0"),
        ("tomato's", "T AH0 M AA1 T OW0 Z"),
        ("to record", "T UW1 X"),
        ("use C++.", "Y UW1 Z CPP"),
        ("Dr. No", "D R AY1 V N OW1"),
        ("привет!", "P R IY0 V EH1 T"),
        ("去 乐 亭县", "q v4 l ao4 t ing2 x ian4"),
        ("用C++写", "iong4 CPP x ie3"),
    ],
)
def test_lexicon_overrides_builtin_pronunciations(tmp_path, text, expected):
    path = tmp_path / "lexicon.txt"
    path.write_text(
        "\ufeffTOMATO\tT AH0 M AA1 T OW0\r\nTOMATO  T\n\ntomato T\nrecord X\nC++ CPP\ndr D R AY1 V\n"
        "Привет P R IY0 V EH1 T\n樂亭 l ao4 t ing2",
        encoding="utf-8",
    )
    assert Frontend(read_lexicon(path)).phones(text) == expected.split()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a AH0\nword\n", "lexicon.txt:2: .* no phones"),
        (b"word 1.0 # rare\n", "lexicon.txt:1: .* no phones"),
        (b"nihao n i 3 h ao 3\n", "lexicon.txt:1: .* number between its phones"),
        ("你好 n i3".encode("gbk"), "Convert it to UTF-8"),
        ("a AH0".encode("utf-16"), "Convert it to UTF-8"),
        ("a AH0".encode("utf-16-le"), "Convert it to UTF-8"),
    ],
)
def test_rejects_malformed_lexicon(tmp_path, content, message):
    (tmp_path / "lexicon.txt").write_bytes(content)
    with pytest.raises(TableError, match=message):
        read_lexicon(tmp_path / "lexicon.txt")


@pytest.mark.parametrize(
    ("text", "language"),
    [("打开WiFi", "zh"), ("𠀀", "zh"), ("é", "en"), ("ＯＫ", "en"), ("да 12 ×", "und"), ("", "und")],
)
def test_infers_language_from_script(text, language):
    assert infer_language(text) == language


def test_mandarin_fast_path_matches_general_path():
    rng = np.random.default_rng(0)
    frontend = Frontend({"长城": ["x"]})
    for _ in range(300):
        text = "他" + "".join(rng.choice(list("长城为行得地一两 儿银著還說重调了只 "), 12))
        assert frontend.phones(text) == frontend.phones(f"{text}。")


@pytest.mark.parametrize(
    "content",
    [
        "word 0.75 W ER1 D",
        "word\t120\tW ER1 D",
        "word 1 0.2 1.5 1e-3 W ER1 D",
        "word W ER1 D\t1,200",
        "word W ER1 D # checked 2 times",
        "word W ER1 D#1",
        "# my words\n;;; version 2\n#\nword W ER1 D // checked",
    ],
)
def test_lexicon_ignores_counts_probabilities_and_comments(tmp_path, content):
    (tmp_path / "lexicon.txt").write_text(content, encoding="utf-8")
    assert read_lexicon(tmp_path / "lexicon.txt") == {"word": ["W", "ER1", "D"]}
