"""Sentence and clause splitting."""

import pytest

from istp_cli.text.sentences import MAX_CHUNK_LENGTH, split_clauses, split_sentences


@pytest.mark.parametrize(
    "sentences",
    [
        ["It works.", "Does it?", '"Yes!"', "So did I.", "Good"],
        ["Dr. Smith and Mr. J. R. Jones paid $4.50 at No. 5, e.g. in St. Louis.", "No.", "They left."],
        ["你好。", "圆周率是3.14！", "真的吗?", "好"],
    ],
)
def test_splits_only_at_sentence_boundaries(sentences):
    assert split_sentences(("" if "你好。" in sentences else " ").join(sentences)) == sentences


def test_splits_at_blank_line_but_not_line_break():
    assert split_sentences("A title\r\n\r\nIt goes\r\non [cough. hm] here") == ["A title", "It goes\r\non   here"]


@pytest.mark.parametrize("text", ["word " * 500, "one two three, " * 99, "你好世界" * 200, "9" * 700])
def test_splits_long_sentence_losslessly_at_preferred_boundaries(text):
    chunks = split_sentences(text)
    assert "".join("".join(chunks).split()) == "".join(text.split())
    assert all(10 < len(chunk) <= MAX_CHUNK_LENGTH for chunk in chunks)
    assert "," not in text or all(chunk.endswith(",") for chunk in chunks)


def test_keeps_bracketed_words_that_are_not_markup():
    assert split_sentences("Say [this] <unk> now.") == ["Say (this)   now."]


def test_clause_split_ignores_punctuation_inside_numbers():
    assert split_clauses("On May 5, 2020, at 10:30; 1,000 came") == ["On May 5, 2020,", "at 10:30; 1,000 came"]
    assert split_clauses("你好，有1，000人") == ["你好，", "有1，000人"]
