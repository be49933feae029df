"""Extraction of units from a corpus or a feature table, outside any experiment."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from istp_cli.errors import AudioError
from istp_cli.kaldi.corpora.corpus import CorpusReader
from istp_cli.kaldi.corpora.detection import open_corpus
from istp_cli.kaldi.parallel_audio import read_audio_in_parallel
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.sources import WAV_BYTES_PER_SECOND, compute_audio_fingerprint
from istp_cli.kaldi.table_writer import write_units
from istp_cli.kaldi.utterance import Utterance
from istp_cli.models.metadata import UNKNOWN_ENCODER, WEIGHTS_FILENAME
from istp_cli.pipeline.datasets import open_audio
from istp_cli.pipeline.output_merge import MergeOptions, merge_extracted_shards, save_shard_errors
from istp_cli.pipeline.sharding import (
    MAX_SHARDS,
    SHARD_SECONDS,
    Job,
    split_by_source,
    split_evenly,
    write_sharded_units,
)
from istp_cli.utils.hashing import hash_file_sampled

if TYPE_CHECKING:
    from istp_cli.inference.s2u import SpeechToUnit

SHARD_UTTERANCES = 200
MAX_DECODE_THREADS = 16

ErrorHandler = Callable[[Utterance, AudioError], None]
KeyedUnits = Iterator[tuple[str, np.ndarray]]


class _ShardedInput(NamedTuple):
    """An input of `extract_files`, split into shards.

    Attributes:
        shard_keys: The keys of each shard. A corpus shard has only its fingerprint, since no job lists all keys.
        identify_fn: Returns a value that changes whenever a shard's input does.
        tokenize_fn: Yields a shard's keys and units, and passes each unreadable utterance to the handler.
        key_prefixes: What each shard's keys are prefixed with if some key is in two shards. Empty if none can be.
        plan_id: Changes whenever `shard_keys` or a shard's input does. With it, only the first job lists the shards.
    """

    shard_keys: Iterable[Sequence[str]]
    identify_fn: Callable[[Sequence[str]], object]
    tokenize_fn: Callable[[Sequence[str], ErrorHandler], KeyedUnits]
    key_prefixes: Sequence[str] = ()
    plan_id: object = None


def extract_files(
    model: "SpeechToUnit", data: str, output: str, job: Job, dedup: bool = False, skip_errors: bool = False
) -> None:
    """Write a unit table outside any experiment.

    Args:
        model: The tokenizer.
        data: Any input of `load_utterances`, or the feats.scp of `istp dump-features`.
        output: The specifier of the unit table.
        job: Selects the shards that this process writes.
        dedup: Collapse consecutive repeated units.
        skip_errors: List unreadable utterances in a table beside `output`, instead of raising at the first.
    """
    if Path(data).name.endswith("feats.scp"):
        source = _split_features(model, data, job)
    elif corpus := open_corpus(data, model.metadata.config.audio.channel):
        source = _split_corpus(model, corpus, job, skip_errors)
    else:
        source = _split_audio(model, data, job)
    # The configured precision, since jobs on different processors resolve `auto` differently but share shard names.
    model_id = hash_file_sampled(model.model_dir / WEIGHTS_FILENAME), model.metadata.config.encoder.precision
    # `dedup` and `skip_errors` apply in the merge, so a rerun that adds either reuses the finished shards.
    options = MergeOptions(data, output, dedup, skip_errors, source.key_prefixes)
    write_sharded_units(
        output,
        source.shard_keys,
        lambda keys: (model_id, source.identify_fn(keys)),
        partial(_write_shard, source, skip_errors),
        job,
        merge_fn=partial(merge_extracted_shards, options),
        plan_id=source.plan_id and (model_id, source.plan_id),
    )


def _write_shard(source: _ShardedInput, skip_errors: bool, keys: Sequence[str], specifier: str) -> Counter[str]:
    reasons = {}

    def handle_error(utterance: Utterance, error: AudioError) -> None:
        if not skip_errors:
            raise AudioError(f"{error}\nTo skip such utterances and list them in a table, add --skip-errors.") from None
        reasons[utterance.key] = str(error).rpartition("\n")[0]

    units_by_key = dict(source.tokenize_fn(keys, handle_error))
    write_units(specifier, sorted(units_by_key.items()))
    save_shard_errors(specifier, reasons)
    empty_count = sum(not len(units) for units in units_by_key.values())
    return Counter({"utterances": len(units_by_key), "under 25 ms, so with no units": empty_count})


def _tokenize_utterances(model: "SpeechToUnit", utterances: Iterable[Utterance], on_error: ErrorHandler) -> KeyedUnits:
    import torch

    # On a CPU, the encoder already uses every core.
    num_threads = min(MAX_DECODE_THREADS, torch.get_num_threads()) if model.device.type == "cuda" else 1
    # The model reads ahead of its output, and skipped utterances give none.
    pending_keys: deque[str] = deque()

    def read_waveforms() -> Iterator[np.ndarray]:
        for utterance, samples in read_audio_in_parallel(utterances, num_threads, on_error):
            pending_keys.append(utterance.key)
            yield samples

    return ((pending_keys.popleft(), units) for units in model.tokenize_audio(read_waveforms()))


def _split_corpus(model: "SpeechToUnit", corpus: CorpusReader, job: Job, skip_errors: bool) -> _ShardedInput:
    def get_shard_seconds(total_seconds: float) -> float:
        return max(min(SHARD_SECONDS, total_seconds / job.total), total_seconds / MAX_SHARDS)

    def tokenize_shard(fingerprints: Sequence[str], on_error: ErrorHandler) -> KeyedUnits:
        entries = shards_by_fingerprint[fingerprints[0]].read_entries()
        for entry in entries:
            if entry.record.error:
                on_error(entry.utterance, entry.make_error())
        return _tokenize_utterances(model, (utterance for utterance, record in entries if not record.error), on_error)

    shards = corpus.split_into_shards(get_shard_seconds, allow_invalid=skip_errors)
    shards = [shards[index] for index in _order_for_round_robin(len(shards), job.total)]
    shards_by_fingerprint = {shard.fingerprint: shard for shard in shards}
    return _ShardedInput(
        [[shard.fingerprint] for shard in shards], list, tokenize_shard, [shard.key_prefix for shard in shards]
    )


def _order_for_round_robin(shard_count: int, job_count: int) -> list[int]:
    """Return an order in which round-robin assignment gives each job adjacent shards, and so few files to read."""
    positions = list(chain.from_iterable(range(first, shard_count, job_count) for first in range(job_count)))
    return sorted(range(shard_count), key=positions.__getitem__)


def _split_audio(model: "SpeechToUnit", data: str, job: Job) -> _ShardedInput:
    dataset = open_audio(data, model.metadata.config.audio.channel)
    utterances = dataset.utterances
    seconds = dataset.cache_durations("estimated", lambda batch: {item.key: _estimate_seconds(item) for item in batch})
    shard_seconds = min(SHARD_SECONDS, sum(seconds.values()) / job.total)
    return _ShardedInput(
        split_by_source(utterances.values(), seconds, shard_seconds),
        lambda keys: compute_audio_fingerprint([utterances[key] for key in keys]),
        lambda keys, on_error: _tokenize_utterances(model, [utterances[key] for key in keys], on_error),
        plan_id=(dataset.fingerprint, shard_seconds),
    )


def _estimate_seconds(utterance: Utterance) -> float:
    """Estimate the duration from the file size, since otherwise every job would open every audio file."""
    if utterance.end:
        return utterance.end - utterance.start
    try:
        return Path(utterance.source).stat().st_size / WAV_BYTES_PER_SECOND
    except (OSError, ValueError):
        from istp_cli.steps.prepare.dump_features import DEFAULT_UTTERANCE_SECONDS

        return DEFAULT_UTTERANCE_SECONDS


def _split_features(model: "SpeechToUnit", data: str, job: Job) -> _ShardedInput:
    # Deferred, since it imports the whole pipeline.
    from istp_cli.steps.prepare.dump_features import load_feature_stats

    scp_path = Path(data.removeprefix("scp:"))
    table = ScpTable(scp_path)
    model.check_encoder_fingerprint(load_feature_stats(scp_path).get("encoder", UNKNOWN_ENCODER), str(scp_path))
    table_version = hash_file_sampled(scp_path), scp_path.stat().st_mtime_ns
    shard_size = min(SHARD_UTTERANCES, len(table) / job.total)
    return _ShardedInput(
        split_evenly(table, shard_size),
        lambda _: table_version,
        lambda keys, _: zip(keys, model.tokenize_features(map(table.read_matrix, keys)), strict=True),
        plan_id=(table_version, shard_size),
    )
