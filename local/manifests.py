"""Converts lhotse's manifests to entries.

lhotse's Kaldi export wraps every file but WAV in an unquoted ffmpeg command. istp reads those files directly.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from corpus import Entry, Segment
from istp_cli.kaldi.data_dir import make_key
from script import CorpusError, logger

MARKUP_PATTERN = re.compile(r"<\w+>")


@contextmanager
def translate_lhotse_errors(corpus_path: Path) -> Iterator[None]:
    """Convert a missing extra, and any exception that lhotse raises while it reads `corpus_path`, to a CorpusError."""
    try:
        yield
    except ImportError as error:
        raise CorpusError(f"this script needs the corpora extra ({error}). Run: utils/setup.sh corpora") from None
    except CorpusError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise CorpusError(
            f"cannot read {corpus_path} ({cause}). Check that it is complete, in its official layout."
        ) from None


def check_choice(argument: str, value: str, choices: tuple[str, ...]) -> None:
    """Raise CorpusError if the `value` of the command-line `argument` is not one of `choices`."""
    if value not in choices:
        raise CorpusError(f"unknown {argument} {value}. Choose from: {', '.join(choices)}.")


def make_utterance_key(speaker: str, name: str) -> str:
    """Return `name` as a key that is a valid file name and starts with `speaker`, as Kaldi's sort order requires."""
    return make_key(name if name.startswith(speaker) else f"{speaker}-{name}").replace("/", "_")


def convert_manifests(manifests: Mapping[str, Any], language: str) -> list[Entry]:
    """Return an entry for each supervision that has words. Without a speaker id, the recording id is used.

    Args:
        manifests: lhotse's "recordings" and "supervisions".
        language: The utt2lang value.
    """
    recordings = {recording.id: recording for recording in manifests["recordings"]}
    entries = []
    empty_count = 0
    for supervision in manifests["supervisions"]:
        if not MARKUP_PATTERN.sub("", supervision.text).strip():
            empty_count += 1
            continue
        recording = recordings[supervision.recording_id]
        speaker = recording.id if supervision.speaker in (None, "N/A") else supervision.speaker
        spans_recording = supervision.id == recording.id
        segment = None if spans_recording else Segment(recording.id, supervision.start, round(supervision.end, 3))
        audio = Path(recording.sources[0].source)
        entries.append(
            Entry(make_utterance_key(speaker, supervision.id), audio, supervision.text, speaker, language, segment)
        )
    if empty_count:
        logger.warning(f"Skipped {empty_count} utterances that have no words")
    return entries
