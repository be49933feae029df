"""Stage 6 in shards: `istp eval --job J/N`."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from istp_cli.evaluation.cache import ArrayCache


def get_result_versions(runner):
    """Return the modification time of each model, cache entry and step record."""
    patterns = ("*.safetensors", "*fingerprint")
    return {path: path.stat().st_mtime_ns for pattern in patterns for path in runner.root.rglob(pattern)}


def test_jobs_compute_everything_once_and_match_the_unsharded_scores(experiment_runner, evaluated_experiment):
    runner = experiment_runner
    runner("eval", "--recognizer-only")
    assert not (runner.exp_dir / "cache").exists()

    # The launcher gives each job fewer threads than the unsharded run had.
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        probe_counts = [0]
        versions = {}
        for job in ("3/3", "1/3", "2/3"):
            runner("eval", "--job", job)
            assert versions.items() <= get_result_versions(runner).items()
            versions = get_result_versions(runner)
            probe_counts.append(len(list(runner.exp_dir.glob("cache/*Probe-*"))))
        assert not (runner.exp_dir / "results.json").exists()
        results = json.loads(runner("eval", "--json").stdout)
        runner("eval", "--job", "2/5")
    finally:
        torch.set_num_threads(thread_count)

    assert np.diff(probe_counts).min() >= probe_counts[-1] / 6
    assert get_result_versions(runner) == versions
    for key in ("tokenizers", "sets", "example", "best_round"):
        assert results[key] == evaluated_experiment.results[key]


def test_concurrent_cache_misses_compute_once(tmp_path):
    barrier = threading.Barrier(2)
    computations = []

    def compute_arrays():
        computations.append(threading.get_ident())
        # Without the lock, both threads would meet here.
        with pytest.raises(threading.BrokenBarrierError):
            barrier.wait(timeout=0.3)
        return {"values": np.arange(3)}

    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(ArrayCache(tmp_path).load_or_compute, "test", 1, compute_arrays) for _ in range(2)]
    assert [future.result()["values"].tolist() for future in futures] == [[0, 1, 2]] * 2
    assert len(computations) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--job", "4/3"], "J/N"),
        (["--job", "1/2", "--json"], "at most one"),
        (["--job", "1/2", "generation"], "cannot precede"),
        (["--job", "1/2", "--reference", "nobody"], "unknown tokenizer"),
    ],
)
def test_rejects_invalid_options_before_any_work(experiment_runner, arguments, message):
    assert message in experiment_runner("eval", *arguments, expect_failure=True).stderr
    assert not (experiment_runner.exp_dir / "cache").exists()
