"""Running the recognizer, the speaker embedder and the MOS predictor over audio files."""

from collections.abc import Mapping
from functools import cache, cached_property
from typing import NotRequired, TypedDict

import numpy as np

from istp_cli.audio.vad import trim_silence
from istp_cli.config import GenerationConfig
from istp_cli.evaluation.scorers.asr import Recognizer, load_recognizer
from istp_cli.evaluation.scorers.mos import MosPredictor, load_mos_predictor
from istp_cli.evaluation.scorers.speaker_embedding import SpeakerEmbedder, load_speaker_embedder
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.utterance import Utterance
from istp_cli.models.nn.device import get_default_device
from istp_cli.models.nn.workers import map_in_parallel
from istp_cli.progress import Progress
from istp_cli.utils.frames import SAMPLE_RATE
from istp_cli.utils.keys import group_keys_by_value

BATCH_SIZE_BY_DEVICE = {"cpu": 5, "cuda": 16}
# Speaker models fail on less than half a second.
MIN_NUM_SAMPLES = SAMPLE_RATE // 2


class AudioScores(TypedDict):
    """The scorers' outputs for one audio file. The keys are stored in JSON files."""

    seconds: float
    """The duration without leading and trailing silence."""
    voice: list[float] | None
    """The speaker embedding."""
    heard: NotRequired[str]
    """The recognizer's hypothesis."""
    mos: NotRequired[float | None]


class ScorerRunner:
    """Loads each scorer on first use, and runs the scorers in batches.

    Args:
        config: The `generation` section, which names the scorers.
    """

    def __init__(self, config: GenerationConfig) -> None:
        self.config = config
        self._load_recognizer = cache(load_recognizer)

    @cached_property
    def speaker_embedder(self) -> SpeakerEmbedder:
        return load_speaker_embedder(self.config.speaker)

    @cached_property
    def mos_predictor(self) -> MosPredictor:
        return load_mos_predictor(self.config.mos)

    def get_recognizer(self, language: str) -> Recognizer:
        """Return the recognizer that is configured for `language`."""
        name = self.config.get_asr_model(language)
        config_key = "generation.asr" if name == self.config.asr else "generation.asr_zh"
        return self._load_recognizer(name, config_key, self.config.precision)

    def score_audio(
        self,
        files: Mapping[str, Utterance],
        languages: Mapping[str, str] | None,
        label: str,
        embed_speakers: bool = True,
        predict_mos: bool = True,
    ) -> dict[str, AudioScores]:
        """Score audio files.

        Args:
            files: The audio by key.
            languages: The language by key. A file with no language gets no hypothesis and no MOS.
            label: The label of the progress output.
            embed_speakers: Whether to compute speaker embeddings.
            predict_mos: Whether to predict the MOS.
        """
        device = get_default_device()
        keys_by_language = group_keys_by_value({key: (languages or {}).get(key, "") for key in files})
        # The models are loaded before the worker threads start, so that each is loaded once.
        embedder = self.speaker_embedder if embed_speakers else None
        recognizers = {language: self.get_recognizer(language) for language in keys_by_language if language}
        mos_predictor = self.mos_predictor if predict_mos and recognizers else None
        batch_size = BATCH_SIZE_BY_DEVICE[device.type]
        batches = [
            (language, keys[start : start + batch_size])
            for language, keys in keys_by_language.items()
            for start in range(0, len(keys), batch_size)
        ]

        def score_batch(batch: tuple[str, list[str]]) -> dict[str, AudioScores]:
            language, keys = batch
            waveforms = [_pad_to_min_length(waveform) for _, waveform in read_audio(files[key] for key in keys)]
            rows = [
                AudioScores(
                    seconds=len(trim_silence(waveform)) / SAMPLE_RATE,
                    voice=embedder(waveform).round(5).tolist() if embedder else None,
                )
                for waveform in waveforms
            ]
            if language:
                hypotheses = recognizers[language](waveforms, language)
                for row, waveform, hypothesis in zip(rows, waveforms, hypotheses, strict=True):
                    row["heard"] = hypothesis
                    row["mos"] = mos_predictor(waveform) if mos_predictor else None
            return dict(zip(keys, rows, strict=True))

        scores: dict[str, AudioScores] = {}
        with Progress(label, len(files)) as progress:
            for batch_scores in map_in_parallel(score_batch, batches, device):
                scores.update(batch_scores)
                progress.advance(len(batch_scores))
        return scores


def _pad_to_min_length(waveform: np.ndarray) -> np.ndarray:
    return np.pad(waveform, (0, max(0, MIN_NUM_SAMPLES - len(waveform))))
