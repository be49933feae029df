"""transformers substitutes random weights and an empty tokenizer for missing ones. A scorer must raise instead."""

import re
import sys
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

from istp_cli.errors import ModelError
from istp_cli.evaluation.scorers.asr import load_recognizer
from istp_cli.evaluation.scorers.speaker_embedding import load_speaker_embedder
from istp_cli.evaluation.scorers.text_lm import TextLanguageModel


def replace_weight(directory, key, tensor=None):
    weights = load_file(directory / "model.safetensors")
    del weights[key]
    save_file(weights | ({} if tensor is None else {key: tensor}), directory / "edited", {"format": "pt"})
    (directory / "edited").replace(directory / "model.safetensors")


@pytest.fixture
def whisper_directory(tmp_path):
    """A narrow Whisper with whisper-tiny's other files."""
    sizes = {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes)).save_pretrained(tmp_path)
    for name in ("generation_config.json", "preprocessor_config.json", "tokenizer.json"):
        (tmp_path / name).write_bytes(Path(hf_hub_download("openai/whisper-tiny", name)).read_bytes())
    return tmp_path


@pytest.mark.parametrize("name", ["tokenizer.json", "generation_config.json", "preprocessor_config.json"])
def test_whisper_names_a_missing_file(whisper_directory, name):
    (whisper_directory / name).unlink()
    with pytest.raises(ModelError, match=rf"(?s)is incomplete: .*{name}.*set generation\.asr to"):
        load_recognizer(str(whisper_directory), "generation.asr", "fp32")


@pytest.mark.parametrize("tensor", [None, torch.zeros(3)], ids=["missing", "wrong_shape"])
def test_whisper_names_an_unusable_weight(whisper_directory, tensor):
    key = "model.decoder.layers.0.fc1.bias"
    replace_weight(whisper_directory, key, tensor)
    with pytest.raises(ModelError, match=re.escape(f"no matching weights for {key}.")):
        load_recognizer(str(whisper_directory), "generation.asr", "fp32")


def test_x_vector_requires_its_head_but_no_training_only_weight(tmp_path, data_factory):
    config = data_factory.save_encoder(tmp_path, "WavLM", tdnn_dim=[8] * 5, xvector_output_dim=6).config
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    with pytest.raises(ModelError, match=r"(?s)weights for classifier\.bias, .* more.*generation\.speaker"):
        load_speaker_embedder(str(tmp_path))
    transformers.WavLMForXVector(config).save_pretrained(tmp_path)
    replace_weight(tmp_path, "objective.weight")
    with torch.inference_mode():
        assert load_speaker_embedder(str(tmp_path))(torch.rand(8000).numpy()).shape == (6,)


def test_text_model_names_a_missing_tokenizer_or_weight(tmp_path):
    transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1)).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="no tokenizer files"):
        TextLanguageModel(str(tmp_path), "study.judge.model")
    replace_weight(tmp_path, "transformer.ln_f.bias")
    with pytest.raises(ModelError, match=r"weights for transformer\.ln_f\.bias"):
        TextLanguageModel(str(tmp_path), "study.judge.model")


def test_missing_package_or_checkpoint_error_names_the_fix(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "funasr", None)
    with pytest.raises(ModelError, match=r"setup\.sh paraformer"):
        load_recognizer("paraformer-zh", "generation.asr_zh", "auto")
    with pytest.raises(ModelError, match=r"set generation\.speaker to"):
        load_speaker_embedder(str(tmp_path / "none.pth"))
