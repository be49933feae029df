"""Readers of binary and text ark files: sequential, or one object at a byte offset."""

import os
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from istp_cli.errors import TableError
from istp_cli.kaldi.formats import codec
from istp_cli.kaldi.tables import TextRow, split_rows

MAX_KEY_BYTES = 1024
KEY_PATTERN = re.compile(rb"\s*([^\s\0]+) ")

ArkValue = np.ndarray | str
"""A decoded binary object, or unparsed text, which may contain tokens instead of numbers."""

ArkEntry = tuple[int, str, ArkValue]
"""Line or entry number, key and value."""

_PICKLE_MARKER = b"PKL"
_BINARY_PREFIX = re.compile(rb"\s*[^\s\0]+ (\0B|PKL(\x80|[(c\]}])|NPY[\1-\10]|RIFF....WAVE|AUDIO[\1-\10])", re.DOTALL)
_TEXT_BLOCK_BYTES = 4096


class ArkFile:
    """Reads objects at byte offsets. It uses `pread` and has no file position, so threads can share it.

    Args:
        descriptor: An open ark, which the caller closes.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._file_size = os.fstat(descriptor).st_size

    def read_value(self, offset: int) -> ArkValue:
        """Return the object at a byte `offset`. Invalid data raises `ValueError`."""
        prefix = self._read_prefix(offset)
        if not prefix.startswith(codec.BINARY_MARKER):
            return self._read_text(offset)
        return self._read_array(offset, self._parse_header(offset, prefix))

    def read_shape(self, offset: int) -> tuple[int, ...]:
        """Return the shape of the vector or matrix at a byte `offset`, from the header alone if it is binary."""
        prefix = self._read_prefix(offset)
        if not prefix.startswith(codec.BINARY_MARKER):
            return codec.parse_text(self._read_text(offset)).shape
        return self._parse_header(offset, prefix).shape

    def read_entries(self, name: str) -> Iterator[ArkEntry]:
        """Yield every entry of a binary ark. `name` is the ark's name in error messages."""
        offset = 0
        entry_number = 0
        while offset < self._file_size:
            entry_number += 1
            chunk = os.pread(self._descriptor, MAX_KEY_BYTES + 1 + codec.MAX_HEADER_BYTES, offset)
            key = f"entry {entry_number}"
            try:
                match = KEY_PATTERN.match(chunk, 0, MAX_KEY_BYTES + 1)
                if not match:
                    if chunk.isspace() and offset + len(chunk) == self._file_size:
                        return
                    raise ValueError(f"no key starts at byte {offset}, so the file is truncated or corrupt")
                key = match[1].decode()
                prefix = chunk[match.end() : match.end() + codec.MAX_HEADER_BYTES]
                offset += match.end()
                header = self._parse_header(offset, prefix)
                array = self._read_array(offset, header)
            except ValueError as cause:
                raise make_entry_error(name, key, cause) from None
            offset += header.header_bytes + header.payload_bytes
            yield entry_number, key, array

    def _read_prefix(self, offset: int) -> bytes:
        if offset >= self._file_size:
            raise ValueError(f"offset {offset} is past the end of the ark, which has {self._file_size} bytes")
        prefix = os.pread(self._descriptor, codec.MAX_HEADER_BYTES, offset)
        _reject_pickle(prefix)
        return prefix

    def _parse_header(self, offset: int, prefix: bytes) -> codec.ArrayHeader:
        if not prefix.startswith(codec.BINARY_MARKER):
            _reject_pickle(prefix)
            raise ValueError("the file is truncated" if len(prefix) < 2 else "it is not a Kaldi vector or matrix")
        header = codec.parse_header(prefix)
        missing_bytes = offset + header.header_bytes + header.payload_bytes - self._file_size
        if missing_bytes > 0:
            raise ValueError(f"the ark is truncated: the last {missing_bytes} bytes of this entry are missing")
        return header

    def _read_array(self, offset: int, header: codec.ArrayHeader) -> np.ndarray:
        payload = os.pread(self._descriptor, header.payload_bytes, offset + header.header_bytes)
        if len(payload) < header.payload_bytes:
            raise ValueError("it exceeds the limit of 2 GiB per entry, or the ark was truncated during the read")
        return codec.decode_array(header, payload)

    def _read_text(self, offset: int) -> str:
        """Return the rest of the line, or everything up to the closing bracket."""
        if offset and not os.pread(self._descriptor, 1, offset - 1).isspace():
            raise ValueError(f"no entry starts at offset {offset}, so the scp does not match this ark")
        text = bytearray()
        while block := os.pread(self._descriptor, _TEXT_BLOCK_BYTES, offset + len(text)):
            text += block
            terminator = b"]" if re.match(rb"[ \t]*\[\s", text) else b"\n"
            if terminator in block or b"\0" in block:
                del text[text.find(terminator) + 1 or len(text) :]
                break
        if b"\0" in text:
            raise ValueError(f"no Kaldi vector or matrix starts at offset {offset}")
        return text.decode().strip()


def is_binary_ark(stream: BinaryIO) -> bool:
    """Return whether the first entry of `stream` is binary. As in Kaldi, the `t` option is ignored on input."""
    return _BINARY_PREFIX.match(os.pread(stream.fileno(), MAX_KEY_BYTES + 16, 0)) is not None


def read_text_entries(stream: BinaryIO, name: str) -> Iterator[TextRow]:
    """Yield every entry of a text ark. A lone `[` after the key opens a matrix, which has one row per line.

    Args:
        stream: The open ark.
        name: The ark's name in error messages.
    """
    rows = split_rows(stream, name)
    for line_number, key, value in rows:
        if value == "[":
            lines = [value]
            for _, first_field, remainder in rows:
                lines.append(f"{first_field} {remainder}".rstrip())
                if lines[-1].endswith("]"):
                    break
            value = "\n".join(lines)
        yield line_number, key, value


def parse_array(value: ArkValue) -> np.ndarray:
    """Return an entry's `value` as an array, parsing it if it is text."""
    return codec.parse_text(value) if isinstance(value, str) else value


def parse_units(value: ArkValue) -> np.ndarray:
    """Return an entry's `value` as an int32 vector, or raise `ValueError`."""
    return codec.convert_to_units(parse_array(value))


def make_entry_error(location: str, key: str, cause: object) -> TableError:
    """Return the error for an unreadable value.

    Args:
        location: The table's name, with a line number if it has lines.
        key: The entry's key.
        cause: The reason, without a final period.
    """
    return TableError(f"{location}: cannot read {key}: {cause}.\nCheck that this is the right table, or regenerate it.")


def _reject_pickle(prefix: bytes) -> None:
    if prefix.startswith(_PICKLE_MARKER):
        raise ValueError("it is a pickle, which is never loaded because it could run code")
