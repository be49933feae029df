"""Downloading an experiment's pretrained models in advance, for compute nodes without network access."""

import logging
from collections.abc import Callable, Sequence

from istp_cli.config import Config
from istp_cli.errors import ConfigError
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint

logger = logging.getLogger(__name__)


def download_models(config: Config, groups: Sequence[str]) -> None:
    """Download models by loading them as their stage would, which proves that all their files are cached.

    Args:
        config: Names the models.
        groups: Any of `encoder`, `vocoder`, `scorers` and `text-models`.
    """
    loaders: dict[str, Callable[[Config], object]] = {
        "encoder": lambda config: EncoderCheckpoint.from_config(config.encoder),
        "vocoder": _load_vocoder,
        "scorers": _load_scorers,
        "text-models": _load_text_models,
    }
    if unknown_groups := [group for group in groups if group not in loaders]:
        raise ConfigError(f"cannot download the unknown model {unknown_groups[0]}. Choose from: {', '.join(loaders)}.")
    for group in groups:
        loaders[group](config)
        logger.info(f"{group}: ready")


def _load_vocoder(config: Config) -> None:
    if config.data.voice and (voice := config.study.voice).kind != "u2s":
        from istp_cli.steps.synthesis.espnet_tts import download_vocoder

        if voice.kind == "tacotron2" and voice.vocoder:
            download_vocoder(voice.vocoder)
        return
    from istp_cli.models.nn.device import get_default_device
    from istp_cli.models.u2s.vocoders import load_vocoder

    load_vocoder(config.synthesis.vocoder, config.u2s.mel, get_default_device())


def _load_scorers(config: Config) -> None:
    from istp_cli.evaluation.scorers.runner import ScorerRunner

    scorers = ScorerRunner(config.generation)
    _ = scorers.get_recognizer("en"), scorers.mos_predictor
    if not config.data.voice:
        _ = scorers.get_recognizer("zh"), scorers.speaker_embedder


def _load_text_models(config: Config) -> None:
    from istp_cli.evaluation.scorers.text_lm import TextLanguageModel

    TextLanguageModel(config.study.continuation.text_model, "study.continuation.text_model")
    if not config.study.judge.url:
        TextLanguageModel(config.study.judge.model, "study.judge.model")
