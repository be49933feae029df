"""The registry of tokenizer heads. It does not import torch, so reports and the step graph can read it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from istp_cli.config import FRAME_MS
from istp_cli.errors import ModelError

if TYPE_CHECKING:
    from istp_cli.models.metadata import ModelMetadata

BACKBONE_CONFIG_SECTIONS = ("seed", "encoder.trainable_layers", "encoder.lora_rank", "encoder.layer_norm", "s2u.")


@dataclass(frozen=True)
class TokenizerHead:
    """What the rest of the toolkit needs to know about one kind of tokenizer. Each function takes its metadata."""

    builder: str
    """The `module:function` that maps the metadata to an untrained `TokenizerModel`. It is imported on first use."""
    description: str
    """A noun phrase for reports."""
    config_sections: tuple[str, ...]
    """Prefixes of the config keys that enter the fingerprint of its training step."""
    get_vocabulary_size: Callable[["ModelMetadata"], int]
    """Without prosody marks."""
    get_frame_shift_ms: Callable[["ModelMetadata"], float] = lambda metadata: 2 * FRAME_MS
    get_active_units: Callable[["ModelMetadata"], Iterable[int]] = lambda metadata: range(metadata.num_units)
    """The unit ids that it can emit, without prosody marks."""
    get_fsq_levels: Callable[["ModelMetadata"], tuple[int, ...]] = lambda metadata: ()
    """Empty unless the unit ids are FSQ codes, which a de-tokenizer also embeds digit by digit."""
    is_frame_aligned: bool = True
    """Whether each unit describes its own frame. CTC may emit a unit several frames away from its sound."""
    has_phone_decoder: bool = False
    """Whether the model implements `recognize_phones`."""
    supports_prosody_marks: bool = False


TOKENIZER_HEADS = {
    "s2u-fsq": TokenizerHead(
        builder="istp_cli.models.s2u.fsq:build_fsq_tokenizer",
        description="FSQ codes under a phone decoder",
        config_sections=(*BACKBONE_CONFIG_SECTIONS, "fsq."),
        get_vocabulary_size=lambda metadata: metadata.config.fsq.num_units,
        get_fsq_levels=lambda metadata: metadata.config.fsq.levels,
        has_phone_decoder=True,
    ),
    "s2u-ctc": TokenizerHead(
        builder="istp_cli.models.s2u.ctc:build_ctc_tokenizer",
        description="a CTC tokenizer",
        config_sections=(
            *BACKBONE_CONFIG_SECTIONS,
            *("fsq.levels", "augment.", "prosody.", "loop.", "guards.targets", "guards.length_ratio"),
        ),
        get_vocabulary_size=lambda metadata: metadata.config.fsq.num_units,
        get_active_units=lambda metadata: metadata.live_units,
        is_frame_aligned=False,
        supports_prosody_marks=True,
    ),
    "s2u-phones": TokenizerHead(
        builder="istp_cli.models.s2u.ctc:build_phone_recognizer",
        description="a CTC phone recognizer",
        config_sections=(*BACKBONE_CONFIG_SECTIONS, "fsq.tones", "augment."),
        # Id 0 is the CTC blank.
        get_vocabulary_size=lambda metadata: len(metadata.phones) + 1,
        get_active_units=lambda metadata: range(1, metadata.num_units),
        is_frame_aligned=False,
    ),
    "s2u-kmeans": TokenizerHead(
        builder="istp_cli.models.s2u.kmeans:build_kmeans_tokenizer",
        description="k-means on encoder features",
        # `kmeans.clusters` and `kmeans.width_ms` are part of a study setting's name.
        config_sections=("seed", "kmeans.max_frames", "kmeans.iterations"),
        get_vocabulary_size=lambda metadata: metadata.config.kmeans.clusters,
        get_frame_shift_ms=lambda metadata: metadata.config.kmeans.width_ms,
    ),
}
"""By `ModelMetadata.kind`, which starts with `s2u-`."""


def get_head(kind: str) -> TokenizerHead:
    """Return the registry entry of `kind`, or raise `ModelError` if there is none."""
    if kind not in TOKENIZER_HEADS:
        raise ModelError(f"unknown tokenizer kind {kind!r}. Use one of {', '.join(TOKENIZER_HEADS)}.")
    return TOKENIZER_HEADS[kind]
