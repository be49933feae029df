"""The parser of a data directory's tables. Loading raises at its first problem, and validation collects all."""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from istp_cli.errors import TableError
from istp_cli.kaldi.formats.foreign_tables import SAMPLE_ROW_COUNT, check_transcript_rows
from istp_cli.kaldi.sources import SourceResolver
from istp_cli.kaldi.streams import get_display_name
from istp_cli.kaldi.tables import make_duplicate_key_error, read_rows
from istp_cli.kaldi.utterance import Utterance

LABEL_TABLES = ("text", "phones", "utt2spk", "utt2lang")
CHANNEL_TABLE = "reco2file_and_channel"

# reco2file_and_channel is one-based, as NIST's formats are. Kaldi's segments are zero-based.
_CHANNEL_INDICES = {"A": 0, "B": 1, "1": 0, "2": 1}
_INVALID_CHANNEL = -1
_SEGMENT_CHANNEL = re.compile(r"[0-9]{1,3}|[ABab]")


@dataclass(frozen=True, slots=True)
class ValidationProblem:
    """One defect of a data directory. The field names and the values of `kind` are part of `istp validate --json`.

    Attributes:
        kind: The category that the report groups by, such as "duplicate key".
        key: The utterance or recording ID, or "" if the problem concerns a whole table.
        message: The description, with the file and line.
        fixable: Whether `istp validate --fix` resolves it.
    """

    kind: str
    key: str
    message: str
    fixable: bool = True


ProblemHandler = Callable[[ValidationProblem], None]


class DataDirScanner:
    """Reads and cross-checks tables. Invalid entries are reported, and omitted from the results.

    Args:
        directory: The data directory.
        on_problem: Called for each problem. It may raise to stop the scan.

    Attributes:
        tables: The readable tables by file name. An invalid value is stored as "".
    """

    def __init__(self, directory: Path, on_problem: ProblemHandler) -> None:
        self.directory = directory
        self.on_problem = on_problem
        self.tables: dict[str, dict[str, str]] = {}
        self._line_numbers: dict[str, dict[str, int]] = {}
        self._display_names: dict[str, str] = {}
        self._unreadable_tables: set[str] = set()

    @property
    def utterance_table_name(self) -> str:
        """The table whose keys are the utterance IDs."""
        return "segments" if "segments" in self.tables else "wav.scp"

    @property
    def is_readable(self) -> bool:
        """Whether every table could be parsed."""
        return not self._unreadable_tables

    def read_tables(self, *table_names: str) -> None:
        """Read those of `table_names` that exist in the directory."""
        for table_name in table_names:
            path = self.directory / table_name
            if path.exists() or path.is_symlink():
                self.read_table_file(table_name, path)

    def read_table_file(self, table_name: str, path: str | Path) -> None:
        """Read the file at `path` as the table `table_name`."""
        name = get_display_name(path)
        self._display_names[table_name] = name
        is_transcript_table = table_name in ("text", "phones")
        values: dict[str, str] = {}
        line_numbers: dict[str, int] = {}
        problems = []
        try:
            rows = read_rows(path)
            first_rows = list(islice(rows, SAMPLE_ROW_COUNT))
            utterance_keys = self.tables.get(self.utterance_table_name, {})
            if is_transcript_table and not any(key in utterance_keys for _, key, _ in first_rows):
                check_transcript_rows(first_rows, name)
            for line_number, key, value in chain(first_rows, rows):
                if key in values:
                    message = str(make_duplicate_key_error(name, key, line_numbers[key], line_number))
                    problems.append(ValidationProblem("duplicate key", key, message))
                    if value != values[key]:
                        values[key] = ""
                    continue
                if not value:
                    kind = "empty transcript" if is_transcript_table else "empty value"
                    problems.append(ValidationProblem(kind, key, f"{name}:{line_number}: {key} has an {kind}."))
                values[key] = value
                line_numbers[key] = line_number
        except TableError as error:
            self._unreadable_tables.add(table_name)
            problems = [ValidationProblem("unreadable table", "", str(error), fixable=False)]
        else:
            self.tables[table_name] = values
            self._line_numbers[table_name] = line_numbers
        for problem in problems:
            self.on_problem(problem)

    def get_location(self, table_name: str, key: str) -> str:
        """Return the `file:line` of `key` in the table `table_name`."""
        return f"{self._display_names[table_name]}:{self._line_numbers[table_name][key]}"

    def build_utterances(self, default_channel: int | None) -> list[Utterance]:
        """Return the valid utterances in C-locale order. `default_channel` applies where no table selects one."""
        if self._unreadable_tables & {"wav.scp", "segments"}:
            return []
        table_name = self.utterance_table_name
        if not self.tables[table_name]:
            message = f"{self._display_names[table_name]} is empty. List the audio in it."
            self.on_problem(ValidationProblem("no utterances", "", message, fixable=False))
        sources = self._resolve_sources()
        recording_channels = self._parse_recording_channels()
        multi_speaker_recordings = self._find_multi_speaker_recordings()
        utterances = []
        for key in sorted(self.tables[table_name]):
            segment = self._parse_segment(key) if table_name == "segments" else (key, 0.0, None, None)
            if segment is None:
                continue
            recording, start, end, segment_channel = segment
            if recording not in sources or recording_channels.get(recording) == _INVALID_CHANNEL:
                continue
            channel = recording_channels.get(recording, default_channel) if segment_channel is None else segment_channel
            utterances.append(
                Utterance(
                    key,
                    recording,
                    sources[recording],
                    start,
                    end,
                    channel,
                    origin=self.get_location(table_name, key),
                    channel_if_stereo=segment_channel is None and channel is not None,
                    has_multiple_speakers=recording in multi_speaker_recordings,
                )
            )
        return utterances

    def check_label_tables(self) -> None:
        """Check that each label table has exactly the utterances' keys, and that each ID in it is one word."""
        if self._unreadable_tables & {"wav.scp", "segments"}:
            return
        for table_name in LABEL_TABLES:
            if table_name not in self.tables:
                continue
            labels = self.tables[table_name]
            if labels.keys() != self.tables[self.utterance_table_name].keys():
                self._report_missing_keys(self.utterance_table_name, table_name)
                self._report_missing_keys(table_name, self.utterance_table_name)
            if table_name.startswith("utt2"):
                for key in [key for key, label in labels.items() if len(label.split()) > 1]:
                    description = f"has the label {labels[key]!r}, which is not one word"
                    self._report_entry(table_name, key, "bad label", description)
                    labels[key] = ""

    def _report_missing_keys(self, table_name: str, other_table_name: str) -> None:
        description = f"is not in {self._display_names[other_table_name]}"
        for key in self.tables[table_name]:
            if key not in self.tables[other_table_name]:
                self._report_entry(table_name, key, f"not in {other_table_name}", description)

    def _report_entry(self, table_name: str, key: str, kind: str, description: str, fixable: bool = True) -> None:
        message = f"{self.get_location(table_name, key)}: {key} {description}."
        self.on_problem(ValidationProblem(kind, key, message, fixable))

    def _resolve_sources(self) -> dict[str, str]:
        resolver = SourceResolver(self.directory)
        sources = {}
        for key, source in self.tables["wav.scp"].items():
            try:
                if source:
                    sources[key] = resolver.resolve_source(source)
            except ValueError as cause:
                description = f"is ambiguous: {cause}. Make the path absolute"
                self._report_entry("wav.scp", key, "ambiguous path", description, fixable=False)
        return sources

    def _parse_recording_channels(self) -> dict[str, int]:
        channels = {}
        for key, value in self.tables.get(CHANNEL_TABLE, {}).items():
            fields = value.upper().split()
            channels[key] = _CHANNEL_INDICES.get(fields[-1], _INVALID_CHANNEL) if len(fields) > 1 else _INVALID_CHANNEL
            if value and channels[key] == _INVALID_CHANNEL:
                description = "has no valid channel. Write `recording file A`, or B"
                self._report_entry(CHANNEL_TABLE, key, "bad channel", description, fixable=False)
        return channels

    def _find_multi_speaker_recordings(self) -> set[str]:
        utt2spk = self.tables.get("utt2spk", {})
        first_speakers: dict[str, str] = {}
        recordings = set()
        for key, segment in self.tables.get("segments", {}).items():
            speaker = utt2spk.get(key)
            # By Kaldi's convention, a speaker ID equal to the utterance ID means that the speaker is unknown.
            if segment and speaker and speaker != key:
                recording = segment.split(None, 1)[0]
                if first_speakers.setdefault(recording, speaker) != speaker:
                    recordings.add(recording)
        return recordings

    def _parse_segment(self, key: str) -> tuple[str, float, float | None, int | None] | None:
        """Return the recording ID, start, end and channel, or None if the line is invalid."""
        fields = self.tables["segments"][key].split()
        if not fields:
            return None
        recording = fields[0]
        try:
            start, end = map(float, fields[1:3])
            if (
                len(fields) > 4
                or not math.isfinite(start + end)
                or not all(map(_SEGMENT_CHANNEL.fullmatch, fields[3:]))
            ):
                raise ValueError
        except ValueError:
            description = f"has {' '.join(fields)[:80]!r}, not `recording start end [channel]` with seconds such as 1.5"
        else:
            if start < 0 or (end <= start and end != -1):
                description = f"spans {start:g} s to {end:g} s, which is reversed, empty or before the start"
            elif recording not in self.tables["wav.scp"]:
                description = f"is in recording {recording}, which {self._display_names['wav.scp']} does not list"
            else:
                channel = None
                if fields[3:]:
                    channel = int(fields[3]) if fields[3].isdigit() else _CHANNEL_INDICES[fields[3].upper()]
                return recording, start, None if end == -1 else end, channel
        self._report_entry("segments", key, "bad segment", description)
        return None


def scan_directory(directory: Path, table_names: Collection[str], on_problem: ProblemHandler) -> DataDirScanner:
    """Return a scanner that has read wav.scp, segments and reco2file_and_channel.

    Args:
        directory: The data directory.
        table_names: Further tables to read, if they exist.
        on_problem: Called for each problem.
    """
    if not directory.is_dir():
        raise TableError(f"{directory} is not a directory. Give a Kaldi data directory, which contains wav.scp.")
    if not (directory / "wav.scp").exists():
        raise TableError(f"{directory} has no wav.scp. Create a data directory with: istp prepare CORPUS DATA_DIR")
    scanner = DataDirScanner(directory, on_problem)
    scanner.read_tables("wav.scp", "segments", CHANNEL_TABLE, *table_names)
    return scanner
