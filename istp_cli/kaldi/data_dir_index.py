"""The index of a large data directory: its checked utterances and labels, built in bounded memory."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from istp_cli.errors import TableError
from istp_cli.kaldi.data_dir import check_channel_index, check_channel_selection
from istp_cli.kaldi.database import Index, Row, open_index, split_batches, write_property
from istp_cli.kaldi.scan import CHANNEL_TABLE, LABEL_TABLES, DataDirScanner, ValidationProblem
from istp_cli.kaldi.sources import SourceResolver, hash_sorted_audio
from istp_cli.kaldi.table_index import IndexedTable, import_rows
from istp_cli.kaldi.tables import TextRow, read_rows
from istp_cli.kaldi.utterance import Utterance

_UTTERANCE_COLUMNS = "recording, source, start, stop, channel, line, channel_if_stereo, recording IN multi_speaker"
QueryFn = Callable[[str], Iterable[Row]]


class DataDirFiles(NamedTuple):
    """The tables of one audio input.

    Attributes:
        directory: The directory against which relative audio paths are resolved.
        paths: The existing tables by name, starting with wav.scp. Error messages show the paths as they are here.
    """

    directory: Path
    paths: Mapping[str, str]

    @property
    def utterance_table_name(self) -> str:
        """The table whose keys are the utterance IDs."""
        return "segments" if "segments" in self.paths else "wav.scp"


class _BatchScanner(DataDirScanner):
    """A scanner of some rows of each table, which raises at the first problem."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory, _raise_problem)

    def set_rows(self, table_name: str, rows: list[Row]) -> None:
        """Use `rows` of a key, a line number and a value as the table `table_name`."""
        self.tables[table_name] = {key: value for key, _, value in rows}
        self._line_numbers[table_name] = {key: line_number for key, line_number, _ in rows}
        # This leaves `:LINE` as each origin, to which `_parse_utterance` adds the path as the user gave it.
        self._display_names[table_name] = ""

    def check_channels(self, rows: list[Row]) -> None:
        """Check `rows` of reco2file_and_channel."""
        self.set_rows(CHANNEL_TABLE, rows)
        self._parse_recording_channels()


def open_data_dir_index(
    files: DataDirFiles, channel: int | None, extend_fn: Callable[[sqlite3.Connection], None] | None = None
) -> Index:
    """Return the index of an audio input, which is rebuilt if a table or an audio file has changed.

    It has a table for each label table, under the same name, and the property `fingerprint`.

    Args:
        files: The input.
        channel: The zero-based channel to read from multichannel recordings whose tables select none.
        extend_fn: If given, the label tables are checked, and then this adds further tables or properties.

    Raises:
        IstpError: If the input has a problem. It need not be the one that `DataDir.load` reports, nor as clear.
    """

    def build_index(connection: sqlite3.Connection) -> None:
        _import_tables(connection, files)
        _import_utterances(connection, files, channel, checks_labels=extend_fn is not None)
        write_property(connection, "audio_state", _hash_audio_state(connection.execute, files.directory))
        utterances = _select_utterances(connection.execute, "ORDER BY key")
        write_property(connection, "fingerprint", hash_sorted_audio(utterances, _select_sources(connection.execute)))
        if extend_fn:
            extend_fn(connection)

    def is_current(index: Index) -> bool:
        return index.read_property("audio_state") == _hash_audio_state(index.stream_rows, files.directory)

    check_channel_index(channel)
    kind = f"{'labeled' if extend_fn else 'audio'}{'' if channel is None else f'-channel{channel}'}"
    return open_index([Path(path) for path in files.paths.values()], kind, build_index, is_current)


def get_indexed_utterances(index: Index, files: DataDirFiles) -> IndexedTable[Utterance]:
    """Return the utterances by key of `index`, the result of `open_data_dir_index(files)`."""
    parse_fn = partial(_parse_utterance, files.paths[files.utterance_table_name])
    return IndexedTable(index, "utterances", _UTTERANCE_COLUMNS, parse_fn)


def _raise_problem(problem: ValidationProblem) -> None:
    raise TableError(problem.message)


def _read_filled_rows(path: str) -> Iterator[TextRow]:
    for row in read_rows(path):
        if not row[2]:
            raise TableError(f"{path}:{row[0]}: {row[1]} has no value. Add one, or remove the line.")
        yield row


def _import_tables(connection: sqlite3.Connection, files: DataDirFiles) -> None:
    for table_name, path in files.paths.items():
        # `utterances` supersedes segments, so that is not stored.
        schema = "temp" if table_name == "segments" else "main"
        import_rows(connection, f'{schema}."{table_name}"', _read_filled_rows(path), path)
    if CHANNEL_TABLE in files.paths:
        for rows in split_batches(connection.execute(f"SELECT * FROM {CHANNEL_TABLE}")):
            _BatchScanner(files.directory).check_channels(rows)


def _import_utterances(
    connection: sqlite3.Connection, files: DataDirFiles, channel: int | None, checks_labels: bool
) -> None:
    connection.execute(
        "CREATE TABLE utterances (key PRIMARY KEY, recording, source, start, stop, channel, line, channel_if_stereo) "
        "WITHOUT ROWID"
    )
    label_names = [name for name in LABEL_TABLES if checks_labels and name in files.paths]
    for scanner in _scan_batches(connection, files, label_names):
        rows = map(_format_utterance, scanner.build_utterances(channel))
        connection.executemany("INSERT INTO utterances VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
        scanner.check_label_tables()
    connection.execute("CREATE TABLE sources AS SELECT source FROM utterances GROUP BY source ORDER BY min(key)")
    connection.execute("CREATE TABLE multi_speaker (recording PRIMARY KEY) WITHOUT ROWID")
    if "segments" in files.paths and "utt2spk" in files.paths:
        # A recording's segments may be in several batches, so the scanner cannot compare their speakers.
        connection.execute(
            "INSERT INTO multi_speaker SELECT recording FROM utterances JOIN utt2spk USING (key) WHERE value != key "
            "GROUP BY recording HAVING min(value) != max(value)"
        )
        condition = "WHERE channel IS NULL AND recording IN multi_speaker GROUP BY source"
        for utterances in split_batches(_select_utterances(connection.execute, condition)):
            check_channel_selection(utterances)


def _scan_batches(
    connection: sqlite3.Connection, files: DataDirFiles, label_names: list[str]
) -> Iterator[_BatchScanner]:
    """Yield a scanner for each range of keys, with their labels and recordings."""
    table_names = [files.utterance_table_name, *label_names]
    row_counts = {connection.execute(f'SELECT count(*) FROM "{name}"').fetchone()[0] for name in table_names}
    if len(row_counts) > 1 or row_counts == {0}:
        raise TableError(f"the tables of {files.directory} are empty or differ in length. Run istp validate on it.")
    batches = (split_batches(connection.execute(f'SELECT * FROM "{name}" ORDER BY key')) for name in table_names)
    for tables in zip(*batches, strict=True):
        scanner = _BatchScanner(files.directory)
        for name, rows in zip(table_names, tables, strict=True):
            scanner.set_rows(name, rows)
        segments = scanner.tables.get("segments")
        recordings = {segment.split(None, 1)[0] for segment in segments.values()} if segments else None
        for name in files.paths.keys() & {"wav.scp", CHANNEL_TABLE} - scanner.tables.keys():
            query = f'SELECT * FROM "{name}" WHERE key = ?'
            keys = sorted(recordings or scanner.tables["wav.scp"])
            scanner.set_rows(name, [row for key in keys for row in connection.execute(query, (key,))])
        yield scanner


def _hash_audio_state(query_fn: QueryFn, directory: Path) -> str:
    """Hash the index's inputs other than its tables: how relative paths resolve, and each file's size and mtime."""
    hasher = hashlib.sha256(hash_sorted_audio((), _select_sources(query_fn)).encode())
    resolver = SourceResolver(directory)
    for (source,) in query_fn("""SELECT value FROM "wav.scp" WHERE value NOT LIKE '/%' OR value LIKE '%|'"""):
        try:
            hasher.update(ascii(resolver.resolve_source(source)).encode())
        except ValueError as cause:
            raise TableError(f"{directory}: an audio path is ambiguous: {cause}. Make it absolute.") from None
    return hasher.hexdigest()


def _select_sources(query_fn: QueryFn) -> Iterator[str]:
    return starmap(_decode_source, query_fn("SELECT source FROM sources ORDER BY rowid"))


def _select_utterances(query_fn: QueryFn, clauses: str) -> Iterator[Utterance]:
    return map(partial(_parse_utterance, ""), query_fn(f"SELECT key, {_UTTERANCE_COLUMNS} FROM utterances {clauses}"))


def _format_utterance(utterance: Utterance) -> Row:
    # The name of the working directory may not be UTF-8, which SQLite's text must be.
    source = utterance.source.encode(errors="surrogatepass")
    segment = (utterance.start, utterance.end, utterance.channel)
    return utterance.key, utterance.recording, source, *segment, utterance.origin, int(utterance.channel_if_stereo)


def _decode_source(source: bytes) -> str:
    return source.decode(errors="surrogatepass")


def _parse_utterance(table_path: str, row: Row) -> Utterance:
    key, recording, source, start, end, channel, line, if_stereo, is_multi_speaker = row
    origin = table_path + line
    return Utterance(
        key, recording, _decode_source(source), start, end, channel, origin, bool(if_stereo), bool(is_multi_speaker)
    )
