"""Converts Emilia to a Kaldi data directory.

Its English and Mandarin have 37.8 million utterances, so the corpus is streamed, and only up to a limit on hours.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Annotated

import typer

from corpus import Entry, save_entries, shuffle_by_hash
from istp_cli.errors import AudioError
from istp_cli.kaldi.audio import read_durations
from istp_cli.kaldi.corpora.manifests import read_manifest_rows
from istp_cli.kaldi.corpora.records import CorpusRecord
from istp_cli.kaldi.corpora.webdataset import read_tar_records
from istp_cli.kaldi.sources import split_ark_offset
from istp_cli.progress import Progress
from manifests import MARKUP_PATTERN, check_choice, make_utterance_key
from script import CorpusError, logger, require_path, run_script

LANGUAGES = ("EN", "ZH", "DE", "FR", "JA", "KO")
# About two million utterances, whose tables fit in the 16 GB of a default Slurm job.
DEFAULT_HOURS = 5000.0
# Mandarin, the largest language, has just under this.
MAX_LANGUAGE_HOURS = 50_000


def get_language_dir(corpus_dir: Path, language: str) -> Path:
    """Return the directory of `language` in `corpus_dir`, which may not exist."""
    # lhotse's layout, the hub's main branch, and the official one.
    candidate_dirs = [corpus_dir / parent / language.upper() for parent in ("raw", "Emilia", "")]
    return next((directory for directory in candidate_dirs if directory.is_dir()), candidate_dirs[-1])


def read_records(directory: Path) -> Iterator[CorpusRecord]:
    """Yield the records of one language's `directory`, in an order whose every prefix samples the corpus."""
    if manifests := sorted(directory.glob("[!.]*.jsonl")):
        # Round-robin over the batches.
        readers = map(read_manifest_rows, manifests)
        return (record for cycle in zip_longest(*readers) for parse_row in cycle if parse_row for record in parse_row())
    if shard_names := [path.name for path in directory.glob("[!.]*.tar")]:
        # Listing a shard takes seconds, so whole shards are taken instead of a few utterances from each.
        return (record for name in shuffle_by_hash(shard_names) for record in read_tar_records(directory / name))
    raise CorpusError(
        f"{directory} contains no *.tar shard and no *.jsonl manifest. For the layout with manifests, unpack "
        f"openemilia_all.tar.gz in {directory.parent}, and the audio archives in {directory}."
    )


def convert_record(record: CorpusRecord, language: str) -> Entry:
    """Return `record` as an entry in `language`. Audio in a shard stays there, as `shard.tar:offset`."""
    if cause := record.error or (not record.speaker and 'it has no "speaker"'):
        raise CorpusError(f"{record.origin}: {cause}. Correct the entry, or download the file again.")
    key = make_utterance_key(record.speaker, record.key_candidates[0])
    return Entry(key, Path(record.source), record.text, record.speaker, language)


def read_entries(corpus_dir: Path, language: str, max_hours: float = DEFAULT_HOURS) -> list[Entry]:
    """Read the usable utterances of one language, and log the number of dropped ones by reason.

    A larger selection contains a smaller one.

    Args:
        corpus_dir: The directory that contains the languages' directories, directly or in raw/.
        language: One of LANGUAGES, in upper or lower case.
        max_hours: The selection ends with the utterance that reaches this duration.
    """
    if not max_hours > 0:
        raise CorpusError(f"the limit on Emilia's hours is {max_hours:g}. Give a number above 0, or inf for no limit.")
    layout = f"Emilia, which contains {language.upper()}/ or raw/{language.upper()}/"
    directory = require_path(get_language_dir(corpus_dir, language), layout)
    check_choice("language", language.upper(), LANGUAGES)
    entries = []
    drop_counts = Counter[str]()
    first_dropped_paths: dict[str, Path] = {}
    total_s = 0.0

    def record_drop(entry: Entry, reason: str) -> None:
        drop_counts[reason] += 1
        first_dropped_paths.setdefault(reason, entry.audio)

    with Progress(f"Emilia {language.upper()}", 3600 * min(max_hours, MAX_LANGUAGE_HOURS)) as progress:
        for entry in (convert_record(record, language.lower()) for record in read_records(directory)):
            if not MARKUP_PATTERN.sub("", entry.text).strip():
                record_drop(entry, "an empty transcript")
            elif not Path(split_ark_offset(str(entry.audio))[0]).is_file():
                record_drop(entry, "no audio file")
            elif not (duration_s := probe_duration(entry)):
                record_drop(entry, "empty or unreadable audio")
            else:
                entries.append(entry)
                total_s += duration_s
                if total_s >= 3600 * max_hours:
                    logger.info(f"{directory}: stopped at the limit of {max_hours:g} hours")
                    break
                progress.advance(duration_s)
    for reason, count in drop_counts.items():
        logger.warning(f"{directory}: dropped {count} utterances with {reason}, such as {first_dropped_paths[reason]}")
    if not entries:
        raise CorpusError(
            f"no utterance in {directory} has both audio and a transcript. Unpack its audio archives there."
        )
    logger.info(f"{directory}: selected {len(entries)} utterances, {total_s / 3600:.2f} hours")
    return entries


def probe_duration(entry: Entry) -> float:
    """Return the seconds of audio of `entry`, or 0 if its file cannot be read."""
    try:
        return read_durations([entry.to_utterance()])[entry.key]
    except AudioError:
        return 0.0


def main(
    corpus_dir: Path,
    language: str,
    data_dir: Path,
    hours: Annotated[float, typer.Option(help="Stop at this many hours; inf for no limit.")] = DEFAULT_HOURS,
) -> None:
    """Prepare one language of Emilia. LANGUAGE is EN, ZH, DE, FR, JA or KO."""
    save_entries(read_entries(corpus_dir, language, hours), data_dir)


if __name__ == "__main__":
    run_script(main)
