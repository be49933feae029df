"""`istp extract` on each corpus format, with --job, --dedup and --skip-errors."""

import shutil
import subprocess
import sys
from itertools import groupby

import numpy as np
import pytest

from istp_cli.kaldi.data_dir import load_utterances
from istp_cli.kaldi.table_reader import read_units
from istp_cli.kaldi.tables import read_table
from istp_cli.steps.tokenizer import extract_files
from tests.fixtures.corpus_formats import FORMATS, make_tar_sample, write_corpus_format, write_tar


@pytest.fixture
def audio_paths(corpora, tmp_path):
    (tmp_path / "clips").mkdir()
    paths = sorted(corpora["test"].glob("wav/*"), reverse=True)[:6]
    return [shutil.copy(path, tmp_path / "clips" / path.name) for path in paths]


@pytest.fixture
def run_extract(run_cli, trained_experiment):
    options = ("--model", trained_experiment.exp_dir / "round1", "--precision", "fp32")
    return lambda *arguments, **kwargs: run_cli("extract", *options, *arguments, **kwargs)


@pytest.fixture
def expected_units(run_extract, audio_paths, tmp_path):
    (tmp_path / "plain.scp").write_text("".join(f"{path.stem} {path}\n" for path in audio_paths))
    run_extract(tmp_path / "plain.scp", tmp_path / "expected")
    return read_unit_lists(tmp_path / "expected")


def read_unit_lists(path):
    return {key: units.tolist() for key, units in read_units(path)}


def assert_units_agree(actual, expected):
    assert list(actual) == list(expected)
    assert np.mean(np.concatenate(list(actual.values())) == np.concatenate(list(expected.values()))) >= 0.99


@pytest.mark.parametrize("corpus_format", FORMATS)
def test_jobs_give_the_units_of_a_wav_scp(run_extract, audio_paths, expected_units, tmp_path, corpus_format):
    data = write_corpus_format(corpus_format, audio_paths, tmp_path / "corpus")
    output = tmp_path / "out/units.jsonl"
    for job in ("2/2", "1/2"):
        assert not output.exists()
        run_extract(data, output, "--job", job)
    assert_units_agree(read_unit_lists(output), expected_units)
    assert list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize(("name", "builder"), [("u.parquet", "from_parquet"), ("u.jsonl.gz", "from_json")])
def test_datasets_reads_deduplicated_output(run_extract, expected_units, tmp_path, name, builder):
    import datasets

    run_extract(tmp_path / "plain.scp", tmp_path / name, "--dedup")
    dataset = getattr(datasets.Dataset, builder)(str(tmp_path / name), cache_dir=tmp_path / "cache")
    expected = [{"id": key, "units": [unit for unit, _ in groupby(units)]} for key, units in expected_units.items()]
    assert dataset.to_list() == expected
    assert expected[0]["units"] != next(iter(expected_units.values()))


@pytest.mark.parametrize("corpus_format", ["wav.scp", "directory", "nemo", "parquet", "tar_shards"])
def test_skip_errors_resumes_and_lists_bad_audio(
    run_extract, audio_paths, expected_units, tmp_path, monkeypatch, corpus_format
):
    bad_path = max(audio_paths) if corpus_format in ("wav.scp", "directory") else audio_paths[-1]
    bad_path.write_bytes(bad_path.read_bytes()[:-5000])
    is_scp = corpus_format == "wav.scp"
    data = tmp_path / "plain.scp" if is_scp else write_corpus_format(corpus_format, audio_paths, tmp_path / "corpus")
    output = tmp_path / "units.parquet"
    monkeypatch.setattr(extract_files, "SHARD_SECONDS", 0.3)
    message = run_extract(data, output, expect_failure=True).stderr
    assert bad_path.stem in message and "--skip-errors" in message
    assert not output.exists()

    read_keys = []
    read_audio = extract_files.read_audio_in_parallel

    def record_keys(utterances, *arguments):
        return read_audio((read_keys.append(utterance.key) or utterance for utterance in utterances), *arguments)

    monkeypatch.setattr(extract_files, "read_audio_in_parallel", record_keys)
    run_extract(data, output, "--skip-errors")
    assert read_keys == [bad_path.stem]
    del expected_units[bad_path.stem]
    assert_units_agree(read_unit_lists(output), expected_units)
    ((key, reason),) = read_table(f"{output}.errors").items()
    assert key == bad_path.stem and "truncated" in reason


def test_error_table_is_checked_and_removed_once_the_audio_is_fixed(run_extract, audio_paths, tmp_path):
    data, output, error_path = (tmp_path / name for name in ("clips", "units", "units.errors"))
    (data / "bad.wav").touch()
    error_path.write_text("my notes\n")
    assert "istp did not write it" in run_extract(data, output, "--skip-errors", expect_failure=True).stderr
    run_extract(audio_paths[0], output)
    assert error_path.read_text() == "my notes\n"
    error_path.unlink()
    for _ in range(2):
        run_extract(data, output, "--skip-errors")
        assert list(read_table(error_path)) == ["bad"]
    streamed = run_extract(data, "ark,t:-", "--skip-errors")
    assert streamed.stdout == output.read_text() and "bad.wav is empty" in streamed.stderr
    (data / "bad.wav").unlink()
    run_extract(data, output)
    assert not error_path.exists()


def test_run_without_skip_errors_rejects_shards_that_skipped(run_extract, audio_paths, tmp_path):
    (tmp_path / "clips/0.wav").touch()
    run_extract(tmp_path / "clips", tmp_path / "units", "--job", "1/2", "--skip-errors")
    message = run_extract(tmp_path / "clips", tmp_path / "units", "--job", "2/2", expect_failure=True).stderr
    assert "0.wav is empty" in message
    assert not (tmp_path / "units").exists()


def test_skip_errors_lists_invalid_lines_and_fails_if_nothing_is_left(run_extract, audio_paths, tmp_path):
    manifest = write_corpus_format("nemo", audio_paths[:1], tmp_path)
    manifest.write_text(manifest.read_text() + "{broken\n")
    run_extract(manifest, tmp_path / "units", "--skip-errors")
    assert "manifest.json:2" in (tmp_path / "units.errors").read_text()
    audio_paths[0].unlink()
    message = run_extract(manifest, tmp_path / "none", "--skip-errors", expect_failure=True).stderr
    assert "all 2 utterances failed" in message
    assert not (tmp_path / "none").exists()


def test_keys_that_repeat_across_shards_get_the_shard_name(run_extract, audio_paths, expected_units, tmp_path):
    for name, path in zip("ab", audio_paths, strict=False):
        write_tar(tmp_path / f"set/{name}.tar", [make_tar_sample(path) | {"__key__": "0"}])
    run_extract(tmp_path / "set", tmp_path / "units")
    expected = {"a-0": expected_units[audio_paths[0].stem], "b-0": expected_units[audio_paths[1].stem]}
    assert_units_agree(read_unit_lists(tmp_path / "units"), expected)
    assert [utterance.key for utterance in load_utterances(tmp_path / "set")] == list(expected)


def test_output_cannot_replace_a_manifest_or_a_shard(run_extract, audio_paths, tmp_path):
    for corpus_format in ("cuts", "parquet"):
        path = write_corpus_format(corpus_format, audio_paths, tmp_path / corpus_format)
        content = path.read_bytes()
        for data in (path, path.parent):
            assert "nothing is overwritten" in run_extract(data, path, expect_failure=True).stderr
        assert path.read_bytes() == content


def test_file_options_need_files(run_cli):
    assert "--dedup and --skip-errors require DATA OUT" in run_cli("extract", "--dedup", expect_failure=True).stderr


def test_reading_one_file_imports_no_heavy_library(audio_paths):
    script = (
        "import sys; import istp_cli.steps.tokenizer.extract_files as step\n"
        "assert step.open_corpus(sys.argv[1]) is None\n"
        "print(*{'pyarrow', 'lhotse', 'scipy', 'av', 'braceexpand', 'istp_cli.pipeline.experiment'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, audio_paths[0]], text=True).split() == []
