"""Encoding waveforms of any length with a pretrained encoder, and the encoder's trainable top layers."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from istp_cli.config import EncoderConfig
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.models.encoder.transformer_layer import run_packed_layers
from istp_cli.models.nn.cuda import configure_backends
from istp_cli.models.nn.device import resolve_device, resolve_precision, to_device
from istp_cli.models.nn.lora import add_lora
from istp_cli.models.nn.workers import map_in_parallel, raise_malloc_thresholds
from istp_cli.utils.frames import (
    HOP_SAMPLES,
    RECEPTIVE_FIELD_SAMPLES,
    SAMPLE_RATE,
    FrameWindow,
    count_encoder_frames,
    iter_windows,
)

# The audio in one forward pass that makes the matrix products efficient.
BATCH_SECONDS = {"cpu": 4, "cuda": 200}
# The AVX2 int8 kernel repacks its weights in every call, so it needs more rows.
INT8_BATCH_SECONDS = 10


class _AudioChunk(NamedTuple):
    """The samples of one window of an utterance that has `total_frames`."""

    samples: np.ndarray
    window: FrameWindow
    total_frames: int

    @property
    def is_whole_utterance(self) -> bool:
        return self.window.keep_end - self.window.keep_start == self.total_frames


def _to_arrays(features: list[Tensor]) -> list[np.ndarray]:
    return [frames.cpu().numpy() for frames in features]


class Encoder:
    """The frozen layers of the encoder that `config` names, on `device`. None selects the default device."""

    def __init__(self, config: EncoderConfig, device: str | torch.device | None = None) -> None:
        self.checkpoint = EncoderCheckpoint.from_config(config)
        self.device = resolve_device(device)
        self.precision = resolve_precision(self.device, config.precision)
        raise_malloc_thresholds()
        self.network = self.checkpoint.family.build_network(self.checkpoint, self.precision, self.device)

    def encode(
        self, waveforms: Iterable[np.ndarray], postprocess_fn: Callable[[list[Tensor]], list[np.ndarray]] = _to_arrays
    ) -> Iterator[np.ndarray]:
        """Yield the float32 features `(frames, feature_dim)` of each waveform, in order.

        Args:
            waveforms: float32 samples at 16 kHz. Long ones are encoded in overlapping windows.
            postprocess_fn: Maps the features of several utterances to the arrays that are yielded instead.
        """

        def process_batch(batch: list[_AudioChunk]) -> list[tuple[_AudioChunk, np.ndarray]]:
            # Whole utterances are postprocessed in the worker, while their features are still on the device.
            encoded_chunks = self._encode_batch(batch)
            outputs = iter(postprocess_fn([frames for chunk, frames in encoded_chunks if chunk.is_whole_utterance]))
            return [
                (chunk, next(outputs) if chunk.is_whole_utterance else frames.cpu().numpy())
                for chunk, frames in encoded_chunks
            ]

        for results in map_in_parallel(process_batch, self._iter_batches(waveforms), self.device):
            for chunk, output in results:
                if chunk.is_whole_utterance:
                    yield output
                    continue
                start, _, keep_start, keep_end = chunk.window
                if keep_start == 0:
                    features = np.empty((chunk.total_frames, self.checkpoint.feature_dim), np.float32)
                features[keep_start:keep_end] = output[keep_start - start : keep_end - start]
                if keep_end == chunk.total_frames:
                    yield from configure_backends(self.device)(postprocess_fn)([torch.from_numpy(features)])

    def _iter_batches(self, waveforms: Iterable[np.ndarray]) -> Iterator[list[_AudioChunk]]:
        max_frames = self.checkpoint.family.max_input_frames
        batch_seconds = INT8_BATCH_SECONDS if self.precision == "int8" else BATCH_SECONDS[self.device.type]
        batch = []
        num_samples = 0
        for samples in waveforms:
            total_frames = count_encoder_frames(len(samples))
            for window in iter_windows(total_frames, max_frames) if total_frames else [FrameWindow(0, 0, 0, 0)]:
                is_last = window.end == total_frames
                end = len(samples) if is_last else (window.end - 1) * HOP_SAMPLES + RECEPTIVE_FIELD_SAMPLES
                batch.append(_AudioChunk(samples[window.start * HOP_SAMPLES : end], window, total_frames))
                num_samples += len(batch[-1].samples)
                if num_samples >= batch_seconds * SAMPLE_RATE:
                    yield batch
                    batch = []
                    num_samples = 0
        if batch:
            yield batch

    def _encode_batch(self, batch: list[_AudioChunk]) -> list[tuple[_AudioChunk, Tensor]]:
        waveforms = [to_device(torch.tensor(chunk.samples), self.device) for chunk in batch if chunk.total_frames]
        if self.checkpoint.normalizes_waveform:
            waveforms = list(map(normalize_waveform, waveforms))
        features = iter(self.network(waveforms) if waveforms else [])
        if self.checkpoint.layer_norm:
            features = map(normalize_frames, features)
        empty_features = torch.empty(0, self.checkpoint.feature_dim)
        return [(chunk, next(features) if chunk.total_frames else empty_features) for chunk in batch]


def normalize_waveform(samples: Tensor) -> Tensor:
    """Scale `samples` `(num_samples,)` to zero mean and unit variance."""
    centered = samples - samples.mean()
    return centered / (centered.square().mean() + 1e-7).sqrt()


def normalize_frames(frames: Tensor) -> Tensor:
    """Apply a non-affine LayerNorm to `frames` `(..., dim)`. A pre-norm encoder's frames differ widely in scale."""
    centered = frames - frames.mean(dim=-1, keepdim=True)
    return centered * (centered.square().mean(dim=-1, keepdim=True) + 1e-5).rsqrt()


class TrainableLayers(nn.ModuleList):
    """Trainable copies of the pretrained layers between the frozen ones and `config.layer`."""

    def __init__(self, config: EncoderConfig) -> None:
        checkpoint = EncoderCheckpoint.from_config(config)
        super().__init__(checkpoint.family.build_trainable_layers(checkpoint, config.layer))
        for parameter in self.parameters():
            # The checkpoint's tensors are memory-mapped, and its file may be replaced during training.
            parameter.data = parameter.data.clone()
        self.layer_norm = config.layer_norm
        self.max_input_frames = checkpoint.family.max_input_frames
        self.output_dim = checkpoint.family.get_feature_dim(checkpoint.config, config.layer)
        if config.lora_rank:
            add_lora(self, config.lora_rank)

    def forward(self, frames: Tensor, lengths: list[int] | None) -> Tensor:
        """Map packed `frames` `(sum(lengths), feature_dim)` to `(sum(lengths), output_dim)`."""
        frames = run_packed_layers(self, frames, lengths).float()
        return normalize_frames(frames) if self.layer_norm else frames
