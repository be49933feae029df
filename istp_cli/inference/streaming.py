"""Tokenizing audio as it arrives, with bounded latency and constant memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from istp_cli.config import FRAME_MS
from istp_cli.errors import AudioError, ModelError
from istp_cli.inference.fork import make_fork_safe
from istp_cli.inference.s2u import SpeechToUnit
from istp_cli.kaldi.audio import convert_samples
from istp_cli.models.encoder.encoder import normalize_frames
from istp_cli.models.encoder.streaming import StreamingWhisper
from istp_cli.models.encoder.whisper import WhisperEncoder
from istp_cli.models.nn.cuda import configure_backends
from istp_cli.utils.frames import HOP_SAMPLES, RECEPTIVE_FIELD_SAMPLES, SAMPLE_RATE, count_encoder_frames

# All in encoder frames of 20 ms. The algorithmic latency is the chunk, the lookahead and 5 ms.
CHUNK_FRAMES = 20
LOOKAHEAD_FRAMES = 18
# The left context of the resampler, the STFT and the stem's convolutions.
OVERLAP_FRAMES = 2
# Whisper has 1,500 positions. When they run out, a new segment begins with this much of the old one.
SEGMENT_PREFIX_FRAMES = 100


class StreamingModel:
    """The weights that all streams of the tokenizer `s2u` use.

    Raises:
        ModelError: The encoder is not Whisper, the units have prosody marks, or their width does not divide a chunk.
    """

    def __init__(self, s2u: SpeechToUnit) -> None:
        encoder_config = s2u.metadata.config.encoder
        network = s2u.encoder.network
        if not isinstance(network, WhisperEncoder):
            raise ModelError(
                f"streaming needs a Whisper encoder, but {s2u.model_dir} uses {encoder_config.name}.\n"
                "Adapt it to one with the same unit ids: run.sh --init_model MODEL --config conf/bundled.yaml"
            )
        if s2u.metadata.has_prosody_marks:
            raise ModelError(f"{s2u.model_dir} has prosody marks, which need the whole utterance. Tokenize it offline.")
        self.frames_per_unit = round(s2u.metadata.unit_seconds * SAMPLE_RATE / HOP_SAMPLES)
        if CHUNK_FRAMES % self.frames_per_unit:
            raise ModelError(
                f"{s2u.model_dir} has units of {FRAME_MS * self.frames_per_unit} ms, which do not divide a "
                f"streaming chunk of {FRAME_MS * CHUNK_FRAMES} ms. Tokenize it offline."
            )
        self.device = s2u.encoder.device
        self.head = s2u.model
        self.log_mel = network.log_mel
        self.layers: list[nn.Module] = [*network.layers, *s2u.model.get_encoder_layers()]
        self.layer_norm = encoder_config.layer_norm


class FeatureChunk(NamedTuple):
    """The features `(frames, dim)` of a chunk and then of its lookahead, and the chunk's own frame count."""

    features: Tensor
    num_frames: int


class FeatureStream:
    """Cuts audio at `sample_rate` into chunks on a fixed grid, and encodes them with `model`."""

    def __init__(self, model: StreamingModel, sample_rate: int) -> None:
        self.model = model
        self.sample_rate = sample_rate
        self.encoder = StreamingWhisper(model.log_mel, model.layers)
        self.buffer = np.zeros(0, np.float32)
        self.buffer_offset = 0
        """The index of the buffer's first sample in the stream."""
        self.next_frame = 0

    def encode_samples(self, samples: np.ndarray, is_last: bool = False) -> Iterator[FeatureChunk]:
        """Append `samples`, and yield each chunk whose lookahead has arrived, or with `is_last` all that remain."""
        self.buffer = np.concatenate([self.buffer, samples])
        num_samples = self.buffer_offset + len(self.buffer)
        resampled_length = num_samples * SAMPLE_RATE / self.sample_rate
        available_frames = count_encoder_frames(int(resampled_length + (0.5 if is_last else 0)))
        while self.next_frame + CHUNK_FRAMES + LOOKAHEAD_FRAMES <= available_frames:
            yield self._encode_chunk(CHUNK_FRAMES, LOOKAHEAD_FRAMES)
        while is_last and (remaining_frames := available_frames - self.next_frame):
            num_frames = min(CHUNK_FRAMES, remaining_frames)
            yield self._encode_chunk(num_frames, remaining_frames - num_frames)
        # A copy, since a view would keep all of a long input alive.
        first_index = self._to_sample_index(max(0, self.next_frame - SEGMENT_PREFIX_FRAMES) * HOP_SAMPLES)
        self.buffer = self.buffer[first_index - self.buffer_offset :].copy()
        self.buffer_offset = first_index

    def _encode_chunk(self, num_frames: int, lookahead_frames: int) -> FeatureChunk:
        context_frames = overlap_frames = min(OVERLAP_FRAMES, self.next_frame)
        if self.encoder.num_cached_frames + num_frames + lookahead_frames > self.encoder.max_frames:
            self.encoder.reset()
            context_frames = SEGMENT_PREFIX_FRAMES
            overlap_frames = 0
        samples = self._read_window(self.next_frame - context_frames, self.next_frame + num_frames + lookahead_frames)
        features = self.encoder.encode_chunk(samples, overlap_frames, lookahead_frames)
        features = features[context_frames - overlap_frames :]
        self.next_frame += num_frames
        return FeatureChunk(normalize_frames(features) if self.model.layer_norm else features, num_frames)

    def _read_window(self, start_frame: int, end_frame: int) -> Tensor:
        # Each window is resampled separately: soxr's streaming interface would add up to 120 ms of latency.
        start = start_frame * HOP_SAMPLES
        end = (end_frame - 1) * HOP_SAMPLES + RECEPTIVE_FIELD_SAMPLES
        start_index, end_index = (self._to_sample_index(index) - self.buffer_offset for index in (start, end))
        resampled = convert_samples(self.buffer[start_index:end_index], self.sample_rate)[: end - start]
        return torch.from_numpy(np.pad(resampled, (0, end - start - len(resampled)))).to(self.model.device)

    def _to_sample_index(self, index_at_16khz: int) -> int:
        return index_at_16khz * self.sample_rate // SAMPLE_RATE


class UnitStream:
    """One utterance that is tokenized as it arrives. `Tokenizer.create_stream` builds one.

    Args:
        model: The weights, which streams in any number of threads may use at once.
        sample_rate: The rate of the pushed audio in Hz.
    """

    def __init__(self, model: StreamingModel, sample_rate: int) -> None:
        # Rejects an invalid rate now, and not at the first chunk.
        convert_samples([], sample_rate)
        self._model = model
        self._sample_rate = sample_rate
        self._reset()

    def push(self, chunk: ArrayLike | Tensor) -> list[int]:
        """Append audio, and return the frame-level units that have become final.

        Args:
            chunk: Any number of mono samples, as floats in [-1, 1] or as PCM integers.
        """
        samples = np.asarray(chunk.detach().cpu() if isinstance(chunk, Tensor) else chunk)
        if samples.ndim == 2 and 1 in samples.shape:
            samples = samples.ravel()
        if samples.ndim != 1:
            raise AudioError(
                f"chunk is {samples.dtype} of shape {samples.shape}. Give mono samples in a 1-D array; "
                "for raw PCM bytes, numpy.frombuffer(chunk, '<i2')."
            )
        return self._tokenize(convert_samples(samples, SAMPLE_RATE), is_last=False)

    def flush(self) -> list[int]:
        """End the utterance, and return its remaining units. The next `push` starts a new utterance."""
        units = self._tokenize(np.zeros(0, np.float32), is_last=True)
        self._reset()
        return units

    def _reset(self) -> None:
        self._features = FeatureStream(self._model, self._sample_rate)
        self._previous_features: list[Tensor] = []
        self._previous_unit: int | None = None

    @make_fork_safe
    def _tokenize(self, samples: np.ndarray, is_last: bool) -> list[int]:
        units = []
        device = self._model.device
        # A caller's autocast would change the units.
        with configure_backends(device), torch.inference_mode(), torch.autocast(device.type, enabled=False):
            for chunk in self._features.encode_samples(samples, is_last):
                units += self._tokenize_chunk(chunk)
        return units

    def _tokenize_chunk(self, chunk: FeatureChunk) -> list[int]:
        frames_per_unit = self._model.frames_per_unit
        # The previous chunk is the left context of the head's convolutions.
        features = torch.cat([*self._previous_features, chunk.features])
        context_units = (len(features) - len(chunk.features)) // frames_per_unit
        num_units = -(-chunk.num_frames // frames_per_unit)
        units = self._model.head.tokenize_chunk(features, context_units, self._previous_unit)[:num_units].tolist()
        self._previous_features = [chunk.features[: chunk.num_frames]]
        self._previous_unit = units[-1]
        return units
