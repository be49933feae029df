"""Decoding piped and compressed audio once into FLAC shards, so that later steps can seek to each utterance."""

import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np
import soundfile
from joblib import Parallel, delayed

from istp_cli.errors import AudioError
from istp_cli.files import write_atomically, write_text
from istp_cli.kaldi.audio import read_utterance
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.decoding.recording import open_recording
from istp_cli.kaldi.sources import compute_audio_fingerprint, is_command
from istp_cli.kaldi.utterance import Utterance
from istp_cli.progress import Progress
from istp_cli.utils.hashing import hash_values

logger = logging.getLogger(__name__)

SEEKABLE_SUFFIXES = (".wav", ".flac", ".sph", ".aif", ".aiff", ".au", ".caf", ".w64")
MIN_SHARD_UTTERANCES = 100
MAX_FLAC_SAMPLE_RATE = 192_000

# The utterances of one source.
_SourceGroup = Sequence[Utterance]
# An utterance's key, the stem of its FLAC file, and its start and end in seconds.
_IndexRow = tuple[str, str, float, float]


def shard_audio(data: DataDir, shard_dir: Path) -> DataDir:
    """Return a directory in which commands, and segments of files that cannot seek, are replaced by FLAC shards.

    Args:
        data: The input. Its other utterances keep their sources.
        shard_dir: Where the shards are written. Existing shards of unchanged sources are reused.
    """
    utterances_by_source: dict[str, list[Utterance]] = {}
    for utterance in filter(_needs_sharding, data.utterances):
        utterances_by_source.setdefault(utterance.source, []).append(utterance)
    if not utterances_by_source:
        return data
    shards = _split_into_shards(utterances_by_source.values())
    sharded_utterances: dict[str, Utterance] = {}
    jobs = (delayed(_load_or_write_shard)(shard, shard_dir.absolute()) for shard in shards)
    with Progress("writing audio shards", len(shards)) as progress:
        for utterances in Parallel(n_jobs=-1, prefer="threads", return_as="generator")(jobs):
            sharded_utterances.update((utterance.key, utterance) for utterance in utterances)
            progress.advance()
    logger.info(f"{len(sharded_utterances)} piped or segmented utterances are read from {shard_dir}")
    return data.replace_utterances([sharded_utterances.get(utterance.key, utterance) for utterance in data.utterances])


def _needs_sharding(utterance: Utterance) -> bool:
    is_segment = bool(utterance.start or utterance.end)
    return is_command(utterance.source) or (is_segment and not utterance.source.lower().endswith(SEEKABLE_SUFFIXES))


def _split_into_shards(groups: Iterable[_SourceGroup]) -> list[list[_SourceGroup]]:
    shards: list[list[_SourceGroup]] = []
    utterance_count = 0
    for group in groups:
        if not shards or utterance_count >= MIN_SHARD_UTTERANCES:
            shards.append([])
            utterance_count = 0
        shards[-1].append(group)
        utterance_count += len(group)
    return shards


def _load_or_write_shard(groups: Sequence[_SourceGroup], shard_dir: Path) -> list[Utterance]:
    # Named by the fingerprint of its sources, so that a changed source gives a new shard.
    index_path = shard_dir / f"{hash_values(compute_audio_fingerprint(chain.from_iterable(groups)))}.json"
    rows = json.loads(index_path.read_bytes()) if index_path.exists() else None
    if rows is None or not all((shard_dir / f"{stem}.flac").exists() for _, stem, *_ in rows):
        try:
            rows = _write_flac_files(groups, index_path)
        except soundfile.LibsndfileError as error:
            raise AudioError(f"cannot write audio into {shard_dir} ({error}). Check the free disk space.") from None
        write_text(index_path, json.dumps(rows))
    return [Utterance(key, stem, f"{shard_dir}/{stem}.flac", start, end) for key, stem, start, end in rows]


def _write_flac_files(groups: Sequence[_SourceGroup], index_path: Path) -> list[_IndexRow]:
    """Write one file per sample rate beside `index_path`, and return the rows of the index."""
    rows = []
    flac_files: dict[int, soundfile.SoundFile] = {}
    with ExitStack() as stack:
        for utterances in groups:
            try:
                with open_recording(utterances[0].source) as recording:
                    sample_rate = min(recording.info.sample_rate, MAX_FLAC_SAMPLE_RATE)
                    stem = f"{index_path.stem}-{sample_rate}"
                    for utterance in utterances:
                        samples = read_utterance(utterance, recording, sample_rate)
                        # A segment cannot be empty, so an utterance with no samples keeps its source.
                        if not len(samples):
                            continue
                        if sample_rate not in flac_files:
                            path = stack.enter_context(write_atomically(index_path.with_name(f"{stem}.flac")))
                            flac_file = soundfile.SoundFile(path, "w", sample_rate, 1, "PCM_24", format="FLAC")
                            flac_files[sample_rate] = stack.enter_context(flac_file)
                        start = flac_files[sample_rate].frames
                        flac_files[sample_rate].write(_quantize_to_24_bits(samples))
                        rows.append((utterance.key, stem, start / sample_rate, (start + len(samples)) / sample_rate))
            except ValueError as cause:
                raise utterances[0].make_error(cause) from None
    return rows


def _quantize_to_24_bits(samples: np.ndarray) -> np.ndarray:
    """Return left-aligned int32 PCM, scaled down if it would clip. The mean of two 16-bit channels stays exact."""
    scaled = samples * (2**23 / max(1, np.abs(samples).max()))
    return scaled.round().clip(max=2**23 - 1).astype(np.int32) << 8
