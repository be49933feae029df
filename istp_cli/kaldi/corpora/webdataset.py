"""WebDataset shards: tar files in which `KEY.json` or `KEY.txt` labels `KEY.mp3`, or any other audio format."""

import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from istp_cli.kaldi.corpora.audio_directory import is_audio_filename
from istp_cli.kaldi.corpora.records import TEXT_FIELDS, CorpusRecord, get_field
from istp_cli.kaldi.decoding.embedded import open_tar
from istp_cli.kaldi.formats.json_lines import parse_json_object
from istp_cli.kaldi.sources import make_key

_LABEL_SUFFIXES = (".json", ".txt")
# Bounds the memory for an unrelated JSON or text file in the archive.
_MAX_LABEL_BYTES = 1 << 24


def read_tar_records(path: Path) -> list[CorpusRecord]:
    """Return a record for each audio member of the shard `path`, without reading any audio.

    A corrupt shard gives the records before the corruption, followed by an invalid record.
    """
    audio_members = []
    label_contents: dict[str, bytes] = {}
    shard_errors = []
    try:
        for member, content in _read_members(path):
            if is_audio_filename(member.name):
                audio_members.append(member)
            else:
                label_contents[member.name] = content
    except ValueError as cause:
        shard_errors.append(CorpusRecord((make_key(path.name),), str(path), error=str(cause)))
    absolute_path = str(path.absolute())
    records = []
    unused_label_names = set(label_contents)
    for member in audio_members:
        record = _make_record(str(path), member.name)
        record.source = f"{absolute_path}:{member.offset_data}"
        names = [name for name in _list_label_names(member.name) if name in label_contents]
        unused_label_names.difference_update(names)
        try:
            if not member.isreg():
                raise ValueError(f"it is a link to {member.linkname}; create the tar with -h --hard-dereference")
            record.set_labels(_parse_labels({name: label_contents[name] for name in names}))
        except ValueError as cause:
            record.error = str(cause)
        records.append(record)
    for name in sorted(unused_label_names):
        if not shard_errors and _has_transcript(name, label_contents[name]):
            records.append(_make_record(str(path), name, error="the shard has its transcript, but no audio for it"))
    return records + shard_errors


def _read_members(path: Path) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """Yield the audio members, and the label members with their content."""
    try:
        with open_tar(str(path)) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            while member := archive.next():
                if member.isdir() or member.name.rpartition("/")[2].startswith("."):
                    continue
                if is_audio_filename(member.name):
                    yield member, b""
                elif member.name.endswith(_LABEL_SUFFIXES) and member.isreg() and member.size <= _MAX_LABEL_BYTES:
                    yield member, os.pread(stream.fileno(), member.size, member.offset_data)
            # tarfile takes a missing or invalid header for the end of the archive.
            if os.pread(stream.fileno(), tarfile.BLOCKSIZE, archive.offset) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"no header or end marker at byte {archive.offset}")
    except tarfile.TarError as cause:
        raise ValueError(f"the tar file is truncated or corrupt ({cause})") from None


def _split_member_name(name: str) -> tuple[str, str]:
    """Return the name up to its first dot, which is WebDataset's key, and up to its last dot."""
    directory, separator, filename = name.rpartition("/")
    return directory + separator + filename.partition(".")[0], name.rpartition(".")[0]


def _list_label_names(audio_name: str) -> list[str]:
    return [stem + suffix for stem in dict.fromkeys(_split_member_name(audio_name)) for suffix in _LABEL_SUFFIXES]


def _make_record(shard_name: str, member_name: str, error: str = "") -> CorpusRecord:
    name = make_key(member_name.removeprefix("./"))
    return CorpusRecord((*_split_member_name(name), name), f"{shard_name}, member {member_name}", error=error)


def _parse_labels(contents: dict[str, bytes]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, content in contents.items():
        try:
            fields |= parse_json_object(content) if name.endswith(".json") else {"txt": content.decode("utf-8-sig")}
        except ValueError as cause:
            raise ValueError(f"{name} cannot be read: {cause}") from None
    return fields


def _has_transcript(name: str, content: bytes) -> bool:
    # A lone text file may be a README or a license.
    try:
        return name.endswith(".json") and bool(get_field(parse_json_object(content), TEXT_FIELDS))
    except ValueError:
        return False
