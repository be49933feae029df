"""Atomic writers of unit and feature tables."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import TypeVar

import numpy as np

from istp_cli.errors import TableError
from istp_cli.kaldi.formats import codec, unit_records
from istp_cli.kaldi.formats.detection import TableFormat, get_output_format, has_gzip_suffix, require_kaldi_output
from istp_cli.kaldi.streams import is_stream, open_output
from istp_cli.kaldi.table_index import SeenKeys
from istp_cli.kaldi.table_specifier import TableSpecifier
from istp_cli.kaldi.tables import check_key, make_duplicate_key_error
from istp_cli.utils.units import Units

ValueT = TypeVar("ValueT")


def write_units(spec: str | Path, items: Iterable[tuple[str, Units]]) -> int:
    """Write a unit table, and return the number of entries.

    Args:
        spec: A path or a write specifier. The suffixes `.jsonl`, `.parquet` and `.gz` select those formats.
        items: Each key with its (length,) units, in the order of the output.
    """
    entry_count = 0
    with open_unit_writer(spec) as write_entry:
        for key, units in items:
            write_entry(key, units)
            entry_count += 1
    return entry_count


def check_unit_output(spec: str | Path) -> TableFormat:
    """Return the format of a unit table, or raise `TableError` if it cannot be written. Call it before long work.

    Args:
        spec: A path or a write specifier. The path's suffix selects the format.
    """
    specifier = TableSpecifier.parse(spec)
    _check_output_paths(specifier)
    table_format = get_output_format(specifier.ark_path)
    if table_format is TableFormat.PARQUET:
        unit_records.import_pyarrow(specifier.ark_path)
    return table_format


@contextmanager
def open_unit_writer(spec: str | Path) -> Iterator[Callable[[str, Units], None]]:
    """Yield `write_entry(key, units)`. The table is created only if the block ends without an error.

    Args:
        spec: A path or a write specifier. The suffixes `.jsonl`, `.parquet` and `.gz` select those formats.
    """
    table_format = check_unit_output(spec)
    specifier = TableSpecifier.parse(spec)
    with ExitStack() as stack:
        if table_format is TableFormat.KALDI:
            encode_fn = _encode_text_units if specifier.is_text else codec.encode_units
            write_entry = stack.enter_context(_open_ark_writer(specifier, encode_fn))
        else:
            stream = stack.enter_context(open_output(specifier.ark_path))
            write_entry = stack.enter_context(
                unit_records.open_jsonl_writer(stream)
                if table_format is TableFormat.JSONL
                else unit_records.open_parquet_writer(stream, specifier.ark_path)
            )
        yield _add_entry_checks(
            lambda key, units: write_entry(key, codec.convert_to_units(np.asarray(units))), specifier.ark_path
        )


def write_features(spec: str | Path, items: Iterable[tuple[str, np.ndarray]]) -> int:
    """Write a feature table, compressed to 16 bits per value, and return the number of entries.

    Args:
        spec: A binary write specifier.
        items: Each key with its (frames, dim) matrix, in the order of the output.
    """
    specifier = TableSpecifier.parse(spec)
    if specifier.is_text:
        raise TableError(f"{spec}: features are written in binary. Use ark:feats.ark or ark,scp:feats.ark,feats.scp")
    _check_output_paths(specifier)
    require_kaldi_output(specifier.ark_path, "features")
    entry_count = 0
    with _open_ark_writer(specifier, codec.encode_compressed_matrix) as write_entry:
        write_checked_entry = _add_entry_checks(write_entry, specifier.ark_path)
        for key, matrix in items:
            write_checked_entry(key, matrix)
            entry_count += 1
    return entry_count


def _encode_text_units(units: np.ndarray) -> bytes:
    return f"{' '.join(map(str, units.tolist()))}\n".encode()


def _resolve_ark_path(specifier: TableSpecifier) -> Path:
    # Resolved, so that the scp stays valid when a symlink such as exp/latest changes.
    return Path(specifier.ark_path).parent.resolve() / Path(specifier.ark_path).name


def _check_output_paths(specifier: TableSpecifier) -> None:
    ark_path = specifier.ark_path
    scp_path = specifier.scp_path
    if not ark_path:
        raise TableError(f"scp:{scp_path}: an scp cannot be written without its ark. Name both: ark,scp:a.ark,a.scp")
    if not scp_path:
        return
    if is_stream(ark_path) or _resolve_ark_path(specifier) == Path(scp_path).resolve():
        raise TableError(f"{scp_path}: an scp cannot point into {ark_path}. Write the ark to a separate, regular file.")
    if has_gzip_suffix(ark_path) or get_output_format(ark_path) is not TableFormat.KALDI:
        raise TableError(
            f"{scp_path}: an scp needs byte offsets into an uncompressed ark, which {ark_path} is not.\n"
            "Use the suffix .ark, or write the table without an scp."
        )
    require_kaldi_output(scp_path, "an scp")


def _add_entry_checks(write_entry: Callable[[str, ValueT], None], name: str) -> Callable[[str, ValueT], None]:
    """Wrap a writer so that an invalid key, a duplicate key or an invalid value raises `TableError`."""
    seen_keys = SeenKeys()
    entry_numbers = count(1)

    def write_checked_entry(key: str, value: ValueT) -> None:
        check_key(key, name)
        entry_number = next(entry_numbers)
        if (first_number := seen_keys.setdefault(key, entry_number)) != entry_number:
            raise make_duplicate_key_error(name, key, first_number, entry_number, has_lines=False)
        try:
            write_entry(key, value)
        except ValueError as cause:
            raise TableError(f"{name}: cannot write {key}: {cause}. Check the step that produced it.") from None

    return write_checked_entry


@contextmanager
def _open_ark_writer(
    specifier: TableSpecifier, encode_fn: Callable[[np.ndarray], bytes]
) -> Iterator[unit_records.RecordWriter]:
    offset = 0

    def write_entry(key: str, array: np.ndarray) -> None:
        nonlocal offset
        encoded_key = f"{key} ".encode()
        encoded_value = encode_fn(array)
        ark_stream.write(encoded_key)
        ark_stream.write(encoded_value)
        if scp_stream is not None:
            scp_stream.write(f"{key} {resolved_ark_path}:{offset + len(encoded_key)}\n".encode())
        offset += len(encoded_key) + len(encoded_value)

    resolved_ark_path = str(_resolve_ark_path(specifier))
    with ExitStack() as stack:
        scp_stream = stack.enter_context(open_output(specifier.scp_path)) if specifier.scp_path else None
        ark_stream = stack.enter_context(open_output(specifier.ark_path))
        yield write_entry
        ark_stream.flush()
        if scp_stream is not None and not is_stream(specifier.scp_path):
            scp_stream.flush()
            # The ark is renamed first. A crash between the two renames must not leave an scp with stale offsets.
            Path(specifier.scp_path).unlink(missing_ok=True)
