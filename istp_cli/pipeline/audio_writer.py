"""Sharded writing of generated audio and its wav.scp, so that jobs run in parallel and a rerun resumes."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from istp_cli.config import Config
from istp_cli.files import write_text
from istp_cli.kaldi.audio import make_sample_reader
from istp_cli.kaldi.audio_files import get_wav_filename, write_audio
from istp_cli.kaldi.meta_list import MetaListEntry
from istp_cli.kaldi.sources import compute_audio_fingerprint
from istp_cli.kaldi.tables import write_table
from istp_cli.kaldi.utterance import Utterance
from istp_cli.pipeline.output_check import check_outputs, list_audio_files
from istp_cli.pipeline.output_kinds import AUDIO_COMMENT, SYNTHETIC_MARKER, list_speech_directory_outputs
from istp_cli.pipeline.sharding import Job, log_output_counts, split_by_size
from istp_cli.pipeline.step import acquire_file_lock
from istp_cli.progress import Progress
from istp_cli.utils.hashing import hash_file_sampled, hash_values

SHARD_FILES = 32

# Yields the samples and the statistics of each key, in order.
SynthesizeFn = Callable[[Sequence[str]], Iterable[tuple[np.ndarray, dict[str, float]]]]


def write_speech_directory(
    output_dir: Path,
    input_ids: Mapping[str, object],
    synthesize_fn: SynthesizeFn,
    sample_rate: int,
    job: Job,
    inputs: Iterable[Utterance] = (),
) -> dict[str, dict[str, float]] | None:
    """Write one WAV file per key. The job that finds all files complete also writes wav.scp.

    Args:
        output_dir: The directory of the files.
        input_ids: For each key, a JSON-serializable value that changes whenever its file has to be regenerated.
        synthesize_fn: Generates the audio of one shard.
        sample_rate: The sample rate of that audio.
        job: Selects the shards that this process writes.
        inputs: Utterances whose audio files must not be overwritten.

    Returns:
        The statistics of every key, or None if another job's shards are incomplete.
    """
    check_outputs(list_speech_directory_outputs(output_dir, map(get_wav_filename, input_ids)), list_audio_files(inputs))
    output_dir.mkdir(parents=True, exist_ok=True)
    (output_dir / ".lock").touch()
    (output_dir / SYNTHETIC_MARKER).touch()
    scp_path = output_dir / "wav.scp"
    shard_dir = output_dir / ".parts"
    shards = [
        (keys, shard_dir / f"{hash_values([(key, input_ids[key]) for key in keys])}.json")
        for keys in split_by_size(dict.fromkeys(input_ids, 1), min(SHARD_FILES, len(input_ids) / job.total))
    ]

    def hash_audio_files(keys: Sequence[str]) -> list[str | None]:
        paths = [output_dir / get_wav_filename(key) for key in keys]
        return [hash_file_sampled(path) if path.exists() else None for path in paths]

    def is_complete(keys: Sequence[str], record_path: Path) -> bool:
        return record_path.exists() and json.loads(record_path.read_bytes())["files"] == hash_audio_files(keys)

    with acquire_file_lock(shard_dir / f"job{job.number}of{job.total}.lock"):
        pending_shards = [shard for shard in job.select_items(shards) if not is_complete(*shard)]
        with Progress(str(output_dir), sum(len(keys) for keys, _ in pending_shards)) as progress:
            for keys, record_path in pending_shards:
                scp_path.unlink(missing_ok=True)
                shard_stats = {}
                for key, (samples, utterance_stats) in zip(keys, synthesize_fn(keys), strict=True):
                    write_generated_audio(output_dir / get_wav_filename(key), samples, sample_rate)
                    shard_stats[key] = utterance_stats
                    progress.advance()
                write_text(record_path, json.dumps({"files": hash_audio_files(keys), "facts": shard_stats}))
    with acquire_file_lock(output_dir / ".lock"):
        if not all(is_complete(*shard) for shard in shards):
            return None
        stats = {}
        for _, record_path in shards:
            stats.update(json.loads(record_path.read_bytes())["facts"])
        write_table(scp_path, {key: output_dir.absolute() / get_wav_filename(key) for key in input_ids})
        shutil.rmtree(shard_dir, ignore_errors=True)
    log_output_counts(scp_path, {"utterances": len(input_ids)})
    return stats


def write_copy_synthesis(config: Config, pairs: Sequence[MetaListEntry], output_dir: Path) -> None:
    """Write the vocoder's reconstruction of ground-truth recordings from their mel frames.

    Args:
        config: Supplies `u2s.mel` and `synthesis.vocoder`.
        pairs: The test list. Entries without a ground-truth recording are skipped.
        output_dir: The directory of the audio files and wav.scp.
    """
    from istp_cli.inference.synthesis import run_copy_synthesis

    sample_rate = config.u2s.mel.sample_rate
    recordings = [pair.ground_truth for pair in pairs if pair.ground_truth]
    read_samples = make_sample_reader(recordings, sample_rate)
    settings = config.u2s.mel.model_dump(), config.synthesis.vocoder
    input_ids = {recording.key: (settings, compute_audio_fingerprint([recording])) for recording in recordings}

    def synthesize_shard(keys: Sequence[str]) -> Iterator[tuple[np.ndarray, dict[str, float]]]:
        return ((samples, {}) for samples in run_copy_synthesis(config, read_samples(keys)))

    write_speech_directory(output_dir, input_ids, synthesize_shard, sample_rate, Job())


def list_generated_utterances(directory: Path, keys: Iterable[str]) -> dict[str, Utterance]:
    """Return the utterance of each of `keys` in a `directory` that `write_speech_directory` wrote."""
    return {key: Utterance(key, key, str(directory.absolute() / get_wav_filename(key))) for key in keys}


def write_generated_audio(path: Path, samples: np.ndarray, sample_rate: int) -> None:
    """Write mono `samples` in the format of `path`'s suffix, with the comment tag that marks them as generated."""
    write_audio(path, samples, sample_rate, comment=AUDIO_COMMENT)
