"""Read-only access to a dataset by key. A small one is loaded into memory, and a large one stays in its index."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from istp_cli.errors import IstpError
from istp_cli.kaldi.data_dir import DataDir, find_wav_scp, load_utterances
from istp_cli.kaldi.data_dir_index import DataDirFiles, get_indexed_utterances, open_data_dir_index
from istp_cli.kaldi.database import Index, needs_index, split_batches, write_property
from istp_cli.kaldi.scan import CHANNEL_TABLE, LABEL_TABLES
from istp_cli.kaldi.sources import compute_audio_fingerprint
from istp_cli.kaldi.table_index import IndexedTable, import_rows, index_rows
from istp_cli.kaldi.utterance import Utterance
from istp_cli.text.language import infer_language, resolve_utt2lang
from istp_cli.utils.frames import SAMPLE_RATE
from istp_cli.utils.keys import sample_keys

if TYPE_CHECKING:
    from istp_cli.kaldi.audio import SampleReader

DurationsFn = Callable[[list[Utterance]], Mapping[str, float]]


class Dataset:
    """The utterances and labels of an audio input. Every mapping is in C-locale order.

    Args:
        utterances: The audio, by key.
        labels: The label tables by name. With any, they include utt2spk and utt2lang, which are inferred if absent.
        index: The index that holds them, if they are not in memory.
    """

    def __init__(
        self,
        utterances: Mapping[str, Utterance],
        labels: Mapping[str, Mapping[str, str]],
        index: Index | None = None,
    ) -> None:
        self.utterances = utterances
        self.labels = labels
        self._index = index

    @cached_property
    def fingerprint(self) -> str:
        """The `compute_audio_fingerprint` of all utterances."""
        if self._index:
            return self._index.read_property("fingerprint")
        return compute_audio_fingerprint(self.utterances.values())

    def hash_labels(self, table_name: str) -> str:
        """Return the `hash_values` of the label table `table_name`: text, phones or utt2lang."""
        return self._index.read_property(table_name) if self._index else hash_tables(self.labels[table_name])

    def make_sample_reader(self, target_rate: int = SAMPLE_RATE) -> "SampleReader":
        """Return a function that reads waveforms by key, at `target_rate` Hz."""
        from istp_cli.kaldi.audio import read_audio

        utterances = self.utterances
        return lambda keys: (samples for _, samples in read_audio((utterances[key] for key in keys), target_rate))

    def stream_durations(self, durations_fn: DurationsFn) -> Iterator[tuple[str, float]]:
        """Yield each key with its seconds, which `durations_fn` returns by key for a list of utterances."""
        for utterances in split_batches(self.utterances.values()):
            yield from durations_fn(utterances).items()

    def cache_durations(self, kind: str, durations_fn: DurationsFn) -> Mapping[str, float]:
        """Return `stream_durations(durations_fn)` as a mapping. A large one is stored, under the name `kind`."""
        if not self._index:
            return dict(self.stream_durations(durations_fn))
        # It is derived from the index, which is replaced whenever the audio changes.
        return index_rows(self._index.path, kind, lambda: ((0, *row) for row in self.stream_durations(durations_fn)))


def open_audio(data: str | Path, channel: int | None = None) -> Dataset:
    """Return the utterances of `load_utterances(data, channel)`, as a dataset with no labels."""
    if (files := _find_audio_tables(data)) and needs_index(files.paths.values()):
        index = _open_checked_index(files, channel, None, lambda: load_utterances(data, channel))
        return Dataset(get_indexed_utterances(index, files), {}, index)
    return Dataset({utterance.key: utterance for utterance in load_utterances(data, channel)}, {})


def open_data_dir(directory: Path, channel: int | None, load_fn: Callable[[], DataDir]) -> Dataset:
    """Return the content of a data directory.

    Args:
        directory: The directory.
        channel: The zero-based channel to read from multichannel recordings whose tables select none.
        load_fn: Returns `DataDir.load(directory, channel)`. It is called only if the directory is small or invalid.
    """
    files = _list_tables(directory, LABEL_TABLES)
    if "wav.scp" not in files.paths or not needs_index(files.paths.values()):
        data_dir = load_fn()
        tables = {name: table for name in LABEL_TABLES if (table := getattr(data_dir, name)) is not None}
        tables["utt2lang"] = resolve_utt2lang(data_dir.utt2spk, data_dir.utt2lang, data_dir.text)
        return Dataset({utterance.key: utterance for utterance in data_dir.utterances}, tables)
    index = _open_checked_index(files, channel, lambda connection: _add_label_hashes(connection, files), load_fn)
    labels: dict[str, Mapping[str, str]] = {"utt2spk": IndexedTable(index, "utterances", "key")}
    labels |= {name: IndexedTable(index, name) for name in LABEL_TABLES if name in (*files.paths, "utt2lang")}
    return Dataset(get_indexed_utterances(index, files), labels, index)


def hash_tables(value: object) -> str:
    """Return `hash_values(value)` in bounded memory. `value` is a table in key order, or nested lists of tables."""
    return _hash_json(_encode_json(value))


def sample_durations(rows: Iterable[tuple[str, float]], budget_seconds: float, seed: int) -> dict[str, float]:
    """Return the `rows`, of a key and its seconds, that `sample_keys` selects for `budget_seconds` and `seed`."""
    sample: dict[str, float] = {}
    # Further keys only displace keys from the sample, so the others need not be kept.
    for batch in split_batches(rows):
        sample.update(batch)
        sample = {key: sample[key] for key in sample_keys(sample, budget_seconds, seed)}
    return sample


def _find_audio_tables(data: str | Path) -> DataDirFiles | None:
    """Return the tables that `load_utterances(data)` reads, or None if `data` has no wav.scp."""
    if (name := find_wav_scp(data)) is None:
        return None
    path = Path(name)
    if not path.is_dir():
        return DataDirFiles(path.parent, {"wav.scp": name})
    return _list_tables(path, ["utt2spk"] if os.path.lexists(path / "segments") else [])


def _list_tables(directory: Path, label_names: Iterable[str]) -> DataDirFiles:
    names = ("wav.scp", "segments", CHANNEL_TABLE, *label_names)
    return DataDirFiles(directory, {name: str(directory / name) for name in names if os.path.lexists(directory / name)})


def _open_checked_index(
    files: DataDirFiles,
    channel: int | None,
    extend_fn: Callable[[sqlite3.Connection], None] | None,
    load_fn: Callable[[], object],
) -> Index:
    try:
        return open_data_dir_index(files, channel, extend_fn)
    except IstpError as error:
        index_error = error
    # The loader finds the first problem in file order, and words the error as it does for a small directory.
    load_fn()
    raise index_error


def _add_label_hashes(connection: sqlite3.Connection, files: DataDirFiles) -> None:
    if "utt2lang" not in files.paths:
        query = "SELECT key, value FROM text" if "text" in files.paths else "SELECT key, '' FROM utterances"
        languages = ((0, key, infer_language(text)) for key, text in connection.execute(query))
        import_rows(connection, "utt2lang", languages, "utt2lang")
    for name in {"utt2lang"} | files.paths.keys() & {"text", "phones"}:
        rows = connection.execute(f"SELECT key, value FROM {name} ORDER BY key")
        write_property(connection, name, _hash_json(_encode_table(rows)))


def _hash_json(chunks: Iterable[str]) -> str:
    hasher = hashlib.sha256(b"[")
    for chunk in chunks:
        hasher.update(chunk.encode())
    hasher.update(b"]")
    return hasher.hexdigest()[:12]


def _encode_json(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from _encode_table(value.items())
        return
    assert isinstance(value, list | tuple), f"{type(value).__name__} is neither a table nor a list"
    yield "["
    for index, element in enumerate(value):
        yield ", " if index else ""
        yield from _encode_json(element)
    yield "]"


def _encode_table(rows: Iterable[tuple[str, str]]) -> Iterator[str]:
    yield "{"
    for index, batch in enumerate(split_batches(rows)):
        yield ", " if index else ""
        yield json.dumps(dict(batch))[1:-1]
    yield "}"
