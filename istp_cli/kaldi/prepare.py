"""`istp prepare`: build a data directory from audio files, a manifest or shards."""

import logging
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from istp_cli.errors import AudioError, TableError
from istp_cli.files import write_atomically
from istp_cli.kaldi.audio_files import get_wav_filename
from istp_cli.kaldi.corpora.corpus import ContainerCorpus, CorpusEntry, CorpusReader
from istp_cli.kaldi.corpora.detection import AudioFileCorpus, open_corpus
from istp_cli.kaldi.corpora.labels import load_labeled_entries, log_counted_warning
from istp_cli.kaldi.corpora.records import CorpusRecord, select_keys, split_path_names
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.decoding.embedded import open_embedded_audio
from istp_cli.kaldi.decoding.recording import probe_audio
from istp_cli.kaldi.repair import back_up_tables
from istp_cli.kaldi.sources import get_file_version, split_ark_offset
from istp_cli.kaldi.utterance import Utterance
from istp_cli.progress import Progress
from istp_cli.utils.hashing import hash_values

logger = logging.getLogger(__name__)

UNPACKED_AUDIO_DIRECTORY = "audio"
_UNSTORABLE_CHARACTER = re.compile(r"[\n\r\ud800-\udfff]")
_SUFFIXES_BY_MAGIC = {b"RIFF": ".wav", b"fLaC": ".flac", b"OggS": ".ogg", b"ID3": ".mp3", b"\xff": ".mp3"}


def prepare_data_dir(
    source: str | Path, data_dir: Path, text_path: Path | None = None, speaker_subdirectories: bool = False
) -> DataDir:
    """Write and return a data directory. Unreadable and untranscribed utterances are skipped with a warning.

    Args:
        source: A corpus, as `open_corpus` accepts.
        data_dir: The output directory. Tables that it already has are backed up.
        text_path: A table of transcripts. By default they come from the corpus.
        speaker_subdirectories: Use the name of each direct subdirectory of `source` as a speaker ID.
    """
    corpus = open_corpus(
        source, split_supervisions=True, speaker_subdirectories=speaker_subdirectories, ignore_wav_scp=True
    )
    if corpus is None:
        raise TableError(
            f"{source} is not a directory of audio files, a JSONL manifest, or Parquet or tar shards.\nCheck the path."
        )
    if speaker_subdirectories and not isinstance(corpus, AudioFileCorpus):
        raise TableError(
            f"--speaker-folders needs a directory of audio files, which {source} is not. Remove the option."
        )
    data = convert_corpus(corpus, data_dir / UNPACKED_AUDIO_DIRECTORY, text_path)
    if any((data_dir / name).exists() for name in ("wav.scp", "text", "utt2spk", "segments", "utt2lang", "phones")):
        logger.info("the existing tables of %s are backed up in %s", data_dir, back_up_tables(data_dir))
    data.save(data_dir)
    return data


def convert_corpus(corpus: CorpusReader, audio_dir: Path, text_path: Path | None = None) -> DataDir:
    """Return a corpus as a data directory. Unreadable and untranscribed utterances are skipped with a warning.

    Args:
        corpus: The corpus.
        audio_dir: Where audio inside shards is unpacked, so that Kaldi's tools can read it.
        text_path: A table of transcripts. By default they come from the corpus.
    """
    entries = load_labeled_entries(corpus, text_path)
    has_text = any(record.text for _, record in entries)
    if has_text:
        origins = [record.origin for _, record in entries if not (record.text or record.error)]
        log_counted_warning("skipping utterances with no transcript", origins)
        entries = [entry for entry in entries if entry.record.text or entry.record.error]
    utterances = []
    errors = []
    with Progress("reading audio headers", len(entries)) as progress:
        for entry in entries:
            try:
                _check_entry(entry)
            except AudioError as error:
                errors.append(str(error).rpartition(".\n")[0])
            else:
                is_embedded = isinstance(corpus, ContainerCorpus)
                utterances.append(_unpack_audio(entry.utterance, audio_dir) if is_embedded else entry.utterance)
            progress.advance()
    if not utterances:
        raise TableError(f"{corpus.name}: none of the audio can be read: {errors[0]}. Check the files.")
    log_counted_warning("skipping unreadable utterances", errors)
    utterances.sort(key=lambda utterance: utterance.key)
    records_by_key = {utterance.key: record for utterance, record in entries}
    records = {utterance.key: records_by_key[utterance.key] for utterance in utterances}
    return DataDir(
        _assign_recording_ids(utterances),
        text={key: record.text for key, record in records.items()} if has_text else None,
        utt2spk={key: record.speaker or key for key, record in records.items()},
        utt2lang=_build_utt2lang(records),
    )


def _check_entry(entry: CorpusEntry) -> None:
    """Raise `AudioError` if the audio is unreadable, or its path cannot be stored in wav.scp."""
    utterance, record = entry
    if record.error:
        raise entry.make_error()
    try:
        if _UNSTORABLE_CHARACTER.search(utterance.source):
            raise ValueError(f"{utterance.source!a} has a line break in its name, or the name is not UTF-8")
        info = probe_audio(utterance.source)
    except ValueError as cause:
        raise utterance.make_error(cause) from None
    if utterance.start or utterance.end:
        utterance.get_sample_range(info.num_samples, info.sample_rate)


def _unpack_audio(utterance: Utterance, audio_dir: Path) -> Utterance:
    shard_path, number = split_ark_offset(utterance.source)
    if number is None:
        return utterance
    # A changed shard gets a new directory, so no file is ever replaced, and a rerun keeps the audio's fingerprint.
    shard_name = f"{split_path_names(shard_path)[0]}-{hash_values(shard_path, get_file_version(shard_path))}"
    with open_embedded_audio(shard_path, number) as stream:
        header = os.pread(stream.fileno(), 4, 0)
        suffix = next((suffix for magic, suffix in _SUFFIXES_BY_MAGIC.items() if header.startswith(magic)), ".audio")
        path = audio_dir.absolute() / shard_name / (get_wav_filename(utterance.key).removesuffix(".wav") + suffix)
        if not path.exists():
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as output:
                shutil.copyfileobj(stream, output)
    return replace(utterance, source=str(path))


def _assign_recording_ids(utterances: list[Utterance]) -> list[Utterance]:
    """Give each file one unique recording ID, which a `segments` table needs. Corpora do not guarantee that."""
    if not any(utterance.start or utterance.end or utterance.recording != utterance.key for utterance in utterances):
        return utterances
    records = {
        utterance.source: CorpusRecord((utterance.recording, *split_path_names(utterance.source)), utterance.source)
        for utterance in utterances
    }
    recording_ids = dict(zip(records, select_keys(records.values()), strict=True))
    return [replace(utterance, recording=recording_ids[utterance.source]) for utterance in utterances]


def _build_utt2lang(records: dict[str, CorpusRecord]) -> dict[str, str] | None:
    missing_keys = [key for key, record in records.items() if not record.language]
    if len(missing_keys) < len(records):
        log_counted_warning("writing no utt2lang, so languages are inferred from the text: no language", missing_keys)
    return None if missing_keys else {key: record.language for key, record in records.items()}
