"""Converting models to the files that `peer_command.py` loads. The conversion is not timed."""

import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from istp_cli.inference.s2u import SpeechToUnit
from istp_cli.models.encoder.log_mel import LogMel
from istp_cli.steps.export.onnx import OPSET_VERSION, export_onnx
from istp_cli.utils.frames import SAMPLE_RATE

# This model has HuBERT-base's architecture.
HUBERT_ARCHITECTURE = "facebook/wav2vec2-base-960h"
HUBERT_LAYER = 9
S3TOKENIZER_OVERRIDES: dict[str, int] = {}
# CTranslate2 looks these up when it loads a Whisper model.
WHISPER_TOKENS = ("startoftranscript", "endoftext", "notimestamps", "nospeech")


class TracedFunction(nn.Module):
    """`forward_fn` as a module that owns `modules`, so that their weights export as initializers."""

    def __init__(self, forward_fn: Callable[[Tensor], Tensor], *modules: nn.Module) -> None:
        super().__init__()
        self.forward_fn = forward_fn
        self.submodules = nn.ModuleList(modules)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.forward_fn(inputs)


def export_graph(module: nn.Module, example: Tensor, path: Path) -> None:
    """Trace `module` on `example`, whose first axis is dynamic, and write it to `path`."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        axes = {"input": {0: "length"}}
        torch.onnx.export(
            module.eval(),
            (example,),
            path,
            input_names=["input"],
            dynamic_axes=axes,
            opset_version=OPSET_VERSION,
            dynamo=False,
        )


def quantize_graph(model_dir: Path, is_quantized_fn: Callable[[str], bool]) -> None:
    """Write int8.onnx beside fp32.onnx in `model_dir`, with int8 products in the nodes that `is_quantized_fn` names."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx.load(model_dir / "fp32.onnx")
    # The quantizer appends this suffix when it rewrites a Gemm as a MatMul.
    names = [node.name + suffix for node in graph.graph.node for suffix in ("", "_MatMul")]
    # Without `reduce_range`, the AVX2 kernel saturates.
    quantize_dynamic(
        graph,
        model_dir / "int8.onnx",
        op_types_to_quantize=["MatMul"],
        nodes_to_quantize=list(filter(is_quantized_fn, names)),
        per_channel=True,
        reduce_range=True,
    )


def load_whisper_without_decoder(s2u: SpeechToUnit) -> Any:
    """Return the encoder of `s2u` in a transformers model whose decoder is too small to affect the loading time."""
    import transformers

    config = s2u.metadata.config.encoder
    encoder = transformers.WhisperModel.from_pretrained(config.name, revision=config.revision).encoder
    encoder.layers = encoder.layers[: config.frozen_layers]
    # The head takes features after a non-affine LayerNorm.
    encoder.layer_norm.reset_parameters()
    sizes = {"encoder_layers": config.frozen_layers, "decoder_layers": 1, "decoder_ffn_dim": 8, "vocab_size": 8}
    token_ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)
    unused_settings = dict.fromkeys(("suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids"))
    model_config = transformers.WhisperConfig.from_dict(encoder.config.to_dict() | sizes | token_ids | unused_settings)
    model = transformers.WhisperForConditionalGeneration(model_config)
    model.model.encoder = encoder
    return model.eval()


def convert_for_transformers(model: Path, output_dir: Path) -> None:
    """Write the encoder of the tokenizer `model` to `output_dir`, with a copy of its head."""
    s2u = SpeechToUnit(model, device="cpu")
    load_whisper_without_decoder(s2u).model.save_pretrained(output_dir / "transformers")
    shutil.copytree(s2u.model_dir, output_dir / "tokenizer")


def convert_for_onnx_runtime(model: Path, output_dir: Path) -> None:
    """Write the graph of `istp export` for `model` to `output_dir`, and a copy with the layers that istp quantizes."""
    export_onnx(SpeechToUnit(model, device="cpu"), output_dir / "fp32.onnx")
    quantize_graph(output_dir, lambda name: "/layers." in name and "/conv1" not in name)


def convert_for_ctranslate2(model: Path, output_dir: Path) -> None:
    """Write the encoder of `model` in int8 to `output_dir`, and its log-mel spectrogram and head as ONNX graphs."""
    from ctranslate2.converters.transformers import WhisperLoader

    s2u = SpeechToUnit(model, device="cpu")
    whisper = load_whisper_without_decoder(s2u)
    spec = WhisperLoader().get_model_spec(whisper)
    filler_tokens = map(str, range(whisper.config.vocab_size - len(WHISPER_TOKENS)))
    spec.register_vocabulary([*filler_tokens, *(f"<|{token}|>" for token in WHISPER_TOKENS)])
    spec.validate()
    spec.optimize(quantization="int8")
    (output_dir / "ctranslate2").mkdir()
    spec.save(str(output_dir / "ctranslate2"))
    export_graph(LogMel(whisper.config.num_mel_bins), torch.zeros(SAMPLE_RATE), output_dir / "log_mel.onnx")
    head = TracedFunction(s2u.model.forward_onnx, s2u.model)
    export_graph(head, torch.randn(49, s2u.metadata.feature_dim), output_dir / "head.onnx")


def load_hubert_network() -> Any:
    """Return a HuBERT-base network that ends at HUBERT_LAYER."""
    import transformers

    return transformers.AutoModel.from_pretrained(HUBERT_ARCHITECTURE, num_hidden_layers=HUBERT_LAYER).eval()


def convert_hubert_for_transformers(_model: Path, output_dir: Path) -> None:
    """Write the HuBERT-base network to `output_dir`."""
    load_hubert_network().save_pretrained(output_dir / "transformers")


def convert_hubert_for_onnx_runtime(_model: Path, output_dir: Path) -> None:
    """Write the HuBERT-base network to `output_dir`. The index of the largest feature stands in for a k-means label."""
    network = load_hubert_network()
    module = TracedFunction(lambda samples: network(samples[None])[0][0].argmax(dim=-1), network)
    export_graph(module, torch.randn(SAMPLE_RATE), output_dir / "fp32.onnx")
    quantize_graph(output_dir, bool)


def build_s3tokenizer() -> Any:
    """Return S3Tokenizer v2's network with random weights, and plain linear layers, which torch can quantize."""
    from s3tokenizer.model_v2 import ModelConfig, S3TokenizerV2

    torch.manual_seed(0)
    network = S3TokenizerV2("speech_tokenizer_v2_25hz", ModelConfig(use_sdpa=True, **S3TOKENIZER_OVERRIDES))
    for module in network.modules():
        if isinstance(module, nn.Linear):
            module.__class__ = nn.Linear
    return network.eval()


def convert_s3tokenizer_for_torch(_model: Path, output_dir: Path) -> None:
    """Write S3Tokenizer v2's network to `output_dir`."""
    torch.save(build_s3tokenizer(), output_dir / "model.pt")


def convert_s3tokenizer_for_onnx_runtime(_model: Path, output_dir: Path) -> None:
    """Write S3Tokenizer v2's network to `output_dir`, with istp's log-mel spectrogram, which exports to ONNX."""
    network = build_s3tokenizer()
    log_mel = LogMel(network.config.n_mels)
    # ONNX has no complex numbers. The network uses these only through `view_as_real`.
    network.encoder.freqs_cis = torch.view_as_real(network.encoder.freqs_cis)

    def tokenize_samples(samples: Tensor) -> Tensor:
        frames = log_mel(samples).view(-1, network.config.n_mels)
        length = torch.ones_like(frames[:, 0], dtype=torch.long).sum(dim=0, keepdim=True)
        with mock.patch("torch.view_as_real", lambda tensor: tensor):
            hidden, _ = network.encoder(frames.T[None], length)
        return network.quantizer._codebook.project_down(hidden[0]).argmax(dim=-1)

    export_graph(TracedFunction(tokenize_samples, network, log_mel), torch.randn(SAMPLE_RATE), output_dir / "fp32.onnx")
    quantize_graph(output_dir, lambda name: "/blocks." in name)
