"""Tacotron 2 and VITS with the real ESPnet. Run them with tests/run.sh -m slow; the first run installs ESPnet."""

import subprocess

import numpy as np
import pytest
import soundfile
import yaml

from istp_cli.steps.synthesis.espnet_tts import PRELUDE

SMALL_MODEL_CONFIGS = {
    "tacotron2": {
        "tts_conf": {"embed_dim": 16, "eunits": 16, "econv_chans": 16, "adim": 16, "dunits": 32, "postnet_chans": 16},
    },
    "vits": {},
}
SHORT_SCHEDULE = {"max_epoch": 2, "num_iters_per_epoch": 2, "batch_bins": 60000, "num_workers": 0}
# Saves a small, untrained Parallel WaveGAN generator in its trainer's checkpoint format.
SAVE_VOCODER_SCRIPT = """
import sys, torch, yaml
from parallel_wavegan.models import ParallelWaveGANGenerator
settings = dict(layers=3, stacks=1, upsample_params={"upsample_scales": [4, 4, 4, 4]})
torch.save({"model": {"generator": ParallelWaveGANGenerator(**settings).state_dict()}}, sys.argv[1] + "/vocoder.pkl")
config = dict(generator_params=settings | {"out_channels": 1}, sampling_rate=22050, format="npy")
open(sys.argv[1] + "/config.yml", "w").write(yaml.safe_dump(config))
"""
SINGLE_SETTING_OVERRIDES = ("study.widths_ms=[80]", "study.bitrate_only=[]")


@pytest.mark.slow
@pytest.mark.parametrize("kind", SMALL_MODEL_CONFIGS)
def test_espnet_model_trains_and_synthesizes(create_study, kind, tmp_path, espnet_python):
    (tmp_path / "small.yaml").write_text(yaml.safe_dump(SMALL_MODEL_CONFIGS[kind] | SHORT_SCHEDULE))
    tts_settings = f"kind={kind}", f"espnet_config={tmp_path / 'small.yaml'}", "utterances=1"
    study = create_study(*SINGLE_SETTING_OVERRIDES, *(f"study.voice.{setting}" for setting in tts_settings))
    study.run_stages("tokenizers", "units", "voices", "resynthesize")
    (output_path,) = (study.exp_dir / "N80_K12/resynthesis").glob("*.wav")
    samples, sample_rate = soundfile.read(output_path)
    assert sample_rate == 22050
    assert np.abs(samples).max() > 0
    if kind == "tacotron2":
        subprocess.run([espnet_python, "-c", PRELUDE + SAVE_VOCODER_SCRIPT, tmp_path], check=True)
        study("configure", f"study.voice.vocoder={tmp_path / 'vocoder.pkl'}")
        study.run_stages("voices", "resynthesize")
        assert not np.array_equal(soundfile.read(output_path)[0], samples)


def test_missing_espnet_error_names_the_setup_command(create_study, monkeypatch):
    monkeypatch.delenv("ISTP_ESPNET_PYTHON", raising=False)
    study = create_study(*SINGLE_SETTING_OVERRIDES, "study.voice.kind=vits", "eval.content.steps=2")
    study.run_stages("tokenizers", "units")
    assert "setup.sh --espnet" in study.run_stages("voices", expect_failure=True).stderr
