"""JSON Lines manifests, whose lines are NeMo-style entries, or lhotse cuts or recordings."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from istp_cli.errors import TableError
from istp_cli.kaldi.corpora.lhotse import is_lhotse_entry, parse_lhotse_entry
from istp_cli.kaldi.corpora.nemo import parse_nemo_entry
from istp_cli.kaldi.corpora.records import ID_FIELDS, CorpusRecord, get_field
from istp_cli.kaldi.formats.json_lines import parse_json_object, split_json_lines
from istp_cli.kaldi.sources import SourceResolver, make_key
from istp_cli.kaldi.streams import open_input

MANIFEST_SUFFIXES = (".jsonl", ".json", ".ndjson", ".jsonl.gz", ".json.gz", ".ndjson.gz")

RowParser = Callable[[], list[CorpusRecord]]
"""Returns the records of one row. A job does not call those of other jobs' rows."""


def read_manifest_rows(path: Path, split_supervisions: bool = False) -> Iterator[RowParser]:
    """Yield a parser for each line of a manifest.

    Args:
        path: The manifest, which may be gzipped.
        split_supervisions: Parse a lhotse cut to a labeled record per supervision, instead of one record.
    """
    name = str(path)
    resolver = SourceResolver(path.parent, prefer_table_dir=True)
    with open_input(path) as stream:
        for index, (line_number, line) in enumerate(split_json_lines(stream, name)):
            if not index and (line.lstrip().startswith("[") or line.strip() == "{"):
                raise TableError(
                    f"{name}:{line_number}: this is one JSON document, not JSON Lines.\n"
                    "Write one object per line, for example with: jq -c '.[]'"
                )
            yield partial(_parse_line, line, f"{name}:{line_number}", resolver, split_supervisions)


def _parse_line(line: str, origin: str, resolver: SourceResolver, split_supervisions: bool) -> list[CorpusRecord]:
    fields = {}
    try:
        fields = parse_json_object(line)
        if is_lhotse_entry(fields):
            return parse_lhotse_entry(fields, origin, resolver, split_supervisions)
        return [parse_nemo_entry(fields, origin, resolver)]
    except ValueError as cause:
        return [CorpusRecord((make_key(get_field(fields, ID_FIELDS) or origin),), origin, error=str(cause))]
