"""A model card gets the scores of results.json only if they carry the fingerprints of the packed models."""

import json

import pytest

from istp_cli.pipeline.experiment import Experiment
from istp_cli.steps.export.model_scores import load_round_scores


@pytest.fixture
def runner(generation_experiment, tmp_path):
    return generation_experiment.copy(tmp_path)


def edit_model_stats(runner, components, edit_fn):
    """Apply `edit_fn` to the entries of round 1's `components` in results.json."""
    path = runner.exp_dir / "results.json"
    results = json.loads(path.read_bytes())
    stats_by_component = results["rounds"][1] | {"u2s": results["generation"]["models"][1]}
    for component in components:
        edit_fn(stats_by_component[component])
    path.write_text(json.dumps(results))


def test_scores_do_not_depend_on_training_time_or_loss(runner):
    edit_model_stats(runner, ["s2u", "t2u", "u2s"], lambda stats: stats.update(seconds=-1, valid_loss=-1))
    scores = load_round_scores(Experiment(runner.exp_dir), 1)
    assert scores.units
    assert scores.speech


@pytest.mark.parametrize("component", ["s2u", "t2u"])
def test_tokenizer_fingerprint_mismatch_omits_all_scores(runner, component):
    edit_model_stats(runner, [component], lambda stats: stats.update(fingerprint="000000000000"))
    assert load_round_scores(Experiment(runner.exp_dir), 1) is None
    assert load_round_scores(Experiment(runner.exp_dir), 0) is not None


def test_u2s_fingerprint_mismatch_omits_only_the_speech_scores(runner):
    edit_model_stats(runner, ["u2s"], lambda stats: stats.update(fingerprint="000000000000"))
    scores = load_round_scores(Experiment(runner.exp_dir), 1)
    assert scores.units
    assert not scores.speech


def test_results_without_fingerprints_warn_until_eval_adds_them(runner, tmp_path):
    edit_model_stats(runner, ["s2u", "t2u", "u2s"], lambda stats: stats.pop("fingerprint"))
    message = runner("pack", tmp_path / "packed", "--round", 1).stderr
    assert "has no fingerprint" in message
    assert "istp eval --exp-dir" in message
    assert "Scored by istp eval" not in (tmp_path / "packed/README.md").read_text()
    assert load_round_scores(Experiment(runner.exp_dir), 1) is None

    modification_times = {path: path.stat().st_mtime_ns for path in runner.exp_dir.rglob("*.safetensors")}
    runner("eval")
    assert {path: path.stat().st_mtime_ns for path in runner.exp_dir.rglob("*.safetensors")} == modification_times
    scores = load_round_scores(Experiment(runner.exp_dir), 1)
    assert scores.units
    assert scores.speech
