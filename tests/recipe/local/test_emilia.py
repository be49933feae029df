import json
import logging
import math

import pytest
import webdataset

import emilia
import full
from istp_cli.errors import IstpError
from script import CorpusError


def write_batch(corpus_tree, batch, utterance_count, parent="raw/"):
    """Write a manifest and its one-second MP3 files, and return the manifest's records."""
    directory = f"{parent}{batch[:2]}"
    records = []
    for index in range(utterance_count):
        wav = f"{batch}/{batch}_S0/mp3/{batch}_S0_W{index}.mp3"
        corpus_tree.write_audio(f"{directory}/{wav}", 1, 24000)
        records.append({"wav": wav, "text": " Hello.", "speaker": f"{batch}_S0", "duration": 1.0, "dnsmos": 3.3})
    write_manifest(corpus_tree, f"{directory}/{batch}.jsonl", records)
    return records


def write_manifest(corpus_tree, name, records):
    corpus_tree.write_text(name, "".join(f"{json.dumps(record)}\n" for record in records))


def read_keys(corpus_tree, max_seconds=math.inf):
    return [entry.key for entry in emilia.read_entries(corpus_tree.root, "EN", max_seconds / 3600)]


def test_counts_dropped_utterances_by_reason(corpus_tree, tmp_path, read_rows, caplog):
    records = write_batch(corpus_tree, "EN_B0", 6)
    paths = [corpus_tree.root / "raw/EN" / record["wav"] for record in records]
    paths[0].write_bytes(b"")
    paths[1].write_bytes(b"<html>403</html>")
    paths[2].unlink()
    records[3]["text"] = " "
    records[4]["text"] = None
    write_manifest(corpus_tree, "raw/EN/EN_B0.jsonl", records)
    emilia.main(corpus_tree.root, "EN", tmp_path / "data")
    assert read_rows(tmp_path / "data") == {"EN_B0_S0_W5": ("Hello.", "EN_B0_S0", "en", 1.0)}
    assert f"dropped 2 utterances with empty or unreadable audio, such as {paths[0]}" in caplog.text
    assert f"dropped 1 utterances with no audio file, such as {paths[2]}" in caplog.text
    assert f"dropped 2 utterances with an empty transcript, such as {paths[3]}" in caplog.text


def test_hours_limit_samples_every_batch_and_stops_reading(corpus_tree, caplog):
    caplog.set_level(logging.INFO, "istp_cli")
    write_batch(corpus_tree, "EN_B0", 3)
    write_batch(corpus_tree, "EN_B1", 1)
    assert read_keys(corpus_tree) == ["EN_B0_S0_W0", "EN_B1_S0_W0", "EN_B0_S0_W1", "EN_B0_S0_W2"]
    assert "stopped at the limit" not in caplog.text
    with (corpus_tree.root / "raw/EN/EN_B0.jsonl").open("a") as manifest:
        manifest.write("never parsed")
    assert read_keys(corpus_tree, 2.5) == ["EN_B0_S0_W0", "EN_B1_S0_W0", "EN_B0_S0_W1"]
    assert "stopped at the limit" in caplog.text


@pytest.mark.parametrize("max_seconds", [0, -1, math.nan])
def test_rejects_a_limit_that_is_not_positive(corpus_tree, max_seconds):
    with pytest.raises(CorpusError, match="above 0"):
        read_keys(corpus_tree, max_seconds)


def test_full_splits_the_limit_between_languages_in_the_official_layout(corpus_tree, tmp_path, monkeypatch):
    for batch in ("EN_B0", "ZH_B0"):
        write_batch(corpus_tree, batch, 3, parent="")
    saved_sets = {}
    monkeypatch.setattr(full, "save_entries", lambda entries, directory: saved_sets.update({directory.name: entries}))
    for module in (full.librispeech, full.aishell):
        monkeypatch.setattr(module, "read_entries", lambda *_: [])
    full.main(tmp_path, "librispeech", "aishell", emilia_dir=str(corpus_tree.root), emilia_hours=3 / 3600)
    assert [entry.language for entry in saved_sets["full_emilia"]] == ["en", "en", "zh", "zh"]


def test_reads_webdataset_shards_in_place(corpus_tree, tmp_path, read_rows, caplog):
    corpus_tree.write_audio("clip.mp3", 1, 24000)
    content = (corpus_tree.root / "clip.mp3").read_bytes()
    for batch in ("EN_B0", "EN_B1"):
        with (
            corpus_tree.prepare_path(f"Emilia/EN/{batch}.tar").open("wb") as stream,
            webdataset.TarWriter(stream) as tar,
        ):
            for index, audio in enumerate([content, b""]):
                labels = {"text": " Hello.", "speaker": f"{batch}_S0", "language": "en"}
                tar.write({"__key__": f"{batch}_S0_W{index}", "mp3": audio, "json": labels})
    emilia.main(corpus_tree.root, "EN", tmp_path / "data")
    assert read_rows(tmp_path / "data") == {
        f"{batch}_S0_W0": ("Hello.", f"{batch}_S0", "en", 1.0) for batch in ("EN_B0", "EN_B1")
    }
    assert "EN_B0.tar:" in (tmp_path / "data/wav.scp").read_text()
    assert "dropped 2 utterances with empty or unreadable audio" in caplog.text
    assert len(read_keys(corpus_tree, 0.5)) == 1


def test_accepts_bom_crlf_and_blank_lines(corpus_tree):
    records = write_batch(corpus_tree, "EN_B0", 2)
    corpus_tree.write_text("raw/EN/EN_B0.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, records)))
    assert read_keys(corpus_tree) == ["EN_B0_S0_W0", "EN_B0_S0_W1"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("Emilia/EN/EN-B000000.tar", b"", r"EN-B000000\.tar: the tar file is truncated"),
        ("EN/EN-B000000.tar", b"<html>403</html>", r"EN-B000000\.tar: the tar file is truncated"),
        ("EN/EN_B00000.tar.gz", b"", r"unpack openemilia_all\.tar\.gz"),
        ("EN/EN_B0.jsonl", b'{"wav": "a.mp3", "text": "a", "speaker": "s"}', "Unpack its audio archives"),
        ("EN/EN_B0.jsonl", b'\n{"wav": "a.mp3", "te', r"EN_B0\.jsonl:2: invalid JSON"),
        ("EN/EN_B0.jsonl", b'{"wav": "a.mp3", "text": "a"}', r'EN_B0\.jsonl:1: it has no "speaker"'),
        ("EN/EN_B0.jsonl", "{}".encode("utf-16"), r"EN_B0\.jsonl:1: this is not UTF-8"),
    ],
)
def test_reports_unusable_corpus(corpus_tree, tmp_path, name, content, message):
    corpus_tree.prepare_path(name).write_bytes(content)
    with pytest.raises(IstpError, match=message):
        emilia.main(corpus_tree.root, "EN", tmp_path / "data")
    assert not (tmp_path / "data").exists()
