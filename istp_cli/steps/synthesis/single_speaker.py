"""The single-speaker unit-to-speech model of a study setting."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import soundfile
from safetensors import safe_open

from istp_cli.errors import ModelError
from istp_cli.models.metadata import WEIGHTS_FILENAME, ModelMetadata
from istp_cli.utils.units import dedup_units

if TYPE_CHECKING:
    from istp_cli.inference.synthesis import Synthesizer

VOICE_METADATA_FILE = "voice.json"
REFERENCE_FILE = "reference.wav"


class SingleSpeakerTTS:
    """The de-tokenizer with a fixed reference, or an ESPnet Tacotron 2 or VITS model.

    Args:
        setting_dir: The setting's directory, which contains s2u/ and voice/.
        overrides: KEY=VALUE overrides of the de-tokenizer's stored config.
        vocoder: Replaces the vocoder stored with a Tacotron 2 model.
    """

    def __init__(self, setting_dir: Path, overrides: Sequence[str] = (), vocoder: str | None = None) -> None:
        self.setting_dir = setting_dir
        self.voice_dir = setting_dir / "voice"
        self._overrides = overrides
        metadata_path = self.voice_dir / VOICE_METADATA_FILE
        if not metadata_path.exists():
            raise ModelError(f"{setting_dir} has no single-speaker TTS model. Train one with: istp study voices")
        voice_metadata = json.loads(metadata_path.read_bytes())
        self._s2u_metadata = ModelMetadata.load(setting_dir / "s2u")
        if voice_metadata["units_from"] != self._s2u_metadata.units_from:
            raise ModelError(
                f"tokenizer mismatch: {self.voice_dir} was trained on units from tokenizer "
                f"{voice_metadata['units_from']}, but the setting's tokenizer is now {self._s2u_metadata.units_from}.\n"
                "Retrain it with: istp study voices"
            )
        self.kind = voice_metadata["kind"]
        self.sample_rate = voice_metadata["sample_rate"]
        self._active_units = np.array(voice_metadata["live_units"])
        self._vocoder = (vocoder or voice_metadata["vocoder"]) if self.kind == "tacotron2" else None

    def synthesize(self, sequences: Sequence[np.ndarray], seed: int) -> Iterator[np.ndarray]:
        """Return the waveform of each unit sequence at `sample_rate`, in order.

        Args:
            sequences: Unit sequences, deduplicated or not.
            seed: The sampling seed.
        """
        sequences = [dedup_units(self._unit_substitutions[units]) for units in sequences]
        if self.kind != "u2s":
            from istp_cli.steps.synthesis.espnet_tts import synthesize_espnet

            return synthesize_espnet(self.voice_dir, sequences, self._vocoder, seed)
        from istp_cli.inference.synthesis import SynthesisItem

        synthesizer = self._synthesizer
        reference_samples, _ = soundfile.read(self.voice_dir / REFERENCE_FILE, dtype="float32")
        reference = synthesizer.prepare_reference(reference_samples, REFERENCE_FILE)
        items = [SynthesisItem(synthesizer.prepare_units(units, "the utterance"), reference) for units in sequences]
        return synthesizer.synthesize(items, speed=1, seed=seed)

    @cached_property
    def _synthesizer(self) -> "Synthesizer":
        from istp_cli.inference.synthesis import Synthesizer

        return Synthesizer(self.setting_dir, overrides=self._overrides)

    @cached_property
    def _unit_substitutions(self) -> np.ndarray:
        """A lookup table that maps each k-means unit absent from the TTS training data to the nearest present one."""
        with safe_open(self.setting_dir / "s2u" / WEIGHTS_FILENAME, framework="pt") as weights:
            weight_names = weights.keys()
            if "centroids" not in weight_names:
                return np.arange(self._s2u_metadata.num_units)
            centroids = weights.get_tensor("centroids")
        from istp_cli.models.s2u.kmeans import find_nearest_centroids

        active_units = self._active_units
        substitutions = active_units[find_nearest_centroids(centroids, centroids[active_units]).numpy()]
        substitutions[active_units] = active_units
        return substitutions
