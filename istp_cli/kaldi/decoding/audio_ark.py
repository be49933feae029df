"""Audio inside an ark: Kaldi's `wav-copy` output, and ESPnet's `flac.ark` and `wav.ark` formats."""

import os
from collections.abc import Iterator

from istp_cli.kaldi.formats.ark import KEY_PATTERN, MAX_KEY_BYTES

# kaldiio follows this marker with one byte that gives the width of a little-endian payload size.
_KALDIIO_MARKER = b"AUDIO"


def locate_audio_entry(descriptor: int, offset: int, name: str) -> tuple[int, int]:
    """Return the (start, end) byte range of the audio file that is stored at an offset of an ark.

    Args:
        descriptor: The open ark.
        offset: The offset that wav.scp gives.
        name: The entry's name in error messages.
    """
    ark_size = os.fstat(descriptor).st_size
    if offset >= ark_size:
        raise ValueError(f"{name} is past the end of the ark, which has {ark_size} bytes")
    header = os.pread(descriptor, 16, offset)
    if header.startswith(b"RIFF"):
        start = offset
        end = start + 8 + int.from_bytes(header[4:8], "little")
    elif header.startswith(_KALDIIO_MARKER):
        size_width = int.from_bytes(header[5:6], "little")
        start = offset + 6 + size_width
        end = start + int.from_bytes(header[6 : 6 + size_width], "little")
    else:
        raise ValueError(f"no audio entry starts at {name}: the ark has other data, or wav.scp has a wrong offset")
    if end > ark_size:
        raise ValueError(f"{name} is truncated: the last {end - ark_size} bytes of this entry are missing from the ark")
    return start, end


def list_audio_entries(descriptor: int, path: str) -> Iterator[tuple[str, int]]:
    """Yield the key and the offset of each entry.

    Args:
        descriptor: The open ark.
        path: The ark's path, for error messages.
    """
    offset = 0
    while (prefix := os.pread(descriptor, MAX_KEY_BYTES + 1, offset)).strip():
        match = KEY_PATTERN.match(prefix)
        if not match:
            raise ValueError(f"{path} is truncated or corrupt: no key starts at byte {offset}")
        offset += match.end()
        yield match[1].decode(), offset
        _, offset = locate_audio_entry(descriptor, offset, f"{path}:{offset}")
