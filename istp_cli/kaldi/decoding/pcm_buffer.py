"""Decoded audio in a temporary file, for formats that cannot be read at random offsets."""

import os
import tempfile
from dataclasses import dataclass
from typing import IO

import numpy as np
import soundfile
import soxr

from istp_cli.kaldi.decoding.headers import check_sample_rate

_BLOCK_FRAMES = 1 << 16


@dataclass
class _PcmSection:
    """Consecutive frames that have the same format."""

    sample_rate: int
    num_channels: int
    num_frames: int = 0


class PcmBuffer:
    """Collects blocks of samples whose sample rate and channel count may change midway.

    Args:
        storage: An empty temporary file.
        name: The source's name in error messages.
    """

    def __init__(self, storage: IO[bytes], name: str) -> None:
        self._storage = storage
        self._name = name
        self._sections: list[_PcmSection] = []

    def clear(self) -> None:
        """Discard all blocks."""
        self._storage.seek(0)
        self._storage.truncate()
        self._sections.clear()

    def append(self, block: np.ndarray, sample_rate: int) -> None:
        """Add a block at the end.

        Args:
            block: C-contiguous float32 (frames, channels).
            sample_rate: The block's sample rate in Hz.
        """
        num_frames, num_channels = block.shape
        section = self._sections[-1] if self._sections else None
        if section is None or section.sample_rate != sample_rate or section.num_channels != num_channels:
            check_sample_rate(sample_rate, self._name)
            section = _PcmSection(sample_rate, num_channels)
            self._sections.append(section)
        section.num_frames += num_frames
        self._storage.write(block.data)

    def open_audio(self) -> soundfile.SoundFile:
        """Return all blocks as one seekable file, at the highest sample rate and channel count among them."""
        if not self._sections:
            raise ValueError(f"{self._name} contains no audio samples")
        sample_rate = max(section.sample_rate for section in self._sections)
        num_channels = max(section.num_channels for section in self._sections)
        if len(self._sections) == 1:
            return _open_raw(self._storage, sample_rate, num_channels)
        self._storage.seek(0)
        with tempfile.TemporaryFile() as converted:
            for section in self._sections:
                self._convert_section(section, converted, sample_rate, num_channels)
            return _open_raw(converted, sample_rate, num_channels)

    def _convert_section(self, section: _PcmSection, output: IO[bytes], sample_rate: int, num_channels: int) -> None:
        resampler = soxr.ResampleStream(section.sample_rate, sample_rate, section.num_channels, dtype="float32")
        for start in range(0, section.num_frames, _BLOCK_FRAMES):
            num_frames = min(_BLOCK_FRAMES, section.num_frames - start)
            values = np.frombuffer(self._storage.read(4 * section.num_channels * num_frames), np.float32)
            block = values.reshape(num_frames, section.num_channels)
            if section.sample_rate != sample_rate:
                block = resampler.resample_chunk(block, last=start + num_frames == section.num_frames)
            # Missing channels repeat the existing ones, so a mono section keeps its level in any channel.
            output.write(block[:, np.arange(num_channels) % section.num_channels].tobytes())


def _open_raw(storage: IO[bytes], sample_rate: int, num_channels: int) -> soundfile.SoundFile:
    storage.flush()
    descriptor = os.dup(storage.fileno())
    os.lseek(descriptor, 0, os.SEEK_SET)
    return soundfile.SoundFile(descriptor, "r", sample_rate, num_channels, "FLOAT", format="RAW")
