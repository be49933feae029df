"""`istp validate`: find every problem of a data directory in one pass, and optionally drop the invalid entries."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

from istp_cli.errors import AudioError, TableError
from istp_cli.kaldi.decoding.headers import AudioInfo
from istp_cli.kaldi.decoding.recording import probe_audio
from istp_cli.kaldi.repair import find_usable_keys, rewrite_tables
from istp_cli.kaldi.scan import LABEL_TABLES, DataDirScanner, ValidationProblem, scan_directory
from istp_cli.kaldi.sources import is_command
from istp_cli.kaldi.tables import read_rows
from istp_cli.kaldi.utterance import Utterance
from istp_cli.kaldi.validation_report import ValidationReport
from istp_cli.progress import Progress

MAX_AUTO_DECODE_HOURS = 2
_MIN_DURATION_SECONDS = 0.025
_MAX_DECODE_THREADS = 8
# Bounds the executor's queue, so that Ctrl-C takes effect quickly.
_DECODE_BATCH_SIZE = 64

ProbeResults = dict[str, AudioInfo | str]
"""Each source's audio properties, or its error message."""


def validate_data_dir(
    path: str | Path,
    fix: bool = False,
    channel: int | None = None,
    decode: bool = False,
    find_unreadable_characters: Callable[[str], str] | None = None,
) -> ValidationReport:
    """Check the tables and the audio of a data directory.

    Args:
        path: The data directory.
        fix: Drop the invalid utterances, after backing up the tables.
        channel: The value of `audio.channel` in the config.
        decode: Decode every sample, even of a corpus longer than `MAX_AUTO_DECODE_HOURS`.
        find_unreadable_characters: Returns the characters of a transcript that the text front end cannot read.
            It must apply the user's lexicon, since `fix` drops these utterances.
    """
    report = ValidationReport(str(path))
    scanner = scan_directory(Path(path), LABEL_TABLES, report.problems.append)
    utterances = scanner.build_utterances(channel)
    scanner.check_label_tables()
    _check_spk2utt(scanner)
    durations, probe_results = check_audio(utterances, decode, report)
    # The scanner marks other invalid entries by an empty value.
    invalid_keys = {problem.key for problem in report.problems if problem.kind in ("bad segment", "unreadable audio")}
    usable_keys = find_usable_keys(scanner, invalid_keys) if scanner.is_readable else set(durations)
    if find_unreadable_characters and "phones" not in scanner.tables:
        report.warnings = list(
            check_characters(
                scanner.tables.get("text", {}), partial(scanner.get_location, "text"), find_unreadable_characters
            )
        )
    if fix:
        usable_keys = _fix_tables(scanner, usable_keys, report)
    utterances = [utterance for utterance in utterances if utterance.key in usable_keys and utterance.key in durations]
    if not any((scanner.directory / name).exists() for name in ("text", "phones")):
        report.notes.append("There is no text table, so the directory supports extraction only, not training.")
    if not (scanner.directory / "utt2spk").exists():
        report.notes.append("There is no utt2spk, so each utterance counts as a separate speaker.")
    add_statistics(utterances, scanner.tables.get("utt2spk", {}), durations, probe_results, report)
    return report


def check_audio(
    utterances: list[Utterance], decode: bool, report: ValidationReport
) -> tuple[dict[str, float], ProbeResults]:
    """Return the duration in seconds of each valid utterance by key, and the properties of every source.

    Args:
        utterances: The utterances to check.
        decode: Decode every sample, even of a corpus longer than `MAX_AUTO_DECODE_HOURS`.
        report: Receives a problem for each invalid utterance.
    """
    probe_results = _check_sources(utterances, decode, report)
    durations = {
        utterance.key: duration
        for utterance in utterances
        if (duration := _measure_duration(utterance, probe_results, report)) is not None
    }
    return durations, probe_results


def check_characters(
    transcripts: Mapping[str, str], get_location: Callable[[str], str], find_unreadable_characters: Callable[[str], str]
) -> Iterator[ValidationProblem]:
    """Yield a warning for each transcript that the text front end cannot read.

    Args:
        transcripts: The transcripts by key.
        get_location: Returns the `file:line` of a key's transcript.
        find_unreadable_characters: Returns the unreadable characters of a transcript.
    """
    for key, transcript in transcripts.items():
        if characters := find_unreadable_characters(transcript):
            listing = ", ".join(f"{character!r} (U+{ord(character):04X})" for character in characters[:5])
            message = (
                f"{get_location(key)}: {key} has characters that the English and Mandarin front ends "
                f"cannot read: {listing}{', ...' if characters[5:] else ''}."
            )
            yield ValidationProblem("unreadable characters", key, message)


def _check_spk2utt(scanner: DataDirScanner) -> None:
    """istp never loads spk2utt, but Kaldi's scripts require it to be the inverse of utt2spk."""
    path = scanner.directory / "spk2utt"
    if "utt2spk" not in scanner.tables or not path.exists():
        return
    expected = scanner.tables["utt2spk"]
    try:
        actual = {key: speaker for _, speaker, keys in read_rows(path) for key in keys.split()}
    except TableError:
        actual = {}
    if actual != expected:
        key = min(key for key in actual.keys() | expected.keys() if actual.get(key) != expected.get(key))
        message = f"{path} is not the inverse of utt2spk: the first mismatch is {key}."
        scanner.on_problem(ValidationProblem("stale spk2utt", key, message))


def _check_sources(utterances: list[Utterance], decode: bool, report: ValidationReport) -> ProbeResults:
    """Read the headers, and decode all commands' output and, if requested or if the corpus is small, all files."""
    sources = list(dict.fromkeys(utterance.source for utterance in utterances))
    results = _probe_sources([] if decode else [source for source in sources if not is_command(source)], decode=False)
    total_seconds = sum(info.num_samples / info.sample_rate for info in results.values() if isinstance(info, AudioInfo))
    if total_seconds > 3600 * MAX_AUTO_DECODE_HOURS:
        report.notes.append("Only the files' headers were read. To check every sample, add --decode.")
        pending_sources = [source for source in sources if source not in results]
    else:
        pending_sources = [source for source in sources if not isinstance(results.get(source), str)]
    results.update(_probe_sources(pending_sources, decode=True))
    return results


def _probe_sources(sources: list[str], decode: bool) -> ProbeResults:
    results: ProbeResults = {}
    if not sources:
        return results
    probe_source = partial(_try_probe_audio, decode=decode)
    with (
        Progress("decoding audio" if decode else "reading audio headers", len(sources)) as progress,
        ThreadPoolExecutor(min(_MAX_DECODE_THREADS, os.cpu_count() or 1)) as executor,
    ):
        batches = (sources[start : start + _DECODE_BATCH_SIZE] for start in range(0, len(sources), _DECODE_BATCH_SIZE))
        for batch in batches:
            # Header parsing holds the GIL, so threads would only slow it down.
            batch_results = executor.map(probe_source, batch) if decode else map(probe_source, batch)
            for source, result in zip(batch, batch_results, strict=True):
                results[source] = result
                progress.advance()
    return results


def _try_probe_audio(source: str, decode: bool) -> AudioInfo | str:
    try:
        return probe_audio(source, decode)
    except ValueError as cause:
        return str(cause)


def _measure_duration(utterance: Utterance, probe_results: ProbeResults, report: ValidationReport) -> float | None:
    """Return the utterance's duration in seconds, or add a problem to `report` and return None."""
    info = probe_results[utterance.source]
    kind = "unreadable audio"
    try:
        if isinstance(info, str):
            raise utterance.make_error(info)
        kind = "bad segment"
        start, end = utterance.get_sample_range(info.num_samples, info.sample_rate)
        kind = "no usable channel"
        utterance.select_channel(info.num_channels)
    except AudioError as error:
        # The audio is valid if only the channel selection is missing, so --fix must not drop it.
        fixable = kind != "no usable channel"
        message = str(error).rpartition("\n")[0] if fixable else str(error)
        report.problems.append(ValidationProblem(kind, utterance.key, message, fixable))
        return None
    return (end - start) / info.sample_rate


def _fix_tables(scanner: DataDirScanner, usable_keys: set[str], report: ValidationReport) -> set[str]:
    """Rewrite the tables if they are invalid or unsorted, and return the usable keys that remain."""
    fixable_problems = [problem for problem in (*report.problems, *report.warnings) if problem.fixable]
    if not fixable_problems and all(map(_is_sorted, scanner.tables.values())):
        return usable_keys
    retained_keys = usable_keys - {warning.key for warning in report.warnings}
    if not scanner.is_readable or not retained_keys:
        reason = "no utterance would be left" if scanner.is_readable else "a table cannot be read"
        report.notes.append(f"--fix changed nothing, because {reason}.")
        report.problems = [replace(problem, fixable=False) for problem in (*report.problems, *report.warnings)]
        report.warnings = []
        return usable_keys
    report.backup_dir = str(rewrite_tables(scanner, retained_keys))
    table_names = (scanner.utterance_table_name, *LABEL_TABLES)
    all_keys = set(chain.from_iterable(scanner.tables.get(name, ()) for name in table_names))
    report.dropped_keys = sorted(all_keys - retained_keys)
    report.fixed_problems = fixable_problems
    report.problems = [problem for problem in report.problems if not problem.fixable]
    report.warnings = []
    return retained_keys


def _is_sorted(table: dict[str, str]) -> bool:
    return all(key < next_key for key, next_key in pairwise(table))


def add_statistics(
    utterances: list[Utterance],
    utt2spk: Mapping[str, str],
    durations: dict[str, float],
    probe_results: ProbeResults,
    report: ValidationReport,
) -> None:
    """Store the counts, hours and sample rates in a report.

    Args:
        utterances: The usable utterances.
        utt2spk: Their speaker IDs. An utterance with none is a separate speaker.
        durations: The first result of `check_audio`.
        probe_results: Its second result.
        report: The report to update.
    """
    recording_infos = {
        (utterance.recording, utterance.source): probe_results[utterance.source] for utterance in utterances
    }
    rate_counts = Counter(info.sample_rate for info in recording_infos.values() if isinstance(info, AudioInfo))
    report.utterance_count = len(utterances)
    report.recording_count = len(recording_infos)
    report.speaker_count = len({utt2spk.get(utterance.key, utterance.key) for utterance in utterances})
    report.duration_hours = sum(durations[utterance.key] for utterance in utterances) / 3600
    report.sample_rate_counts = dict(sorted(rate_counts.items()))
    if short_keys := [utterance.key for utterance in utterances if durations[utterance.key] < _MIN_DURATION_SECONDS]:
        report.notes.append(f"Utterances under 25 ms give no units: {len(short_keys)}, such as {short_keys[0]}.")
