"""Finding an encoder's files, in a directory or on the Hugging Face hub."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from istp_cli.config import EncoderConfig
from istp_cli.errors import ModelError
from istp_cli.models.encoder.base import EncoderFamily
from istp_cli.models.encoder.registry import find_encoder_family
from istp_cli.utils.hashing import get_cached_digest, hash_file_sampled, hash_values, join_encoder_fingerprint
from istp_cli.utils.hub import fetch_model_file, find_first_model_file

if TYPE_CHECKING:
    from torch import Tensor

WEIGHT_FILES = (
    "model.safetensors",
    "pytorch_model.bin",
    "model.safetensors.index.json",
    "pytorch_model.bin.index.json",
)
# These keys of config.json describe how the checkpoint was saved, and do not affect its output.
PROVENANCE_KEYS = ("_name_or_path", "transformers_version", "architectures", "torch_dtype", "dtype")


class EncoderStateDict(dict[str, "Tensor"]):
    """An encoder's weights. A missing key raises a `ModelError` that names it and `path`."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    def __missing__(self, key: str) -> "Tensor":
        raise make_missing_weight_error(self.path, key)


def make_missing_weight_error(path: Path, key: str) -> ModelError:
    """Return the error for a checkpoint at `path` that lacks the weight `key`."""
    return ModelError(f"{path} lacks the weight {key}, which its config.json requires. Download or save it again.")


@dataclass(frozen=True)
class EncoderCheckpoint:
    """A pretrained encoder's files, and the layer whose output is used as features."""

    family: EncoderFamily
    config: dict[str, Any]
    weights_path: Path
    """The weight file, or the index of a sharded checkpoint."""
    weight_files: tuple[Path, ...]
    """The files that hold the tensors."""
    normalizes_waveform: bool
    """Whether the encoder expects each waveform at zero mean and unit variance."""
    layer: int
    """The last frozen layer."""
    layer_norm: bool
    """Whether the features pass through a non-affine LayerNorm."""

    @classmethod
    def from_config(cls, encoder: EncoderConfig) -> "EncoderCheckpoint":
        """Locate the files of `encoder`, and download those that are not cached."""
        config_path = _fetch_encoder_file(encoder, "config.json")
        weights_path = config_path and find_first_model_file(
            encoder.name, WEIGHT_FILES, "encoder.name", encoder.revision
        )
        if not (config_path and weights_path):
            raise ModelError(
                f"the encoder {encoder.name} lacks config.json, or {' or '.join(WEIGHT_FILES[:2])}.\n"
                "Set encoder.name to a Whisper, wav2vec 2.0, HuBERT or WavLM model on the hub, or to its directory."
            )
        config = _read_json(config_path)
        family = find_encoder_family(config, encoder.name)
        if encoder.layer > (num_layers := family.get_num_layers(config)):
            raise ModelError(f"encoder.layer is {encoder.layer}, but {encoder.name} has {num_layers} layers. Lower it.")
        preprocessor_path = _fetch_encoder_file(encoder, "preprocessor_config.json")
        normalizes_waveform = family.normalizes_waveform(_read_json(preprocessor_path) if preprocessor_path else {})
        weight_files = _find_shards(encoder, weights_path) if weights_path.suffix == ".json" else (weights_path,)
        return cls(
            family,
            config,
            weights_path,
            weight_files,
            normalizes_waveform,
            encoder.frozen_layers,
            encoder.frozen_config.layer_norm,
        )

    @property
    def feature_dim(self) -> int:
        """The output dimension of `layer`."""
        return self.family.get_feature_dim(self.config, self.layer)

    @property
    def sampled_fingerprint(self) -> str:
        """A hash of a sample of the weight file. It names feature dumps, and is all that release 0.4.0 stored."""
        return (
            f"{hash_values(*map(hash_file_sampled, self.weight_files), self.normalizes_waveform)}-{self._output_name}"
        )

    @property
    def fingerprint(self) -> str:
        """A hash of every weight and the config. Compare two with `match_encoder_fingerprints`."""
        config = {key: value for key, value in self.config.items() if key not in PROVENANCE_KEYS}
        weights_digest = get_cached_digest(self.weight_files, self._hash_tensors)
        full_digest = hash_values(weights_digest, config, self.normalizes_waveform, self._output_name)
        return join_encoder_fingerprint(self.sampled_fingerprint, full_digest)

    @property
    def _output_name(self) -> str:
        return f"layer{self.layer}{'-norm' if self.layer_norm else ''}"

    def load_tensors(self) -> EncoderStateDict:
        """Load the encoder's weights in fp32."""
        tensors = EncoderStateDict(self.weights_path)
        for path in self.weight_files:
            try:
                tensors.update(self._read_tensors(path))
            except Exception as error:
                raise ModelError(f"{path} is corrupt ({error}). Delete it, and download it again.") from None
        return tensors

    def _read_tensors(self, path: Path) -> Iterator[tuple[str, "Tensor"]]:
        import torch
        from safetensors.torch import load_file

        state_dict = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        for name, tensor in state_dict.items():
            if key := self.family.rename_weight(self.config, name):
                yield key, tensor.float()

    def _hash_tensors(self) -> str:
        """Hash values rather than files, so that the file format and the sharding do not matter."""
        hasher = hashlib.sha256()
        for name, tensor in sorted(self.load_tensors().items()):
            hasher.update(name.encode())
            hasher.update(tensor.detach().contiguous().numpy().data)
        return hasher.hexdigest()


def _find_shards(encoder: EncoderConfig, index_path: Path) -> tuple[Path, ...]:
    shards = {
        name: _fetch_encoder_file(encoder, name)
        for name in sorted(set(_read_json(index_path).get("weight_map", {}).values()))
    }
    if missing_names := [name for name, path in shards.items() if path is None]:
        raise ModelError(f"{index_path} lists {missing_names[0]}, which is missing. Download the encoder again.")
    return tuple(filter(None, shards.values()))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ModelError(f"{path} is corrupt ({error}). Delete it, and download it again.") from None


def _fetch_encoder_file(encoder: EncoderConfig, name: str) -> Path | None:
    return fetch_model_file(encoder.name, name, "encoder.name", encoder.revision)
