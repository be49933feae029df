import pytest

import import_set
from istp_cli.kaldi.data_dir import DataDir
from script import CorpusError
from splits import split_held_out

ROLES = ["test", "validation"]


def build_tables(**counts_by_speaker):
    """Return utt2spk and utt2lang, given each speaker's numbers of English and Mandarin utterances."""
    rows = {
        f"{speaker}-{language}{index}": (speaker, language)
        for speaker, counts in counts_by_speaker.items()
        for language, count in zip(["en", "zh"], counts, strict=True)
        for index in range(count)
    }
    return {key: row[0] for key, row in rows.items()}, {key: row[1] for key, row in rows.items()}


@pytest.mark.parametrize(
    "speakers",
    [
        {f"e{index}": (10 + index, 0) for index in range(30)} | {f"z{index}": (0, 10) for index in range(4)},
        {f"both{index}": (10, 5) for index in range(6)},
    ],
    ids=["one language each", "bilingual"],
)
def test_splits_are_speaker_disjoint_and_cover_both_languages(speakers, caplog):
    utt2spk, utt2lang = build_tables(**speakers)
    sets = list(split_held_out(utt2spk, utt2lang, ROLES).values())
    sets.append(set(utt2spk).difference(*sets))
    assert sum(len({utt2spk[key] for key in keys}) for keys in sets) == len(speakers)
    assert all({utt2lang[key] for key in keys} == {"en", "zh"} for keys in sets)
    assert not caplog.text


def test_single_speaker_language_is_split_by_utterance_with_warning(caplog):
    utt2spk, utt2lang = build_tables(solo=(0, 40), **{f"e{index}": (10, 0) for index in range(10)})
    test, valid = split_held_out(utt2spk, utt2lang, ROLES).values()
    assert [sum(utt2spk[key] == "solo" for key in keys) for keys in (test, valid)] == [2, 2]
    assert not test & valid
    assert "zh has too few speakers" in caplog.text
    assert "en has" not in caplog.text


def test_dominant_speaker_stays_in_training_set():
    utt2spk, utt2lang = build_tables(main=(90, 0), a=(3, 0), b=(3, 0), c=(3, 0))
    assert "main" not in {utt2spk[key] for keys in split_held_out(utt2spk, utt2lang, ROLES).values() for key in keys}


def test_rejects_split_of_two_utterances():
    with pytest.raises(CorpusError, match=r"too few to split.*--valid_set"):
        split_held_out(*build_tables(a=(2, 0)), ROLES)


@pytest.fixture
def source_dir(corpus_tree, monkeypatch):
    corpus_tree.write_audio("audio/a.wav", 3.6)
    monkeypatch.chdir(corpus_tree.root / "audio")
    keys = [f"u{index:02d}" for index in range(20)]
    corpus_tree.write_text("set/wav.scp", "".join(f"{key} a.wav\n" for key in keys))
    corpus_tree.write_text("set/text", "".join(f"{key} {'你好' if key < 'u10' else 'hello'}\n" for key in keys))
    return corpus_tree.root / "set"


def test_split_drops_held_out_segments_that_overlap_training(corpus_tree, tmp_path):
    corpus_tree.write_audio("call.wav", 12)
    corpus_tree.write_text("set/wav.scp", f"call {corpus_tree.root}/call.wav\n")
    # Each speaker's first segment overlaps those of all other speakers.
    spans = {
        f"s{index}-{turn}": (0, 1) if turn == "first" else (index, index + 1)
        for index in range(1, 11)
        for turn in ("first", "second")
    }
    corpus_tree.write_text(
        "set/segments", "".join(f"{key} call {start} {end}\n" for key, (start, end) in spans.items())
    )
    corpus_tree.write_text("set/utt2spk", "".join(f"{key} {key.partition('-')[0]}\n" for key in spans))
    corpus_tree.write_text("set/text", "".join(f"{key} hello\n" for key in spans))
    import_set.main([corpus_tree.root / "set"], tmp_path / "train", test=tmp_path / "test")
    assert [key.partition("-")[2] for key in DataDir.load(tmp_path / "test").text] == ["second"]
    assert len(DataDir.load(tmp_path / "train")) == 18


def test_rejects_split_of_duplicate_audio(source_dir, tmp_path):
    with pytest.raises(CorpusError, match=r"every utterance .* test set is also in training"):
        import_set.main([source_dir], tmp_path / "train", test=tmp_path / "test")


def test_infers_languages_and_writes_absolute_paths(source_dir, tmp_path, read_rows, monkeypatch):
    import_set.main([source_dir], tmp_path / "copy")
    monkeypatch.chdir(tmp_path)
    assert [row[2] for row in read_rows(tmp_path / "copy").values()] == ["zh"] * 10 + ["en"] * 10
    assert sorted(path.name for path in source_dir.iterdir()) == ["text", "wav.scp"]


def test_smaller_sample_is_subset_of_larger_and_keeps_synthetic_marker(source_dir, tmp_path):
    (source_dir / "synthetic").touch()
    for name, hours in [("short", 0.0025), ("long", 0.0075)]:
        import_set.main([source_dir], tmp_path / name, hours=hours)
    short_keys, long_keys = (set(DataDir.load(tmp_path / name).text) for name in ("short", "long"))
    assert (len(short_keys), len(long_keys)) == (3, 8)
    assert short_keys < long_keys
    assert (tmp_path / "short/synthetic").exists()


def test_rejects_source_as_output_directory(source_dir):
    with pytest.raises(CorpusError, match="also a source"):
        import_set.main([source_dir], source_dir)
