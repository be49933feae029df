"""`istp continue` with a study's setting and with a round."""

import shutil

import pytest
import soundfile

from istp_cli import load_tokenizer
from istp_cli.utils.units import dedup_units
from tests.conftest import (
    MAX_PHONE_ERROR_RATE,
    compute_phone_error_rate,
    decode_phones,
)


def test_continues_a_prompt_to_units_and_audio(study, data_factory, tmp_path):
    prompt = data_factory.write_recording(tmp_path / "p.wav", "see do may see")
    arguments = "--round", "N40_K12", "--prompt", prompt, "--prompt-seconds", 0.6, "--seconds", 3, "--units", "ark,t:-"
    first, same_seed, other_seed = (
        study("continue", *arguments, "--seed", seed, tmp_path / "out.wav").stdout for seed in (1, 1, 2)
    )
    assert first == same_seed != other_seed
    units = list(map(int, first.split()[1:]))
    prompt_units = load_tokenizer(study.exp_dir / "N40_K12").encode(prompt, dedup=True)
    assert units[:2] == prompt_units[:2] and dedup_units(units).tolist() == units
    assert soundfile.info(tmp_path / "out.wav").duration == pytest.approx(3, rel=0.5)
    soundfile.write(prompt, [0.0] * 16000, 16000)
    assert "is silent" in study("continue", *arguments, expect_failure=True).stderr


def test_round_with_a_unit_lm_continues_the_prompt_audio(u2s_experiment, run_cli, tmp_path):
    model_dir = shutil.copytree(u2s_experiment.exp_dir / "round1", tmp_path / "round1")
    arguments = "--model", model_dir, "--prompt", u2s_experiment.reference, tmp_path / "out"
    assert "istp train-ulm" in run_cli("continue", *arguments, expect_failure=True).stderr
    settings = (
        "ulm.width=16",
        "ulm.layers=1",
        "ulm.chunk=16",
        "ulm.bpe_merges=10",
        "ulm.train.epochs=10",
        "ulm.train.learning_rate=1e-2",
    )
    run_cli("train-ulm", f"ark:{model_dir}/train/units.ark", model_dir / "ulm", *settings)
    run_cli("continue", *arguments, "--temperature", 0.3)
    phones = decode_phones(soundfile.read(tmp_path / "out/my_voice.wav")[0])
    # The output starts with the prompt, whose leading silence may become up to two phones.
    windows = [phones[start : start + length] for start in range(3) for length in (5, 6)]
    assert min(compute_phone_error_rate(window, "see do may") for window in windows) <= MAX_PHONE_ERROR_RATE, phones
    run_cli("train-ulm", f"ark:{u2s_experiment.exp_dir}/round0/train/units.ark", model_dir / "ulm", *settings)
    assert "tokenizer mismatch" in run_cli("continue", *arguments, expect_failure=True).stderr
