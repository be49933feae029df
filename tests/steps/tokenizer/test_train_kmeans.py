"""`istp train-kmeans`."""

import kaldiio
import numpy as np
import pytest

from istp_cli import load_tokenizer
from istp_cli.config import KMeansConfig
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.table_reader import read_units
from istp_cli.steps.tokenizer.train_kmeans import sample_frames


def write_external_features(output_dir, matrices):
    output_dir.mkdir(exist_ok=True)
    table = {f"u{index:03d}": matrix.astype("f") for index, matrix in enumerate(matrices)}
    kaldiio.save_ark(str(output_dir / "feats.ark"), table, scp=str(output_dir / "feats.scp"))
    return output_dir / "feats.scp"


def test_recovers_separable_clusters_from_external_features(run_cli, tmp_path, corpora, encoder_dir):
    rng = np.random.default_rng(0)
    centers = 100 * rng.normal(size=(5, 8))
    labels = rng.integers(0, 5, (10, 40))
    scp = write_external_features(tmp_path, centers[labels] + rng.normal(size=(10, 40, 8)))
    run_cli("train-kmeans", scp, tmp_path / "model", "--clusters", 5)
    run_cli("extract", "--model", tmp_path / "model", scp, tmp_path / "units")
    units = np.stack([sequence for _, sequence in read_units(tmp_path / "units")])
    assert len(set(zip(labels.flat, units.flat, strict=True))) == len(set(units.flat)) == 5
    extract_args = ("extract", "--model", tmp_path / "model", f"encoder.name={encoder_dir}", "encoder.layer=2")
    assert "trained on unknown" in run_cli(*extract_args, corpora["valid"], tmp_path / "x", expect_failure=True).stderr
    narrow_scp = write_external_features(tmp_path / "narrow_scp", [np.ones((4, 3))])
    assert "3 dimensions" in run_cli(*extract_args, narrow_scp, tmp_path / "x", expect_failure=True).stderr


def test_frame_sample_is_bounded_and_uniform(tmp_path):
    table = ScpTable(write_external_features(tmp_path, np.arange(20000).reshape(100, 200, 1)))
    sample = sample_frames(table, sorted(table), KMeansConfig(clusters=2, max_frames=500), seed=0).flatten().numpy()
    assert len(set(sample)) == len(sample) == 500
    assert np.histogram(sample, bins=4, range=(0, 20000))[0].min() > 90


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.eye(3).repeat(50, axis=0), "3 distinct frames, fewer than the 4 clusters"),
        (np.eye(3), "3 frames to fit"),
        (np.full((9, 3), np.nan), "u000 hold NaN"),
    ],
)
def test_rejects_nan_and_too_few_distinct_frames(run_cli, tmp_path, matrix, message):
    assert (
        message
        in run_cli(
            "train-kmeans",
            write_external_features(tmp_path, [matrix]),
            tmp_path / "m",
            "--clusters",
            4,
            expect_failure=True,
        ).stderr
    )
    assert not (tmp_path / "m").exists()


def test_kmeans_model_tokenizes_audio(run_cli, trained_experiment, tmp_path):
    run_cli(
        "train-kmeans",
        next(trained_experiment.root.glob("dump/*/train/feats.scp")),
        tmp_path,
        "--clusters",
        8,
        "--width-ms",
        80,
    )
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.num_units == 8
    assert len(tokenizer.encode(np.sin(np.arange(16000)), sample_rate=16000)) == 13
