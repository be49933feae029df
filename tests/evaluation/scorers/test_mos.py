import numpy as np
import soundfile
import soxr

from istp_cli.evaluation.scorers.mos import load_mos_predictor


def test_noise_lowers_the_predicted_mos(synthesize_espeak, tmp_path):
    synthesize_espeak(tmp_path / "a.wav", "The weather is very good today.", "f4", 120)
    waveform, sample_rate = soundfile.read(tmp_path / "a.wav", dtype="float32")
    waveform = soxr.resample(waveform, sample_rate, 16000)
    noise = np.random.default_rng(0).normal(0, waveform.std(), len(waveform)).astype("f")
    predict_mos = load_mos_predictor("distillmos")
    assert 1 < predict_mos(waveform + noise) < predict_mos(waveform) - 0.2 < 5
