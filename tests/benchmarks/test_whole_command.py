"""Smoke tests of benchmarks/whole_command.py and its peers. Commands run in this process, and no timing is checked."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from istp_cli.inference.s2u import SpeechToUnit
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.table_reader import read_units
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.models.manifest import get_bundled_model
from istp_cli.models.metadata import ModelMetadata
from istp_cli.models.registry import build_s2u, save_model
from tests.benchmarks.test_benchmarks import benchmark_import_path, cpu_only, run_command_in_process, run_script
from tests.models.encoder.whisper_fixture import save_whisper

__all__ = ["benchmark_import_path"]


@pytest.fixture(scope="module")
def model_dir(tmp_path_factory):
    """An untrained head on a tiny Whisper, with the bundled T2U."""
    root = tmp_path_factory.mktemp("model")
    save_whisper(root / "whisper")
    metadata = ModelMetadata.load(get_bundled_model() / "s2u")
    encoder = metadata.config.encoder.model_copy(update={"name": str(root / "whisper"), "layer": 2})
    checkpoint = EncoderCheckpoint.from_config(encoder)
    metadata = metadata.model_copy(
        update={
            "config": metadata.config.model_copy(update={"encoder": encoder}),
            "encoder_fingerprint": checkpoint.fingerprint,
            "feature_dim": checkpoint.feature_dim,
        }
    )
    head = build_s2u(metadata)
    # The blank's initial bias would give every frame the same unit.
    torch.nn.init.zeros_(head.output.bias)
    save_model(root / "s2u", head, metadata)
    (root / "t2u").symlink_to(get_bundled_model() / "t2u")
    return root


@pytest.fixture(autouse=True)
def restore_thread_count():
    num_threads = torch.get_num_threads()
    yield
    torch.set_num_threads(num_threads)


def run_peer_or_istp(program, *arguments):
    if program != sys.executable or arguments[0] == "-c":
        run_command_in_process(program, *arguments)
    else:
        run_script(Path(arguments[0]).stem, *arguments[1:])
    return importlib.import_module("sizes").CommandCost(1, 1, 1)


@cpu_only
def test_every_peer_runs_and_fp32_peers_match_istp(model_dir, corpora, encoder_dir, monkeypatch):
    monkeypatch.setattr("sizes.measure_command", run_peer_or_istp)
    monkeypatch.setattr("peer_models.HUBERT_ARCHITECTURE", encoder_dir)
    monkeypatch.setattr("whole_command.NUM_STARTUP_REPEATS", 1)
    monkeypatch.setattr("peer_models.HUBERT_LAYER", 1)
    s3_sizes = {"n_audio_state": 64, "n_audio_head": 1, "n_audio_layer": 1}
    monkeypatch.setattr("peer_models.S3TOKENIZER_OVERRIDES", s3_sizes)
    rows = run_script("whole_command", corpora["test"], model_dir, "--utterances", 2)
    ueds = {row[0]: max(map(float, row[-2].split("/"))) for row in rows if row[-2]}
    assert {"istp extract", "transformers, int8", "transformers, fp32, padded to 30 s"} <= ueds.keys()
    assert "HuBERT-base, transformers, int8" in [row[0] for row in rows]
    for name, ued in ueds.items():
        # Padding changes the features, and an untrained head is sensitive to int8's rounding.
        if "padded" not in name:
            assert ued < (5 if "fp32" in name else 50), name


def test_padded_batches_of_the_gpu_peer_match_istp(model_dir, corpora, tmp_path):
    whole_command = importlib.import_module("whole_command")
    peer = whole_command.list_peers(torch.device("cuda"))[0]
    waveforms = whole_command.sample_waveforms(DataDir.load(corpora["test"]), 4)
    table = whole_command.write_flac_table(waveforms, tmp_path / "audio")
    peer_dir = whole_command.prepare_peer_model(peer, model_dir, tmp_path)
    options = peer.options.replace("bf16", "fp32").split()
    run_script("peer_command", *options, peer.library, peer_dir, table, tmp_path / "units")
    keys, actual = zip(*read_units(str(tmp_path / "units")), strict=True)
    s2u = SpeechToUnit(model_dir, overrides=["encoder.precision=fp32"])
    expected = np.concatenate(list(s2u.tokenize_audio(waveforms[key] for key in keys)))
    assert len(set(expected)) > 5
    assert (np.concatenate(actual) == expected).mean() > 0.95
