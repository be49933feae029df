"""A smoke test of benchmarks/corpus_formats.py. No timing is checked."""

import sys

import pytest

from tests.benchmarks.test_benchmarks import benchmark_import_path, run_script

__all__ = ["benchmark_import_path"]


def test_every_format_yields_audio(corpora, monkeypatch):
    for module_name in ("lhotse", "datasets", "webdataset"):
        pytest.importorskip(module_name)
    # The script adds the repository to the import path.
    monkeypatch.setattr(sys, "path", list(sys.path))
    suffix, utterance_count, *speeds = run_script("corpus_formats", corpora["test"], "--utterances", 2)[-1]
    assert (suffix, utterance_count, len(speeds)) == (".mp3", "2", 5)
    assert "0x" not in speeds
