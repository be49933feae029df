"""Selection of the config values that enter a step's fingerprint.

A key in FORMAT_1_KEYS is always hashed. Any other key is hashed only where it differs from its default, so a new
config key does not make stored experiments stale.
"""

from pathlib import Path
from typing import Any

from istp_cli.config import Config, EncoderConfig
from istp_cli.config.loader import flatten_mapping
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint

_NETWORK_FIELDS = "width layers kernel dropout"
_TRAIN_FIELDS = (
    "epochs max_steps batch_seconds max_seconds learning_rate encoder_learning_rate warmup weight_decay "
    "language_balance precision"
)
# Frozen: adding or removing a field changes the fingerprints of stored experiments.
_FORMAT_1_FIELDS = {
    "": "seed rounds",
    "data.": "train valid test u2s_train voice kmeans_train dump_dir lexicon",
    "audio.": "channel",
    "encoder.": "name revision layer trainable_layers precision on_the_fly",
    "s2u.": f"{_NETWORK_FIELDS} channel_dropout frame_dropout",
    "s2u.train.": _TRAIN_FIELDS,
    "fsq.": "levels tones shortcut_loss",
    "fsq.decoder.": _NETWORK_FIELDS,
    "t2u.": "kind max_units",
    "t2u.bart.": "width layers heads dropout max_length monotonic",
    "t2u.ctc.": f"{_NETWORK_FIELDS} slots",
    "t2u.train.": _TRAIN_FIELDS,
    "decode.": "beam max_units_per_phone blank_penalty prior_scale",
    "eval.": "seed probe_hours speaker_seconds perturbed_seconds kmeans kmeans_frames",
    "eval.content.": "width steps",
    "eval.prosody.": "width steps",
    "eval.speaker.": "width steps",
    "kmeans.": "clusters width_ms max_frames iterations",
    "u2s.": "upsampling patch min_masked t2u_share",
    "u2s.mel.": "sample_rate fft_size hop bins",
    "u2s.units.": _NETWORK_FIELDS,
    "u2s.durations.": _NETWORK_FIELDS,
    "u2s.flow.": "width layers heads drop_reference drop_both",
    "u2s.train.": f"{_TRAIN_FIELDS} average",
    "synthesis.": "vocoder steps guidance sway temperature precision",
    "generation.": "rounds lists sets pairs seed asr asr_zh speaker mos precision",
    "ulm.": "width layers heads dropout inner chunk batch bpe_merges",
    "ulm.train.": f"{_TRAIN_FIELDS} average",
    "study.": "widths_ms clusters bitrate_only tokenizers listening_items",
    "study.voice.": "kind settings espnet_config vocoder utterances",
    "study.continuation.": "max_wer min_mos at_least prompts prompt_seconds seconds temperatures text_model",
    "study.judge.": "model url key_variable pairs timeout_seconds retries",
}
FORMAT_1_KEYS = frozenset(prefix + name for prefix, names in _FORMAT_1_FIELDS.items() for name in names.split())
# These keys cannot change a step's outputs.
UNHASHED_SUFFIXES = (".checkpoint_seconds", ".max_left_out")


def select_hashed_settings(config: Config, prefixes: tuple[str, ...]) -> dict[str, Any]:
    """Return the values of `config` that a step hashes, by dotted key.

    Args:
        config: The experiment's config.
        prefixes: The keys or sections that the step reads, such as `seed` or `s2u.`.
    """
    inactive_sections = ["t2u.ctc." if config.t2u.kind == "bart" else "t2u.bart."]
    if not config.prosody.marks:
        inactive_sections.append("prosody.")
    defaults = dict(flatten_mapping(type(config)().model_dump(mode="json")))
    return {
        key: value
        for key, value in flatten_mapping(config.model_dump(mode="json"))
        if key.startswith(prefixes)
        and not key.startswith(tuple(inactive_sections))
        and not key.endswith(UNHASHED_SUFFIXES)
        and (key in FORMAT_1_KEYS or value != defaults[key])
    }


def get_encoder_settings(encoder: EncoderConfig) -> dict[str, Any]:
    """Return the settings of `encoder` that determine its features.

    A hub encoder is identified by name and revision, so that checking a step needs no network.
    """
    source = f"{encoder.name}@{encoder.revision}"
    if Path(encoder.name).is_dir():
        source = EncoderCheckpoint.from_config(encoder).sampled_fingerprint
    settings = {"encoder": source, "layer": encoder.frozen_layers, "precision": encoder.precision}
    return settings | ({"layer_norm": True} if encoder.frozen_config.layer_norm else {})
