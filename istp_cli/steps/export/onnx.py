"""Exporting a tokenizer and its encoder as one ONNX graph, from samples to units."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from istp_cli.errors import ModelError
from istp_cli.files import write_atomically
from istp_cli.inference.s2u import SpeechToUnit
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.models.encoder.encoder import normalize_frames, normalize_waveform
from istp_cli.models.nn.lora import merge_lora
from istp_cli.models.registry import load_tokenizer_model
from istp_cli.progress import Progress
from istp_cli.utils.frames import SAMPLE_RATE
from istp_cli.utils.hub import make_missing_package_error

logger = logging.getLogger(__name__)
OPSET_VERSION = 18


class _ExportableTokenizer(nn.Module):
    """The encoder and the head of `s2u`, in fp32 on the CPU."""

    def __init__(self, s2u: SpeechToUnit) -> None:
        super().__init__()
        encoder_config = s2u.metadata.config.encoder
        self.checkpoint = EncoderCheckpoint.from_config(encoder_config)
        s2u.check_encoder_fingerprint(self.checkpoint.fingerprint, f"the encoder {encoder_config.name}")
        # Loaded again, since ONNX has no operator for the prepacked layers of `s2u.model`.
        self.head = load_tokenizer_model(s2u.model_dir, s2u.metadata).cpu()
        merge_lora(self.head)
        self.encoder = self.checkpoint.family.build_exportable_network(self.checkpoint)

    def forward(self, samples: Tensor) -> Tensor:
        (features,) = self.encoder([normalize_waveform(samples) if self.checkpoint.normalizes_waveform else samples])
        return self.head.forward_onnx(normalize_frames(features) if self.checkpoint.layer_norm else features)


def export_onnx(s2u: SpeechToUnit, path: Path) -> None:
    """Write `s2u` to `path` as a graph that maps float32 `samples` at 16 kHz to int64 `units`, one for each frame."""
    try:
        import onnx
    except ImportError as error:
        raise make_missing_package_error(error, "onnx") from None

    with (
        Progress("ONNX export", 0),
        write_atomically(path) as temporary_path,
        warnings.catch_warnings(action="ignore"),
        torch.no_grad(),
    ):
        model = _ExportableTokenizer(s2u).eval()
        try:
            torch.onnx.export(
                model,
                (torch.linspace(-1, 1, SAMPLE_RATE),),
                temporary_path,
                input_names=["samples"],
                output_names=["units"],
                dynamic_axes={"samples": {0: "num_samples"}, "units": {0: "num_frames"}},
                opset_version=OPSET_VERSION,
                dynamo=False,
            )
        except ModelError as error:
            raise ModelError(f"{s2u.model_dir}: {error}") from None
        onnx.checker.check_model(temporary_path)
    logger.info(f"wrote {path}")
