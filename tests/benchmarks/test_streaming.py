"""A smoke test of benchmarks/streaming.py."""

import runpy
import sys
from pathlib import Path


def test_streaming_benchmark_reports_each_language(corpora, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["streaming.py", str(corpora["valid"]), "mini-en-zh-fast", "--utterances", "1"])
    runpy.run_path(Path(__file__).parents[2] / "benchmarks/streaming.py", run_name="__main__")
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert sorted(row[0] for row in rows) == ["en", "zh"]
    assert all(0 < float(row[5]) <= 0.8 for row in rows)
