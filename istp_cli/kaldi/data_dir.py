"""Kaldi data directories: loading, subsetting, merging and saving."""

import logging
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from istp_cli.errors import ConfigError, TableError
from istp_cli.kaldi.decoding.audio_ark import list_audio_entries
from istp_cli.kaldi.scan import (
    CHANNEL_TABLE,
    LABEL_TABLES,
    DataDirScanner,
    ProblemHandler,
    ValidationProblem,
    scan_directory,
)
from istp_cli.kaldi.sources import AUDIO_SUFFIXES, is_command, make_key
from istp_cli.kaldi.tables import make_duplicate_key_error, write_table
from istp_cli.kaldi.utterance import Utterance
from istp_cli.utils.keys import group_keys_by_value

if TYPE_CHECKING:
    from istp_cli.kaldi.corpora.corpus import CorpusReader

# Recipes that `istp init` copied import these names from here.
__all__ = ["DataDir", "Utterance", "build_spk2utt", "load_utterances", "make_key"]

logger = logging.getLogger(__name__)

_ARK_PREFIX = re.compile(r"^ark(,[a-z]+)*:")
_SCP_PREFIX = re.compile(r"^scp(,[a-z]+)*:")


@dataclass(frozen=True)
class DataDir:
    """A data directory in memory. Each label table has exactly the utterances' keys, in C-locale order.

    Attributes:
        utterances: The audio, from wav.scp and segments.
        text: Transcripts. This and the other optional tables are None if absent.
        utt2spk: Speaker IDs. Without that file, each utterance's key is its speaker ID.
        utt2lang: Language codes.
        phones: Space-separated phones, which override the G2P of `text`.
        reco2file_and_channel: The file name and the channel, by recording ID.
    """

    utterances: list[Utterance]
    text: dict[str, str] | None
    utt2spk: dict[str, str]
    utt2lang: dict[str, str] | None = None
    phones: dict[str, str] | None = None
    reco2file_and_channel: dict[str, str] | None = None

    @classmethod
    def load(cls, path: str | Path, channel: int | None = None) -> "DataDir":
        """Read a data directory, and raise `TableError` at its first problem.

        Args:
            path: The directory.
            channel: The zero-based channel to read from multichannel recordings whose tables select none.
        """
        scanner = scan_directory(Path(path), LABEL_TABLES, _make_raising_handler(Path(path)))
        utterances = _build_checked_utterances(scanner, channel)
        scanner.check_label_tables()
        utt2spk = scanner.tables.get("utt2spk") or {utterance.key: utterance.key for utterance in utterances}
        return cls._from_tables(utterances, {**scanner.tables, "utt2spk": utt2spk})

    def __len__(self) -> int:
        return len(self.utterances)

    def subset(self, keys: Iterable[str]) -> "DataDir":
        """Return the directory restricted to the utterances `keys`, all of which must exist."""
        requested_keys = set(keys)
        if unknown_keys := requested_keys - self.utt2spk.keys():
            raise TableError(f"the data directory has no utterance {min(unknown_keys)}. Request only existing keys.")
        return self.replace_utterances([utterance for utterance in self.utterances if utterance.key in requested_keys])

    def replace_utterances(self, utterances: list[Utterance]) -> "DataDir":
        """Return a directory of `utterances`, with the labels that their keys have in this one."""
        return self._from_tables(utterances, self._get_tables())

    @classmethod
    def merge(cls, data_dirs: Sequence["DataDir"]) -> "DataDir":
        """Combine `data_dirs`, whose utterance keys must be disjoint. Equal speaker IDs denote one speaker."""
        utterances: dict[str, Utterance] = {}
        first_by_recording: dict[str, Utterance] = {}
        for utterance in (utterance for data_dir in data_dirs for utterance in data_dir.utterances):
            if utterance.key in utterances:
                raise _make_conflict_error(f"utterance {utterance.key}", utterances[utterance.key], utterance)
            first_utterance = first_by_recording.setdefault(utterance.recording, utterance)
            if first_utterance.source != utterance.source:
                raise _make_conflict_error(f"recording {utterance.recording}", first_utterance, utterance)
            utterances[utterance.key] = utterance
        tables: dict[str, dict[str, str]] = {"utt2spk": {}}
        for data_dir in data_dirs:
            for name, table in data_dir._get_tables().items():
                tables.setdefault(name, {}).update(table)
        for name in ("phones", "text", "utt2lang"):
            if name in tables and (missing_keys := utterances.keys() - tables[name].keys()):
                message = f"{utterances[min(missing_keys)].origin}: this directory has no {name} table, but another has"
                if name == "phones" or (name == "text" and "phones" not in tables):
                    hint = " (istp g2p writes one from text)" if name == "phones" else ""
                    raise TableError(f"{message}.\nTo merge them, give every directory a {name} table{hint}.")
                logger.warning("%s, so %s is omitted from the merged directory", message, name)
                del tables[name]
        return cls._from_tables([utterances[key] for key in sorted(utterances)], tables)

    def save(self, path: str | Path) -> None:
        """Write the tables into the directory `path`, and delete stale tables of an earlier save."""
        directory = Path(path)
        tables = {**self._get_tables(), "spk2utt": build_spk2utt(self.utt2spk)}
        if any(map(_needs_segment, self.utterances)):
            tables["segments"] = {utterance.key: _format_segment(utterance) for utterance in self.utterances}
        # wav.scp is deleted first and written last, so that an interrupted save leaves no loadable directory.
        (directory / "wav.scp").unlink(missing_ok=True)
        for name in (*LABEL_TABLES, "spk2utt", "segments", CHANNEL_TABLE):
            if name in tables:
                write_table(directory / name, tables[name])
            else:
                (directory / name).unlink(missing_ok=True)
        wav_scp = {utterance.recording: _make_source_absolute(utterance.source) for utterance in self.utterances}
        write_table(directory / "wav.scp", wav_scp)

    def _get_tables(self) -> dict[str, dict[str, str]]:
        return {name: table for name in (*LABEL_TABLES, CHANNEL_TABLE) if (table := getattr(self, name)) is not None}

    @classmethod
    def _from_tables(cls, utterances: list[Utterance], tables: Mapping[str, dict[str, str]]) -> "DataDir":
        labels = {
            name: {utterance.key: table[utterance.key] for utterance in utterances}
            for name, table in tables.items()
            if name in LABEL_TABLES
        }
        all_channels = tables.get(CHANNEL_TABLE, {})
        recording_ids = (utterance.recording for utterance in utterances)
        channels = {key: all_channels[key] for key in recording_ids if key in all_channels}
        return cls(utterances, labels.pop("text", None), **labels, reco2file_and_channel=channels or None)


def load_utterances(data: str | Path, channel: int | None = None) -> list[Utterance]:
    """Return the utterances of an audio input in C-locale order, without checking any labels.

    Args:
        data: A data directory, a wav.scp, an ark of audio, one audio file, or any input of `open_corpus`.
        channel: The zero-based channel to read from multichannel recordings whose tables select none.
    """
    if corpus := _open_corpus(data, channel):
        return corpus.load_utterances()
    name = _SCP_PREFIX.sub("", str(data))
    path = Path(name)
    if path.is_dir():
        scanner = scan_directory(path, (), _make_raising_handler(path))
        if "segments" in scanner.tables:
            scanner.read_tables("utt2spk")
    elif _is_audio_ark(str(data)):
        check_channel_index(channel)
        return _load_audio_ark(_ARK_PREFIX.sub("", name), channel)
    elif _is_audio_file(str(data)):
        check_channel_index(channel)
        key = make_key(path.stem)
        return [Utterance(key, key, str(path.absolute()), channel=channel, channel_if_stereo=True)]
    else:
        scanner = DataDirScanner(path.parent, _make_raising_handler(None))
        scanner.read_table_file("wav.scp", name)
    return _build_checked_utterances(scanner, channel)


def find_wav_scp(data: str | Path) -> str | None:
    """Return the path of the wav.scp or the data directory that `data` names, or None if it is another input."""
    name = _SCP_PREFIX.sub("", str(data))
    if Path(name).is_dir():
        return name if Path(name, "wav.scp").exists() else None
    return None if _is_audio_ark(str(data)) or _is_audio_file(str(data)) or _open_corpus(data, None) else name


def check_channel_index(channel: int | None) -> None:
    """Raise `ConfigError` if `channel`, the value of `audio.channel`, is negative."""
    if channel is not None and channel < 0:
        raise ConfigError(f"audio.channel is {channel}. Give a zero-based index, or unset it to average the channels.")


def check_channel_selection(utterances: Iterable[Utterance]) -> None:
    """Raise `AudioError` if one of `utterances` is in a multichannel, multi-speaker file with no channel selected."""
    unchecked_by_source = {
        utterance.source: utterance
        for utterance in utterances
        if utterance.has_multiple_speakers and utterance.channel is None
    }
    for source, utterance in unchecked_by_source.items():
        # Deferred: most directories load without soundfile.
        from istp_cli.kaldi.decoding.recording import probe_audio

        # Commands and unreadable files are checked when the audio is read, so that a command runs only once.
        with suppress(ValueError):
            if not is_command(source):
                utterance.select_channel(probe_audio(source).num_channels)


def build_spk2utt(utt2spk: Mapping[str, str]) -> dict[str, str]:
    """Invert `utt2spk`: map each speaker ID to its sorted, space-separated utterance keys."""
    return {speaker: " ".join(sorted(keys)) for speaker, keys in group_keys_by_value(utt2spk).items()}


def _make_raising_handler(directory: Path | None) -> ProblemHandler:
    def raise_problem(problem: ValidationProblem) -> None:
        if not problem.fixable:
            raise TableError(problem.message)
        hint = f", or drop it with: istp validate --fix {shlex.quote(str(directory))}" if directory else "."
        raise TableError(f"{problem.message}\nFix the entry{hint}")

    return raise_problem


def _open_corpus(data: str | Path, channel: int | None) -> "CorpusReader | None":
    # Deferred: the corpus readers import this module.
    from istp_cli.kaldi.corpora.detection import open_corpus

    return open_corpus(data, channel)


def _build_checked_utterances(scanner: DataDirScanner, channel: int | None) -> list[Utterance]:
    check_channel_index(channel)
    utterances = scanner.build_utterances(channel)
    check_channel_selection(utterances)
    return utterances


def _load_audio_ark(path: str, channel: int | None) -> list[Utterance]:
    hint = "Give an uncompressed ark file of audio, or its wav.scp."
    if not Path(path).is_file():
        raise TableError(f"{path} is not a file. {hint}")
    try:
        with Path(path).open("rb") as stream:
            entries = list(list_audio_entries(stream.fileno(), path))
    except ValueError as cause:
        raise TableError(f"{cause}.\n{hint}") from None
    if not entries:
        raise TableError(f"{path} is empty. {hint}")
    entry_numbers: dict[str, int] = {}
    for entry_number, (key, _) in enumerate(entries, 1):
        if entry_numbers.setdefault(key, entry_number) != entry_number:
            raise make_duplicate_key_error(path, key, entry_numbers[key], entry_number, has_lines=False)
    absolute_path = Path(path).absolute()
    return [
        Utterance(key, key, f"{absolute_path}:{offset}", channel=channel, channel_if_stereo=True)
        for key, offset in sorted(entries)
    ]


def _is_audio_ark(data: str) -> bool:
    return not _SCP_PREFIX.match(data) and bool(_ARK_PREFIX.match(data) or Path(data).suffix == ".ark")


def _is_audio_file(data: str) -> bool:
    path = Path(data)
    if _SCP_PREFIX.match(data):
        return False
    if path.suffix.lower() in AUDIO_SUFFIXES:
        return True
    if ".scp" in path.name or not path.is_file():
        return False
    with path.open("rb") as stream:
        return b"\0" in stream.read(2048)


def _make_conflict_error(description: str, first: Utterance, second: Utterance) -> TableError:
    return TableError(
        f"{description} is in both {first.origin} and {second.origin}. Add a prefix to the keys of one directory."
    )


def _get_segment_channel(utterance: Utterance) -> int | None:
    return None if utterance.channel_if_stereo else utterance.channel


def _needs_segment(utterance: Utterance) -> bool:
    segment = (utterance.recording, utterance.start, utterance.end, _get_segment_channel(utterance))
    return segment != (utterance.key, 0, None, None)


def _format_segment(utterance: Utterance) -> str:
    end = -1 if utterance.end is None else utterance.end
    channel_field = "" if _get_segment_channel(utterance) is None else f" {utterance.channel}"
    return f"{utterance.recording} {utterance.start} {end}{channel_field}"


def _make_source_absolute(source: str) -> str:
    return source if source.startswith("/") or is_command(source) else str(Path(source).absolute())
