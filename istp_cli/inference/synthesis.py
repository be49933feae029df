"""Speech synthesis with a stored de-tokenizer, and the tokenizer and T2U of its round."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr
import torch

from istp_cli.audio.vad import shorten_pauses, split_at_pauses, trim_silence
from istp_cli.config import Config
from istp_cli.errors import AudioError, ConfigError, ModelError, TextError
from istp_cli.inference.s2u import SpeechToUnit
from istp_cli.inference.t2u import TextToUnit
from istp_cli.models.manifest import check_bundled_component
from istp_cli.models.metadata import find_model, load_metadata
from istp_cli.models.nn.batch import batch_in_order
from istp_cli.models.nn.device import autocast, get_default_device, resolve_device
from istp_cli.models.nn.workers import map_in_parallel
from istp_cli.models.registry import load_u2s_model
from istp_cli.models.u2s.base import DetokenizerInput, VoiceReference
from istp_cli.models.u2s.mel import MelExtractor
from istp_cli.models.u2s.unit_inputs import build_clause_inputs, build_unit_inputs
from istp_cli.models.u2s.vocoders import load_vocoder
from istp_cli.text.sentences import split_clauses, split_long_text, split_sentences
from istp_cli.utils.frames import SAMPLE_RATE
from istp_cli.utils.units import Units, check_vocabulary, dedup_units

MIN_REFERENCE_SECONDS = 1
MAX_REFERENCE_SECONDS = 12
# A reference's pauses are shortened to twice this margin, so that they do not lower its measured speaking rate.
SILENCE_MARGIN_SECONDS = 0.3
MAX_SEGMENT_SECONDS = 20
MAX_SEGMENT_UNITS = 500
MAX_INPUT_CHARACTERS = 200_000
MAX_INPUT_UNITS = 500_000
MIN_SPEED = 0.25
MAX_SPEED = 4
MAX_UNSEEN_UNIT_FRACTION = 0.2
MAX_AMPLITUDE = 0.99
BATCH_FRAMES = {"cpu": 2000, "cuda": 60_000}
# Used only to size batches.
ESTIMATED_FRAMES_PER_UNIT = 8


class SynthesisItem(NamedTuple):
    """The inputs of one output waveform.

    Attributes:
        segments: Unit inputs `(units + 1, 4)`, which are synthesized separately and concatenated.
        reference: The voice of all segments.
    """

    segments: list[np.ndarray]
    reference: VoiceReference


class Synthesizer:
    """Converts text, audio or units to speech in the voice of a reference recording.

    The `prepare_*` methods build the fields of a SynthesisItem, and `synthesize` generates the waveforms.

    Args:
        model_dir: The de-tokenizer's directory, or the directory that contains it.
        config_files: YAML files that override the stored config.
        overrides: KEY=VALUE overrides of the stored config.
        s2u: The round's tokenizer, if it is already loaded.
        device: `cpu`, `cuda` or `cuda:N`. None selects the current GPU if there is one.
    """

    def __init__(
        self,
        model_dir: Path,
        config_files: Sequence[Path] = (),
        overrides: Sequence[str] = (),
        s2u: SpeechToUnit | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        self.device = resolve_device(device)
        check_bundled_component(model_dir, "u2s", "de-tokenizer, so it cannot generate speech")
        self.model_dir = find_model(model_dir, "u2s")
        self._config_files = config_files
        self._overrides = overrides
        self.metadata = load_metadata(self.model_dir, config_files, overrides)
        self.config = self.metadata.config.synthesis
        self.mel_config = self.metadata.config.u2s.mel
        self.sample_rate = self.mel_config.sample_rate
        self.vocoder = load_vocoder(self.config.vocoder, self.mel_config, self.device)
        self.model = load_u2s_model(self.model_dir, self.metadata, self.device)
        self._mel_extractor = MelExtractor(self.mel_config)
        self.s2u = s2u or SpeechToUnit(self.model_dir, config_files, overrides, self.device)
        self.metadata.check_tokenizer_match(self.model_dir, self.s2u.metadata.units_from, self.s2u.model_dir)

    @cached_property
    def t2u(self) -> TextToUnit:
        """The round's T2U, loaded on first use."""
        t2u = TextToUnit(self.model_dir, self._config_files, self._overrides, self.device)
        self.metadata.check_tokenizer_match(self.model_dir, t2u.metadata.units_from, t2u.model_dir)
        return t2u

    def prepare_reference(self, samples: np.ndarray, input_name: str) -> VoiceReference:
        """Extract a reference recording's mel frames, units and speech duration.

        Args:
            samples: Mono audio at `sample_rate`. At most MAX_REFERENCE_SECONDS are used.
            input_name: The recording's name in error messages.
        """
        sample_rate = self.sample_rate
        samples = shorten_pauses(samples, SILENCE_MARGIN_SECONDS, sample_rate)
        samples = split_at_pauses(samples, MAX_REFERENCE_SECONDS, sample_rate)[0]
        speech = trim_silence(samples, sample_rate=sample_rate)
        if len(speech) < MIN_REFERENCE_SECONDS * sample_rate:
            if len(speech):
                problem = f"contains only {len(speech) / sample_rate:.2f} s of speech"
            else:
                problem = "is silent, or contains no speech"
            raise AudioError(
                f"the reference {input_name} {problem}.\n"
                f"Use at least {MIN_REFERENCE_SECONDS} s of one speaker; 5 to 10 s is best."
            )
        (units,) = self.s2u.tokenize_audio([soxr.resample(speech, sample_rate, SAMPLE_RATE)])
        frames = self._mel_extractor.extract_with_f0(samples)
        patch_size = self.metadata.config.u2s.patch
        return VoiceReference(
            frames=frames[: len(frames) // patch_size * patch_size],
            unit_inputs=build_unit_inputs(dedup_units(units), from_text=False),
            num_speech_frames=len(speech) / self.mel_config.hop,
        )

    def prepare_text(self, text: str, input_name: str) -> list[np.ndarray]:
        """Predict a text's units with the T2U, and return one segment per sentence.

        Args:
            text: The text, or phones if the T2U was trained on a phones table.
            input_name: The text's name in error messages.
        """
        if len(text) > MAX_INPUT_CHARACTERS:
            raise TextError(
                f"{input_name} has {len(text):,} characters, and the limit is {MAX_INPUT_CHARACTERS:,}. "
                "Split it into shorter texts."
            )
        t2u = self.t2u
        if t2u.metadata.takes_phone_input:
            clauses_by_sentence = [[sentence] for sentence in split_long_text(text)]
        else:
            clauses_by_sentence = [split_clauses(sentence) for sentence in split_sentences(text)]
        sentences = [
            [phones for clause in clauses if (phones := t2u.phonemize_text(clause, input_name))]
            for clauses in clauses_by_sentence
        ]
        clause_phones = [phones for sentence in sentences for phones in sentence]
        t2u.validate_phones([phone for phones in clause_phones for phone in phones], input_name)
        clause_units = map(dedup_units, t2u.predict_units_or_raise(clause_phones, input_name))
        return [build_clause_inputs([next(clause_units) for _ in sentence]) for sentence in sentences if sentence]

    def prepare_audio(self, samples: np.ndarray, input_name: str) -> list[np.ndarray]:
        """Tokenize source speech, and return its segments. Audio over MAX_SEGMENT_SECONDS is split at pauses.

        Args:
            samples: Mono audio at 16 kHz.
            input_name: The recording's name in error messages.
        """
        clips = (trim_silence(clip, SILENCE_MARGIN_SECONDS) for clip in split_at_pauses(samples, MAX_SEGMENT_SECONDS))
        segments = [
            build_unit_inputs(dedup_units(units), from_text=False)
            for units in self.s2u.tokenize_audio(clips)
            if len(units)
        ]
        if not segments:
            raise AudioError(f"the source {input_name} is silent, or contains no speech. Use a recording of speech.")
        return segments

    def prepare_units(self, units: Units, input_name: str, from_text: bool = False) -> list[np.ndarray]:
        """Validate and deduplicate units, and return segments of at most MAX_SEGMENT_UNITS.

        Args:
            units: Unit ids, deduplicated or not.
            input_name: The sequence's name in error messages.
            from_text: Whether a T2U predicted the units.
        """
        if not 0 < len(units) <= MAX_INPUT_UNITS:
            raise ModelError(f"{input_name} has {len(units):,} units. The length must be 1 to {MAX_INPUT_UNITS:,}.")
        check_vocabulary(input_name, units, self.metadata.num_units)
        units = dedup_units(units)
        unseen_fraction = 1 - np.isin(units, self.metadata.live_units).mean()
        if unseen_fraction > MAX_UNSEEN_UNIT_FRACTION:
            raise ModelError(
                f"{unseen_fraction:.0%} of the units of {input_name} do not occur in the training data of "
                f"{self.model_dir} (tokenizer {self.metadata.units_from}): they are from another round or tokenizer.\n"
                "Use the de-tokenizer that was trained on their tokenizer."
            )
        segment_count = -(-len(units) // MAX_SEGMENT_UNITS)
        return [build_unit_inputs(segment, from_text) for segment in np.array_split(units, segment_count)]

    def synthesize(
        self, items: Sequence[SynthesisItem], speed: float | None = None, seed: int = 0
    ) -> Iterator[np.ndarray]:
        """Yield each item's waveform at `sample_rate`, in order.

        Args:
            items: The segments and references.
            speed: The speaking rate relative to the training speakers' mean, or None for each reference's rate.
            seed: The seed of the flow's initial noise.
        """
        check_synthesis_options(speed, seed)
        inputs = (
            DetokenizerInput(unit_inputs, item.reference, speed, (seed, segment_index))
            for item in items
            for segment_index, unit_inputs in enumerate(item.segments)
        )
        batches = batch_in_order(inputs, _estimate_frame_count, BATCH_FRAMES[self.device.type])
        batch_outputs = map_in_parallel(self._synthesize_batch, batches, self.device)
        segment_waveforms = (waveform for waveforms in batch_outputs for waveform in waveforms)
        for item in items:
            yield limit_peak(np.concatenate([next(segment_waveforms) for _ in item.segments]))

    def _synthesize_batch(self, inputs: list[DetokenizerInput]) -> list[np.ndarray]:
        with autocast(self.device, self.config.precision):
            mels = self.model.generate_mels(inputs, self.config)
        return [self.vocoder(mel.float()).cpu().numpy() for mel in mels]


def run_copy_synthesis(config: Config, waveforms: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Vocode the mel frames of recordings. The result is the upper bound on a de-tokenizer's quality.

    Args:
        config: Provides `u2s.mel` and `synthesis.vocoder`.
        waveforms: Mono audio at `u2s.mel.sample_rate`.
    """
    device = get_default_device()
    mel_extractor = MelExtractor(config.u2s.mel)
    vocoder = load_vocoder(config.synthesis.vocoder, config.u2s.mel, device)

    def resynthesize_waveform(samples: np.ndarray) -> np.ndarray:
        return limit_peak(vocoder(mel_extractor(torch.from_numpy(samples)).to(device)).cpu().numpy())

    return map_in_parallel(resynthesize_waveform, waveforms, device)


def check_synthesis_options(speed: float | None, seed: int) -> None:
    """Raise ConfigError if an option is out of range.

    Args:
        speed: None, or MIN_SPEED to MAX_SPEED.
        seed: A non-negative integer.
    """
    if speed is not None and not MIN_SPEED <= speed <= MAX_SPEED:
        raise ConfigError(
            f"speed={speed} is out of range. Use {MIN_SPEED} to {MAX_SPEED}, where 1 is the training speakers' rate."
        )
    if seed < 0:
        raise ConfigError(f"seed={seed} is negative. Use an integer from 0.")


def limit_peak(samples: np.ndarray) -> np.ndarray:
    """Scale a waveform down if its peak exceeds MAX_AMPLITUDE.

    Args:
        samples: The waveform. NaN or infinite samples raise ModelError.
    """
    if not np.isfinite(samples).all():
        raise ModelError(
            "the generated audio contains NaN or infinite samples. Lower synthesis.guidance, or train the model longer."
        )
    return samples / max(1, np.abs(samples).max(initial=0) / MAX_AMPLITUDE)


def _estimate_frame_count(model_input: DetokenizerInput) -> int:
    return len(model_input.reference.frames) + ESTIMATED_FRAMES_PER_UNIT * len(model_input.unit_inputs)
