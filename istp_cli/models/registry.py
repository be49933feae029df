"""Building each kind of model from its metadata, and saving and loading its weights."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from istp_cli.errors import ModelError
from istp_cli.models.manifest import FORMAT_VERSION
from istp_cli.models.metadata import WEIGHTS_FILENAME, ModelMetadata
from istp_cli.models.migrations import migrate_weight_keys
from istp_cli.models.nn.device import resolve_device
from istp_cli.models.nn.weights import save_tensors
from istp_cli.models.s2u.base import TokenizerModel
from istp_cli.models.s2u.prosody import ProsodyTokenizer
from istp_cli.models.t2u.bart import BartT2U
from istp_cli.models.t2u.ctc import CtcT2U
from istp_cli.text.phone_ids import PhoneSet

if TYPE_CHECKING:
    from istp_cli.models.u2s.base import Detokenizer

T2U_CLASSES: dict[str, type[BartT2U] | type[CtcT2U]] = {"t2u-bart": BartT2U, "t2u-ctc": CtcT2U}


def build_s2u(metadata: ModelMetadata) -> TokenizerModel:
    """Build the untrained tokenizer of `metadata`, without prosody marks."""
    return pkgutil.resolve_name(metadata.head.builder)(metadata)


def load_tokenizer_model(
    model_dir: Path, metadata: ModelMetadata, device: torch.device | None = None
) -> TokenizerModel:
    """Build the tokenizer of `metadata`, with any prosody marks, and load its weights from `model_dir` to `device`."""
    model = build_s2u(metadata)
    if metadata.has_prosody_marks:
        model = ProsodyTokenizer(model, metadata)
    load_weights(model_dir, model, device)
    return model


def build_t2u(metadata: ModelMetadata) -> BartT2U | CtcT2U:
    """Build the untrained T2U of `metadata`."""
    config = metadata.config
    network_config = getattr(config.t2u, metadata.kind.removeprefix("t2u-"))
    phone_set = PhoneSet(metadata.phones)
    allow_repeats = not config.loop.dedup
    model_class = T2U_CLASSES[metadata.kind]
    return model_class(network_config, phone_set, metadata.live_units, metadata.num_units, allow_repeats)


def load_t2u_model(model_dir: Path, metadata: ModelMetadata, device: torch.device | None = None) -> BartT2U | CtcT2U:
    """Build the T2U of `metadata`, and load its weights from `model_dir` to `device`."""
    model = build_t2u(metadata)
    load_weights(model_dir, model, device)
    return model


def build_u2s(metadata: ModelMetadata) -> "Detokenizer":
    """Build the untrained de-tokenizer of `metadata`."""
    # Imported here, so that tokenizing never needs torchaudio.
    from istp_cli.models.u2s.cross_attention import CrossAttentionDetokenizer
    from istp_cli.models.u2s.duration_based import DurationBasedDetokenizer
    from istp_cli.models.u2s.unit_encoder import DetokenizerVocabulary

    config = metadata.config.u2s
    model_class = DurationBasedDetokenizer if config.upsampling == "durations" else CrossAttentionDetokenizer
    return model_class(config, DetokenizerVocabulary(metadata.num_units, metadata.live_units, metadata.levels))


def load_u2s_model(model_dir: Path, metadata: ModelMetadata, device: torch.device | None = None) -> "Detokenizer":
    """Build the de-tokenizer of `metadata`, and load its weights from `model_dir` to `device`."""
    model = build_u2s(metadata)
    load_weights(model_dir, model, device)
    return model


def save_model(model_dir: Path, model: nn.Module, metadata: ModelMetadata) -> None:
    """Write the weights of `model`, and then `metadata`, to `model_dir` in the current format."""
    save_tensors(model_dir / WEIGHTS_FILENAME, model.state_dict())
    metadata.model_copy(update={"format_version": FORMAT_VERSION}).save(model_dir)


def load_weights(model_dir: Path, model: nn.Module, device: torch.device | None = None) -> None:
    """Load the weights in `model_dir`, of any format version, into `model`, and freeze it on `device`.

    None selects the default device.
    """
    path = model_dir / WEIGHTS_FILENAME
    format_version = ModelMetadata.load(model_dir).format_version
    try:
        model.load_state_dict(migrate_weight_keys(load_file(path), format_version))
    except (SafetensorError, OSError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ModelError(f"cannot load {path} ({cause}).\nCopy the model again, or retrain it.") from None
    model.to(resolve_device(device)).eval().requires_grad_(False)
