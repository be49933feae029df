"""The record that every corpus reader yields, the field names that they share, and the choice of utterance keys."""

import math
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from istp_cli.errors import TableError
from istp_cli.kaldi.sources import make_key

# The names of each field, in order of precedence.
ID_FIELDS = ("id", "utt_id", "utterance_id", "audio_id", "__key__")
TEXT_FIELDS = ("text", "sentence", "transcription", "transcript", "normalized_text", "text_normalized", "txt")
SPEAKER_FIELDS = ("speaker", "speaker_id", "spk_id", "client_id")
LANGUAGE_FIELDS = ("language", "lang", "locale", "source_lang")
# lhotse's recipes spell the language out.
_LANGUAGE_CODES = {"english": "en", "eng": "en", "chinese": "zh", "mandarin": "zh", "cmn": "zh", "zho": "zh"}
_MAX_KEY_CANDIDATES = 5


@dataclass(slots=True)
class CorpusRecord:
    """One utterance as its corpus describes it, before the keys of the corpus are chosen.

    Attributes:
        key_candidates: Possible keys, most preferred first. All records use the first index at which they differ.
        origin: The `file:line`, row or member that defines it, for error messages.
        source: The audio: an absolute path, or `shard:number` for audio inside a shard.
        recording: The recording ID, if the corpus has one.
        start: The start time in seconds.
        end: The end time in seconds, or None for the end of the recording.
        is_end_approximate: Whether `end` may be the rounded duration of the whole file.
        channel: The zero-based channel that the corpus selects.
        text: The transcript. This and the other labels are "" if absent.
        speaker: The speaker ID.
        language: The language code.
        error: Why the record cannot be used, or "" if it is valid.
    """

    key_candidates: tuple[str, ...]
    origin: str
    source: str = ""
    recording: str = ""
    start: float = 0.0
    end: float | None = None
    is_end_approximate: bool = False
    channel: int | None = None
    text: str = ""
    speaker: str = ""
    language: str = ""
    error: str = ""

    def get_key(self, candidate_index: int) -> str:
        """Return the key at `candidate_index`, or the last one if there are fewer."""
        return self.key_candidates[min(candidate_index, len(self.key_candidates) - 1)]

    def set_labels(self, fields: Mapping[str, Any]) -> None:
        """Take the transcript, the speaker and the language from the JSON object or table row `fields`."""
        self.text = " ".join(get_field(fields, TEXT_FIELDS).split())
        self.speaker = make_key(get_field(fields, SPEAKER_FIELDS))
        language = get_field(fields, LANGUAGE_FIELDS).lower().replace("_", "-").partition("-")[0]
        self.language = _LANGUAGE_CODES.get(language) or make_key(language)


class KeySelector:
    """Finds the first index at which the key candidates of all records differ, storing hashes instead of keys."""

    def __init__(self) -> None:
        self._hashes = array("q")

    def add_candidates(self, candidates: Sequence[str]) -> None:
        """Add one record's key `candidates`."""
        self._hashes.extend(map(hash, candidates))
        self._hashes.extend([hash(candidates[-1])] * (_MAX_KEY_CANDIDATES - len(candidates)))

    def find_unique_index(self) -> int | None:
        """Return the index, or None if two records have the same last candidate."""
        columns = np.frombuffer(self._hashes, np.int64).reshape(-1, _MAX_KEY_CANDIDATES).T
        return next((index for index, hashes in enumerate(columns) if not len(find_repeated_hashes(hashes))), None)

    def make_duplicate_error(self, records: Iterable[CorpusRecord]) -> TableError:
        """Return the error that names two of `records` with the same last candidate."""
        last_hashes = np.frombuffer(self._hashes, np.int64)[_MAX_KEY_CANDIDATES - 1 :: _MAX_KEY_CANDIDATES]
        repeated_hash = int(find_repeated_hashes(last_hashes)[0])
        first, second, *_ = (record for record in records if hash(record.key_candidates[-1]) == repeated_hash)
        return TableError(
            f"{second.origin}: the key {second.key_candidates[0]} appears twice, here and in {first.origin}. "
            "Remove or rename one."
        )


def find_repeated_hashes(hashes: np.ndarray) -> np.ndarray:
    """Return the values that occur more than once in the (count,) array `hashes`."""
    sorted_hashes = np.sort(hashes)
    return sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]


def select_keys(records: Collection[CorpusRecord]) -> list[str]:
    """Return a unique key for each of `records`, or raise `TableError` if two cannot be told apart."""
    selector = KeySelector()
    for record in records:
        selector.add_candidates(record.key_candidates)
    index = selector.find_unique_index()
    if index is None:
        raise selector.make_duplicate_error(records)
    return [record.get_key(index) for record in records]


def split_path_names(path: str) -> tuple[str, str, str]:
    """Return three increasingly specific keys for the file `path`: `stem`, `parent-stem`, and the whole path."""
    *directories, filename = make_key(path).strip("/").split("/")
    stem = filename.rpartition(".")[0] or filename
    return stem, "-".join([*directories[-1:], stem]), "-".join([*directories, filename])


def get_field(fields: Mapping[str, Any], names: Iterable[str]) -> str:
    """Return the first of the fields `names` that has a non-blank string or an integer in `fields`, or ""."""
    for name in names:
        value = fields.get(name)
        if type(value) in (str, int) and (text := str(value).strip()):
            return text
    return ""


def get_seconds(fields: Mapping[str, Any], name: str) -> float:
    """Return the time in the field `name` of `fields`, or 0 if it is absent. An invalid one raises `ValueError`."""
    value = fields.get(name) or 0
    try:
        seconds = float(value)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f'"{name}" is {value!r}, not a non-negative number of seconds')
    return seconds
