"""Sharded tables under write failures, reruns and parallel jobs."""

import errno
import os
import shutil

import kaldiio
import numpy as np
import pytest
import soundfile

from istp_cli.kaldi import database
from istp_cli.kaldi.utterance import Utterance
from istp_cli.pipeline import sharding

SHORT_TRAINING = ("s2u.train.max_steps=3", "t2u.train.max_steps=3", "s2u.train.checkpoint_seconds=0")


def read_output_files(runner):
    files = [path for path in runner.root.rglob("*") if path.suffix in (".ark", ".safetensors")]
    return {path.relative_to(runner.root): path.read_bytes() for path in files}


@pytest.fixture
def small_shards(monkeypatch):
    for module in ("prepare.dump_features", "tokenizer.extract", "tokenizer.extract_files"):
        monkeypatch.setattr(f"istp_cli.steps.{module}.SHARD_SECONDS", 20)
    monkeypatch.setattr("istp_cli.steps.tokenizer.extract_files.WAV_BYTES_PER_SECOND", 3000)
    monkeypatch.setattr("istp_cli.steps.tokenizer.decode_t2u.SHARD_CHARACTERS", 300)


def test_rerun_after_a_full_disk_matches_an_uninterrupted_run(create_experiment, small_shards, monkeypatch):
    reference_run = create_experiment(*SHORT_TRAINING)
    interrupted_run = create_experiment(*SHORT_TRAINING)
    reference_run.prepare_data()
    reference_run.run_round(0)
    fsync = os.fsync
    writes = []
    failure_count = 0

    def fail_one_write(descriptor):
        writes.append(descriptor)
        if len(writes) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fail_one_write)
    for command in ("g2p", "dump-features", "train-s2u-fsq", "extract", "dedup", "train-t2u", "decode-t2u"):
        # Each attempt resumes, and fails one write later than the previous one.
        for failing_write in range(1, 50):  # noqa: B007
            writes.clear()
            try:
                interrupted_run(command, "--round", 0)
                break
            except AssertionError as failure:
                assert "No space left" in str(failure)
                failure_count += 1
    assert failure_count > 30
    assert read_output_files(interrupted_run) == read_output_files(reference_run)


@pytest.mark.parametrize("job_count", [3, 100])
def test_table_is_independent_of_job_count_and_order(experiment_runner, small_shards, job_count):
    experiment_runner("extract", "--round", 1, "--set", "train")
    table_dir = experiment_runner.exp_dir / "round1/train"
    (table_dir / "units.fingerprint").unlink()
    experiment_runner("extract", "--round", 1, "--set", "train")
    expected = (table_dir / "units.ark").read_bytes()
    shutil.rmtree(table_dir)
    for job_number in range(min(job_count, 8), 0, -1):
        assert not (table_dir / "units.scp").exists()
        experiment_runner("extract", "--round", 1, "--set", "train", "--job", f"{job_number}/{job_count}")
    assert (table_dir / "units.ark").read_bytes() == expected
    units_by_key = kaldiio.load_scp(str(table_dir / "units.scp"))
    assert len(units_by_key) == 64
    assert all(
        np.array_equal(units_by_key[key], units) for key, units in kaldiio.load_ark(str(table_dir / "units.ark"))
    )


@pytest.mark.parametrize("command", ["extract", "dump-features"])
def test_rerun_after_invalid_audio_reuses_finished_shards(
    trained_experiment, run_cli, data_factory, encoder_dir, small_shards, tmp_path, monkeypatch, command
):
    from istp_cli.models.encoder.encoder import Encoder

    data_dir = data_factory.write_corpus(tmp_path / "data", 40, "x", seed=3)
    output_path = tmp_path / "out"
    options = (
        ["--model", trained_experiment.exp_dir / "round1"]
        if command == "extract"
        else ["--encoder", encoder_dir, "--layer", 2]
    )
    samples, _ = soundfile.read(data_dir / "wav/x-039.wav")
    soundfile.write(data_dir / "wav/x-039.wav", samples * np.nan, 16000, subtype="FLOAT")
    assert "utterance x-039" in run_cli(command, *options, data_dir, output_path, expect_failure=True).stderr
    assert not output_path.is_file() and not (output_path / "feats.scp").exists()

    soundfile.write(data_dir / "wav/x-039.wav", samples, 16000)
    encode_batch = Encoder._encode_batch
    encoded = []
    monkeypatch.setattr(
        Encoder, "_encode_batch", lambda self, batch: encoded.extend(batch) or encode_batch(self, batch)
    )
    run_cli(command, *options, data_dir, output_path)
    assert 0 < len(encoded) <= 25
    assert len((output_path if command == "extract" else output_path / "feats.scp").read_text().splitlines()) == 40


def split_in_memory(utterances, sizes, shard_size, max_shards):
    """The reference for `split_by_source`."""
    keys_by_source = {}
    for utterance in utterances:
        keys_by_source.setdefault(utterance.source, []).append(utterance.key)
    source_sizes = [sum(sizes[key] for key in keys) for keys in keys_by_source.values()]
    shard_size = max(shard_size, sum(source_sizes) / max_shards)
    shards = []
    current_size = shard_size
    for keys, size in zip(keys_by_source.values(), source_sizes, strict=True):
        if current_size >= shard_size:
            shards.append([])
            current_size = 0
        shards[-1] += keys
        current_size += size
    return shards


@pytest.mark.parametrize(("shard_size", "max_shards"), [(0, 2000), (3, 2000), (3, 7), (1e9, 2000)])
def test_split_by_source_matches_the_reference(monkeypatch, shard_size, max_shards):
    monkeypatch.setattr(sharding, "MAX_SHARDS", max_shards)
    rng = np.random.default_rng(0)
    utterances = [Utterance(f"u{index:03d}", "r", f"/\udcff{rng.integers(60)}.wav") for index in range(300)]
    sizes = {utterance.key: int(rng.integers(4)) / 10 for utterance in utterances}
    expected = split_in_memory(utterances, sizes, shard_size, max_shards)
    assert list(sharding.split_by_source(utterances, sizes, shard_size)) == expected


def test_split_by_source_takes_a_linear_number_of_sqlite_steps(monkeypatch):
    connect_database = database.connect_database

    def connect_with_step_limit(path):
        connection = connect_database(path)
        # A nested scan of 2,000 recordings takes over ten million steps.
        connection.set_progress_handler(lambda: True, 1_000_000)
        return connection

    monkeypatch.setattr(database, "connect_database", connect_with_step_limit)
    utterances = [Utterance(f"u{index}", "r", f"/{index}.wav") for index in range(2000)]
    sizes = {utterance.key: 1 for utterance in utterances}
    assert len(list(sharding.split_by_source(utterances, sizes, 100))) == 20


def test_only_the_first_job_lists_the_shards_of_a_large_table(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "MIN_INDEXED_BYTES", 30)
    shard_keys = [["d", "好"], ["a"], ["c", "e"], ["b"]]
    output_path = tmp_path / "units"

    def write_shard(keys, specifier):
        return {"utterances": sharding.write_units(specifier, ((key, [ord(key)]) for key in keys))}

    sharding.write_sharded_units(str(output_path), shard_keys, list, write_shard, sharding.Job(1, 2), plan_id=1)
    unlisted_keys = (pytest.fail("the shards were listed again") for _ in range(1))
    sharding.write_sharded_units(str(output_path), unlisted_keys, list, write_shard, sharding.Job(2, 2), plan_id=1)
    assert output_path.read_text(encoding="utf-8") == "".join(f"{key} {ord(key)}\n" for key in "abcde好")
    assert list(tmp_path.iterdir()) == [output_path]


def test_indexed_experiment_equals_one_in_memory(create_experiment, corpora, small_shards, tmp_path, monkeypatch):
    data_dirs = {name: shutil.copytree(path, tmp_path / path.name) for name, path in corpora.items()}

    def run_experiment():
        runner = create_experiment(*SHORT_TRAINING, "augment.hours=0.002", "s2u.train.max_left_out=100", **data_dirs)
        runner.prepare_data()
        runner.run_round(0)
        runner("train-s2u-ctc", "--round", 1)
        runner("dump-mels")
        runner("align", "--round", 0)
        return runner

    in_memory_run = run_experiment()
    monkeypatch.setattr(database, "MIN_INDEXED_BYTES", 0)
    monkeypatch.setattr(database, "BATCH_ROW_COUNT", 7)
    monkeypatch.setattr("istp_cli.steps.synthesis.align.BATCH_UTTERANCES", 5)
    monkeypatch.setattr("istp_cli.kaldi.data_dir.DataDir.load", lambda *_: pytest.fail("a data directory was loaded"))
    assert read_output_files(run_experiment()) == read_output_files(in_memory_run)
    fingerprints = {path: path.stat().st_mtime_ns for path in in_memory_run.root.rglob("*fingerprint")}
    in_memory_run.prepare_data()
    in_memory_run.run_round(0)
    assert {path: path.stat().st_mtime_ns for path in in_memory_run.root.rglob("*fingerprint")} == fingerprints
