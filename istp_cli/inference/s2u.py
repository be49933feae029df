"""Running a stored S2U model: audio or features to units."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from istp_cli.errors import ModelError
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.models.encoder.encoder import Encoder
from istp_cli.models.manifest import is_bundled
from istp_cli.models.metadata import UNKNOWN_ENCODER, ModelMetadata, find_model, load_metadata
from istp_cli.models.nn.batch import PaddedBatch, batch_by_length, batch_in_order
from istp_cli.models.nn.device import is_int8_fastest, resolve_device, resolve_precision
from istp_cli.models.nn.linear import prepack_linear_layers
from istp_cli.models.nn.lora import merge_lora
from istp_cli.models.nn.workers import map_in_parallel
from istp_cli.models.registry import load_tokenizer_model
from istp_cli.text.phone_ids import PhoneSet
from istp_cli.utils.hashing import match_encoder_fingerprints

STORED_FEATURE_BATCH_FRAMES = {"cpu": 1500, "cuda": 50000}
# On the CPU, each worker tokenizes its encoder's output one utterance at a time.
ENCODER_OUTPUT_BATCH_FRAMES = {"cpu": 1, "cuda": 8000}

PredictFn = Callable[[PaddedBatch], list[np.ndarray]]


class SpeechToUnit:
    """A stored tokenizer head, with its encoder loaded on first use.

    Args:
        model: A model name or directory, as `find_model` accepts.
        config_files: YAML files of run-time settings.
        overrides: `KEY=VALUE` run-time settings.
        device: `cpu`, `cuda` or `cuda:N`. None selects the current GPU if there is one.
    """

    def __init__(
        self,
        model: Path,
        config_files: Sequence[Path] = (),
        overrides: Sequence[str] = (),
        device: str | torch.device | None = None,
    ) -> None:
        self.device = resolve_device(device)
        self.model_dir = find_model(model, "s2u")
        self.metadata = load_metadata(self.model_dir, config_files, overrides)
        precision = self.metadata.config.encoder.precision
        # Only the bundled heads have been evaluated on int8 features, so other models keep their units.
        if precision == "auto" and is_bundled(self.model_dir.resolve().parent) and is_int8_fastest(self.device):
            precision = "int8"
        self.precision = resolve_precision(self.device, precision)
        """The encoder's precision: `fp32`, `bf16` or `int8`."""
        self.model = load_tokenizer_model(self.model_dir, self.metadata, self.device)
        merge_lora(self.model)
        prepack_linear_layers(self.model, self.precision)

    @cached_property
    def encoder(self) -> Encoder:
        """The frozen encoder, checked against the fingerprint in the metadata."""
        config = self.metadata.config.encoder
        self.check_encoder_fingerprint(EncoderCheckpoint.from_config(config).fingerprint, f"the encoder {config.name}")
        return Encoder(config.model_copy(update={"precision": self.precision}), self.device)

    def check_encoder_fingerprint(self, fingerprint: str, source_name: str) -> None:
        """Raise `ModelError`, naming `source_name`, unless `fingerprint` is that of the training features."""
        if match_encoder_fingerprints(fingerprint, self.metadata.encoder_fingerprint):
            return
        config = ModelMetadata.load(self.model_dir).config.encoder
        hint = f"Use layer {config.frozen_layers} of {config.name} with its original weights, from istp dump-features"
        if self.metadata.encoder_fingerprint == UNKNOWN_ENCODER:
            hint = "Give a feats.scp from the tool that wrote its training features"
        raise ModelError(
            f"the features of {source_name} have the fingerprint {fingerprint}, but {self.model_dir} was trained on "
            f"{self.metadata.encoder_fingerprint}.\n{hint}."
        )

    def tokenize_audio(self, waveforms: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the frame-level units of each of `waveforms`, float32 at 16 kHz, in order."""
        return self.encoder.encode(waveforms, self._tokenize_encoder_output)

    def tokenize_features(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the frame-level units of each of `features` `(frames, feature_dim)`, in order."""
        return self._predict_stream(features, self.model.tokenize)

    def recognize_phones(self, features: Iterable[np.ndarray]) -> Iterator[list[str]]:
        """Yield the phone decoder's output for each of `features` `(frames, feature_dim)`, in order."""
        return map(PhoneSet(self.metadata.phones).decode, self._predict_stream(features, self.model.recognize_phones))

    def _tokenize_encoder_output(self, features: list[torch.Tensor]) -> list[np.ndarray]:
        lengths = np.array([len(frames) for frames in features])
        nonempty_indices = np.flatnonzero(lengths)
        outputs = [np.zeros(0, np.int64)] * len(features)
        for batch in batch_by_length(lengths[nonempty_indices], ENCODER_OUTPUT_BATCH_FRAMES[self.device.type]):
            indices = nonempty_indices[batch]
            inputs = PaddedBatch.from_tensors([features[index] for index in indices]).to(self.device)
            for index, units in zip(indices, self.model.tokenize(inputs), strict=True):
                outputs[index] = units
        return outputs

    def _predict_stream(self, features: Iterable[np.ndarray], predict_fn: PredictFn) -> Iterator[np.ndarray]:
        batches = batch_in_order(features, len, STORED_FEATURE_BATCH_FRAMES[self.device.type])
        for outputs in map_in_parallel(lambda batch: self._predict_batch(batch, predict_fn), batches, self.device):
            yield from outputs

    def _predict_batch(self, features: list[np.ndarray], predict_fn: PredictFn) -> list[np.ndarray]:
        matrices = [matrix for matrix in features if len(matrix)]
        if invalid_dims := {matrix.shape[1] for matrix in matrices} - {self.metadata.feature_dim}:
            raise ModelError(
                f"the features have {min(invalid_dims)} dimensions, but {self.model_dir} takes "
                f"{self.metadata.feature_dim}. Give features of the encoder that it was trained on."
            )
        outputs = iter(predict_fn(PaddedBatch.from_arrays(matrices).to(self.device)) if matrices else [])
        return [next(outputs) if len(matrix) else np.zeros(0, np.int64) for matrix in features]
