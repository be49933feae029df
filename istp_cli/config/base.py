"""The base class and the shared sections of the configuration."""

from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Fraction = Annotated[float, Field(ge=0, lt=1)]
Percent = Annotated[float, Field(ge=0, le=100)]
MAX_UNITS = 65536
FRAME_MS = 20


class ConfigSection(BaseModel):
    """An immutable group of config keys that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class DataConfig(ConfigSection):
    """The paths of an experiment's data directories, dumps and lexicon."""

    train: str | None = None
    valid: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    u2s_train: str | None = None
    voice: tuple[str, ...] = ()
    kmeans_train: str | None = None
    dump_dir: str = "dump"
    lexicon: str | None = None

    @model_validator(mode="after")
    def _check_voice_sets(self) -> Self:
        if len(self.voice) not in (0, 3):
            raise ValueError(f"voice must list 3 data directories (train, valid, test), not {len(self.voice)}")
        return self


class AudioConfig(ConfigSection):
    """How audio files are decoded."""

    channel: NonNegativeInt | None = None


class TrainConfig(ConfigSection):
    """The optimizer, schedule, batching and checkpointing of one training run."""

    epochs: PositiveInt = 6
    max_steps: PositiveInt | None = None
    min_steps: NonNegativeInt = 0
    batch_seconds: PositiveFloat = 60
    max_seconds: PositiveFloat = 40
    learning_rate: PositiveFloat = 2e-3
    encoder_learning_rate: PositiveFloat = 3e-5
    warmup: Fraction = 0.08
    weight_decay: NonNegativeFloat = 0.05
    language_balance: Annotated[float, Field(ge=0, le=1)] = 0.5
    max_left_out: Percent = 20
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    checkpoint_seconds: NonNegativeFloat = 60
    average: Fraction = 0


class NetworkConfig(ConfigSection):
    """The size of a convolutional network."""

    width: PositiveInt = 256
    layers: NonNegativeInt = 4
    kernel: PositiveInt = 3
    dropout: Fraction = 0.1

    @model_validator(mode="after")
    def _check_kernel_size(self) -> Self:
        if self.kernel % 2 == 0:
            raise ValueError(f"kernel ({self.kernel}) must be odd")
        return self


class TransformerConfig(ConfigSection):
    """The size of a Transformer."""

    width: PositiveInt = 128
    layers: PositiveInt = 2
    heads: PositiveInt = 4
    dropout: Fraction = 0.1

    @model_validator(mode="after")
    def _check_head_count(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self
