"""The page structure of Ogg files, which libsndfile reads only up to the end of the first chained stream."""

import mmap
import os
import re
import struct

_PAGE_PREFIX = b"OggS\0"
_MAX_PAGE_BYTES = 65307
_FULL_SCAN_BYTES = 1 << 20
# The beginning-of-stream flag, then a granule position of 0.
_STREAM_START = re.compile(rb"OggS\x00\x02\x00{8}")
_SERIAL_AND_SEQUENCE_NUMBER = struct.Struct("<14xII")


def find_chained_streams(descriptor: int) -> list[tuple[int, int]]:
    """Return the (start, end) byte range of each chained stream. An ordinary file has one.

    Args:
        descriptor: An open Ogg file.
    """
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as content:
        search_end = _FULL_SCAN_BYTES if _has_increasing_page_numbers(content) else len(content)
        first_pages = {match.start() for match in _STREAM_START.finditer(content, 0, search_end)}
        # Consecutive beginning-of-stream pages belong to multiplexed streams, such as audio and video.
        starts = sorted({0, *(page for page in first_pages if content.rfind(_PAGE_PREFIX, 0, page) not in first_pages)})
        return list(zip(starts, [*starts[1:], len(content)], strict=True))


def ends_with_complete_page(descriptor: int) -> bool:
    """Return whether the file's last page is complete.

    Args:
        descriptor: An open Ogg file.
    """
    tail = os.pread(descriptor, _MAX_PAGE_BYTES, max(0, os.fstat(descriptor).st_size - _MAX_PAGE_BYTES))
    _, prefix, page = tail.rpartition(_PAGE_PREFIX)
    page = prefix + page
    # The last of the 27 header bytes is the number of one-byte segment sizes that follow.
    return len(page) > 26 and len(page) >= 27 + page[26] + sum(page[27 : 27 + page[26]])


def _has_increasing_page_numbers(content: mmap.mmap) -> bool:
    """Sample pages at geometrically spaced offsets, so that opening a long recording does not read all of it.

    A chained stream restarts the sequence numbers, even where it repeats the serial number, as `cat a.ogg a.ogg` does.
    """
    offset = _FULL_SCAN_BYTES // 2
    previous_sequence_number = 0
    while offset < len(content):
        offset = min(offset + offset // 4, len(content))
        page = content.rfind(_PAGE_PREFIX, 0, offset)
        if not 0 <= page <= len(content) - _SERIAL_AND_SEQUENCE_NUMBER.size:
            return False
        serial_number, sequence_number = _SERIAL_AND_SEQUENCE_NUMBER.unpack_from(content, page)
        first_serial_number, _ = _SERIAL_AND_SEQUENCE_NUMBER.unpack_from(content)
        if serial_number != first_serial_number or sequence_number < previous_sequence_number:
            return False
        previous_sequence_number = sequence_number
    return True
