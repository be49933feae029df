"""A tiny Whisper with random weights."""

import torch
import transformers


def save_whisper(directory, num_mel_bins=80):
    torch.manual_seed(0)
    sizes = {"encoder_layers": 3, "encoder_attention_heads": 2, "encoder_ffn_dim": 64, "d_model": 32, "init_std": 0.1}
    decoder = {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 8}
    model = transformers.WhisperModel(transformers.WhisperConfig(num_mel_bins=num_mel_bins, **sizes, **decoder))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter) * (parameter.ndim == 1)
    model.save_pretrained(directory)
    return model.eval()
