"""ONNX export, compared with the Python API under ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

from istp_cli import load_tokenizer
from tests.models.encoder.whisper_fixture import save_whisper


def assert_onnx_matches(run_cli, data_factory, model_dir, onnx_path, word_count=100):
    run_cli("export", "--model", model_dir, onnx_path)
    session = onnxruntime.InferenceSession(onnx_path)
    tokenizer = load_tokenizer(model_dir)
    rng = np.random.default_rng(0)
    speech = data_factory.synthesize_tones(rng.choice(["see", "do", "may", "你"], word_count), rng)
    inputs = [speech[:length] for length in (400, 720, 1040, 16000, 16320, len(speech))] + [np.zeros(4000, "f")]
    actual = [session.run(["units"], {"samples": samples})[0].tolist() for samples in inputs]
    expected = tokenizer.encode(inputs, 16000)
    assert list(map(len, actual)) == list(map(len, expected)) and len(set(expected[-2])) > 3
    assert (np.concatenate(actual) == np.concatenate(expected)).mean() >= 0.999


@pytest.mark.parametrize("round_index", [0, 1])
def test_onnx_matches_fsq_and_ctc_tokenizers_at_any_length(
    run_cli, data_factory, trained_experiment, tmp_path, round_index
):
    assert_onnx_matches(run_cli, data_factory, trained_experiment.exp_dir / f"round{round_index}", tmp_path / "a.onnx")


def test_onnx_matches_packed_kmeans(run_cli, data_factory, trained_experiment, tmp_path):
    features = next(trained_experiment.root.glob("dump/*/train/feats.scp"))
    run_cli("train-kmeans", features, tmp_path / "kmeans", "--clusters", 8, "--width-ms", 60)
    run_cli("pack", "--model", tmp_path / "kmeans", tmp_path / "packed")
    assert_onnx_matches(run_cli, data_factory, tmp_path / "packed", tmp_path / "a.onnx")


def test_onnx_matches_fine_tuned_encoder_layers(run_cli, data_factory, create_experiment, tmp_path):
    experiment = create_experiment("encoder.trainable_layers=1", "s2u.train.epochs=3")
    experiment.prepare_data()
    experiment("train-s2u-fsq")
    assert_onnx_matches(run_cli, data_factory, experiment.exp_dir / "round0", tmp_path / "a.onnx")


@pytest.mark.parametrize("overrides", [[], ["encoder.trainable_layers=2", "encoder.lora_rank=2"]])
def test_onnx_matches_whisper_tokenizer(run_cli, data_factory, create_experiment, tmp_path, overrides):
    save_whisper(tmp_path / "whisper")
    training = ["s2u.train.epochs=3", "s2u.train.encoder_learning_rate=1e-2"]
    experiment = create_experiment(
        f"encoder.name={tmp_path / 'whisper'}", "encoder.layer_norm=true", *training, *overrides
    )
    experiment.prepare_data()
    experiment("train-s2u-fsq")
    assert_onnx_matches(run_cli, data_factory, experiment.exp_dir / "round0", tmp_path / "a.onnx", word_count=60)
