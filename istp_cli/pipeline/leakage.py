"""Finding held-out utterances whose audio is also in the training data."""

# Paths stay strings: pathlib would take most of the time on millions of utterances.
# ruff: noqa: PTH116, PTH123

import hashlib
import math
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from istp_cli.errors import AudioError, TableError
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.sources import AUDIO_SUFFIXES, is_command
from istp_cli.kaldi.utterance import Utterance

# Segment times are usually rounded to 10 ms, so adjacent segments may overlap by that much.
OVERLAP_TOLERANCE_SECONDS = 0.011
MIDDLE_BLOCK_BYTES = 4096
MAX_REPORTED_LEAKS = 10
MAX_CACHED_RECORDINGS = 200_000
_AUDIO_NAME = re.compile(rf"""[^/\s'"=]+(?:{"|".join(map(re.escape, sorted(AUDIO_SUFFIXES)))})\b""", re.IGNORECASE)


class Leak(NamedTuple):
    """A held-out utterance, and one training utterance that shares audio with it."""

    held_out: Utterance
    train: Utterance

    def describe(self) -> str:
        """Return a description that names both utterances and their table lines."""
        relation = "overlaps" if any(utterance.start or utterance.end for utterance in self) else "has the audio of"
        held_out, train = (f"{utterance.key} ({utterance.origin or utterance.source})" for utterance in self)
        return f"{held_out} {relation} training utterance {train}"


class _SourceIndex:
    """The held-out recordings, indexed so that most other recordings are rejected by one `stat` call."""

    def __init__(self, sources: Iterable[str]) -> None:
        self._sources = set(sources)
        self._by_size: dict[int, dict[bytes, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._sample_digests: dict[str, Hashable] = {}
        for source in sorted(self._sources):
            if size := _get_size(source):
                self._by_size[size][_hash_middle_block(source, size)].append(source)
            if stem := _split_name(source)[0]:
                self._by_stem[stem].append(source)

    def find_equal(self, source: str) -> set[str]:
        """Return the held-out sources that are `source`, a link to it, a copy of it, or a lossless conversion."""
        matches = {source} & self._sources
        if (size := _get_size(source)) in self._by_size:
            candidates = self._by_size[size].get(_hash_middle_block(source, size), ())
            matches.update(other for other in candidates if other == source or _hash_file(other) == _hash_file(source))
        # Decoding is slow, so it is limited to recordings that kept their name in another format.
        stem, audio_format = _split_name(source)
        for other in self._by_stem.get(stem, ()):
            if _split_name(other)[1] != audio_format and self._hash_samples(other) == self._hash_samples(source):
                matches.add(other)
        return matches

    def _hash_samples(self, source: str) -> Hashable:
        if source not in self._sample_digests:
            # Unreadable audio equals nothing here. `istp validate` reports it.
            self._sample_digests[source] = object()
            with suppress(AudioError):
                ((_, samples),) = read_audio([Utterance(source, source, source)])
                self._sample_digests[source] = hashlib.sha256(samples.tobytes()).digest()
        return self._sample_digests[source]


def find_leaks(train: Iterable[Utterance], held_out: Sequence[Utterance]) -> list[Leak]:
    """Return one leak for each utterance of `held_out` that shares audio with `train`, in key order."""
    by_source: dict[str, list[Utterance]] = defaultdict(list)
    for utterance in held_out:
        by_source[utterance.source].append(utterance)
    index = _SourceIndex(by_source)
    segment_candidates: dict[str, list[Utterance]] = {}
    leaks: dict[Utterance, Leak] = {}
    for utterance in train:
        candidates = segment_candidates.get(utterance.source)
        if candidates is None:
            candidates = [other for source in index.find_equal(utterance.source) for other in by_source[source]]
            if len(segment_candidates) >= MAX_CACHED_RECORDINGS:
                segment_candidates.clear()
            # Only a segmented recording is looked up again.
            if utterance.recording != utterance.key:
                segment_candidates[utterance.source] = candidates
        for candidate in candidates:
            if _overlaps(candidate, utterance):
                leaks.setdefault(candidate, Leak(candidate, utterance))
    return sorted(leaks.values(), key=lambda leak: (leak.held_out.key, leak.held_out.origin))


def check_leakage(train: Iterable[Utterance], held_out: Sequence[Utterance]) -> None:
    """Raise an error that names the utterances of `held_out` that share audio with `train`."""
    if leaks := find_leaks(train, held_out):
        lines = [f"  {leak.describe()}\n" for leak in leaks[:MAX_REPORTED_LEAKS]]
        if len(leaks) > len(lines):
            lines.append(f"  and {len(leaks) - len(lines)} more\n")
        raise TableError(
            f"{len(leaks)} validation or test utterances are also in the training data, so their scores would be "
            f"optimistic:\n{''.join(lines)}Remove them from the training set or from the held-out set."
        )


def _overlaps(first: Utterance, second: Utterance) -> bool:
    if first.channel != second.channel and None not in (first.channel, second.channel):
        return False
    end = min(math.inf if utterance.end is None else utterance.end for utterance in (first, second))
    return end - max(first.start, second.start) > OVERLAP_TOLERANCE_SECONDS


def _get_size(source: str) -> int:
    """Return 0 for a command or a missing file."""
    try:
        return os.stat(source).st_size
    except (OSError, ValueError):
        return 0


def _hash_middle_block(path: str, size: int) -> bytes:
    """Hash the middle of the file, since headers and leading silence are often equal."""
    with open(path, "rb", buffering=0) as stream:
        stream.seek(size // 2)
        return hashlib.sha256(stream.read(MIDDLE_BLOCK_BYTES)).digest()


def _hash_file(path: str) -> bytes:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _split_name(source: str) -> tuple[str, str]:
    """Return the audio file's stem and format. A command that reads one audio file is its own format."""
    if is_command(source):
        names = _AUDIO_NAME.findall(source)
        return names[0].rpartition(".")[0] if len(names) == 1 else "", source
    stem, _, suffix = source.rpartition("/")[2].rpartition(".")
    return stem, suffix.lower()
