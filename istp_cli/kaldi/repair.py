"""Filtering a data directory's tables in place, after backing them up."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from pathlib import Path

from istp_cli.files import write_atomically
from istp_cli.kaldi.data_dir import build_spk2utt
from istp_cli.kaldi.scan import CHANNEL_TABLE, LABEL_TABLES, DataDirScanner
from istp_cli.kaldi.tables import read_rows, write_table

# Tables that istp does not read are filtered too, so that the directory stays consistent for Kaldi and ESPnet.
_UTTERANCE_TABLES = (*LABEL_TABLES, "segments", "feats.scp", "vad.scp", "utt2dur", "utt2num_frames", "utt2uniq")
_RECORDING_TABLES = ("wav.scp", CHANNEL_TABLE, "reco2dur")
_SPEAKER_TABLES = ("spk2utt", "spk2gender", "cmvn.scp")


def back_up_tables(directory: Path) -> Path:
    """Copy the tables of `directory` to the first unused of `.backup`, `.backup/2`, ..., and return that path."""
    backup_dir = directory / ".backup"
    if backup_dir.exists():
        backup_dir = next(backup_dir / str(number) for number in count(2) if not (backup_dir / str(number)).exists())
    backup_dir.mkdir()
    for name in (*_UTTERANCE_TABLES, *_RECORDING_TABLES, *_SPEAKER_TABLES):
        if (directory / name).is_file():
            with write_atomically(backup_dir / name) as temporary_path:
                # Created with mode 600, so that other users cannot read a private table during the copy.
                temporary_path.touch(0o600)
                shutil.copyfile(directory / name, temporary_path)
                _copy_mode(directory / name, temporary_path)
    return backup_dir


def find_usable_keys(scanner: DataDirScanner, invalid_keys: Collection[str]) -> set[str]:
    """Return the keys of the utterances that have a valid line in every table.

    Args:
        scanner: The scanned directory.
        invalid_keys: Utterances to exclude regardless.
    """
    channels = scanner.tables.get(CHANNEL_TABLE, {})
    keys = {key for key, source in scanner.tables["wav.scp"].items() if source and channels.get(key) != ""}
    if "segments" in scanner.tables:
        keys = {key for key, line in scanner.tables["segments"].items() if line and line.split(None, 1)[0] in keys}
    for name in scanner.tables.keys() & LABEL_TABLES:
        keys.intersection_update(key for key, label in scanner.tables[name].items() if label)
    return keys.difference(invalid_keys)


def rewrite_tables(scanner: DataDirScanner, keys: set[str]) -> Path:
    """Filter and sort every table, and return the backup directory.

    Args:
        scanner: The scanned directory.
        keys: The utterances to keep.
    """
    recording_ids = keys
    if "segments" in scanner.tables:
        recording_ids = {scanner.tables["segments"][key].split(None, 1)[0] for key in keys}
    tables = {name: _filter_table(scanner, name, keys) for name in _UTTERANCE_TABLES}
    tables |= {name: _filter_table(scanner, name, recording_ids) for name in _RECORDING_TABLES}
    if utt2spk := tables["utt2spk"]:
        spk2utt = build_spk2utt(utt2spk)
        tables |= {name: _filter_table(scanner, name, spk2utt) for name in _SPEAKER_TABLES if name != "spk2utt"}
        tables["spk2utt"] = spk2utt
    backup_dir = back_up_tables(scanner.directory)
    for name, table in tables.items():
        if table is not None:
            write_table(scanner.directory / name, table)
    if utt2spk and not (backup_dir / "spk2utt").exists():
        _copy_mode(scanner.directory / "utt2spk", scanner.directory / "spk2utt")
    return backup_dir


def _copy_mode(source: Path, target: Path) -> None:
    # Some file systems, such as CIFS mounts, do not support chmod.
    with suppress(OSError):
        shutil.copymode(source, target)


def _filter_table(scanner: DataDirScanner, name: str, keys: Collection[str]) -> dict[str, str] | None:
    if name in scanner.tables:
        return {key: value for key, value in scanner.tables[name].items() if key in keys}
    if not (scanner.directory / name).exists():
        return None
    return {key: value for _, key, value in read_rows(scanner.directory / name) if key in keys}
