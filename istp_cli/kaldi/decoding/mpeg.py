"""The frame structure of MP3 files: it distinguishes tags and padding from truncation and corruption."""

import mmap
import os
import re
import struct
from functools import cache
from typing import NamedTuple

MPEG_PREFIXES = (b"ID3", b"\xff")

_XING_SEARCH_BYTES = 64
_XING_HEADER = re.compile(rb"(?:Xing|Info)\0\0\0[\3\7\13\17](.{8})", re.DOTALL)
_FRAME_SYNC = re.compile(rb"\xff(?=[\xe2-\xff])")
# Zero padding, an extended or plain ID3v1 tag, or a Lyrics3 tag.
_PADDING_OR_TRAILER = re.compile(rb"\0+|TAG\+.{223}(?=TAG)|TAG.{125}|LYRICSBEGIN.*?LYRICS(?:200|END)", re.DOTALL)
_ID3V1_BYTES = 128
# The encoder's delay and end padding, which the decoder removes.
_MAX_TRIMMED_SAMPLES = 2304
_MIN_CONSECUTIVE_FRAMES = 3

# By (is MPEG-1, layer), for the bitrate indices 1 to 14.
_MPEG2_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_KBPS = {
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 2): _MPEG2_KBPS,
    (False, 3): _MPEG2_KBPS,
}
_MPEG1_SAMPLE_RATES = (44100, 48000, 32000)
_SAMPLE_RATE_DIVISORS = {3: 1, 2: 2, 0: 4}


class XingHeader(NamedTuple):
    """The file offset of a Xing frame, and the size of the stream that it describes."""

    offset: int
    frame_count: int
    byte_count: int


def read_xing_header(descriptor: int) -> XingHeader | None:
    """Return the Xing header of a file's first frame, or None if it has none.

    Args:
        descriptor: An open MP3 file.
    """
    offset = _get_id3v2_size(os.pread(descriptor, 10, 0))
    return _parse_xing_header(os.pread(descriptor, _XING_SEARCH_BYTES, offset), offset)


def is_file_covered_by_xing(descriptor: int, xing: XingHeader) -> bool:
    """Return whether the Xing header describes all of the audio, which it does not in concatenated files.

    Args:
        descriptor: An open MP3 file.
        xing: The result of `read_xing_header`.
    """
    stream_end = xing.offset + xing.byte_count
    excess_bytes = os.fstat(descriptor).st_size - stream_end
    if not excess_bytes:
        return True
    # With more trailing data, libmpg123 prints a warning, and FFmpeg may keep the encoder's end padding.
    if not 0 < excess_bytes <= max(_ID3V1_BYTES, xing.byte_count // 100):
        return False
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as content:
        return _skip_metadata(content, stream_end) == len(content)


def check_decoded_length(descriptor: int, num_samples: int, sample_rate: int, name: str) -> None:
    """Raise `ValueError` if frames are missing from an MP3. FFmpeg skips zeroed frames without an error.

    Args:
        descriptor: An open MP3 file.
        num_samples: The number of samples per channel that FFmpeg decoded.
        sample_rate: Their sample rate in Hz.
        name: The file's name in error messages.
    """
    xing = read_xing_header(descriptor)
    samples_per_frame = 1152 if sample_rate in _MPEG1_SAMPLE_RATES else 576
    if xing and num_samples + _MAX_TRIMMED_SAMPLES < xing.frame_count * samples_per_frame:
        find_audio_ranges(descriptor, name)


def find_audio_ranges(descriptor: int, name: str) -> list[tuple[int, int]]:
    """Return the (start, end) byte ranges of the frames, without tags, padding and all but the first Xing frame.

    Args:
        descriptor: An open MP3 file, or a concatenation of several.
        name: The file's name in error messages.

    Raises:
        ValueError: A stream has fewer frames than its Xing header declares, or invalid data interrupts the frames.
    """
    ranges: list[tuple[int, int]] = []
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as content:
        offset = _skip_metadata(content, 0)
        while offset < len(content):
            first_frame_size = _get_frame_size(content[offset : offset + 3])
            if not first_frame_size:
                raise _make_corruption_error(name, offset)
            xing = _parse_xing_header(content[offset : offset + min(first_frame_size, _XING_SEARCH_BYTES)], offset)
            stream_end, frame_count = _skip_frames(content, offset)
            ranges.append((offset + first_frame_size if xing and ranges else offset, min(stream_end, len(content))))
            offset = _skip_metadata(content, stream_end)
            has_invalid_data = offset < len(content) and not _get_frame_size(content[offset : offset + 3])
            if has_invalid_data and (not xing or _contains_frames(content, offset)):
                raise _make_corruption_error(name, stream_end)
            # frame_count includes the Xing frame, which only some encoders count.
            if xing and frame_count < xing.frame_count:
                raise ValueError(
                    f"{name} is truncated: the MP3 stream at byte {xing.offset} has {frame_count - 1} frames, "
                    f"but its Xing header declares {xing.frame_count}"
                )
            if has_invalid_data:
                # The stream is complete and no audio follows, so this is an unknown kind of tag.
                break
    return ranges


def _make_corruption_error(name: str, offset: int) -> ValueError:
    return ValueError(f"{name} is corrupt: the data at byte {offset} is neither an MP3 frame nor a tag")


def _parse_xing_header(frame_prefix: bytes, offset: int) -> XingHeader | None:
    match = _XING_HEADER.search(frame_prefix)
    return XingHeader(offset, *struct.unpack(">II", match[1])) if match else None


def _get_id3v2_size(header: bytes) -> int:
    if len(header) < 10 or not header.startswith(b"ID3"):
        return 0
    footer_size = 10 if header[5] & 0x10 else 0
    # The size field has four bytes of seven bits.
    return 10 + footer_size + sum(byte << 7 * index for index, byte in enumerate(header[9:5:-1]))


def _skip_metadata(content: mmap.mmap, offset: int) -> int:
    while offset < len(content):
        header = content[offset : offset + 16]
        if match := _PADDING_OR_TRAILER.match(content, offset):
            tag_size = match.end() - offset
        elif header.startswith(b"APETAGEX"):
            tag_size = 32 + int.from_bytes(header[12:], "little")
        else:
            tag_size = _get_id3v2_size(header)
        if not 0 < tag_size <= len(content) - offset:
            break
        offset += tag_size
    return offset


def _skip_frames(content: mmap.mmap, offset: int) -> tuple[int, int]:
    """Return the end offset and the count of consecutive frames. A later Xing frame starts the next stream."""
    frame_count = 0
    while frame_size := _get_frame_size(content[offset : offset + 3]):
        if frame_count and _XING_HEADER.search(content, offset, offset + min(frame_size, _XING_SEARCH_BYTES)):
            break
        offset += frame_size
        frame_count += 1
    return offset, frame_count


def _contains_frames(content: mmap.mmap, offset: int) -> bool:
    while match := _FRAME_SYNC.search(content, offset):
        if _skip_frames(content, match.start())[1] >= _MIN_CONSECUTIVE_FRAMES:
            return True
        offset = match.end()
    return False


def _get_frame_size(header: bytes) -> int:
    """Return the size in bytes of the Layer II or III frame that starts with `header`, or 0 if it is invalid."""
    return _compute_frame_size(header[1], header[2]) if len(header) == 3 and header[0] == 0xFF else 0


@cache
def _compute_frame_size(format_byte: int, rate_byte: int) -> int:
    version, layer = format_byte >> 3 & 3, 4 - (format_byte >> 1 & 3)
    bitrate_index, sample_rate_index, padding = rate_byte >> 4, rate_byte >> 2 & 3, rate_byte >> 1 & 1
    if format_byte < 0xE0 or version == 1 or layer not in (2, 3) or bitrate_index in (0, 15) or sample_rate_index == 3:
        return 0
    is_mpeg1 = version == 3
    sample_rate = _MPEG1_SAMPLE_RATES[sample_rate_index] // _SAMPLE_RATE_DIVISORS[version]
    samples_per_frame = 1152 if is_mpeg1 or layer == 2 else 576
    return samples_per_frame * 125 * _KBPS[is_mpeg1, layer][bitrate_index - 1] // sample_rate + padding
