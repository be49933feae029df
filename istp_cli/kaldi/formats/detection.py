"""The file formats of tables: selected by suffix for output, and by content for input."""

import re
from enum import Enum
from pathlib import Path
from typing import BinaryIO

from istp_cli.errors import TableError

GZIP_MAGIC = b"\x1f\x8b"

# A JSON array matches too, so that its error message names JSON.
_JSON_PREFIX = re.compile(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"')
_UNSUPPORTED_SUFFIXES = {
    *(".npy", ".npz", ".pt", ".pth", ".ckpt", ".safetensors", ".pkl", ".pickle", ".h5", ".hdf5", ".mat"),
    *(".json", ".ndjson", ".yaml", ".yml", ".csv", ".tsv", ".xls", ".xlsx", ".km", ".arrow", ".feather", ".pq"),
    *(".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".lz4", ".7z", ".gz"),
    *(".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a"),
}
_UNSUPPORTED_MAGIC = {
    b"\x93NUMPY": "a NumPy .npy file",
    b"PK\x03\x04": "a ZIP archive, such as a .npz, .pt or .xlsx file",
    b"\x89HDF": "an HDF5 file",
    b"\xfd7zXZ\0": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"BZh91AY&SY": "compressed with bzip2",
}


class TableFormat(Enum):
    """A table's format inside any gzip compression. The value is its name in messages."""

    KALDI = "Kaldi"
    JSONL = "JSON Lines"
    PARQUET = "Parquet"


def has_gzip_suffix(path: str | Path) -> bool:
    """Return whether an output is to be compressed.

    Args:
        path: The output's path.
    """
    return str(path).lower().endswith(".gz")


def get_output_format(path: str | Path) -> TableFormat:
    """Return the format that a suffix selects. The suffix of a format that is not written raises `TableError`.

    Args:
        path: The output's path.
    """
    suffix = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    if suffix == ".jsonl":
        return TableFormat.JSONL
    if suffix == ".parquet":
        if has_gzip_suffix(path):
            raise TableError(f"{path}: Parquet is compressed internally. Remove the .gz suffix.")
        return TableFormat.PARQUET
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise TableError(
            f"{path}: tables are not written in {suffix} format.\n"
            "Use a name such as out.txt, out.txt.gz or ark:out.ark; for units, also out.jsonl or out.parquet."
        )
    return TableFormat.KALDI


def require_kaldi_output(path: str | Path, content: str) -> None:
    """Raise `TableError` if a suffix names any format but a Kaldi table, plain or gzipped.

    Args:
        path: The output's path.
        content: A description of the table's content, for the error message.
    """
    if (table_format := get_output_format(path)) is not TableFormat.KALDI:
        raise TableError(
            f"{path}: {content} cannot be written as {table_format.value}, which is available for units only.\n"
            "Use another suffix to write a Kaldi table."
        )


def detect_input_format(stream: BinaryIO, name: str) -> TableFormat:
    """Return an input's format. Its suffix is ignored, since release 0.4.0 wrote Kaldi text under any name.

    Args:
        stream: The decompressed, seekable input. It is left at offset 0.
        name: The input's name in error messages.
    """
    prefix = stream.read(256)
    stream.seek(0)
    for magic, description in _UNSUPPORTED_MAGIC.items():
        if prefix.startswith(magic):
            raise TableError(f"{name} is {description}. Convert it to a Kaldi table, which may be gzipped.")
    # A Thrift page header or schema follows the magic, which distinguishes it from a key that starts with PAR1.
    if prefix.startswith(b"PAR1\x15"):
        return TableFormat.PARQUET
    if _JSON_PREFIX.match(prefix):
        return TableFormat.JSONL
    return TableFormat.KALDI
