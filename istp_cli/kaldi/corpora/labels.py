"""Reading a corpus with its transcripts, speakers and languages, as `prepare` and `validate` do."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from istp_cli.errors import TableError
from istp_cli.kaldi.corpora.corpus import CorpusEntry, CorpusReader
from istp_cli.kaldi.corpora.detection import AudioFileCorpus
from istp_cli.kaldi.formats.foreign_tables import check_transcript_rows
from istp_cli.kaldi.sidecar_transcripts import read_sidecar_transcripts
from istp_cli.kaldi.sources import make_key
from istp_cli.kaldi.tables import read_table

logger = logging.getLogger(__name__)

_MAX_LOGGED_ITEMS = 10


def load_labeled_entries(corpus: CorpusReader, text_path: Path | None = None) -> list[CorpusEntry]:
    """Return the entries of a corpus, with each transcript in its record.

    Args:
        corpus: The corpus. If it consists of audio files, the transcripts are the .txt or .lab files beside them.
        text_path: A table of transcripts, which replaces those of the corpus.
    """
    entries = corpus.load_entries()
    if isinstance(corpus, AudioFileCorpus):
        paths = {utterance.key: Path(utterance.source).relative_to(corpus.root) for utterance, _ in entries}
        transcripts = (
            _read_transcript_table(paths, text_path) if text_path else read_sidecar_transcripts(paths, corpus.root)
        )
    elif text_path:
        transcripts = _read_transcript_table(
            {utterance.key: Path(utterance.key) for utterance, _ in entries}, text_path
        )
    else:
        return entries
    for utterance, record in entries:
        record.text = transcripts.get(utterance.key, "")
    return entries


def log_counted_warning(message: str, items: Collection[str]) -> None:
    """Log `message` with the count and the first few of `items`, if there are any."""
    if items:
        ellipsis = "; ..." if len(items) > _MAX_LOGGED_ITEMS else ""
        logger.warning("%s (%d): %s%s", message, len(items), "; ".join(list(items)[:_MAX_LOGGED_ITEMS]), ellipsis)


def _read_transcript_table(audio_paths: Mapping[str, Path], path: Path) -> dict[str, str]:
    """Return the transcripts by key. A line may identify its file by key, path, name or stem, if that is unique."""
    table = read_table(path, allow_empty=True)
    keys_by_alias: dict[str, set[str]] = {}
    for key, audio_path in audio_paths.items():
        for alias in (key, str(audio_path), str(audio_path.with_suffix("")), audio_path.name, audio_path.stem):
            keys_by_alias.setdefault(make_key(alias), set()).add(key)
    aliases: dict[str, str] = {}
    for alias in filter(keys_by_alias.__contains__, table):
        key, *other_keys = sorted(keys_by_alias[alias])
        if other_keys:
            raise TableError(
                f"{path}: {alias} matches both {audio_paths[key]} and {audio_paths[other_keys[0]]}. "
                "Use the relative path as the key."
            )
        if aliases.setdefault(key, alias) != alias:
            raise TableError(f"{path}: {aliases[key]} and {alias} both match {audio_paths[key]}. Remove one.")
    transcripts = {key: table[alias] for key, alias in aliases.items() if table[alias]}
    if not transcripts:
        check_transcript_rows([(1, key, value) for key, value in table.items()], str(path))
        raise TableError(
            f"{path}: no line gives the transcript of an audio file.\n"
            f"Start each line with a file's name, such as {min(audio_paths)}, then a space and the transcript."
        )
    log_counted_warning(
        f"lines of {path} match no audio file", [alias for alias in table if alias not in keys_by_alias]
    )
    return transcripts
