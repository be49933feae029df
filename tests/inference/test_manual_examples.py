"""The Python examples of docs/python.md, with the bundled model. tests/recipe/cluster runs the Slurm example."""

import json
import runpy
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest

from istp_cli import load_tokenizer
from tests.fixtures.manual import read_example, write_example_audio

SCRIPT_TIMEOUT_SECONDS = 300


@pytest.fixture(scope="module")
def tokenizer():
    return load_tokenizer(device="cpu")


@pytest.fixture(autouse=True)
def example_directory(tmp_path, monkeypatch):
    """Run each example in `tmp_path`, with an empty `datasets` cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")


def test_datasets_example_writes_the_units_and_reuses_its_cache(tokenizer, tmp_path):
    paths = write_example_audio(tmp_path)
    rows = [{"id": path.stem, "audio": {"bytes": path.read_bytes(), "path": path.name}} for path in paths]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "speech.parquet")
    expected = [{"id": path.stem, "units": tokenizer.encode(path, dedup=True)} for path in paths]
    (tmp_path / "example.py").write_text(read_example("`datasets.map`"), encoding="utf-8")

    def get_cache_versions():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/**/cache-*.arrow")}

    subprocess.run([sys.executable, "example.py"], check=True, timeout=SCRIPT_TIMEOUT_SECONDS)
    assert pyarrow.parquet.read_table("units.parquet").to_pylist() == expected
    cache_versions = get_cache_versions()
    (tmp_path / "units.parquet").unlink()
    runpy.run_path("example.py", run_name="__main__")
    assert pyarrow.parquet.read_table("units.parquet").to_pylist() == expected
    assert get_cache_versions() == cache_versions != {}


def test_dataloader_example_prints_the_padded_units(tokenizer, tmp_path, capsys):
    expected = [tokenizer.encode(path, dedup=True) for path in write_example_audio(tmp_path)]
    max_length = max(map(len, expected))
    (tmp_path / "example.py").write_text(read_example("DataLoader"), encoding="utf-8")
    runpy.run_path("example.py", run_name="__main__")
    actual = json.loads(capsys.readouterr().out)
    assert actual == [units + [-100] * (max_length - len(units)) for units in expected]
