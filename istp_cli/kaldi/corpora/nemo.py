"""NeMo-style manifest entries: an audio path, with an optional offset, duration and labels."""

from collections.abc import Mapping
from typing import Any

from istp_cli.kaldi.corpora.records import ID_FIELDS, CorpusRecord, get_field, get_seconds, split_path_names
from istp_cli.kaldi.sources import SourceResolver, make_key

# NeMo's three names, then those of Hugging Face's metadata.jsonl, Emilia and WeNet, and generic ones.
PATH_FIELDS = ("audio_filepath", "audio_filename", "audio_file", "file_name", "wav", "audio_path", "audio", "path")


def parse_nemo_entry(fields: Mapping[str, Any], origin: str, resolver: SourceResolver) -> CorpusRecord:
    """Return the record of one manifest line. An invalid line raises `ValueError` with the cause.

    Args:
        fields: The line's JSON object.
        origin: Its `file:line`.
        resolver: Resolves the manifest's relative paths.
    """
    path = get_field(fields, PATH_FIELDS)
    if not path:
        raise ValueError(f'no "audio_filepath" names an audio file; the fields are {", ".join(fields) or "missing"}')
    start = get_seconds(fields, "offset")
    duration = get_seconds(fields, "duration")
    channel = fields.get("channel_selector")
    if channel not in (None, "average") and not (type(channel) is int and channel >= 0):
        raise ValueError(f'"channel_selector" is {channel!r}, not a zero-based channel index or "average"')
    stem, parent_stem, whole_path = split_path_names(path)
    span = f"-{round(1000 * start):08d}-{round(1000 * (start + duration)):08d}"
    key = make_key(get_field(fields, ID_FIELDS))
    record = CorpusRecord(
        (key,) if key else (stem, parent_stem, stem + span, parent_stem + span, whole_path + span),
        origin,
        resolver.resolve_file(path),
        stem,
        start,
        # To NeMo, a duration of 0 means the rest of the file.
        end=start + duration if duration else None,
        is_end_approximate=not start,
        channel=None if channel == "average" else channel,
    )
    record.set_labels(fields)
    return record
