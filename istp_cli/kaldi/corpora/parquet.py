"""Parquet shards in Hugging Face's layout: an audio column of `{bytes, path}`, and columns of labels."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from istp_cli.kaldi.corpora import records as fields
from istp_cli.kaldi.corpora.records import CorpusRecord, get_field, split_path_names
from istp_cli.kaldi.decoding.embedded import find_audio_column, open_parquet, read_audio_cells
from istp_cli.kaldi.sources import SourceResolver, make_key

_NAME_FIELDS = ("path", "file", "file_name")
_METADATA_FIELDS = (*fields.ID_FIELDS, *fields.TEXT_FIELDS, *fields.SPEAKER_FIELDS, *fields.LANGUAGE_FIELDS)


def read_parquet_records(path: Path) -> list[CorpusRecord]:
    """Return a record for each row of the shard `path`, without reading its audio.

    A corrupt shard gives one invalid record. A unit table, which may have been written beside the shards, gives none.
    """
    try:
        with open_parquet(str(path)) as table:
            if table.schema_arrow.names == ["id", "units"]:
                return []
            records = list(_read_records(path, table))
    except ValueError as cause:
        return [CorpusRecord((make_key(path.name),), str(path), error=str(cause))]
    return records


def _read_records(path: Path, table: Any) -> Iterator[CorpusRecord]:
    audio_column = find_audio_column(table.schema_arrow)
    audio_name = audio_column.removesuffix(".bytes") if audio_column.endswith(".bytes") else ""
    columns = [name for name in (*_METADATA_FIELDS, *_NAME_FIELDS) if name in table.schema_arrow.names]
    # A dataset that was converted from WebDataset keeps its labels in a struct.
    columns += [f"json.{name}" for name in _METADATA_FIELDS]
    if audio_name:
        columns.append(f"{audio_name}.path")
    resolver = SourceResolver(path.parent, prefer_table_dir=True)
    absolute_path = str(path.absolute())
    row_index = 0
    for group_index in range(table.num_row_groups):
        row_count = table.metadata.row_group(group_index).num_rows
        rows = table.read_row_group(group_index, columns, use_threads=False).to_pylist() or [{}] * row_count
        for row, has_bytes in zip(rows, _find_embedded_rows(table, group_index, audio_column), strict=True):
            labels = {**row, **(row.get("json") or {})}
            audio_path = get_field(row.get(audio_name) or {}, ["path"])
            row_key = f"{make_key(path.stem)}-{row_index:06d}"
            file_name = audio_path or get_field(row, _NAME_FIELDS)
            file_keys = split_path_names(file_name) if file_name else (row_key,) * 3
            record = CorpusRecord(
                (make_key(get_field(labels, fields.ID_FIELDS)) or file_keys[0], *file_keys, row_key),
                f"{path}, row {row_index}",
                f"{absolute_path}:{row_index}",
            )
            record.set_labels(labels)
            if not has_bytes:
                _set_external_source(record, audio_path, resolver)
            yield record
            row_index += 1


def _find_embedded_rows(table: Any, group_index: int, audio_column: str) -> list[bool]:
    """Return whether each row has audio bytes. The statistics in the footer usually answer this."""
    group = table.metadata.row_group(group_index)
    chunks = map(group.column, range(group.num_columns))
    statistics = next(chunk.statistics for chunk in chunks if chunk.path_in_schema == audio_column)
    if statistics is not None and statistics.has_null_count and statistics.null_count in (0, group.num_rows):
        return [not statistics.null_count] * group.num_rows
    return [cell is not None for cell in read_audio_cells(table, group_index)]


def _set_external_source(record: CorpusRecord, audio_path: str, resolver: SourceResolver) -> None:
    try:
        if not audio_path:
            raise ValueError("its audio has neither bytes nor a path")
        record.source = resolver.resolve_file(audio_path)
    except ValueError as cause:
        record.error = str(cause)
