"""Speaker embedding models, for speaker similarity."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from istp_cli.evaluation.scorers.loading import (
    check_missing_keys,
    handle_load_errors,
    load_model,
    make_incomplete_error,
)
from istp_cli.models.nn.device import get_default_device
from istp_cli.utils.frames import SAMPLE_RATE

# Maps a 16 kHz waveform to an embedding.
SpeakerEmbedder = Callable[[np.ndarray], np.ndarray]
CONFIG_KEY = "generation.speaker"


def load_speaker_embedder(name: str) -> SpeakerEmbedder:
    """Load `name`: `resemblyzer`, the path of UniSpeech's wavlm_large_finetune.pth, or a transformers x-vector."""
    with handle_load_errors(name, CONFIG_KEY):
        if name == "resemblyzer":
            return _load_resemblyzer()
        if name.endswith(".pth"):
            return _load_wavlm_ecapa(name)
        return _load_x_vector(name)


def _load_wavlm_ecapa(name: str) -> SpeakerEmbedder:
    from istp_cli.evaluation.scorers.wavlm_ecapa import WavLMEcapa

    checkpoint = torch.load(Path(name), map_location=get_default_device(), weights_only=True)
    try:
        model = WavLMEcapa(checkpoint["model"])
        # The ECAPA head looks its weights up by name during the forward pass.
        with torch.inference_mode():
            model(np.zeros(SAMPLE_RATE // 10, np.float32))
    except KeyError as error:
        raise make_incomplete_error(name, CONFIG_KEY, f"weights for {error.args[0]}") from None
    check_missing_keys(name, CONFIG_KEY, model.missing_keys)
    return model


def _load_resemblyzer() -> SpeakerEmbedder:
    from resemblyzer import VoiceEncoder, preprocess_wav

    encoder = VoiceEncoder(get_default_device(), verbose=False)
    return lambda waveform: encoder.embed_utterance(preprocess_wav(waveform) if waveform.any() else waveform)


def _load_x_vector(name: str) -> SpeakerEmbedder:
    from transformers import AutoFeatureExtractor, AutoModelForAudioXVector

    device = get_default_device()
    extractor = AutoFeatureExtractor.from_pretrained(name)
    model = load_model(AutoModelForAudioXVector, name, CONFIG_KEY).to(device)

    def compute_embedding(waveform: np.ndarray) -> np.ndarray:
        inputs = extractor(waveform, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_values
        return model(inputs.to(device)).embeddings[0].cpu().numpy()

    return compute_embedding
