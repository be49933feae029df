"""The interface that each family of pretrained encoders implements. Importing it does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch
    from torch import nn

    from istp_cli.models.encoder.checkpoint import EncoderCheckpoint

ModelConfig = Mapping[str, Any]
"""A checkpoint's config.json."""


class EncoderFamily(ABC):
    """How to read and build one architecture. `registry.ENCODER_FAMILIES` lists the subclasses.

    Every encoder yields `(num_samples - 400) // 320 + 1` frames at 50 Hz.
    """

    max_input_frames: int
    """Longer audio is encoded in overlapping windows."""

    @abstractmethod
    def supports(self, config: ModelConfig) -> bool:
        """Return whether `config` describes an encoder of this family."""

    @abstractmethod
    def get_num_layers(self, config: ModelConfig) -> int:
        """Return the number of transformer layers in `config`."""

    @abstractmethod
    def get_feature_dim(self, config: ModelConfig, layer: int) -> int:
        """Return the dimension of the output of `layer`."""

    @abstractmethod
    def normalizes_waveform(self, preprocessor_config: ModelConfig) -> bool:
        """Return whether the input must have zero mean and unit variance, given `preprocessor_config`."""

    def rename_weight(self, config: ModelConfig, name: str) -> str | None:
        """Map a checkpoint key `name` to the key that the modules read, or to None to skip the weight."""
        return name

    @abstractmethod
    def build_network(self, checkpoint: "EncoderCheckpoint", precision: str, device: "torch.device") -> "nn.Module":
        """Build the frozen layers, which map a list of `(num_samples,)` to a list of `(frames, feature_dim)`.

        Args:
            checkpoint: The weights, and the last `layer` to run.
            precision: `fp32`, `bf16` or `int8`.
            device: The device of the inputs.
        """

    @abstractmethod
    def build_exportable_network(self, checkpoint: "EncoderCheckpoint") -> "nn.Module":
        """Build the frozen layers of `checkpoint` in fp32 on the CPU, from operators that export to ONNX."""

    @abstractmethod
    def build_trainable_layers(self, checkpoint: "EncoderCheckpoint", last_layer: int) -> "list[nn.Module]":
        """Build the layers after `checkpoint.layer` up to `last_layer`. Each takes packed frames and their lengths."""

    def has_log_mel_output(self, layer: int) -> bool:
        """Return whether the output of `layer` is a log-mel spectrogram."""
        return False
