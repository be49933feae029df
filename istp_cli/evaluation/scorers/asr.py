"""Speech recognizers for WER and CER."""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
import torch

from istp_cli.audio.vad import split_at_pauses
from istp_cli.evaluation.scorers.loading import (
    handle_load_errors,
    load_model,
    load_text_tokenizer,
    make_incomplete_error,
)
from istp_cli.evaluation.scorers.paraformer import is_paraformer, load_paraformer
from istp_cli.models.nn.device import get_default_device, uses_bf16
from istp_cli.utils.frames import SAMPLE_RATE

# Maps 16 kHz waveforms and their language to transcripts.
Recognizer = Callable[[Sequence[np.ndarray], str], list[str]]
WHISPER_WINDOW_SECONDS = 30
# This exceeds any speaking rate. Without a limit, Whisper loops for hundreds of tokens on unintelligible speech.
MAX_TOKENS_PER_SECOND = 12
TOKEN_LIMIT_MARGIN = 10


def load_recognizer(name: str, config_key: str, precision: str) -> Recognizer:
    """Load a Whisper model, or a FunASR Paraformer.

    Args:
        name: A hub id, a directory, or `paraformer-zh`.
        config_key: The config key that gave `name`, for error messages.
        precision: The value of `generation.precision`, which applies to Whisper.
    """
    with handle_load_errors(name, config_key, "paraformer"):
        return load_paraformer(name, config_key) if is_paraformer(name) else _load_whisper(name, config_key, precision)


def _load_whisper(name: str, config_key: str, precision: str) -> Recognizer:
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    device = get_default_device()
    dtype = torch.bfloat16 if uses_bf16(device, precision) else torch.float32
    model = load_model(WhisperForConditionalGeneration, name, config_key, dtype=dtype, device_map=None).to(device)
    tokenizer = load_text_tokenizer(name, config_key, model.config.vocab_size)
    if not hasattr(model.generation_config, "is_multilingual"):
        raise make_incomplete_error(name, config_key, "generation_config.json with is_multilingual")
    try:
        extractor = WhisperFeatureExtractor.from_pretrained(name)
    except OSError:
        raise make_incomplete_error(name, config_key, "readable preprocessor_config.json") from None

    def transcribe_batch(waveforms: Sequence[np.ndarray], language: str) -> list[str]:
        chunks_by_waveform = [split_at_pauses(waveform, WHISPER_WINDOW_SECONDS) for waveform in waveforms]
        all_chunks = [chunk for chunks in chunks_by_waveform for chunk in chunks]
        features = extractor(all_chunks, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        token_limits = [TOKEN_LIMIT_MARGIN + MAX_TOKENS_PER_SECOND * len(chunk) // SAMPLE_RATE for chunk in all_chunks]
        # The English-only models accept no language.
        options = {"language": language, "task": "transcribe"} if model.generation_config.is_multilingual else {}
        outputs = model.generate(features.to(device, dtype), max_new_tokens=max(token_limits), **options)
        truncated_outputs = [token_ids[:limit] for token_ids, limit in zip(outputs, token_limits, strict=True)]
        texts = iter(tokenizer.batch_decode(truncated_outputs, skip_special_tokens=True))
        return [" ".join(" ".join(islice(texts, len(chunks))).split()) for chunks in chunks_by_waveform]

    return transcribe_batch
