"""wav2vec 2.0, HuBERT, WavLM and other encoders with the same convolutional feature extractor."""

import math
from typing import TYPE_CHECKING

from istp_cli.errors import ModelError
from istp_cli.models.encoder.base import EncoderFamily, ModelConfig
from istp_cli.utils.frames import HOP_SAMPLES, MAX_SINGLE_WINDOW_FRAMES, RECEPTIVE_FIELD_SAMPLES

if TYPE_CHECKING:
    import torch
    from torch import nn

    from istp_cli.models.encoder.checkpoint import EncoderCheckpoint


class Wav2Vec2Family(EncoderFamily):
    """Base-sized wav2vec 2.0 and HuBERT take the fast path, and the others run through transformers."""

    max_input_frames = MAX_SINGLE_WINDOW_FRAMES

    def supports(self, config: ModelConfig) -> bool:
        strides = config.get("conv_stride", ())
        kernels = config.get("conv_kernel", ())
        receptive_field = 1 + sum((kernel - 1) * math.prod(strides[:index]) for index, kernel in enumerate(kernels))
        return (math.prod(strides), receptive_field) == (HOP_SAMPLES, RECEPTIVE_FIELD_SAMPLES)

    def get_num_layers(self, config: ModelConfig) -> int:
        return config["num_hidden_layers"]

    def get_feature_dim(self, config: ModelConfig, layer: int) -> int:
        return config["hidden_size"]

    def normalizes_waveform(self, preprocessor_config: ModelConfig) -> bool:
        return preprocessor_config.get("do_normalize", True)

    def rename_weight(self, config: ModelConfig, name: str) -> str | None:
        return (
            name.removeprefix(f"{config['model_type']}.")
            .replace("parametrizations.weight.original0", "weight_g")
            .replace("parametrizations.weight.original1", "weight_v")
        )

    def build_network(self, checkpoint: "EncoderCheckpoint", precision: str, device: "torch.device") -> "nn.Module":
        from istp_cli.models.encoder.huggingface import HuggingFaceEncoder
        from istp_cli.models.encoder.wav2vec2 import Wav2Vec2Encoder, supports_fast_path

        if supports_fast_path(checkpoint.config):
            return Wav2Vec2Encoder(checkpoint.load_tensors(), checkpoint.config, checkpoint.layer, precision, device)
        if precision == "int8":
            raise ModelError(
                f"encoder.precision=int8 supports Whisper and base-sized wav2vec 2.0 and HuBERT, but not the encoder "
                f"in {checkpoint.weights_path.parent}. Use auto, bf16 or fp32."
            )
        return HuggingFaceEncoder(checkpoint, precision, device)

    def build_exportable_network(self, checkpoint: "EncoderCheckpoint") -> "nn.Module":
        import torch

        from istp_cli.models.encoder.huggingface import HuggingFaceEncoder

        return HuggingFaceEncoder(checkpoint, "fp32", torch.device("cpu"))

    def build_trainable_layers(self, checkpoint: "EncoderCheckpoint", last_layer: int) -> "list[nn.Module]":
        from istp_cli.models.encoder.transformer_layer import TransformerLayer

        config = checkpoint.config
        if config["model_type"] not in ("wav2vec2", "hubert") or config["hidden_act"] != "gelu":
            raise ModelError(
                f"only Whisper, wav2vec 2.0 and HuBERT layers are trainable, not those of {config['model_type']}. "
                "Set encoder.trainable_layers=0."
            )
        weights = checkpoint.load_tensors()
        return [TransformerLayer(weights, index, config) for index in range(checkpoint.layer, last_layer)]
