"""Decoding, through PyAV, the formats that soundfile does not read."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import BinaryIO, cast

import av
import numpy as np

from istp_cli.kaldi.decoding import mpeg
from istp_cli.kaldi.decoding.pcm_buffer import PcmBuffer
from istp_cli.kaldi.streams import copy_byte_ranges

# Excludes playlists, which would make FFmpeg open other files and URLs.
_FORMAT_WHITELIST = "mov,matroska,aac,mp3,ogg,flac,wav,w64,aiff,au,caf,nistsphere,asf,amr"
_BLOCK_SAMPLES = 1 << 15


def decode_with_ffmpeg(stream: BinaryIO, buffer: PcmBuffer, name: str) -> None:
    """Decode the first audio track.

    Args:
        stream: The encoded audio.
        buffer: The empty buffer that receives the samples.
        name: The source's name in error messages.
    """
    try:
        with _open_container(stream) as container:
            try:
                _decode_track(container, buffer)
                return
            except av.InvalidDataError:
                if container.format.name != "mp3":
                    raise
        # The MP3 decoder rejects tags and padding as it does corruption. The ffmpeg program skips all three.
        buffer.clear()
        audio_ranges = mpeg.find_audio_ranges(stream.fileno(), name)
        with copy_byte_ranges(stream, audio_ranges) as frames, _open_container(frames) as container:
            _decode_track(container, buffer)
    except av.FFmpegError as error:
        raise ValueError(f"{name} is corrupt, or is not audio in a known format ({error.strerror})") from None


def _open_container(stream: BinaryIO) -> av.container.InputContainer:
    options = {"format_whitelist": _FORMAT_WHITELIST}
    stream.seek(0)
    if stream.read(4) == b"RIFF":
        # FFmpeg decodes a WAV only if its header has no valid length.
        options["ignore_length"] = "1"
    stream.seek(0)
    return av.open(_FfmpegFileAdapter(stream), "r", container_options=options)


def _decode_track(container: av.container.InputContainer, buffer: PcmBuffer) -> None:
    frames = container.decode(audio=0) if container.streams.audio else iter(())
    for (sample_rate, layout, _), section in groupby(frames, _get_frame_format):
        for block in _interleave_frames(section, layout, sample_rate):
            buffer.append(block, sample_rate)


def _get_frame_format(frame: av.AudioFrame) -> tuple[int, av.AudioLayout, str]:
    return frame.sample_rate, frame.layout, frame.format.name


def _interleave_frames(
    frames: Iterator[av.AudioFrame], layout: av.AudioLayout, sample_rate: int
) -> Iterator[np.ndarray]:
    """Convert frames of one format to float32 (frames, channels) blocks."""
    interleaver = av.AudioResampler("flt", layout, sample_rate)
    num_channels = len(layout.channels)
    for frame in chain(_join_frames(frames), [None]):
        for packed in interleaver.resample(frame):
            # A view of the plane, which may be longer than its samples.
            values = np.frombuffer(cast(bytes, packed.planes[0]), np.float32, packed.samples * num_channels)
            yield values.reshape(-1, num_channels)


def _join_frames(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Concatenate frames of one format. Converting each MP3 frame of 576 samples would cost more than decoding it."""
    fifo = av.AudioFifo()
    for frame in frames:
        # The queue rejects gaps in the timestamps.
        frame.pts = None
        fifo.write(frame)
        if fifo.samples >= _BLOCK_SAMPLES and (block := fifo.read()):
            yield block
    if block := fifo.read():
        yield block


class _FfmpegFileAdapter:
    """A file adapter for FFmpeg, which expects a failed seek to return -1 instead of raising."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def read(self, size: int, /) -> bytes:
        return self._stream.read(size)

    def tell(self) -> int:
        return self._stream.tell()

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._stream.seek(offset, whence)
        except OSError:
            return -1
