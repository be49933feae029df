"""Each corpus script, on a tiny tree in the official layout."""

import gzip
import json
import shutil
import tarfile

import pytest

import aishell
import aishell2
import arctic
import commonvoice
import emilia
import gigaspeech
import libriheavy
import librispeech
import magicdata_ramc
import peoples_speech
import vctk
import voicebank
import wenetspeech
from script import CorpusError


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data" / "set"


def test_converts_librispeech(corpus_tree, data_dir, read_rows):
    corpus_tree.write_audio("dev-clean/19/198/19-198-0000.flac")
    corpus_tree.write_text("dev-clean/19/198/._19-198-0000.flac", "a macOS resource fork")
    corpus_tree.write_text("dev-clean/19/198/19-198.trans.txt", "19-198-0000 IT'S HERE\n19-198-0001 NO AUDIO\n")
    librispeech.main(corpus_tree.root, "dev-clean", data_dir)
    assert read_rows(data_dir) == {"19-198-0000": ("IT'S HERE", "19", "en", 0.5)}


def write_aishell_tarball(corpus_tree, duration_s):
    corpus_tree.write_audio("wav/train/S0002/BAC009S0002W0122.wav", duration_s)
    corpus_tree.write_audio("wav/train/S0002/BAC009S0002W0999.wav")
    with tarfile.open(corpus_tree.prepare_path("wav/S0002.tar.gz"), "w:gz") as tar:
        tar.add(corpus_tree.root / "wav/train/S0002", "train/S0002")
    shutil.rmtree(corpus_tree.root / "wav/train/S0002")


def test_converts_aishell_with_packed_and_unpacked_speakers(corpus_tree, data_dir, read_rows):
    corpus_tree.write_text(
        "transcript/aishell_transcript_v0.8.txt", "BAC009S0002W0122 而 对  楼市\nBAC009S0003W0121 你好\n"
    )
    corpus_tree.write_audio("wav/train/S0003/BAC009S0003W0121.wav")
    write_aishell_tarball(corpus_tree, 0.5)
    original_paths = set(corpus_tree.root.rglob("*"))
    aishell.main(corpus_tree.root, "train", data_dir)
    assert read_rows(data_dir) == {
        "BAC009S0002W0122": ("而 对 楼市", "S0002", "zh", 0.5),
        "BAC009S0003W0121": ("你好", "S0003", "zh", 0.5),
    }
    assert set(corpus_tree.root.rglob("*")) == original_paths

    write_aishell_tarball(corpus_tree, 2.0)
    aishell.main(corpus_tree.root, "train", data_dir)
    assert read_rows(data_dir)["BAC009S0002W0122"][3] == 2.0


def test_converts_aishell2(corpus_tree, data_dir, read_rows):
    corpus_tree.write_text("iOS/data/trans.txt", "IC0001W0062\t听beat it\n")
    corpus_tree.write_audio("iOS/data/wav/C0001/IC0001W0062.wav")
    aishell2.main(corpus_tree.root, "train", data_dir)
    assert read_rows(data_dir) == {"aishell2_IC0001W0062": ("听beat it", "aishell2_C0001", "zh", 0.5)}


def test_arctic_selects_sentence_range(corpus_tree, data_dir, read_rows):
    for speaker in ("bdl", "slt"):
        corpus_tree.write_text(
            f"cmu_us_{speaker}_arctic/etc/txt.done.data", '( arctic_a0001 "One." )\n( arctic_a0002 "Two (2)." )'
        )
        corpus_tree.write_audio(f"cmu_us_{speaker}_arctic/wav/arctic_a0001.wav")
        corpus_tree.write_audio(f"cmu_us_{speaker}_arctic/wav/arctic_a0002.wav")
    arctic.main(corpus_tree.root, data_dir, first="a0002")
    assert read_rows(data_dir) == {f"{name}_arctic_a0002": ("Two (2).", name, "en", 0.5) for name in ("bdl", "slt")}


@pytest.mark.parametrize(
    "names",
    [
        ["wav48/p225/p225_001.wav", "wav48/p315/p315_001.wav"],
        ["wav48_silence_trimmed/p225/p225_001_mic1.flac", "wav48_silence_trimmed/p225/p225_001_mic2.flac"],
    ],
    ids=["0.80", "0.92"],
)
def test_converts_vctk(corpus_tree, data_dir, read_rows, names):
    corpus_tree.write_text("txt/p225/p225_001.txt", "Please call Stella.\n")
    corpus_tree.write_audio(names[0], 0.5, 48000)
    corpus_tree.write_audio(names[1], 1.0, 48000)
    vctk.main(corpus_tree.root, data_dir)
    assert read_rows(data_dir) == {"p225_001": ("Please call Stella.", "p225", "en", 0.5)}


def test_converts_gigaspeech(corpus_tree, data_dir, read_rows):
    segments = [
        {
            "sid": f"POD1_S{index}",
            "speaker": "N/A",
            "begin_time": index,
            "end_time": index + 0.7,
            "text_tn": text,
            "subsets": [split],
        }
        for index, (text, split) in enumerate([("<MUSIC>", "{XS}"), ("YES <COMMA> NO", "{XS}"), ("MORE", "{XL}")])
    ]
    audio = {"aid": "POD1", "path": "audio/podcast/P0/POD1.opus", "duration": 3, "sample_rate": 16000, "channels": 1}
    corpus_tree.write_text(
        "GigaSpeech.json", json.dumps({"audios": [audio | {"subsets": ["{XS}", "{XL}"], "segments": segments}]})
    )
    corpus_tree.write_audio(audio["path"], 3)
    gigaspeech.main(corpus_tree.root, "XS", data_dir)
    assert read_rows(data_dir) == {"POD1_S1": ("YES <COMMA> NO", "POD1", "en", 0.7)}
    with pytest.raises(CorpusError, match=r"unknown split xs.*XS"):
        gigaspeech.main(corpus_tree.root, "xs", data_dir)


def test_converts_wenetspeech(corpus_tree, data_dir, read_rows):
    segments = [
        {"sid": f"Y1_S{index}", "begin_time": index, "end_time": index + 0.7, "text": "你好", "subsets": [split]}
        for index, split in enumerate(["L", "S"])
    ]
    audio = {"aid": "Y1", "path": "audio/train/youtube/B0/Y1.opus", "duration": 2, "segments": segments}
    corpus_tree.write_text("WenetSpeech.json", json.dumps({"audios": [audio]}))
    corpus_tree.write_audio(audio["path"], 2)
    wenetspeech.main(corpus_tree.root, "S", data_dir)
    assert read_rows(data_dir) == {"Y1_S1": ("你好", "Y1", "zh", 0.7)}


def test_converts_commonvoice(corpus_tree, data_dir, read_rows):
    header = "client_id\tpath\tsentence\tup_votes\tdown_votes\tage\tgender\taccents\tvariant\tlocale\tsegment"
    corpus_tree.write_text("zh-CN/dev.tsv", f'{header}\n{"ab" * 64}\tcv_1.mp3\t"你好"他说\t2\t0\t\t\t\t\tzh-CN\t\n')
    corpus_tree.write_audio("zh-CN/clips/cv_1.mp3", 1, 48000)
    commonvoice.main(corpus_tree.root / "zh-CN", "dev", data_dir)
    assert read_rows(data_dir) == {f"{'ab' * 8}-cv_1": ('"你好"他说', "ab" * 8, "zh", 1.0)}


def test_commonvoice_reads_any_column_order_and_unbalanced_quotes(corpus_tree, data_dir, read_rows, caplog):
    lines = ["sentence\tpath\tclient_id", '"Well\ta\tx', 'she said"\tb.mp3\ty', "Absent\tc.mp3\ty", "\td.mp3\ty", ""]
    corpus_tree.write_text("en/train.tsv", "\ufeff" + "\r\n".join(lines))
    for name in "abd":
        corpus_tree.write_audio(f"en/clips/{name}.mp3", 1)
    commonvoice.main(corpus_tree.root / "en", "train", data_dir)
    assert read_rows(data_dir) == {"x-a": ('"Well', "x", "en", 1.0), "y-b": ('she said"', "y", "en", 1.0)}
    assert "skipped 2 rows" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", r"train.tsv:1: .* no column client_id"),
        ("client_id\tpath\ttext\n", r"train.tsv:1: .* no column sentence"),
        ("client_id\tpath\tsentence\nx\ta.mp3\n", r"train.tsv:2: expected"),
        ("client_id\tpath\tsentence\nx\ta.mp3\tHi\n", r"no row of .*train.tsv"),
    ],
)
def test_commonvoice_reports_line_of_malformed_table(corpus_tree, data_dir, content, message):
    corpus_tree.write_text("en/train.tsv", content)
    with pytest.raises(CorpusError, match=message):
        commonvoice.main(corpus_tree.root / "en", "train", data_dir)


def test_converts_voicebank(corpus_tree, data_dir, read_rows):
    corpus_tree.write_text("testset_txt/p232_001.txt", "Please call Stella.  )\r\n")
    corpus_tree.write_audio("noisy_testset_wav/p232_001.wav", sample_rate=48000)
    voicebank.main(corpus_tree.root, "noisy_test", data_dir)
    assert read_rows(data_dir) == {"p232_001": ("Please call Stella.", "p232", "en", 0.5)}


def test_converts_emilia(corpus_tree, data_dir, read_rows):
    wav = "EN_B0/EN_B0_S0/mp3/EN_B0_S0_W1.mp3"
    line = {"id": "EN_B0_S0_W1", "wav": wav, "text": " Hello.", "speaker": "EN_B0_S0", "language": "en", "dnsmos": 3}
    corpus_tree.write_text("raw/EN/EN_B0.jsonl", json.dumps(line))
    corpus_tree.write_audio(f"raw/EN/{wav}", 1, 24000)
    emilia.main(corpus_tree.root, "en", data_dir)
    assert read_rows(data_dir) == {"EN_B0_S0_W1": ("Hello.", "EN_B0_S0", "en", 1.0)}


def test_peoples_speech_requires_only_requested_split(corpus_tree, data_dir, read_rows):
    clips = {"duration_ms": [500], "label": ["good evening"], "name": ["talk/a_00000.flac"]}
    corpus_tree.write_text("train/clean.json", json.dumps({"identifier": "talk", "training_data": clips}))
    corpus_tree.write_audio("train/clean/talk/a_00000.flac")
    peoples_speech.main(corpus_tree.root, "clean", data_dir)
    assert read_rows(data_dir) == {"talk-a_00000": ("good evening", "talk", "en", 0.5)}


def test_converts_libriheavy(corpus_tree, data_dir, read_rows):
    name = "small/100/sea/01"
    span = {"id": f"{name}_0", "duration": 0.7, "channel": 0}
    supervision = {"recording_id": name, "start": 0, "speaker": "100", "custom": {"texts": ["A girl.", "A CURL"]}}
    source = {"type": "file", "channels": [0], "source": f"download/librilight/{name}.flac"}
    recording = {"id": name, "sources": [source], "sampling_rate": 16000, "num_samples": 32000, "duration": 2}
    cut = span | {"start": 1.2, "supervisions": [span | supervision], "recording": recording, "type": "MonoCut"}
    corpus_tree.prepare_path("cuts.jsonl.gz").write_bytes(gzip.compress(json.dumps(cut).encode()))
    corpus_tree.write_audio(f"{name}.flac", 2)
    libriheavy.main(corpus_tree.root, corpus_tree.root / "cuts.jsonl.gz", data_dir)
    assert read_rows(data_dir) == {"100-small_100_sea_01_0": ("A girl.", "100", "en", 0.7)}
    assert (data_dir / "segments").read_text().split()[2:] == ["1.2", "1.9"]


def test_magicdata_ramc_skips_untranscribed_turns(corpus_tree, data_dir, read_rows):
    turns = [("G1", "你好[LAUGHTER]"), ("G00000000", "[MUSIC]"), ("G2", "对[*]"), ("G2", "是啊。")]
    lines = [f"[{index}.1,{index}.8]\t{speaker}\t女,普通话\t{text}\n" for index, (speaker, text) in enumerate(turns)]
    corpus_tree.write_text("MDT2021S003/TXT/CTS-1.txt", "".join(lines))
    corpus_tree.write_audio("MDT2021S003/WAV/CTS-1.wav", 4)
    corpus_tree.write_text("DataPartition/dev.tsv", "/some/directory\nCTS-1.wav\t64000\n")
    magicdata_ramc.main(corpus_tree.root, "dev", data_dir)
    assert read_rows(data_dir) == {
        "G1-CTS-1-0001": ("你好[LAUGHTER]", "G1", "zh", 0.7),
        "G2-CTS-1-0004": ("是啊。", "G2", "zh", 0.7),
    }


@pytest.mark.parametrize(
    "script",
    [aishell, aishell2, commonvoice, emilia, gigaspeech, librispeech, magicdata_ramc, peoples_speech, wenetspeech],
    ids=lambda script: script.__name__,
)
def test_missing_corpus_directory_raises_and_writes_nothing(tmp_path, data_dir, script):
    with pytest.raises(CorpusError, match=r"wrong.* does not exist\. Give the directory of"):
        script.main(tmp_path / "wrong", "test", data_dir)
    assert not data_dir.exists()


def test_corrupt_index_raises_corpus_error(corpus_tree, data_dir):
    corpus_tree.write_text("WenetSpeech.json", '{"audios": [')
    with pytest.raises(CorpusError, match=r"cannot read .*JSONDecodeError"):
        wenetspeech.main(corpus_tree.root, "S", data_dir)
