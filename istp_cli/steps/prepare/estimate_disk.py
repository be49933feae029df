"""A rough estimate of the disk space that each recipe stage will use, from the config alone.

A model is counted once, although its training checkpoint temporarily takes four times as much.
"""

import json
import random
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from istp_cli.config import Config, NetworkConfig
from istp_cli.config.study import parse_grid_name
from istp_cli.kaldi.audio import read_durations
from istp_cli.kaldi.data_dir import load_utterances
from istp_cli.kaldi.sources import is_command
from istp_cli.steps.prepare.dump_features import BYTES_PER_VALUE, DEFAULT_UTTERANCE_SECONDS
from istp_cli.utils.frames import HOP_SAMPLES, SAMPLE_RATE

SAMPLED_UTTERANCES = 100
DEFAULT_FEATURE_DIM = 768
WHISPER_FEATURE_DIMS = {"tiny": 384, "base": 512, "small": 768, "medium": 1024, "large": 1280}
BYTES_PER_PARAMETER = 4
# Kaldi stores an int32 with a size byte.
BYTES_PER_UNIT = 5
# One scp line per utterance, averaged over its duration.
SCP_BYTES_PER_SECOND = 15
PHONE_BYTES_PER_SECOND = 40
EVAL_BYTES = 100e6
SYNTHESIZED_UTTERANCE_SECONDS = 6
# The fraction of a study's audio that belongs to its single-speaker sets.
VOICE_SET_FRACTION = 0.1


def estimate_hours(data_dirs: Sequence[Path]) -> float:
    """Estimate the total duration of `data_dirs` from a sample of each, without running any wav.scp command."""
    hours = 0.0
    for data_dir in data_dirs:
        utterances = load_utterances(data_dir, channel=0)
        sample = random.Random(0).sample(utterances, min(len(utterances), SAMPLED_UTTERANCES))
        seconds = {
            utterance.key: utterance.end - utterance.start if utterance.end else DEFAULT_UTTERANCE_SECONDS
            for utterance in sample
        }
        seconds |= read_durations(
            utterance for utterance in sample if not (utterance.end or is_command(utterance.source))
        )
        hours += sum(seconds.values()) / max(1, len(sample)) * len(utterances) / 3600
    return hours


def estimate_feature_dim(config: Config) -> int:
    """Return the hidden size of `config.encoder`. Nothing is downloaded, so that of an uncached encoder is assumed."""
    name = config.encoder.name
    path = Path(name) / "config.json"
    if not path.is_absolute():
        cached_path = try_to_load_from_cache(name, path.name, revision=config.encoder.revision)
        path = Path(cached_path) if isinstance(cached_path, str) else path
    if not path.is_file():
        whisper_size = name.partition("whisper-")[2].partition("-")[0].removesuffix(".en")
        return WHISPER_FEATURE_DIMS.get(whisper_size, DEFAULT_FEATURE_DIM)
    encoder_config = json.loads(path.read_bytes())
    return encoder_config.get("hidden_size") or encoder_config.get("d_model", DEFAULT_FEATURE_DIM)


def estimate_stage_bytes(config: Config, hours: float, is_study: bool, u2s_hours: float = 0) -> dict[str, float]:
    """Return the estimated bytes by stage name.

    Args:
        config: The experiment's config.
        hours: The duration of the training, validation and test sets.
        is_study: Whether to estimate the stages of egs/ljspeech_gslm.
        u2s_hours: The duration of `data.u2s_train`, or 0 if the de-tokenizers use the training set.
    """
    feature_dim = estimate_feature_dim(config)
    seconds = 3600 * hours
    dumped_seconds = 0 if config.encoder.on_the_fly else seconds + 3600 * min(config.augment.hours, 4 * hours)
    feature_bytes = dumped_seconds * SAMPLE_RATE / HOP_SAMPLES * feature_dim * BYTES_PER_VALUE
    phone_bytes = seconds * PHONE_BYTES_PER_SECOND
    u2s_seconds = 3600 * u2s_hours or seconds
    mel = config.u2s.mel
    mel_bytes = u2s_seconds * mel.frame_rate * (mel.bins + 1) * BYTES_PER_VALUE
    u2s_bytes = BYTES_PER_PARAMETER * _count_u2s_parameters(config)
    wav_bytes = SYNTHESIZED_UTTERANCE_SECONDS * mel.sample_rate * 2

    if is_study:
        study = config.study
        ulm = config.ulm
        # An external tokenizer is assumed to be a round of the first recipe.
        grid = [parse_grid_name(name) or (40, config.fsq.num_units) for name in study.evaluated_names]
        ulm_layer_parameters = ulm.width * ulm.layers * (4 * ulm.width + 2 * ulm.inner)
        tts_count = len(study.tts_names)
        continuation_count = tts_count * study.continuation.prompts * (len(study.continuation.temperatures) + 1)
        return {
            "features": feature_bytes + phone_bytes,
            "kmeans": sum(BYTES_PER_PARAMETER * clusters * feature_dim for _, clusters in grid),
            "units": sum(2 * _estimate_table_bytes(seconds, 1000 / width_ms) for width_ms, _ in grid),
            "voices": VOICE_SET_FRACTION * mel_bytes + tts_count * u2s_bytes,
            "resynthesis": tts_count * study.voice.utterances * wav_bytes,
            "ulm": sum(BYTES_PER_PARAMETER * (ulm_layer_parameters + ulm.width * clusters) for _, clusters in grid),
            "continuation": continuation_count * wav_bytes * study.continuation.seconds / SYNTHESIZED_UTTERANCE_SECONDS,
        }

    round_model_bytes = BYTES_PER_PARAMETER * _count_round_parameters(config, feature_dim)
    u2s_count = len(config.generation.rounds)
    # A separate training set also needs its phones, and each round's units from speech and from text.
    u2s_set_bytes = 3600 * u2s_hours * PHONE_BYTES_PER_SECOND
    u2s_set_bytes += u2s_count * 2 * _estimate_table_bytes(3600 * u2s_hours, 20)
    return {
        "phones": phone_bytes,
        "features": feature_bytes,
        "round0": round_model_bytes + 3 * _estimate_table_bytes(seconds, 24),
        "rounds": config.rounds * (round_model_bytes + 3 * _estimate_table_bytes(seconds, 15)),
        "eval": EVAL_BYTES,
        "u2s": mel_bytes + u2s_set_bytes + u2s_count * (u2s_bytes + 2 * _estimate_table_bytes(u2s_seconds, 30)),
        "synthesis": 2 * (2 * u2s_count + 1) * config.generation.pairs * wav_bytes,
        "pack": round_model_bytes + u2s_bytes,
    }


def _estimate_table_bytes(seconds: float, units_per_second: float) -> float:
    return seconds * (units_per_second * BYTES_PER_UNIT + SCP_BYTES_PER_SECOND)


def _count_round_parameters(config: Config, feature_dim: int) -> int:
    """Return the approximate parameter count of one round's S2U and T2U."""
    num_units = config.fsq.num_units
    s2u_count = _count_conv_parameters(config.s2u) + config.s2u.width * (2 * feature_dim + num_units)
    s2u_count += 12 * config.encoder.trainable_layers * feature_dim**2
    if config.t2u.kind == "bart":
        bart = config.t2u.bart
        return s2u_count + bart.width * (28 * bart.layers * bart.width + num_units + 2 * bart.max_length)
    ctc = config.t2u.ctc
    return s2u_count + _count_conv_parameters(ctc) + ctc.width * (ctc.slots * ctc.width + num_units)


def _count_u2s_parameters(config: Config) -> int:
    u2s = config.u2s
    flow_count = 12 * u2s.flow.layers * u2s.flow.width**2
    return flow_count + _count_conv_parameters(u2s.durations) + config.fsq.num_units * u2s.units.width


def _count_conv_parameters(config: NetworkConfig) -> int:
    return config.layers * config.width**2 * (config.kernel + 1)
