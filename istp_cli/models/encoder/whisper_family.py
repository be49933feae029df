"""Whisper's encoders, of every size."""

from typing import TYPE_CHECKING

from istp_cli.models.encoder.base import EncoderFamily, ModelConfig

if TYPE_CHECKING:
    import torch
    from torch import nn

    from istp_cli.models.encoder.checkpoint import EncoderCheckpoint

# Whisper's transformer layer is wav2vec 2.0's pre-norm layer under other names.
LAYER_KEY_MAP = {
    ".self_attn_layer_norm.": ".layer_norm.",
    ".self_attn.": ".attention.",
    ".fc1.": ".feed_forward.intermediate_dense.",
    ".fc2.": ".feed_forward.output_dense.",
}


class WhisperFamily(EncoderFamily):
    """Layer 0 is the log-mel input, with two mel frames in each row, so the convolutions belong to layer 1."""

    # The size of the position table.
    max_input_frames = 1500

    def supports(self, config: ModelConfig) -> bool:
        return config.get("model_type") == "whisper" and config.get("activation_function", "gelu") == "gelu"

    def get_num_layers(self, config: ModelConfig) -> int:
        return config["encoder_layers"]

    def get_feature_dim(self, config: ModelConfig, layer: int) -> int:
        return config["d_model"] if layer else 2 * config["num_mel_bins"]

    def normalizes_waveform(self, preprocessor_config: ModelConfig) -> bool:
        # The log-mel spectrogram is normalized instead.
        return False

    def rename_weight(self, config: ModelConfig, name: str) -> str | None:
        name = name.removeprefix("model.")
        for whisper_name, layer_name in LAYER_KEY_MAP.items():
            name = name.replace(whisper_name, layer_name)
        return name if name.startswith("encoder.") else None

    def build_network(self, checkpoint: "EncoderCheckpoint", precision: str, device: "torch.device") -> "nn.Module":
        from istp_cli.models.encoder.whisper import WhisperEncoder
        from istp_cli.models.nn.linear import prepack_linear_layers

        # The FFT rounds differently, and fp32 and bf16 features must equal those in existing dumps.
        network = WhisperEncoder(checkpoint, use_fft=precision == "int8")
        return prepack_linear_layers(network.to(device), precision)

    def build_exportable_network(self, checkpoint: "EncoderCheckpoint") -> "nn.Module":
        from istp_cli.models.encoder.whisper import WhisperEncoder

        return WhisperEncoder(checkpoint)

    def build_trainable_layers(self, checkpoint: "EncoderCheckpoint", last_layer: int) -> "list[nn.Module]":
        from istp_cli.models.encoder.whisper import build_layers

        return build_layers(checkpoint, checkpoint.layer, last_layer)

    def has_log_mel_output(self, layer: int) -> bool:
        return layer == 0
