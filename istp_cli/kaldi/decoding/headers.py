"""Audio headers: a fast path that reads the length without libsndfile, and the truncation check that it lacks."""

import os
import re
import struct
from typing import NamedTuple

import soundfile

from istp_cli.kaldi.decoding import mpeg, ogg

MIN_SAMPLE_RATE = 1000
MAX_SAMPLE_RATE = 768_000
# Writers that cannot seek back to a WAV header leave a data size of 0, or one near 2**31 or 2**32.
_MIN_PLACEHOLDER_SIZE = 0x7F00_0000
# Some writers count all or part of the 44-byte WAV header in the size of the data chunk.
_MAX_OVERSTATED_BYTES = 44
_CANONICAL_WAV_HEADER = struct.Struct("<4s4x8sIHHI4xHH4sI")


class AudioInfo(NamedTuple):
    """A recording's length in samples per channel, its sample rate in Hz, and its channel count."""

    num_samples: int
    sample_rate: int
    num_channels: int


def check_sample_rate(sample_rate: int, name: str) -> None:
    """Raise `ValueError` for a sample rate outside the supported range.

    Args:
        sample_rate: The rate in Hz that a header declares.
        name: The source's name in the error message.
    """
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise ValueError(f"{name} has a sample rate of {sample_rate} Hz, not {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz")


def read_header_info(descriptor: int, byte_range: tuple[int, int] | None = None) -> AudioInfo | None:
    """Parse a FLAC, canonical 16-bit WAV or Xing MP3 header. Return None for input that needs a decoder.

    For FLAC and WAV this is several times faster than opening the file with libsndfile: see docs/speed.md.

    Args:
        descriptor: An open audio file or ark.
        byte_range: The (start, end) of the audio inside an ark.
    """
    start, end = byte_range or (0, os.lseek(descriptor, 0, os.SEEK_END))
    header = os.pread(descriptor, min(_CANONICAL_WAV_HEADER.size, end - start), start)
    if len(header) < _CANONICAL_WAV_HEADER.size:
        return None
    info: AudioInfo | None
    if header.startswith(b"fLaC"):
        info = _parse_flac_header(header)
    elif header.startswith(mpeg.MPEG_PREFIXES):
        info = None if byte_range else _read_mp3_info(descriptor)
    else:
        info = _parse_wav_header(header, end - start)
    return info if info and info.num_samples and MIN_SAMPLE_RATE <= info.sample_rate <= MAX_SAMPLE_RATE else None


def _parse_flac_header(header: bytes) -> AudioInfo:
    # STREAMINFO: sample rate (20 bits), channels - 1 (3), bit depth - 1 (5), sample count (36).
    fields = int.from_bytes(header[18:26], "big")
    return AudioInfo(fields & (1 << 36) - 1, fields >> 44, (fields >> 41 & 7) + 1)


def _parse_wav_header(header: bytes, file_size: int) -> AudioInfo | None:
    riff_id, wave_id, format_size, encoding, num_channels, sample_rate, frame_size, bit_depth, data_id, data_size = (
        _CANONICAL_WAV_HEADER.unpack(header)
    )
    if (riff_id, wave_id, format_size, encoding, bit_depth, data_id) != (b"RIFF", b"WAVEfmt ", 16, 1, 16, b"data"):
        return None
    if not frame_size or frame_size != 2 * num_channels or data_size > file_size - len(header):
        return None
    return AudioInfo(data_size // frame_size, sample_rate, num_channels)


def _read_mp3_info(descriptor: int) -> AudioInfo | None:
    # libsndfile's length is exact only if a Xing header describes the whole file.
    xing = mpeg.read_xing_header(descriptor)
    if xing is None or not mpeg.is_file_covered_by_xing(descriptor, xing):
        return None
    os.lseek(descriptor, 0, os.SEEK_SET)
    try:
        with soundfile.SoundFile(os.dup(descriptor)) as audio_file:
            return AudioInfo(audio_file.frames, audio_file.samplerate, audio_file.channels)
    except soundfile.LibsndfileError:
        return None


def is_truncated(audio_file: soundfile.SoundFile, descriptor: int) -> bool:
    """Return whether a file is shorter than its header declares. libsndfile reads such a file without an error.

    Args:
        audio_file: The file, opened with libsndfile, whose log records the declared and the actual size.
        descriptor: The same file.
    """
    if audio_file.format == "OGG":
        return not ogg.ends_with_complete_page(descriptor)
    if audio_file.format == "NIST":
        match = re.search(rb"sample_count -i (\d+)", os.pread(descriptor, 1024, 0))
        declared_samples = int(match[1]) if match else 0
        # Some corpora count the samples of one channel, and some those of all channels.
        return declared_samples > audio_file.frames and declared_samples != audio_file.frames * audio_file.channels
    sizes = re.search(r"(?:data|SSND|Data Size) +: (\d+) \(should be (\d+)\)", audio_file.extra_info)
    if sizes is None:
        return False
    declared_bytes, actual_bytes = map(int, sizes.groups())
    file_size = os.fstat(descriptor).st_size
    # With a longer header, the same writers store the size of the file or of the RIFF chunk.
    includes_header = declared_bytes - actual_bytes <= _MAX_OVERSTATED_BYTES or file_size - declared_bytes in (0, 8)
    return not includes_header and declared_bytes < _MIN_PLACEHOLDER_SIZE
