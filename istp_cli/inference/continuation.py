"""Speech continuation with a stored unit language model."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from istp_cli.audio.vad import trim_silence
from istp_cli.errors import AudioError, ConfigError, ModelError
from istp_cli.inference.s2u import SpeechToUnit
from istp_cli.models.manifest import check_bundled_component
from istp_cli.models.metadata import BPE_FILENAME, ModelMetadata, find_model
from istp_cli.models.nn.device import get_default_device
from istp_cli.models.nn.workers import map_in_parallel
from istp_cli.models.registry import load_weights
from istp_cli.models.ulm.bpe import Bpe
from istp_cli.models.ulm.opt import UnitLM
from istp_cli.utils.frames import SAMPLE_RATE
from istp_cli.utils.units import dedup_units

BATCH_SIZE = {"cpu": 32, "cuda": 64}
MIN_PROMPT_SECONDS = 0.3
SILENCE_MARGIN_SECONDS = 0.1


class EncodedPrompt(NamedTuple):
    """A prompt's deduplicated units, and the duration of the audio that they cover."""

    units: np.ndarray
    duration_seconds: float


class ContinuationGenerator:
    """A unit language model with its BPE model, and the tokenizer stored beside it.

    Args:
        model_dir: The language model's directory, or the directory that contains it.
        overrides: KEY=VALUE overrides of the tokenizer's stored config.
    """

    def __init__(self, model_dir: Path, overrides: Sequence[str] = ()) -> None:
        check_bundled_component(model_dir, "ulm", "unit language model")
        self.model_dir = find_model(model_dir, "ulm")
        self._overrides = overrides
        self.metadata = ModelMetadata.load(self.model_dir)
        config = self.metadata.config.ulm
        if config.bpe_merges:
            self.bpe = Bpe.load(self.model_dir / BPE_FILENAME)
        else:
            self.bpe = Bpe(num_units=self.metadata.num_units)
        self.model = UnitLM(config, len(self.bpe))
        load_weights(self.model_dir, self.model)

    @cached_property
    def s2u(self) -> SpeechToUnit:
        """The tokenizer, loaded on first use."""
        s2u = SpeechToUnit(self.model_dir.resolve().parent, overrides=self._overrides)
        self.metadata.check_tokenizer_match(self.model_dir, s2u.metadata.units_from, s2u.model_dir)
        if self.metadata.num_units > s2u.metadata.num_units:
            raise ModelError(
                f"{self.model_dir} has {self.metadata.num_units} units, but {s2u.model_dir} has only "
                f"{s2u.metadata.num_units}.\nTrain the language model on that tokenizer's units."
            )
        return s2u

    def encode_prompts(
        self, waveforms: Iterable[tuple[str, np.ndarray]], max_seconds: float
    ) -> dict[str, EncodedPrompt]:
        """Tokenize the start of each recording, and return the prompts by key.

        Args:
            waveforms: Each recording's key and samples at 16 kHz.
            max_seconds: The prompt duration, counted after leading silence is trimmed.
        """
        clips = {}
        for key, samples in waveforms:
            # Copied, so that the rest of the recording can be freed.
            clips[key] = trim_silence(samples, SILENCE_MARGIN_SECONDS)[: round(max_seconds * SAMPLE_RATE)].copy()
            if len(clips[key]) < MIN_PROMPT_SECONDS * SAMPLE_RATE:
                raise AudioError(
                    f"the prompt {key} is silent, or has less than {MIN_PROMPT_SECONDS} s of speech. "
                    "Use a longer prompt."
                )
        return {
            key: EncodedPrompt(dedup_units(units), len(clips[key]) / SAMPLE_RATE)
            for key, units in zip(clips, self.s2u.tokenize_audio(clips.values()), strict=True)
        }

    def generate_continuations(
        self, prompts: Mapping[str, EncodedPrompt], total_seconds: float, temperature: float, seed: int
    ) -> dict[str, np.ndarray]:
        """Return each prompt's units followed by sampled units, by key.

        Args:
            prompts: The result of `encode_prompts`.
            total_seconds: The target duration, converted to a unit count at each prompt's unit rate.
            temperature: The sampling temperature. 0 selects greedy decoding.
            seed: The sampling seed.
        """
        if not 0 <= temperature < math.inf or seed < 0:
            raise ConfigError(f"invalid temperature={temperature} or seed={seed}: both must be finite and at least 0.")
        total_lengths = {
            key: max(len(units), round(len(units) * total_seconds / duration_seconds))
            for key, (units, duration_seconds) in prompts.items()
        }

        def continue_batch(keys: list[str]) -> dict[str, np.ndarray]:
            prompt_tokens = [self.bpe.encode(key, prompts[key].units) for key in keys]
            num_steps = max(total_lengths[key] - len(prompts[key].units) for key in keys)
            # Seeded by the prompt's tokens, so that neither its key nor its index in a table affects the result.
            seeds = [
                int(np.random.SeedSequence([seed, *tokens.tolist()]).generate_state(1)[0]) for tokens in prompt_tokens
            ]
            sampled_tokens = self.model.sample(prompt_tokens, num_steps, temperature, seeds, self.bpe.edge_units)
            return {
                key: np.append(prompts[key].units, self.bpe.decode(key, tokens))[: total_lengths[key]]
                for key, tokens in zip(keys, sampled_tokens, strict=True)
            }

        device = get_default_device()
        batch_size = BATCH_SIZE[device.type]
        sorted_keys = sorted(prompts, key=total_lengths.__getitem__)
        batches = [sorted_keys[start : start + batch_size] for start in range(0, len(sorted_keys), batch_size)]
        units_by_key: dict[str, np.ndarray] = {}
        for batch_outputs in map_in_parallel(continue_batch, batches, device):
            units_by_key |= batch_outputs
        return {key: units_by_key[key] for key in prompts}
