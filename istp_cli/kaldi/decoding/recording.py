"""Opening a value of wav.scp as seekable audio, with libsndfile or FFmpeg.

Invalid audio raises `ValueError` with the cause alone. Callers add the utterance.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import numpy as np
import soundfile

from istp_cli.kaldi.decoding import headers, mpeg, ogg
from istp_cli.kaldi.decoding.embedded import locate_embedded_audio, open_embedded_audio
from istp_cli.kaldi.decoding.headers import AudioInfo
from istp_cli.kaldi.decoding.pcm_buffer import PcmBuffer
from istp_cli.kaldi.sources import is_command, split_ark_offset
from istp_cli.kaldi.streams import BUFFER_BYTES, copy_byte_ranges, open_regular_file

_MAX_BLOCK_VALUES = 1 << 19
# libsndfile reports a frame count of 2**63 - 1 if the header has none.
_UNKNOWN_LENGTH_THRESHOLD = 1 << 62


class Recording:
    """Open audio, with its length, sample rate and channel count in `info`.

    Args:
        audio_file: The decoder, which the caller closes.
        name: The source's name in error messages.
    """

    def __init__(self, audio_file: soundfile.SoundFile, name: str) -> None:
        self._audio_file = audio_file
        self._name = name
        self.info = AudioInfo(audio_file.frames, audio_file.samplerate, audio_file.channels)
        headers.check_sample_rate(audio_file.samplerate, name)

    def read_blocks(self, start: int, end: int) -> Iterator[np.ndarray]:
        """Yield the samples from index `start` up to `end`, as float32 (frames, channels) blocks of bounded size."""
        position = start
        is_pcm = self._audio_file.subtype.startswith("PCM")
        try:
            if start < end and self._audio_file.seekable() and start != self._audio_file.tell():
                self._audio_file.seek(start)
            while position < end:
                num_frames = min(end - position, _MAX_BLOCK_VALUES // self.info.num_channels)
                block = self._audio_file.read(num_frames, dtype="float32", always_2d=True)
                if not len(block):
                    raise ValueError(f"{self._name} is truncated: it ends at {position / self.info.sample_rate:.2f} s")
                if not is_pcm and not np.isfinite(block).all():
                    raise ValueError(f"{self._name} contains NaN or infinite samples")
                position += len(block)
                yield block
        except soundfile.LibsndfileError as error:
            raise ValueError(f"{self._name} is corrupt or truncated ({error.error_string.rstrip('.')})") from None


@contextmanager
def open_recording(source: str) -> Iterator[Recording]:
    """Open `source`, a file, `container:number` or a command. Audio that cannot seek goes to a temporary file."""
    with ExitStack() as stack:
        stream: BinaryIO
        if is_command(source):
            name = f"the output of `{source}`"
            stream = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            _run_command(source, stream)
        else:
            name = source
            path, offset = split_ark_offset(source)
            stream = stack.enter_context(
                open_regular_file(path) if offset is None else open_embedded_audio(path, offset)
            )
        # A command cannot seek back to correct its header, so the length that it declares may be wrong.
        yield Recording(stack.enter_context(_open_audio(stream, name, check_length=not is_command(source))), name)


def probe_audio(source: str, decode: bool = False) -> AudioInfo:
    """Return a recording's length, sample rate and channel count, from its header if possible.

    Args:
        source: A value of wav.scp.
        decode: Also decode every sample, to detect corruption that the header does not show.
    """
    if not decode and not is_command(source) and (info := _read_header_info(source)):
        return info
    with open_recording(source) as recording:
        if decode:
            for _ in recording.read_blocks(0, recording.info.num_samples):
                pass
        return recording.info


def _read_header_info(source: str) -> AudioInfo | None:
    path, offset = split_ark_offset(source)
    if offset is None:
        with open_regular_file(path) as stream:
            return headers.read_header_info(stream.fileno())
    with locate_embedded_audio(path, offset) as (stream, byte_range):
        if info := headers.read_header_info(stream.fileno(), byte_range):
            return info
        # An MP3 header is parsed only in a file of its own, and copying is far cheaper than decoding.
        with copy_byte_ranges(stream, [byte_range]) as copy:
            return headers.read_header_info(copy.fileno())


def _run_command(command: str, output: BinaryIO) -> None:
    # Without pipefail, a failure early in a pipeline would yield short audio and no error.
    arguments = ["bash", "-o", "pipefail", "-c", command.removesuffix("|")]
    result = subprocess.run(arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, check=False)
    if result.returncode:
        stderr = " ".join(result.stderr[-500:].decode(errors="replace").split()) or "nothing on stderr"
        raise ValueError(f"the command `{command}` exited with status {result.returncode} ({stderr})")
    output.seek(0)


def _open_audio(stream: BinaryIO, name: str, check_length: bool) -> soundfile.SoundFile:
    """Return seekable audio with a separate file descriptor, so that it stays valid after `stream` is closed."""
    magic = os.pread(stream.fileno(), 4, 0)
    chained_streams = ogg.find_chained_streams(stream.fileno()) if magic == b"OggS" else []
    if len(chained_streams) > 1:
        return _decode_chained_streams(stream, chained_streams, name, check_length)
    audio_file = _open_with_soundfile(stream, name, check_length)
    if audio_file is not None and audio_file.seekable():
        return audio_file
    with tempfile.TemporaryFile(buffering=BUFFER_BYTES) as storage:
        buffer = PcmBuffer(storage, name)
        if audio_file is None:
            # Deferred: PyAV is slow to import, and most corpora do not need it.
            from istp_cli.kaldi.decoding.ffmpeg import decode_with_ffmpeg

            decode_with_ffmpeg(stream, buffer, name)
        else:
            # Telephone codecs such as GSM can only be read sequentially.
            _append_and_close(audio_file, buffer, name)
        decoded_file = buffer.open_audio()
    if check_length and magic.startswith(mpeg.MPEG_PREFIXES):
        mpeg.check_decoded_length(stream.fileno(), decoded_file.frames, decoded_file.samplerate, name)
    return decoded_file


def _decode_chained_streams(
    stream: BinaryIO, byte_ranges: list[tuple[int, int]], name: str, check_length: bool
) -> soundfile.SoundFile:
    # Each is decoded separately, since FFmpeg rejects a change of codec or format within an Ogg file.
    with tempfile.TemporaryFile(buffering=BUFFER_BYTES) as storage:
        buffer = PcmBuffer(storage, name)
        for byte_range in byte_ranges:
            with copy_byte_ranges(stream, [byte_range]) as chained_stream:
                _append_and_close(_open_audio(chained_stream, name, check_length), buffer, name)
        return buffer.open_audio()


def _append_and_close(audio_file: soundfile.SoundFile, buffer: PcmBuffer, name: str) -> None:
    with audio_file:
        for block in Recording(audio_file, name).read_blocks(0, audio_file.frames):
            buffer.append(block, audio_file.samplerate)


def _open_with_soundfile(stream: BinaryIO, name: str, check_length: bool) -> soundfile.SoundFile | None:
    """Return the file opened with libsndfile, or None if FFmpeg has to decode it."""
    file_size = os.fstat(stream.fileno()).st_size
    header = os.pread(stream.fileno(), 8, 0)
    if not file_size:
        raise ValueError(f"{name} is empty")
    truncation_error = ValueError(f"{name} is truncated: it has fewer samples than its header declares")
    # libsndfile returns wrong samples for MP3 that is read in blocks, and only estimates the length of some files.
    if header.startswith(mpeg.MPEG_PREFIXES):
        xing = mpeg.read_xing_header(stream.fileno()) if check_length else None
        if xing and xing.byte_count > file_size:
            raise truncation_error
        if xing and not mpeg.is_file_covered_by_xing(stream.fileno(), xing):
            # Raises for a truncated stream among concatenated ones, which FFmpeg decodes without an error.
            mpeg.find_audio_ranges(stream.fileno(), name)
        return None
    try:
        audio_file = soundfile.SoundFile(os.dup(stream.fileno()))
    except soundfile.LibsndfileError:
        return None
    if check_length and headers.is_truncated(audio_file, stream.fileno()):
        audio_file.close()
        raise truncation_error
    is_streamed_wav = (
        not audio_file.frames and header.startswith(b"RIFF") and int.from_bytes(header[4:8], "little") + 8 != file_size
    )
    if is_streamed_wav or audio_file.frames >= _UNKNOWN_LENGTH_THRESHOLD or audio_file.format == "MP3":
        audio_file.close()
        return None
    return audio_file
