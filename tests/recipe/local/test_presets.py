import hashlib
import json
from collections import Counter

import pytest

import demo
import full
import gslm
import librispeech
import mini
from istp_cli.kaldi.audio import read_durations
from istp_cli.kaldi.data_dir import DataDir
from script import CorpusError


def snapshot_files(directory):
    files = [path for path in directory.rglob("[!.]*") if path.is_file() and path.name != "fingerprint"]
    return {path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns) for path in files}


@pytest.fixture(scope="module")
def demo_data_root(tmp_path_factory):
    data = tmp_path_factory.mktemp("演示 [1]")
    demo.main(data)
    return data


def test_demo_holds_out_voices_and_sentences(demo_data_root):
    train, valid, test = sets = [DataDir.load(demo_data_root / f"demo_{name}") for name in ("train", "valid", "test")]
    for table in ("text", "utt2spk"):
        values = [set(getattr(data, table).values()) for data in sets]
        assert sum(map(len, values)) == len(set().union(*values))
    for data in (valid, test):
        assert set(Counter(data.text.values()).values()) == {3}
        assert set(data.utt2lang.values()) == {"en", "zh"}
    durations_s = read_durations(train.utterances)
    assert sum(durations_s.values()) / 60 == pytest.approx(35, abs=2)
    english_s = sum(durations_s[key] for key in durations_s if train.utt2lang[key] == "en")
    assert english_s / sum(durations_s.values()) == pytest.approx(2 / 3, abs=0.03)
    assert len(list(demo_data_root.glob("demo_*/synthetic"))) == 3


def test_demo_regenerates_only_missing_file(demo_data_root):
    old_snapshot = snapshot_files(demo_data_root)
    deleted_path = min(path for path in old_snapshot if path.suffix == ".wav")
    deleted_path.unlink()
    demo.main(demo_data_root)
    new_snapshot = snapshot_files(demo_data_root)
    assert new_snapshot.pop(deleted_path)[0] == old_snapshot.pop(deleted_path)[0]
    assert new_snapshot == old_snapshot


def add_librispeech(corpus_tree, split, speaker, utterance_count):
    keys = [f"{speaker}-1-{index:04d}" for index in range(utterance_count)]
    corpus_tree.write_text(
        f"libri/{split}/{speaker}/1/{speaker}-1.trans.txt", "".join(f"{key} HELLO\n" for key in keys)
    )
    for key in keys:
        corpus_tree.prepare_path(f"libri/{split}/{speaker}/1/{key}.flac").touch()


@pytest.fixture
def corpus_arguments(corpus_tree):
    """The arguments of mini.main and full.main. The audio files are empty, since neither opens them."""
    for number, split in enumerate(["train-clean-5", *librispeech.SHA256_BY_SPLIT], 100):
        if split != "dev-clean":
            add_librispeech(corpus_tree, split, number, 1)
    for speaker in range(1, 19):
        add_librispeech(corpus_tree, "dev-clean", speaker, 17)
    corpus_tree.write_text("aishell/transcript/aishell_transcript_v0.8.txt", "Atrain 一\nAdev 二\nAtest 三\n")
    for split in ("train", "dev", "test"):
        corpus_tree.prepare_path(f"aishell/wav/{split}/S{split}/A{split}.wav").touch()
    names = [f"arctic_a{number:04d}" for number in (50, 51, 150, 151)]
    corpus_tree.write_text(
        "arctic/cmu_us_slt_arctic/etc/txt.done.data", "".join(f'( {name} "Hi." )\n' for name in names)
    )
    for name in names:
        corpus_tree.prepare_path(f"arctic/cmu_us_slt_arctic/wav/{name}.wav").touch()
    corpus_tree.write_text("vctk/txt/p1/p1_1.txt", "Hi.")
    corpus_tree.prepare_path("vctk/wav48/p1/p1_1.wav").touch()
    directory_names = {"librispeech": "libri", "aishell": "aishell", "arctic": "arctic", "vctk": "vctk"}
    return {f"{name}_dir": str(corpus_tree.root / directory) for name, directory in directory_names.items()}


def count_speaker_utterances(directory):
    return Counter(DataDir.load(directory).utt2spk.values())


def test_mini_splits_dev_clean_in_numeric_order(corpus_arguments, tmp_path):
    mini.main(tmp_path, **corpus_arguments)
    assert count_speaker_utterances(tmp_path / "mini_train") == {"100": 1, "Strain": 1}
    assert count_speaker_utterances(tmp_path / "mini_valid") == {str(number): 15 for number in range(1, 17)} | {
        "Sdev": 1
    }
    assert count_speaker_utterances(tmp_path / "mini_test") == {"17": 17, "18": 17, "Stest": 1}
    assert list(DataDir.load(tmp_path / "mini_valid_arctic").text) == ["slt_arctic_a0050"]
    assert list(DataDir.load(tmp_path / "mini_test_arctic").text) == ["slt_arctic_a0051", "slt_arctic_a0150"]


def add_commonvoice(corpus_tree, **clip_counts_by_split):
    for split, clip_counts in clip_counts_by_split.items():
        clips = [
            (speaker, f"{split}{speaker}{index}.wav")
            for speaker, clip_count in clip_counts.items()
            for index in range(clip_count)
        ]
        corpus_tree.write_text(
            f"cv/{split}.tsv",
            "client_id\tpath\tsentence\n" + "".join(f"{speaker}\t{clip}\t你好\n" for speaker, clip in clips),
        )
        for _, clip in clips:
            corpus_tree.write_audio(f"cv/clips/{clip}", duration_s=1)
    return str(corpus_tree.root / "cv")


def test_mini_limits_commonvoice_with_disjoint_speakers(corpus_arguments, corpus_tree, tmp_path, monkeypatch):
    corpus = add_commonvoice(
        corpus_tree, train={"a": 9, "b": 2, "v": 1, "t": 1}, dev={"v": 21, "t": 1}, test={"t": 3, "u": 3}
    )
    data = tmp_path / "data"
    mini.main(data, **corpus_arguments)
    old_snapshot = snapshot_files(data)
    monkeypatch.setattr(mini, "COMMONVOICE_TEST_CLIPS", 4)
    mini.main(data, **corpus_arguments, commonvoice_dir=corpus, commonvoice_speaker_clips=5)
    assert old_snapshot.items() <= snapshot_files(data).items()
    assert count_speaker_utterances(data / "mini_train_cv") == {"100": 1, "Strain": 1, "a": 5, "b": 2}
    assert count_speaker_utterances(data / "mini_valid_commonvoice") == {"v": 20}
    assert count_speaker_utterances(data / "mini_test_commonvoice") == {"t": 2, "u": 2}
    assert set(DataDir.load(data / "mini_test_commonvoice").utt2lang.values()) == {"zh"}
    mini.main(data, **corpus_arguments, commonvoice_dir=corpus, commonvoice_hours=3.5 / 3600, train_name="small")
    assert count_speaker_utterances(data / "mini_small") == {"100": 1, "Strain": 1, "a": 2, "b": 2}


def test_mini_splits_voicebank_by_sentence_and_by_noise_pair(corpus_arguments, corpus_tree, tmp_path):
    for key in ("p226_008", "p227_008", "p226_009", "p226_024", "p226_025"):
        corpus_tree.write_text(f"vb/trainset_28spk_txt/{key}.txt", "Hi.")
        corpus_tree.prepare_path(f"vb/clean_trainset_28spk_wav/{key}.wav").touch()
    for key in [*(f"p232_{number:03d}" for number in range(1, 42)), "p257_001"]:
        corpus_tree.write_text(f"vb/testset_txt/{key}.txt", f"Text {key}.")
        for condition in ("clean", "noisy"):
            corpus_tree.prepare_path(f"vb/{condition}_testset_wav/{key}.wav").touch()
    mini.main(tmp_path, **corpus_arguments, voicebank_dir=str(corpus_tree.root / "vb"))
    assert list(DataDir.load(tmp_path / "mini_valid_voicebank").text) == ["p226_008", "p227_008"]
    assert list(DataDir.load(tmp_path / "mini_test_voicebank").text) == ["p226_009", "p226_024"]
    assert count_speaker_utterances(tmp_path / "mini_valid_voicebank_noise") == {"p232_clean": 40, "p232_noisy": 40}
    noise_pairs = DataDir.load(tmp_path / "mini_test_voicebank_noise")
    assert noise_pairs.text == {"p232_clean_041": "Text p232_041.", "p232_noisy_041": "Text p232_041."}
    assert [utterance.source.split("/")[-2] for utterance in noise_pairs.utterances] == [
        "clean_testset_wav",
        "noisy_testset_wav",
    ]


def test_rerun_rewrites_only_sets_whose_source_changed(corpus_arguments, corpus_tree, tmp_path):
    data = tmp_path / "data"
    mini.main(data, **corpus_arguments)
    old_snapshot = snapshot_files(data)
    corpus_tree.write_text("vctk/txt/p1/p1_1.txt", "Bye.")
    mini.main(data, **corpus_arguments)
    assert {path.parent.name for path, state in snapshot_files(data).items() if state != old_snapshot[path]} == {
        "mini_test_vctk"
    }


@pytest.mark.parametrize("value", ["", "nowhere"])
@pytest.mark.parametrize("name", ["librispeech", "aishell", "arctic", "vctk"])
def test_missing_corpus_error_names_db_variable(corpus_arguments, tmp_path, name, value):
    with pytest.raises(CorpusError, match=rf"{name.upper()} .*db\.sh"):
        mini.main(tmp_path / "data", **corpus_arguments | {f"{name}_dir": value})
    assert not (tmp_path / "data").exists()


def test_full_downloads_only_corpora_without_path(corpus_arguments, corpus_tree, tmp_path, monkeypatch):
    fetched_dirs = []
    monkeypatch.setattr(full, "fetch_archive", lambda archive, _: fetched_dirs.append(archive.member_dir))
    corpus_tree.prepare_path("downloads/data_aishell").symlink_to(corpus_arguments.pop("aishell_dir"))
    corpus_tree.write_text("aishell2/iOS/data/trans.txt", "IC1W1\t你好")
    corpus_tree.prepare_path("aishell2/iOS/data/wav/C1/IC1W1.wav").touch()
    del corpus_arguments["vctk_dir"]
    full.main(
        tmp_path,
        **corpus_arguments,
        aishell2_dir=str(corpus_tree.root / "aishell2"),
        downloads=corpus_tree.root / "downloads",
    )
    assert fetched_dirs == ["data_aishell"]
    assert set(count_speaker_utterances(tmp_path / "full_train")) == {"105", "106", "107", "Strain", "aishell2_C1"}
    names = ["test_aishell", "test_arctic", "test_clean", "test_other", "train", "valid"]
    assert sorted(path.name for path in tmp_path.glob("full_*")) == [f"full_{name}" for name in names]


def test_full_excludes_emilia_from_tokenizer_training_set(corpus_arguments, corpus_tree, tmp_path):
    line = {
        "id": "ZH_B0_S0_W1",
        "wav": "ZH_B0/a.mp3",
        "text": "你好",
        "speaker": "ZH_B0_S0",
        "language": "zh",
        "dnsmos": 3,
    }
    corpus_tree.write_text("emilia/raw/ZH/ZH_B0.jsonl", json.dumps(line))
    corpus_tree.write_audio("emilia/raw/ZH/ZH_B0/a.mp3", 1, 24000)
    full.main(tmp_path, **corpus_arguments, emilia_dir=str(corpus_tree.root / "emilia"))
    assert count_speaker_utterances(tmp_path / "full_emilia") == {
        "ZH_B0_S0": 1
    } and "ZH_B0_S0" not in count_speaker_utterances(tmp_path / "full_train")


def test_gslm_presets_split_single_speaker_sets(corpus_arguments, corpus_tree, tmp_path):
    metadata_rows = [f'LJ{index:02d}|He said "1|He said "one' for index in range(10)]
    corpus_tree.write_text("lj/metadata.csv", "\r\n".join(metadata_rows))
    for row in metadata_rows:
        corpus_tree.prepare_path(f"lj/wavs/{row[:4]}.wav").touch()
    for preset in ("mini", "full"):
        gslm.main(
            preset,
            tmp_path,
            corpus_arguments["librispeech_dir"],
            str(corpus_tree.root / "lj"),
            corpus_arguments["arctic_dir"],
        )
    texts = {path.name: DataDir.load(path).text for path in tmp_path.glob("*_*") if (path / "wav.scp").exists()}
    assert [len(texts[f"mini_voice_{role}"]) for role in ("train", "valid", "test")] == [1, 1, 2]
    assert (
        texts["full_voice_test"] == {"LJ08": 'He said "one', "LJ09": 'He said "one'}
        and len(texts["full_voice_train"]) == 6
    )
    assert texts["full_kmeans"].keys() < texts["full_train"].keys() and len(texts["full_kmeans"]) == 1
