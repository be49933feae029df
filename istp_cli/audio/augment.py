"""Data augmentation: waveform perturbations, and their deterministic assignment to utterances."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import av
import av.filter
import numpy as np
import soxr
from scipy import signal

from istp_cli.config import AugmentConfig
from istp_cli.utils.frames import SAMPLE_RATE
from istp_cli.utils.hashing import hash_values
from istp_cli.utils.keys import make_augmented_key, sample_keys

TELEPHONE_BAND_HZ = (300, 3400)
TELEPHONE_SAMPLE_RATE = 8000
# The noise is white below this frequency. Otherwise most of its power would be inaudible.
PINK_NOISE_MIN_HZ = 100
BABBLE_TALKER_COUNT = 5
MAX_AUGMENTATIONS_PER_UTTERANCE = 3


@dataclass(frozen=True)
class Perturbation:
    """A combination of waveform perturbations that preserves the transcript. The defaults change nothing.

    Attributes:
        seed: The seed of the noise, the babble and the impulse response.
        tempo: The speed factor, at constant pitch.
        semitones: The pitch shift. The formants shift with it, which simulates another speaker.
        rt60_seconds: The reverberation time.
        snr_db: The SNR of added pink noise, or None for no noise.
        telephone: Whether to band-limit the audio to `TELEPHONE_BAND_HZ`.
        babble_snr_db: The SNR of added babble, or None for no babble.
        silence_seconds: The silence to add before and after the speech.
        silence_db: The level of the white noise in that silence, relative to the speech.
        gain_db: The final gain.
    """

    seed: int = 0
    tempo: float = 1
    semitones: float = 0
    rt60_seconds: float = 0
    snr_db: float | None = None
    telephone: bool = False
    babble_snr_db: float | None = None
    silence_seconds: tuple[float, float] = (0, 0)
    silence_db: float = -50
    gain_db: float = 0

    def get_output_seconds(self, original_seconds: float) -> float:
        """Return the duration of the output for an input of `original_seconds`."""
        return original_seconds / self.tempo + sum(self.silence_seconds)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Return perturbed float32 audio for 16 kHz `samples`, scaled down if it would clip."""
        rng = np.random.default_rng(self.seed)
        length = round(len(samples) / self.tempo)
        pitch_ratio = 2 ** (self.semitones / 12)
        if not length:
            return np.zeros(round(sum(self.silence_seconds) * SAMPLE_RATE), np.float32)
        if self.tempo != pitch_ratio:
            samples = _change_tempo(samples, self.tempo / pitch_ratio)
        if self.semitones:
            samples = soxr.resample(samples, SAMPLE_RATE * pitch_ratio, SAMPLE_RATE)
        samples = _pad_or_trim(samples, length)
        if any(self.silence_seconds):
            noise_std = samples.std() * 10 ** (self.silence_db / 20)
            leading_silence, trailing_silence = (
                noise_std * rng.standard_normal(round(seconds * SAMPLE_RATE)) for seconds in self.silence_seconds
            )
            samples = np.concatenate([leading_silence, samples, trailing_silence])
            length = len(samples)
        if self.rt60_seconds:
            samples = signal.oaconvolve(samples, _generate_impulse_response(self.rt60_seconds, rng))[:length]
        if self.snr_db is not None:
            samples = samples + _generate_pink_noise(length, rng) * samples.std() * 10 ** (-self.snr_db / 20)
        if self.babble_snr_db is not None:
            samples = samples + _generate_babble(samples, rng) * 10 ** (-self.babble_snr_db / 20)
        if self.telephone:
            samples = _pad_or_trim(_apply_telephone_channel(samples), length)
        samples = samples * 10 ** (self.gain_db / 20)
        return (samples / max(1, np.abs(samples).max())).astype(np.float32)


def _pad_or_trim(samples: np.ndarray, length: int) -> np.ndarray:
    return np.pad(samples[:length], (0, max(0, length - len(samples))))


def _change_tempo(samples: np.ndarray, tempo: float) -> np.ndarray:
    """Change the tempo at constant pitch, with FFmpeg's waveform-similarity overlap-add (WSOLA)."""
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=SAMPLE_RATE, format="flt", layout="mono", time_base=Fraction(1, SAMPLE_RATE))
    graph.link_nodes(source, graph.add("atempo", str(tempo)), graph.add("abuffersink")).configure()
    # The padding flushes the last window from the filter.
    frame = av.AudioFrame.from_ndarray(np.pad(samples, (0, SAMPLE_RATE // 4))[None], format="flt", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    graph.push(frame)
    graph.push(None)
    blocks = []
    try:
        while True:
            blocks.append(graph.pull().to_ndarray()[0])
    except av.EOFError:
        return np.concatenate(blocks)


def _generate_impulse_response(rt60_seconds: float, rng: np.random.Generator) -> np.ndarray:
    """Return a room impulse response of unit energy: half in the direct path, half in a tail of decaying noise."""
    times_s = np.arange(1, round(rt60_seconds * SAMPLE_RATE)) / SAMPLE_RATE
    tail = rng.standard_normal(len(times_s)) * 10 ** (-3 * times_s / rt60_seconds)
    return np.concatenate([[1], tail / np.linalg.norm(tail)]) / np.sqrt(2)


def _generate_pink_noise(length: int, rng: np.random.Generator) -> np.ndarray:
    # An FFT whose length is not a power of two can be many times slower.
    fft_size = 1 << length.bit_length()
    spectrum = np.fft.rfft(rng.standard_normal(fft_size))
    noise = np.fft.irfft(spectrum / np.sqrt(np.maximum(np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE), PINK_NOISE_MIN_HZ)))[
        :length
    ]
    return noise / np.sqrt(np.mean(noise**2))


def _generate_babble(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a mix of time-reversed, pitch-shifted `samples`, which has the same power and no intelligible words."""
    talkers = (
        soxr.resample(np.ascontiguousarray(samples[::-1]), SAMPLE_RATE * 2**octaves, SAMPLE_RATE, quality="QQ")
        for octaves in rng.uniform(-0.5, 0.5, BABBLE_TALKER_COUNT)
    )
    shifted = [np.roll(np.resize(talker, len(samples)), rng.integers(len(samples))) for talker in talkers]
    return np.sum(shifted, axis=0) / np.sqrt(BABBLE_TALKER_COUNT)


def _apply_telephone_channel(samples: np.ndarray) -> np.ndarray:
    filtered = signal.sosfilt(signal.butter(6, TELEPHONE_BAND_HZ, "bandpass", fs=SAMPLE_RATE, output="sos"), samples)
    return soxr.resample(
        soxr.resample(filtered, SAMPLE_RATE, TELEPHONE_SAMPLE_RATE), TELEPHONE_SAMPLE_RATE, SAMPLE_RATE
    )


# Where a kind lists two perturbations, each utterance gets one of them at random.
ROBUSTNESS_PERTURBATIONS = {
    "noise": [Perturbation(snr_db=10)],
    "reverb": [Perturbation(rt60_seconds=0.5)],
    "pitch": [Perturbation(semitones=-3), Perturbation(semitones=3)],
    "tempo": [Perturbation(tempo=0.8), Perturbation(tempo=1.25)],
    "telephone": [Perturbation(telephone=True)],
    "silence": [Perturbation(silence_seconds=(1, 4))],
    "gain": [Perturbation(gain_db=-30)],
}


class AugmentationSpec(NamedTuple):
    """An augmented utterance: the key of its source, and the perturbation to apply."""

    source_key: str
    perturbation: Perturbation


def plan_robustness_augmentations(
    keys: Iterable[str], seed: int, kinds: Collection[str] = ROBUSTNESS_PERTURBATIONS
) -> dict[str, AugmentationSpec]:
    """Assign one perturbation of each kind to each utterance, as a function of only its key and `seed`.

    Args:
        keys: The source utterances.
        seed: The base seed.
        kinds: Keys of `ROBUSTNESS_PERTURBATIONS`.

    Returns:
        The spec of each augmented utterance, by its key.
    """
    specs = {}
    for key in keys:
        for kind in kinds:
            choices = ROBUSTNESS_PERTURBATIONS[kind]
            utterance_seed = int(hash_values(seed, kind, key), 16)
            specs[make_augmented_key(kind, key)] = AugmentationSpec(
                key, replace(choices[utterance_seed % len(choices)], seed=utterance_seed)
            )
    return specs


def plan_training_augmentations(
    durations_s: Mapping[str, float], budget_seconds: float, seed: int, config: AugmentConfig
) -> dict[str, AugmentationSpec]:
    """Assign random perturbations to a sample of the training utterances.

    Args:
        durations_s: The duration of each source utterance in seconds, by key.
        budget_seconds: The total duration to augment. If it exceeds the corpus, an utterance is augmented up to
            `MAX_AUGMENTATIONS_PER_UTTERANCE` times.
        seed: The base seed.
        config: The probabilities of babble and added silence.

    Returns:
        The spec of each augmented utterance, by its key.
    """
    specs = {}
    for pass_number in range(1, MAX_AUGMENTATIONS_PER_UTTERANCE + 1):
        for key in sample_keys(
            durations_s, budget_seconds - (pass_number - 1) * sum(durations_s.values()), seed + pass_number
        ):
            specs[make_augmented_key(f"copy{pass_number}", key)] = AugmentationSpec(
                key, _sample_perturbation(int(hash_values(seed, pass_number, key), 16), config)
            )
    return specs


def _sample_perturbation(seed: int, config: AugmentConfig) -> Perturbation:
    rng = np.random.default_rng(seed)
    return Perturbation(
        seed=seed,
        tempo=2 ** rng.uniform(-0.25, 0.25),
        semitones=rng.uniform(-4, 4),
        rt60_seconds=rng.uniform(0.1, 0.7) if rng.random() < 0.3 else 0,
        snr_db=rng.uniform(8, 25) if rng.random() < 0.4 else None,
        telephone=rng.random() < 0.2,
        babble_snr_db=rng.uniform(5, 20) if rng.random() < config.babble else None,
        silence_seconds=(rng.uniform(0, 1.5), rng.uniform(0, 4)) if rng.random() < config.silence else (0, 0),
        silence_db=rng.uniform(-90, -30),
    )
