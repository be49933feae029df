"""The last step of `istp extract DATA OUT`: merging its shards into the unit table and the table of errors."""

import json
import logging
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from istp_cli.errors import AudioError, IstpError, TableError
from istp_cli.files import write_text
from istp_cli.kaldi.corpora.corpus import log_prefixed_keys
from istp_cli.kaldi.corpora.records import find_repeated_hashes
from istp_cli.kaldi.error_table import get_error_table_path, is_error_table, write_error_table
from istp_cli.kaldi.table_reader import read_units
from istp_cli.kaldi.table_specifier import TableSpecifier
from istp_cli.kaldi.table_writer import write_units
from istp_cli.pipeline.sharding import merge_unit_shards
from istp_cli.utils.units import dedup_units

logger = logging.getLogger(__name__)


class MergeOptions(NamedTuple):
    """What `merge_extracted_shards` writes.

    Attributes:
        input_name: The input as the user named it, for messages.
        output: The specifier of the unit table.
        dedup: Collapse consecutive repeated units.
        skip_errors: Accept shards that left out unreadable utterances.
        key_prefixes: What each shard's keys are prefixed with if some key is in two shards. Empty if none can be.
    """

    input_name: str
    output: str
    dedup: bool
    skip_errors: bool
    key_prefixes: Sequence[str]


def save_shard_errors(specifier: str, reasons: Mapping[str, str]) -> None:
    """Store the `reasons`, by key, for which the shard `specifier` left out utterances."""
    path = _get_shard_errors_path(Path(TableSpecifier.parse(specifier).ark_path))
    if reasons:
        write_text(path, json.dumps(reasons))
    else:
        path.unlink(missing_ok=True)


def merge_extracted_shards(options: MergeOptions, ark_paths: list[Path]) -> None:
    """Write the outputs that `options` describes from the complete shards `ark_paths`."""
    if not options.skip_errors:
        _discard_shards_with_errors(ark_paths)
    prefixes = [""] * len(ark_paths)
    if len(set(options.key_prefixes)) > 1 and _has_repeated_keys(ark_paths):
        log_prefixed_keys(options.input_name)
        prefixes = list(options.key_prefixes)
    errors = sorted(
        (prefix + key, reason)
        for prefix, ark_path in zip(prefixes, ark_paths, strict=True)
        for key, reason in _load_shard_errors(ark_path).items()
    )
    entries = _merge_entries(ark_paths, prefixes)
    first_entry = next(entries, None)
    if first_entry is None:
        cause = f"all {len(errors)} utterances failed, such as {errors[0][1]}" if errors else "it has no audio entries."
        _discard_shard_files(ark_paths)
        raise TableError(f"{options.input_name} gave no units: {cause}\nCheck that it is the intended input.")
    # Written first, so that a unit table never looks complete without its errors.
    if errors:
        _report_errors(options.output, errors)
    entries = chain([first_entry], entries)
    write_units(options.output, ((key, dedup_units(units)) for key, units in entries) if options.dedup else entries)
    if not errors:
        _remove_stale_error_table(options.output)


def _get_shard_errors_path(ark_path: Path) -> Path:
    return ark_path.with_suffix(".errors")


def _load_shard_errors(ark_path: Path) -> dict[str, str]:
    path = _get_shard_errors_path(ark_path)
    return json.loads(path.read_bytes()) if path.exists() else {}


def _discard_shards_with_errors(ark_paths: list[Path]) -> None:
    """Raise if an earlier run with --skip-errors left out utterances. A rerun then reads those shards again."""
    partial_paths = [path for path in ark_paths if _get_shard_errors_path(path).exists()]
    if partial_paths:
        reason = next(iter(_load_shard_errors(partial_paths[0]).values()))
        _discard_shard_files(partial_paths)
        raise AudioError(f"{reason}\nAn earlier run skipped it. Fix the audio and rerun, or add --skip-errors.")


def _discard_shard_files(ark_paths: list[Path]) -> None:
    for path in ark_paths:
        path.with_suffix(".json").unlink(missing_ok=True)


def _has_repeated_keys(ark_paths: list[Path]) -> bool:
    hashes = array("q")
    for path in ark_paths:
        hashes.extend(hash(key) for key, _ in read_units(f"ark:{path}"))
        hashes.extend(map(hash, _load_shard_errors(path)))
    return len(find_repeated_hashes(np.frombuffer(hashes, np.int64))) > 0


def _merge_entries(ark_paths: list[Path], prefixes: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    paths_by_prefix: dict[str, list[Path]] = {}
    for prefix, path in zip(prefixes, ark_paths, strict=True):
        paths_by_prefix.setdefault(prefix, []).append(path)
    for prefix, paths in sorted(paths_by_prefix.items()):
        yield from ((prefix + key, units) for _, key, units in merge_unit_shards(paths))


def _report_errors(output: str, errors: list[tuple[str, str]]) -> None:
    if path := get_error_table_path(output):
        write_error_table(path, errors)
        logger.warning(f"skipped utterances: {len(errors)}, listed in {path}. The first: {errors[0][1]}")
    else:
        for _, reason in errors:
            logger.warning(f"skipped {reason}")


def _remove_stale_error_table(output: str) -> None:
    path = get_error_table_path(output)
    # Without --skip-errors the output check has not seen this file, which may be the user's.
    with suppress(IstpError):
        if path and path.is_file() and is_error_table(path):
            path.unlink()
