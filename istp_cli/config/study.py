"""Config sections for unit language models, and for the GSLM study of unit width and vocabulary size."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from istp_cli.config.base import FRAME_MS, MAX_UNITS, ConfigSection, TrainConfig, TransformerConfig

MAX_GRID_SIZE = 256
_GRID_NAME = re.compile(r"N([1-9]\d*)_K([1-9]\d*)")
# The names of an experiment's other subdirectories.
_RESERVED_NAME = re.compile(r"best|cache|controls|generation|gold|judge|listening|log|round\d+")


class UlmConfig(TransformerConfig):
    """The architecture and training of the unit language model."""

    inner: PositiveInt = 512
    chunk: Annotated[int, Field(ge=8, le=16384)] = 256
    batch: PositiveInt = 8
    bpe_merges: NonNegativeInt = 0
    train: TrainConfig = TrainConfig(epochs=10, learning_rate=3e-3, weight_decay=0.1)


class SingleSpeakerTTSConfig(ConfigSection):
    """The single-speaker TTS model that resynthesizes the units of each tokenizer."""

    kind: Literal["u2s", "tacotron2", "vits"] = "u2s"
    settings: tuple[str, ...] = ()
    espnet_config: str | None = None
    vocoder: str | None = None
    utterances: PositiveInt = 250


class ContinuationConfig(ConfigSection):
    """Speech continuation, and the resynthesis quality that a tokenizer needs to qualify for it."""

    max_wer: NonNegativeFloat = 5
    min_mos: NonNegativeFloat = 4
    at_least: NonNegativeInt = 0
    prompts: Annotated[int, Field(ge=2)] = 100
    prompt_seconds: PositiveFloat = 3
    seconds: Annotated[float, Field(gt=0, le=600)] = 10
    temperatures: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = tuple(
        tenths / 10 for tenths in range(3, 13)
    )
    text_model: str = "openai-community/gpt2"

    @model_validator(mode="after")
    def _check_prompt_length(self) -> Self:
        if self.seconds <= self.prompt_seconds:
            raise ValueError(f"seconds ({self.seconds:g}) must exceed prompt_seconds ({self.prompt_seconds:g})")
        return self


class JudgeConfig(ConfigSection):
    """The LLM judge: a local model, or an OpenAI-compatible endpoint."""

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    url: str | None = None
    key_variable: str = "ISTP_JUDGE_KEY"
    pairs: PositiveInt = 100
    timeout_seconds: PositiveFloat = 60
    retries: NonNegativeInt = 5

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        # The config is stored and printed, so it must not contain a secret.
        if self.url and not re.fullmatch(r"https?://[^@?#\s]+", self.url):
            raise ValueError(
                "url must have the form https://host/v1, with no password or query. Pass an API key via key_variable"
            )
        if not re.fullmatch(r"[A-Z][A-Z0-9_]*", self.key_variable):
            raise ValueError("key_variable must be the upper-case name of an environment variable, not the key itself")
        return self


class StudyConfig(ConfigSection):
    """The tokenizers that the study compares, and how they are evaluated."""

    widths_ms: tuple[PositiveInt, ...] = (20, 40, 80)
    clusters: tuple[PositiveInt, ...] = (128, 1024)
    bitrate_only: tuple[str, ...] = ()
    tokenizers: tuple[str, ...] = ()
    voice: SingleSpeakerTTSConfig = SingleSpeakerTTSConfig()
    continuation: ContinuationConfig = ContinuationConfig()
    judge: JudgeConfig = JudgeConfig()
    listening_items: PositiveInt = 20

    @model_validator(mode="after")
    def _check_tokenizer_names(self) -> Self:
        if len(self.widths_ms) * len(self.clusters) + len(self.bitrate_only) > MAX_GRID_SIZE:
            raise ValueError(f"widths_ms, clusters and bitrate_only must give at most {MAX_GRID_SIZE} tokenizers")
        for name in (*self.grid_names, *self.bitrate_only):
            width_ms, clusters = parse_grid_name(name) or (1, 0)
            if width_ms % FRAME_MS or not 2 <= clusters <= MAX_UNITS:
                raise ValueError(
                    f"{name} is not like N80_K1024, with N a multiple of {FRAME_MS} and K from 2 to {MAX_UNITS}"
                )
        names = [entry.partition("=")[0] for entry in self.tokenizers]
        for name, entry in zip(names, self.tokenizers, strict=True):
            if (
                not re.fullmatch(r"[a-z][a-z0-9_-]*=.+", entry)
                or _RESERVED_NAME.fullmatch(name)
                or names.count(name) > 1
            ):
                raise ValueError(
                    f"tokenizers entry {entry} must be NAME=DIR, with a plain lower-case name "
                    "that is unique and not reserved"
                )
        if unknown_names := [name for name in self.voice.settings if name not in self.evaluated_names]:
            raise ValueError(
                f"study.voice.settings names {unknown_names[0]}, which is neither in the grid nor in tokenizers"
            )
        return self

    @property
    def grid_names(self) -> list[str]:
        """The names of the k-means tokenizers in the grid, such as `N80_K1024`."""
        return [f"N{width}_K{size}" for width in sorted(set(self.widths_ms)) for size in sorted(set(self.clusters))]

    @property
    def external_tokenizers(self) -> dict[str, str]:
        """The model directories of the tokenizers outside the grid, by name."""
        return {name: model_dir for name, _, model_dir in (entry.partition("=") for entry in self.tokenizers)}

    @property
    def evaluated_names(self) -> list[str]:
        """The tokenizers that get a full evaluation."""
        return [*self.grid_names, *self.external_tokenizers]

    @property
    def tokenizer_names(self) -> list[str]:
        """All tokenizers, including those that get only a bitrate."""
        return list(dict.fromkeys([*self.evaluated_names, *self.bitrate_only]))

    @property
    def tts_names(self) -> list[str]:
        """The tokenizers for which a TTS model is trained."""
        return [name for name in self.evaluated_names if name in (self.voice.settings or self.evaluated_names)]


def parse_grid_name(name: str) -> tuple[int, int] | None:
    """Return the width in ms and the cluster count in `name`, such as `N80_K1024`, or None for any other name."""
    match = _GRID_NAME.fullmatch(name)
    return (int(match[1]), int(match[2])) if match else None
