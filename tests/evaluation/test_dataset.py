"""The probes' train/test splits."""

from itertools import product

import pytest

from istp_cli.evaluation.dataset import Corpus, CorpusItem, split_by_chapter, split_by_speaker
from istp_cli.kaldi.utterance import Utterance


def build_corpus(speaker_count, chapter_count=1, sentence_count=20, has_common_text=False, has_segments=False):
    items = {}
    for speaker, chapter, sentence in product(range(speaker_count), range(chapter_count), range(sentence_count)):
        key = f"{speaker}-{chapter}-{sentence}"
        if has_segments:
            utterance = Utterance(key, f"{speaker}-{chapter}", "/audio/a.wav", sentence, sentence + 1)
        else:
            utterance = Utterance(key, key, f"/audio/{speaker}/{chapter}/{key}.flac")
        text = f"{'LINE' if speaker % 2 else 'line'} {sentence}" if has_common_text else f"line {key}"
        items[key] = CorpusItem(utterance, 5.0, str(speaker), text, ["AA"])
    return Corpus("set", "en", items)


def collect_values(corpus, attribute):
    return {getattr(item, attribute) for item in corpus.items.values()}


@pytest.mark.parametrize("has_common_text", [False, True])
@pytest.mark.parametrize("speaker_count", [2, 3, 10])
def test_speaker_split_has_disjoint_speakers_and_sentences(speaker_count, has_common_text):
    train, test = split_by_speaker(build_corpus(speaker_count, has_common_text=has_common_text), 0)
    assert len(train.items) >= len(test.items) >= 6
    assert not collect_values(train, "speaker") & collect_values(test, "speaker")
    assert not collect_values(train, "sentence") & collect_values(test, "sentence")


@pytest.mark.parametrize("has_segments", [False, True])
def test_chapter_split_has_equal_speakers_and_disjoint_chapters(has_segments):
    train, test = split_by_chapter(build_corpus(6, chapter_count=3, has_segments=has_segments), 100, 0)
    assert collect_values(train, "speaker") == collect_values(test, "speaker") == set("012345")
    assert not collect_values(train, "chapter") & collect_values(test, "chapter")
    assert (len(train.items), len(test.items)) == (6 * 20, 6 * 10)


@pytest.mark.parametrize("has_common_text", [False, True])
def test_chapter_split_falls_back_to_disjoint_sentences(has_common_text):
    train, test = split_by_chapter(build_corpus(6, has_common_text=has_common_text), 100, 0)
    assert collect_values(train, "speaker") == collect_values(test, "speaker") == set("012345")
    assert not collect_values(train, "sentence") & collect_values(test, "sentence")


def test_chapter_split_excludes_speakers_with_one_utterance():
    assert [subset.items for subset in split_by_chapter(build_corpus(30, sentence_count=1), 100, 0)] == [{}, {}]
