"""Config sections for the U2S (de-tokenizer), speech synthesis and its evaluation."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from istp_cli.config.base import ConfigSection, Fraction, NetworkConfig, TrainConfig


class MelConfig(ConfigSection):
    """The mel spectrogram that the U2S predicts."""

    sample_rate: Annotated[int, Field(ge=8000, le=48000)] = 24000
    fft_size: Annotated[int, Field(ge=128, le=4096, multiple_of=2)] = 1024
    hop: PositiveInt = 256
    bins: Annotated[int, Field(ge=16, le=256)] = 100

    @model_validator(mode="after")
    def _check_hop_length(self) -> Self:
        if 2 * self.hop > self.fft_size:
            raise ValueError(f"hop ({self.hop}) must be at most half of fft_size ({self.fft_size})")
        return self

    @property
    def frame_rate(self) -> float:
        """Mel frames per second."""
        return self.sample_rate / self.hop


class FlowConfig(ConfigSection):
    """The flow-matching Transformer, and its conditioning dropout for classifier-free guidance."""

    width: PositiveInt = 256
    layers: PositiveInt = 3
    heads: PositiveInt = 4
    drop_reference: Fraction = 0.3
    drop_both: Fraction = 0.2

    @model_validator(mode="after")
    def _check_head_count(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"width ({self.width}) must be a multiple of 2 * heads ({2 * self.heads})")
        return self


class U2SConfig(ConfigSection):
    """The architecture and training of the unit-to-speech model."""

    upsampling: Literal["durations", "cross_attention"] = "durations"
    mel: MelConfig = MelConfig()
    patch: PositiveInt = 2
    units: NetworkConfig = NetworkConfig(layers=3, kernel=5)
    durations: NetworkConfig = NetworkConfig(layers=6, dropout=0)
    flow: FlowConfig = FlowConfig()
    min_masked: Annotated[float, Field(gt=0, lt=1)] = 0.7
    t2u_share: Fraction = 0.5
    train: TrainConfig = TrainConfig(epochs=15, batch_seconds=40, average=0.998)

    @model_validator(mode="after")
    def _check_patch_size(self) -> Self:
        if self.patch not in (1, 2, 4):
            raise ValueError(f"patch ({self.patch}) must be 1, 2 or 4")
        return self


class SynthesisConfig(ConfigSection):
    """Sampling and vocoding at inference time."""

    vocoder: str = "griffin_lim"
    steps: Annotated[int, Field(ge=1, le=1000)] = 32
    guidance: NonNegativeFloat = 2
    sway: Annotated[float, Field(ge=-1, le=1)] = -1
    temperature: NonNegativeFloat = 1
    precision: Literal["auto", "fp32", "bf16"] = "auto"


class GenerationConfig(ConfigSection):
    """The test lists and scorers for TTS and voice conversion."""

    rounds: Annotated[tuple[NonNegativeInt | Literal["best"], ...], Field(min_length=1)] = (0, "best")
    lists: tuple[str, ...] = ()
    sets: Literal["test", "valid"] = "test"
    pairs: Annotated[int, Field(ge=1, le=2000)] = 100
    seed: NonNegativeInt = 0
    asr: str = "openai/whisper-base"
    asr_zh: str | None = None
    speaker: str = "resemblyzer"
    mos: Literal["distillmos", "utmos"] = "distillmos"
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    def get_asr_model(self, language: str) -> str:
        """Return the name of the ASR model that scores speech in `language`."""
        return self.asr_zh if language == "zh" and self.asr_zh else self.asr
