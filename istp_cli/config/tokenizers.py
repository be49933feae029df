"""Config sections for the tokenizers, their iterative training and their evaluation."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from istp_cli.config.base import (
    FRAME_MS,
    MAX_UNITS,
    ConfigSection,
    Fraction,
    NetworkConfig,
    Percent,
    TrainConfig,
    TransformerConfig,
)


class TextConfig(ConfigSection):
    """Conventions of the text front end."""

    sandhi: Literal["surface", "citation", "dictionary"] = "surface"


class EncoderConfig(ConfigSection):
    """The pretrained speech encoder, and which of its layers are used and fine-tuned."""

    name: str = "facebook/wav2vec2-base-960h"
    revision: str = "main"
    layer: NonNegativeInt = 9
    layer_norm: bool = False
    trainable_layers: NonNegativeInt = 0
    lora_rank: NonNegativeInt = 0
    precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    on_the_fly: bool = False

    @model_validator(mode="after")
    def _check_trainable_layers(self) -> Self:
        if self.trainable_layers > self.layer:
            raise ValueError(f"trainable_layers ({self.trainable_layers}) must not exceed layer ({self.layer})")
        return self

    @property
    def frozen_layers(self) -> int:
        """The number of layers below the trainable ones."""
        return self.layer - self.trainable_layers

    @property
    def frozen_config(self) -> "EncoderConfig":
        """The config of the frozen layers alone, whose output is the dumped features."""
        if not self.trainable_layers:
            return self
        overrides = {"layer": self.frozen_layers, "layer_norm": False, "trainable_layers": 0, "lora_rank": 0}
        return self.model_copy(update=overrides)


class S2UNetworkConfig(NetworkConfig):
    """A convolutional network over encoder features, with input dropout."""

    channel_dropout: Fraction = 0.1
    frame_dropout: Fraction = 0.1


class SpectralAugmentConfig(ConfigSection):
    """Augmentation of log-mel features. All values but `time_mask` are probabilities for each utterance."""

    enabled: bool = False
    noise: Fraction = 0.35
    babble: Fraction = 0.25
    reverb: Fraction = 0.25
    band_limit: Fraction = 0.2
    time_mask: Fraction = 0.1


class S2UConfig(S2UNetworkConfig):
    """The architecture and training of the speech-to-unit model."""

    consistency_weight: NonNegativeFloat = 0
    spectral_augment: SpectralAugmentConfig = SpectralAugmentConfig()
    train: TrainConfig = TrainConfig()


class FsqConfig(ConfigSection):
    """Round 0's finite scalar quantizer (FSQ) and its phone decoder."""

    levels: Annotated[tuple[Annotated[int, Field(ge=3)], ...], Field(min_length=1)] = (4, 4, 4, 4, 4, 4)
    tones: bool = True
    shortcut_loss: bool = True
    decoder: NetworkConfig = NetworkConfig(width=128, layers=2)

    @model_validator(mode="after")
    def _check_vocabulary_size(self) -> Self:
        if self.num_units > MAX_UNITS:
            raise ValueError(f"the product of levels ({self.num_units}) must not exceed {MAX_UNITS}")
        return self

    @property
    def num_units(self) -> int:
        """The codebook size."""
        return math.prod(self.levels)


class CtcT2UConfig(NetworkConfig):
    """The non-autoregressive CTC text-to-unit model."""

    slots: PositiveInt = 3
    purity: NonNegativeFloat = 0
    tonal_purity: bool = False
    alignment_prior: bool = False


class BartConfig(TransformerConfig):
    """The autoregressive BART text-to-unit model."""

    max_length: Annotated[int, Field(ge=16)] = 1024
    monotonic: bool = True


class T2UConfig(ConfigSection):
    """The kind, vocabulary and training of the text-to-unit model."""

    kind: Literal["bart", "ctc"] = "bart"
    max_units: PositiveInt | None = None
    drop_blank_units: bool = False
    bart: BartConfig = BartConfig()
    ctc: CtcT2UConfig = CtcT2UConfig()
    train: TrainConfig = TrainConfig()


class DecodeConfig(ConfigSection):
    """T2U decoding."""

    beam: Annotated[int, Field(ge=1, le=64)] = 1
    max_units_per_phone: PositiveInt = 3
    blank_penalty: float = -0.5
    prior_scale: NonNegativeFloat = 0.3


class AugmentConfig(ConfigSection):
    """Offline waveform augmentation of the training set."""

    hours: NonNegativeFloat = 0
    babble: Fraction = 0
    silence: Fraction = 0


class LoopConfig(ConfigSection):
    """Ablation switches for the iterative training."""

    dedup: bool = True
    weights: Literal["new", "previous"] = "new"
    targets: Literal["t2u", "self"] = "t2u"


class GuardsConfig(ConfigSection):
    """Thresholds for pseudo-label filtering, round selection and early stopping."""

    targets: bool = True
    length_ratio: Annotated[float, Field(gt=1)] = 1.6
    max_content_loss: NonNegativeFloat = 1
    max_content_per: PositiveFloat = 60
    min_bitrate_share: Fraction = 0.5
    stop_early: bool = False
    min_gain: Percent = 3


class ProsodyConfig(ConfigSection):
    """Prosody marks on units, and the F0 predictor that they use."""

    marks: bool = False
    long_ratio: Annotated[float, Field(gt=1)] = 2.5
    high_semitones: PositiveFloat = 5
    low_semitones: PositiveFloat = 3.5
    network: S2UNetworkConfig = S2UNetworkConfig(width=96, layers=2, kernel=5)
    train: TrainConfig = TrainConfig(epochs=20, max_steps=1000, batch_seconds=30)


class ProbeConfig(ConfigSection):
    """The size and training budget of one probe."""

    width: PositiveInt = 64
    steps: PositiveInt = 800


class EvalConfig(ConfigSection):
    """The probes, robustness tests and baselines of tokenizer evaluation."""

    seed: NonNegativeInt = 0
    probe_hours: PositiveFloat = 3
    content: ProbeConfig = ProbeConfig()
    prosody: ProbeConfig = ProbeConfig(steps=400)
    speaker: ProbeConfig = ProbeConfig(steps=300)
    speaker_seconds: PositiveFloat = 240
    perturbed_seconds: PositiveFloat = 120
    perturbations: tuple[Literal["noise", "reverb", "pitch", "tempo", "telephone", "silence", "gain"], ...] = (
        "noise",
        "reverb",
        "pitch",
        "tempo",
        "telephone",
    )
    kmeans: Annotated[int, Field(ge=2, le=MAX_UNITS)] = 500
    kmeans_frames: PositiveInt = 100_000


class KMeansConfig(ConfigSection):
    """The k-means tokenizer."""

    clusters: Annotated[int, Field(ge=2, le=MAX_UNITS)] = 500
    width_ms: Annotated[int, Field(gt=0, multiple_of=FRAME_MS)] = FRAME_MS
    max_frames: PositiveInt = 500_000
    iterations: PositiveInt = 30

    @property
    def width_frames(self) -> int:
        """The pooling width in encoder frames."""
        return self.width_ms // FRAME_MS
