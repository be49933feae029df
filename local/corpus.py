"""The utterance records that corpus readers return, and their conversion to a Kaldi data directory."""

import filecmp
import hashlib
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from istp_cli.kaldi.data_dir import DataDir, Utterance
from script import CorpusError, logger

SYNTHETIC_MARKER = "synthetic"


class Segment(NamedTuple):
    """The time span and channel of an utterance within a recording. `end_s=None` is the recording's end."""

    recording: str
    start_s: float = 0.0
    end_s: float | None = None
    channel: int | None = None


class Entry(NamedTuple):
    """One utterance of a corpus. Without a `segment`, it spans the whole `audio` file."""

    key: str
    audio: Path
    text: str
    speaker: str
    language: str
    segment: Segment | None = None

    def to_utterance(self) -> Utterance:
        recording, start_s, end_s, channel = self.segment or Segment(self.key)
        return Utterance(self.key, recording, str(self.audio.absolute()), start_s, end_s, channel)


def shuffle_by_hash(names: Iterable[str]) -> list[str]:
    """Return `names` in a pseudo-random order that is platform-independent, and stable when names are added."""
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())


def get_generated_audio_dir(data_root: Path, corpus_name: str) -> Path:
    """Return the directory in `data_root` for the audio that stage 1 synthesizes or unpacks for `corpus_name`."""
    return data_root.absolute() / "local" / corpus_name


def read_utf8(path: Path) -> str:
    """Return the text of `path` without a byte order mark. Raises CorpusError if it is not UTF-8."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise CorpusError(f"{path} is not UTF-8 text. Convert it to UTF-8, or unpack the corpus again.") from None


def pair_with_text(
    audio_paths: dict[str, Path], transcripts: dict[str, str], source_dir: Path, has_shared_transcripts: bool = False
) -> list[tuple[str, Path, str]]:
    """Return (key, audio path, transcript) in key order. Unmatched files and transcripts are counted and skipped.

    Args:
        audio_paths: Audio files by utterance key.
        transcripts: Transcripts by utterance key.
        source_dir: The directory that messages name.
        has_shared_transcripts: Whether `transcripts` also covers other splits, so that extra keys are expected.
    """
    pairs = [
        (key, audio_paths[key], transcripts[key]) for key in sorted(audio_paths) if transcripts.get(key, "").strip()
    ]
    if not pairs:
        raise CorpusError(f"{source_dir} has no transcribed audio. Check the path, and unpack all archives.")
    if len(audio_paths) > len(pairs):
        logger.warning(f"{source_dir}: skipped {len(audio_paths) - len(pairs)} audio files that have no transcript")
    if not has_shared_transcripts and (keys_without_audio := transcripts.keys() - audio_paths.keys()):
        logger.warning(
            f"{source_dir}: skipped {len(keys_without_audio)} transcripts that have no audio, "
            f"such as {min(keys_without_audio)}"
        )
    return pairs


def save_entries(entries: Iterable[Entry], data_dir: Path, is_synthetic: bool = False) -> None:
    """Write a Kaldi data directory with `save_set`.

    Args:
        entries: The utterances, with unique keys.
        data_dir: The directory to write.
        is_synthetic: Whether to mark the directory as synthetic speech.
    """
    entries_by_key: dict[str, Entry] = {}
    for entry in sorted(entries, key=lambda entry: entry.key):
        if entries_by_key.setdefault(entry.key, entry) is not entry:
            first_audio = entries_by_key[entry.key].audio
            raise CorpusError(f"duplicate key {entry.key}, for {first_audio} and {entry.audio}. Remove one of them.")
    if not entries_by_key:
        raise CorpusError(f"found no utterance for {data_dir}. Check the corpus's path and the split's name.")
    data = DataDir(
        [entry.to_utterance() for entry in entries_by_key.values()],
        text={key: " ".join(entry.text.split()) for key, entry in entries_by_key.items()},
        utt2spk={key: entry.speaker for key, entry in entries_by_key.items()},
        utt2lang={key: entry.language for key, entry in entries_by_key.items()},
    )
    save_set(data, data_dir, is_synthetic)


def save_set(data: DataDir, data_dir: Path, is_synthetic: bool = False) -> None:
    """Save a data directory. An identical one is not rewritten, since another experiment may be reading it.

    Args:
        data: The tables to save.
        data_dir: The directory to write.
        is_synthetic: Whether to mark the directory as synthetic speech.
    """
    data_dir.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(data_dir.parent / ".lock"),
        tempfile.TemporaryDirectory(dir=data_dir.parent, prefix=".") as temporary_dir,
    ):
        marker_path = data_dir / SYNTHETIC_MARKER
        if not is_synthetic:
            marker_path.unlink(missing_ok=True)
        elif not marker_path.exists():
            marker_path.touch()
        data.save(temporary_dir)
        names = {
            path.name for directory in (Path(temporary_dir), data_dir) for path in directory.iterdir() if path.is_file()
        }
        _, changed_names, missing_names = filecmp.cmpfiles(
            temporary_dir, data_dir, names - {SYNTHETIC_MARKER}, shallow=False
        )
        if changed_names or missing_names:
            data.save(data_dir)
            logger.info(f"Wrote {data_dir}: {len(data)} utterances")
