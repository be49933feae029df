"""Parsing Seed-TTS lists."""

import pytest

from istp_cli.errors import TableError
from istp_cli.kaldi.meta_list import read_meta_list

ROWS = "b|Hi there.|my wavs/p.wav|你好 world|wavs/a.wav\na||my wavs/p.wav|Go on.\nc|x|my wavs/p.wav|Stop.\n"


@pytest.fixture
def parse_list(tmp_path):
    """Write a list, and return each entry's fields as a tuple, with audio paths relative to the list."""
    for name in ("my wavs/p.wav", "wavs/a.wav"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()

    def get_relative_path(utterance):
        return utterance and utterance.source.removeprefix(f"{tmp_path}/")

    def parse_list(text, encoding="utf-8"):
        (tmp_path / "meta.lst").write_bytes(text.encode(encoding))
        return [
            (
                entry.name,
                entry.reference_text,
                entry.text,
                *map(get_relative_path, (entry.reference, entry.source, entry.ground_truth)),
            )
            for entry in read_meta_list(tmp_path / "meta.lst")
        ]

    return parse_list


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "\ufeff" + ROWS.replace("\n", "\r\n\r\n"),
        ROWS.replace("|", " | ").strip(),
        ROWS.replace("on.", "on.|").replace("b|", "b.wav|"),
    ],
)
def test_ignores_bom_crlf_padding_and_wav_suffix(parse_list, text):
    assert parse_list(text) == [
        ("b", "Hi there.", "你好 world", "my wavs/p.wav", "wavs/a.wav", "wavs/a.wav"),
        ("a", "", "Go on.", "my wavs/p.wav", None, "wavs/a.wav"),
        ("c", "x", "Stop.", "my wavs/p.wav", None, None),
    ]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (ROWS, "gbk", "not UTF-8"),
        (ROWS + "a|x|my wavs/p.wav|y", "utf-8", "lines 2 and 4"),
        ("a|x|my wavs/p.wav", "utf-8", "meta.lst:1: this row has 3 columns"),
        ("a|x|my wavs/p.wav| ", "utf-8", "empty"),
        ("a|x|echo ran >x|y", "utf-8", "there is no file"),
        ("\n", "utf-8", "no rows"),
    ],
)
def test_rejects_malformed_lists(parse_list, text, encoding, message):
    with pytest.raises(TableError, match=message):
        parse_list(text, encoding)
