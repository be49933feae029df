"""Whisper's encoder on a stream: chunked attention with a lookahead and a KV cache."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from torch import Tensor, nn
from torch.nn import functional

from istp_cli.models.encoder.log_mel import MIN_PEAK, LogMel, power_to_features
from istp_cli.models.encoder.transformer_layer import TransformerLayer
from istp_cli.models.encoder.whisper import WhisperStem


class StreamingWhisper:
    """Encodes consecutive chunks of one segment. Frames attend to their chunk, its lookahead and all earlier chunks.

    Args:
        log_mel: The encoder's front end.
        layers: The stem, and then the transformer layers.
    """

    def __init__(self, log_mel: LogMel, layers: Sequence[nn.Module]) -> None:
        self.log_mel = log_mel
        self.stem = cast(WhisperStem, layers[0])
        self.layers = cast(Sequence[TransformerLayer], layers[1:])
        self.kv_caches: dict[int, Tensor] = {}
        """By layer index: keys and values, `(2, heads, max_frames, head_dim)`."""
        self.max_frames = len(self.stem.positions)
        self.num_cached_frames = 0
        self.peak = float(MIN_PEAK)
        """The segment's highest log10 mel power so far, which stands in for the whole utterance's."""

    def reset(self) -> None:
        """Start a new segment at position 0."""
        self.num_cached_frames = 0
        self.peak = float(MIN_PEAK)

    def encode_chunk(self, samples: Tensor, overlap_frames: int, lookahead_frames: int) -> Tensor:
        """Return the features `(frames, dim)` of a chunk and its lookahead, and cache the chunk's keys and values.

        Args:
            samples: At 16 kHz: the overlap, the chunk and the lookahead.
            overlap_frames: The number of leading frames that only give the convolutions their left context.
            lookahead_frames: The number of trailing frames that the next chunk will encode again.
        """
        power = self.log_mel.compute_mel_power(samples)
        self.peak = max(self.peak, float(power.max().log10()))
        mel_rows = power_to_features(power, self.peak).view(len(power) // 2, -1)
        frames = self.stem(mel_rows, None, self.num_cached_frames - overlap_frames)[overlap_frames:]
        for layer_index, layer in enumerate(self.layers):
            frames = layer(frames, None, partial(self._attend_with_cache, layer_index))
        self.num_cached_frames += len(frames) - lookahead_frames
        return frames.float()

    def _attend_with_cache(self, layer_index: int, qkv: Tensor) -> Tensor:
        num_heads = self.layers[layer_index].num_heads
        projections = qkv.unflatten(1, (3, num_heads, -1)).permute(1, 2, 0, 3)
        if layer_index not in self.kv_caches:
            self.kv_caches[layer_index] = qkv.new_empty(2, num_heads, self.max_frames, projections.shape[-1])
        # The next chunk overwrites the lookahead's entries.
        kv_cache = self.kv_caches[layer_index][:, :, : self.num_cached_frames + len(qkv)]
        kv_cache[:, :, self.num_cached_frames :] = projections[1:]
        keys, values = kv_cache[:, None]
        return functional.scaled_dot_product_attention(projections[:1], keys, values)[0].transpose(0, 1).flatten(1)
