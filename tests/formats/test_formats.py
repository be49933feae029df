"""Models, experiments and checkpoints that release 0.4.0 stored give the same results under the current code."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from istp_cli.pipeline.experiment import Experiment
from istp_cli.report.render import write_reports
from tests.formats import make, make_variants

# Log-mel frames have a standard deviation above 1. Another CPU's rounding moves them by under 1e-4.
MEL_TOLERANCE = 0.01
ROUND_COMMANDS = ("extract", "dedup", "train-t2u", "decode-t2u")
FINISHED_COMMANDS = {
    "exp": [
        "train-s2u-fsq",
        "train-s2u-ctc --round=1",
        *(f"{command} --round={round_index}" for round_index in (0, 1) for command in ROUND_COMMANDS),
        "train-u2s --round=1",
    ],
    "variants": [
        "train-s2u-fsq",
        *(f"{command} --round=0" for command in (*ROUND_COMMANDS, "train-u2s")),
        *(f"{command} --round=1" for command in ("train-s2u-ctc", "extract", "dedup")),
    ],
}


@pytest.fixture
def expected(root):
    return json.loads((root / "variant_outputs.json").read_bytes())


def relocate_experiment(root, name):
    experiment = make_variants.open_experiment(root, name)
    make.configure_experiment(experiment)
    return experiment


def get_modification_times(root):
    """The modification time of each model, checkpoint and table."""
    paths = (path for path in root.rglob("*") if path.suffix in (".safetensors", ".ark") or path.name == "phones")
    return {str(path.relative_to(root)): path.stat().st_mtime_ns for path in paths}


def test_packed_model_reproduces_its_units(root):
    expected_units = json.loads((root / "outputs.json").read_bytes())
    assert len(set(expected_units["speech"])) > 4
    assert make.compute_outputs(root / "packed") == expected_units


@pytest.mark.parametrize(("kind", "model_dir"), make_variants.S2U_MODELS.items())
def test_s2u_reproduces_its_units(root, expected, kind, model_dir):
    assert len(set(expected[kind])) > 4
    assert make_variants.compute_speech_units(root, model_dir) == expected[kind]


@pytest.mark.parametrize(("kind", "model_dir"), make_variants.T2U_MODELS.items())
def test_bart_reproduces_its_greedy_and_beam_search_units(root, expected, kind, model_dir):
    assert make_variants.compute_text_units(root, model_dir) == expected[kind]


def test_unit_lm_reproduces_its_greedy_and_sampled_continuations(root, expected):
    assert make_variants.compute_continuations(root) == expected["ulm"]


@pytest.mark.parametrize(("upsampling", "model_dir"), make_variants.U2S_MODELS.items())
def test_detokenizer_reproduces_its_mel_for_a_seed(root, upsampling, model_dir):
    expected_mel = load_file(root / "mels.safetensors")[upsampling]
    np.testing.assert_allclose(make_variants.compute_mel(root, model_dir), expected_mel, rtol=0, atol=MEL_TOLERANCE)


def test_interrupted_training_resumes_from_its_checkpoint(root, expected):
    relocate_experiment(root, "exp")
    curves = make_variants.compute_resumed_curves(root)
    assert min(map(int, curves["train/loss"])) == make_variants.CHECKPOINT_STEP + 1
    # The training losses depend on the restored weights and optimizer state, and the validation loss on the EMA.
    for tag, expected_losses in expected["resumed_curves"].items():
        assert curves[tag] == pytest.approx(expected_losses, rel=1e-3)


@pytest.mark.parametrize("name", FINISHED_COMMANDS)
def test_finished_experiment_recomputes_nothing(root, name):
    modification_times = get_modification_times(root)
    experiment = relocate_experiment(root, name)
    for command in ("g2p", "dump-features", *FINISHED_COMMANDS[name]):
        experiment(*command.split())
        assert get_modification_times(root) == modification_times, f"istp {command} rewrote or added a file"


def test_audio_fingerprints_are_unchanged(root, expected):
    assert make_variants.compute_audio_fingerprints(root) == expected["audio_fingerprints"]


def test_stored_scores_are_up_to_date_and_render(root):
    experiment_dir = relocate_experiment(root, "exp").exp_dir
    assert Experiment(experiment_dir).graph.get_validation_step(1).is_done()
    write_reports(json.loads((experiment_dir / "results.json").read_bytes()), root)
    assert "round 1" in (root / "RESULTS.md").read_text(encoding="utf-8")
