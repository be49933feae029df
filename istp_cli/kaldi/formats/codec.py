"""Binary and text encodings of Kaldi's vectors and matrices.

Invalid data raises `ValueError` with the cause alone. Callers add the file and the key.
"""

import re
import struct
from typing import NamedTuple

import numpy as np

BINARY_MARKER = b"\0B"
MAX_HEADER_BYTES = 22
# Compression works in blocks that fit in the processor cache.
_COMPRESSION_BLOCK_VALUES = 1 << 15

# Kaldi writes the byte width, 4, before every integer.
_SIZED_INT_DTYPE = np.dtype([("size", "u1"), ("value", "<i4")])
_FLOAT_DTYPES = {b"FM": "<f4", b"DM": "<f8", b"FV": "<f4", b"DV": "<f8"}
# The dtype and the largest code of each uniformly quantized format.
_UNIFORM_QUANTIZERS = {b"CM2": ("<u2", 65535), b"CM3": ("u1", 255)}
_UNSIGNED_INTEGERS = re.compile(r"[0-9 \t]+")
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


class ArrayHeader(NamedTuple):
    """The header of a binary vector or matrix.

    Attributes:
        type_token: Kaldi's token, such as `FM` or `CM2`. Integer vectors have none, and are given `int`.
        shape: (length,) or (rows, columns).
        header_bytes: The size of the header, including `BINARY_MARKER`.
        payload_bytes: The size of the data after the header.
        min_value: The value of code 0 in a compressed matrix.
        value_range: The difference between the values of its largest and smallest codes.
    """

    type_token: bytes
    shape: tuple[int, ...]
    header_bytes: int
    payload_bytes: int
    min_value: float = 0.0
    value_range: float = 0.0


def parse_header(prefix: bytes) -> ArrayHeader:
    """Parse a binary object's header from `prefix`, its first `MAX_HEADER_BYTES` bytes."""
    try:
        header = _unpack_header(prefix)
    except struct.error:
        raise ValueError("the file is truncated inside the entry's header") from None
    if min(header.shape) < 0 or (header.shape[0] and not header.shape[-1]):
        raise ValueError(f"its header is corrupt: it declares the shape {header.shape}")
    return header


def _unpack_header(prefix: bytes) -> ArrayHeader:
    if prefix[2:3] == b"\4":
        (length,) = struct.unpack_from("<i", prefix, 3)
        return ArrayHeader(b"int", (length,), 7, 5 * length)
    type_token, separator, _ = prefix[2:].partition(b" ")
    offset = 3 + len(type_token)
    if type_token in _FLOAT_DTYPES:
        ndim = 2 if type_token.endswith(b"M") else 1
        shape = struct.unpack_from("<" + "xi" * ndim, prefix, offset)
        num_values = shape[0] * shape[1] if ndim == 2 else shape[0]
        return ArrayHeader(type_token, shape, offset + 5 * ndim, num_values * (4 if type_token.startswith(b"F") else 8))
    if type_token in (b"CM", b"CM2", b"CM3"):
        min_value, value_range, num_rows, num_columns = struct.unpack_from("<ffii", prefix, offset)
        if not abs(min_value) + abs(value_range) < 1e38:
            raise ValueError("its header is corrupt: the value range is not finite")
        code_bytes = num_rows * num_columns * (2 if type_token == b"CM2" else 1)
        percentile_bytes = 8 * num_columns if type_token == b"CM" else 0
        shape = (num_rows, num_columns)
        return ArrayHeader(type_token, shape, offset + 16, code_bytes + percentile_bytes, min_value, value_range)
    if not separator and len(prefix) < MAX_HEADER_BYTES:
        raise struct.error
    raise ValueError("it is not a Kaldi vector or matrix")


def decode_array(header: ArrayHeader, payload: bytes) -> np.ndarray:
    """Return a writable array of `header.shape`, decoded from `payload`, the bytes after the header."""
    if header.type_token == b"int":
        if payload[::5] != b"\4" * header.shape[0]:
            raise ValueError("it is corrupt: not all of its elements are 32-bit integers")
        return np.frombuffer(payload, _SIZED_INT_DTYPE)["value"].copy()
    if header.type_token in _FLOAT_DTYPES:
        return np.frombuffer(payload, _FLOAT_DTYPES[header.type_token]).reshape(header.shape).copy()
    if header.type_token in _UNIFORM_QUANTIZERS:
        dtype, max_code = _UNIFORM_QUANTIZERS[header.type_token]
        return _dequantize_codes(np.frombuffer(payload, dtype), header, max_code).reshape(header.shape)
    # CM: each byte interpolates between its column's 0th, 25th, 75th and 100th percentiles.
    num_rows, num_columns = header.shape
    percentile_codes = np.frombuffer(payload, "<u2", 4 * num_columns).reshape(num_columns, 4)
    percentiles = _dequantize_codes(percentile_codes, header, 65535)
    codes = np.frombuffer(payload, "u1", offset=8 * num_columns).reshape(num_columns, num_rows)
    matrix = np.empty((num_rows, num_columns), np.float32)
    for column in range(num_columns):
        matrix[:, column] = np.interp(codes[column], (0, 64, 192, 255), percentiles[column])
    return matrix


def _dequantize_codes(codes: np.ndarray, header: ArrayHeader, max_code: int) -> np.ndarray:
    values = np.multiply(codes, np.float32(header.value_range / max_code), dtype=np.float32)
    values += np.float32(header.min_value)
    return values


def encode_units(units: np.ndarray) -> bytes:
    """Encode `units`, (length,), as a binary int32 vector."""
    elements = np.empty(len(units), _SIZED_INT_DTYPE)
    elements["size"] = 4
    elements["value"] = units
    return struct.pack("<2sBi", BINARY_MARKER, 4, len(units)) + elements.tobytes()


def encode_compressed_matrix(matrix: np.ndarray) -> bytes:
    """Encode `matrix`, (frames, dim), as CM2: 16-bit uniform quantization between its minimum and maximum."""
    values = np.asarray(matrix, dtype=np.float32)
    if values.ndim != 2 or (len(values) and not values.size):
        raise ValueError(f"its shape is {values.shape}, not (frames, dim)")
    min_value, max_value = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    if not abs(min_value) + abs(max_value) < 1e37:
        raise ValueError("it contains NaN or infinite values")
    value_range = max(max_value - min_value, 1e-30)
    codes = np.empty(values.size, "<u2")
    flat_values = values.ravel()
    for start in range(0, values.size, _COMPRESSION_BLOCK_VALUES):
        block = flat_values[start : start + _COMPRESSION_BLOCK_VALUES] - np.float32(min_value)
        block *= np.float32(65535 / value_range)
        codes[start : start + _COMPRESSION_BLOCK_VALUES] = np.rint(block, out=block)
    # Kaldi requires a matrix with no rows to have no columns.
    shape = values.shape if len(values) else (0, 0)
    header = struct.pack("<2s4sffii", BINARY_MARKER, b"CM2 ", min_value, value_range, *shape)
    return header + codes.data


def parse_text(text: str) -> np.ndarray:
    """Parse the numbers in `text`, with or without brackets. One line is a vector, and several are a matrix."""
    if text.startswith("["):
        if not text.endswith("]"):
            raise ValueError("it is truncated: the closing ] is missing")
        text = text[1:-1]
    if _UNSIGNED_INTEGERS.fullmatch(text) and not text.isspace():
        return np.fromstring(text, dtype=np.int64, sep=" ")
    for token in text.split():
        if not _NUMBER.fullmatch(token):
            raise ValueError(f"{token[:40]!r} is not a number")
    if "\n" not in text:
        return np.array(text.split(), dtype=np.float64)
    rows = [row for line in text.split("\n") if (row := line.split())]
    if len({len(row) for row in rows}) > 1:
        raise ValueError("its rows differ in length")
    return np.array(rows, dtype=np.float64)


def convert_to_units(array: np.ndarray) -> np.ndarray:
    """Convert `array`, integer values of any dtype and of shape (length,) or (length, 1), to an int32 vector."""
    if array.ndim != 1:
        if array.size and array.shape[1:] != (1,):
            raise ValueError(f"its shape is {array.shape}, but units are a vector or a single column")
        array = array.reshape(-1)
    if array.dtype == np.int32 or not array.size:
        return array.astype(np.int32, copy=False)
    with np.errstate(invalid="ignore"):
        units = array.astype(np.int32)
    is_invalid = units != array
    if is_invalid.any():
        raise ValueError(f"{array[is_invalid][0]} is not a unit: units are 32-bit integers")
    return units


def convert_to_matrix(array: np.ndarray) -> np.ndarray:
    """Convert `array` to a float32 (frames, dim) matrix. An empty vector becomes (0, 0)."""
    if array.ndim != 2:
        if array.size:
            raise ValueError("it is a vector, but features are a matrix")
        array = array.reshape(0, 0)
    if array.dtype == np.float64 and (np.abs(array) > np.finfo(np.float32).max).any():
        raise ValueError("its values exceed the range of float32")
    return array.astype(np.float32, copy=False)
