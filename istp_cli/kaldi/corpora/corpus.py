"""A corpus as a whole, and its split into shards that a job reads without holding the other shards' rows."""

import hashlib
import logging
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

from istp_cli.errors import AudioError, TableError
from istp_cli.kaldi.corpora.manifests import RowParser
from istp_cli.kaldi.corpora.records import CorpusRecord, KeySelector, select_keys, split_path_names
from istp_cli.kaldi.sources import WAV_BYTES_PER_SECOND, get_file_version
from istp_cli.kaldi.utterance import Utterance
from istp_cli.utils.hashing import hash_values

logger = logging.getLogger(__name__)

# Manifests round durations, to as little as 0.1 s.
_DURATION_ROUNDING_SECONDS = 0.051
_DIGEST_BYTES = 8


class CorpusEntry(NamedTuple):
    """An utterance, and the record that has its labels. If the record has an `error`, it has no usable audio."""

    utterance: Utterance
    record: CorpusRecord

    def make_error(self) -> AudioError:
        """Return the error that reports the record's `error`."""
        return self.utterance.make_error(self.record.error, "Fix the entry, or remove it from the input.")


class CorpusShard(NamedTuple):
    """The part of a corpus that one job processes at a time.

    Attributes:
        fingerprint: Changes whenever the shard's audio or keys do.
        read_entries: Returns its entries. Calls are fastest in the order of the shards.
        key_prefix: What to prepend to its keys if some key is in two shards.
    """

    fingerprint: str
    read_entries: Callable[[], list[CorpusEntry]]
    key_prefix: str = ""


class CorpusReader(ABC):
    """A corpus in another format than Kaldi's.

    Args:
        name: The input as the user named it.
        channel: The zero-based channel to read from multichannel recordings whose records select none.
    """

    def __init__(self, name: str, channel: int | None) -> None:
        self.name = name
        self.channel = channel

    @abstractmethod
    def load_entries(self) -> list[CorpusEntry]:
        """Return all entries, invalid ones included, in the order of the corpus."""

    @abstractmethod
    def split_into_shards(self, get_shard_seconds: Callable[[float], float], allow_invalid: bool) -> list[CorpusShard]:
        """Return shards of consecutive entries.

        Args:
            get_shard_seconds: Maps the estimated duration of the corpus to that of a shard.
            allow_invalid: If False, an invalid entry that is found while splitting raises at once.
        """

    def load_utterances(self) -> list[Utterance]:
        """Return all utterances in C-locale order. An invalid entry raises `AudioError`."""
        entries = self.load_entries()
        if invalid_entry := next((entry for entry in entries if entry.record.error), None):
            raise invalid_entry.make_error()
        return sorted((entry.utterance for entry in entries), key=lambda utterance: utterance.key)

    def make_empty_error(self) -> TableError:
        """Return the error for a corpus with no entries."""
        return TableError(f"{self.name} has no audio entries. Check that it is the intended input.")

    def _make_entry(self, key: str, record: CorpusRecord) -> CorpusEntry:
        end = None if _spans_whole_file(record) else record.end
        is_segment = bool(record.start) or end is not None or record.channel is not None
        utterance = Utterance(
            key,
            (is_segment and record.recording) or key,
            record.source,
            record.start,
            end,
            self.channel if record.channel is None else record.channel,
            origin="" if record.origin == record.source else record.origin,
            channel_if_stereo=record.channel is None and self.channel is not None,
        )
        return CorpusEntry(utterance, record)


class ListedCorpus(CorpusReader):
    """Rows that each name an audio file: the lines of manifests, or the files of a directory.

    Args:
        name: The input as the user named it.
        channel: The zero-based channel to read from multichannel recordings whose records select none.
        read_rows: Returns the rows, in the same order on every call.
    """

    def __init__(self, name: str, channel: int | None, read_rows: Callable[[], Iterator[RowParser]]) -> None:
        super().__init__(name, channel)
        self._read_rows = read_rows
        self._rows: Iterator[RowParser] | None = None
        self._next_row_index = 0

    def load_entries(self) -> list[CorpusEntry]:
        records = list(self._parse_rows(self._read_rows()))
        if not records:
            raise self.make_empty_error()
        return list(map(self._make_entry, select_keys(records), records))

    def split_into_shards(self, get_shard_seconds: Callable[[float], float], allow_invalid: bool) -> list[CorpusShard]:
        selector = KeySelector()
        digests = bytearray()
        # The estimated start of each row within the corpus, or -1 if it shares its file with the row before.
        start_seconds = array("d")
        total_seconds = 0.0
        previous_source = None
        for parse_row in self._read_rows():
            (record,) = parse_row()
            if record.error and not allow_invalid:
                raise self._make_entry(record.key_candidates[0], record).make_error()
            selector.add_candidates(record.key_candidates)
            size, mtime_ns = get_file_version(record.source)
            identity = record.key_candidates, record.source, record.start, record.end, record.channel, record.error
            digests += hashlib.blake2b(ascii((identity, size, mtime_ns)).encode(), digest_size=_DIGEST_BYTES).digest()
            start_seconds.append(-1 if record.source == previous_source else total_seconds)
            total_seconds += record.end - record.start if record.end else size / WAV_BYTES_PER_SECOND
            previous_source = record.source
        if not start_seconds:
            raise self.make_empty_error()
        key_index = selector.find_unique_index()
        if key_index is None:
            raise selector.make_duplicate_error(self._parse_rows(self._read_rows()))
        return [
            CorpusShard(
                hash_values(digests[_DIGEST_BYTES * start : _DIGEST_BYTES * end].hex(), key_index, self.channel),
                partial(self._read_entries, start, end, key_index),
            )
            for start, end in pairwise(_find_boundaries(start_seconds, get_shard_seconds(total_seconds)))
        ]

    def _read_entries(self, start: int, end: int, key_index: int) -> list[CorpusEntry]:
        if self._rows is None or start < self._next_row_index:
            self._rows = self._read_rows()
            self._next_row_index = 0
        rows = list(islice(self._rows, start - self._next_row_index, end - self._next_row_index))
        self._next_row_index = end
        return [self._make_entry(record.get_key(key_index), record) for record in self._parse_rows(rows)]

    @staticmethod
    def _parse_rows(rows: Iterable[RowParser]) -> Iterator[CorpusRecord]:
        return chain.from_iterable(parse_row() for parse_row in rows)


class ContainerCorpus(CorpusReader):
    """Tar or Parquet files that contain the audio. Splitting reads only their sizes.

    Args:
        name: The input as the user named it.
        channel: The zero-based channel to read from multichannel recordings.
        paths: The files.
        read_records: Returns the records of one file.
    """

    def __init__(
        self, name: str, channel: int | None, paths: Sequence[Path], read_records: Callable[[Path], list[CorpusRecord]]
    ) -> None:
        super().__init__(name, channel)
        self._paths = paths
        self._read_records = read_records
        self._read_file_entries = lru_cache(1)(self._load_file_entries)
        file_records = [CorpusRecord(split_path_names(str(path)), str(path)) for path in paths]
        self._key_prefixes = [f"{key}-" for key in select_keys(file_records)]

    def load_entries(self) -> list[CorpusEntry]:
        entries_by_file = list(map(self._load_file_entries, self._paths))
        entries = list(chain.from_iterable(entries_by_file))
        if not entries:
            raise self.make_empty_error()
        if len({entry.utterance.key for entry in entries}) == len(entries):
            return entries
        log_prefixed_keys(self.name)
        return [
            self._make_entry(prefix + entry.utterance.key, entry.record)
            for prefix, file_entries in zip(self._key_prefixes, entries_by_file, strict=True)
            for entry in file_entries
        ]

    def split_into_shards(self, get_shard_seconds: Callable[[float], float], allow_invalid: bool) -> list[CorpusShard]:
        versions = [get_file_version(str(path)) for path in self._paths]
        shard_bytes = WAV_BYTES_PER_SECOND * get_shard_seconds(sum(size for size, _ in versions) / WAV_BYTES_PER_SECOND)
        shards = []
        for path, version, prefix in zip(self._paths, versions, self._key_prefixes, strict=True):
            shard_count = max(1, round(version[0] / max(1, shard_bytes)))
            for index in range(shard_count):
                fingerprint = hash_values(str(path.absolute()), version, index, shard_count, self.channel)
                shards.append(CorpusShard(fingerprint, partial(self._read_entries, path, index, shard_count), prefix))
        return shards

    def _read_entries(self, path: Path, index: int, shard_count: int) -> list[CorpusEntry]:
        entries = self._read_file_entries(path)
        return entries[len(entries) * index // shard_count : len(entries) * (index + 1) // shard_count]

    def _load_file_entries(self, path: Path) -> list[CorpusEntry]:
        records = self._read_records(path)
        keys = select_keys(records)
        if any(key != record.key_candidates[0] for key, record in zip(keys, records, strict=True)):
            logger.warning(f"{path}: its IDs are not unique, so its keys have the form {keys[0]}")
        return list(map(self._make_entry, keys, records))


def log_prefixed_keys(name: str) -> None:
    """Warn that the keys of the corpus `name` get their `key_prefix`."""
    logger.warning(f"{name}: some keys are in several shards, so every key starts with its shard's name")


def _find_boundaries(start_seconds: Sequence[float], shard_seconds: float) -> Iterator[int]:
    """Yield the index of each shard's first row, and then the row count."""
    next_start = 0.0
    for index, seconds in enumerate(start_seconds):
        if seconds >= next_start:
            yield index
            next_start = seconds + shard_seconds
    yield len(start_seconds)


def _spans_whole_file(record: CorpusRecord) -> bool:
    if not record.is_end_approximate or record.end is None:
        return False
    # Deferred: a Kaldi data directory loads without soundfile.
    from istp_cli.kaldi.decoding.recording import probe_audio

    # An unreadable file is reported when its audio is read.
    with suppress(ValueError):
        info = probe_audio(record.source)
        return abs(info.num_samples / info.sample_rate - record.end) <= _DURATION_ROUNDING_SECONDS
    return False
