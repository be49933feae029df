"""Training a unit language model on unit tables, concatenated and cut into fixed-length chunks."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from istp_cli.config import Config, UlmConfig
from istp_cli.errors import TableError
from istp_cli.evaluation.cache import hash_arrays
from istp_cli.kaldi.table_reader import read_units
from istp_cli.metrics.bigram import compute_bigram_loss
from istp_cli.models.metadata import BPE_FILENAME, METADATA_FILENAME, UNKNOWN_TOKENIZER, ModelMetadata
from istp_cli.models.nn.distributed import all_reduce_sum, is_main_process
from istp_cli.models.ulm.bpe import Bpe
from istp_cli.models.ulm.opt import UnitLM
from istp_cli.pipeline.step import acquire_file_lock
from istp_cli.steps.synthesis.requests import get_unit_table_origin
from istp_cli.steps.train_common import log_to_file, save_final_model
from istp_cli.steps.ulm.bpe import fit_bpe, infer_vocabulary_size, save_bpe
from istp_cli.training.sampler import TrainingDataset
from istp_cli.training.tensorboard import TENSORBOARD_DIR
from istp_cli.training.trainer import compute_mean_loss, train_model
from istp_cli.utils.hashing import hash_values
from istp_cli.utils.units import dedup_units


class _TokenStream(NamedTuple):
    """A table's utterances as one token sequence, with a boundary token before and after each.

    `unit_count` is the number of deduplicated units plus one per utterance, for its end.
    """

    tokens: np.ndarray
    unit_count: int


def train_ulm(
    train_table: str,
    held_out_tables: Mapping[str, str],
    output_dir: Path,
    metadata: ModelMetadata,
    valid_names: Sequence[str],
) -> dict[str, Any]:
    """Train a unit language model, or resume its training, and save it.

    Args:
        train_table: The training units' rspecifier.
        held_out_tables: The rspecifiers of the tables to score, by name.
        output_dir: The model directory.
        metadata: The model's config and vocabulary size.
        valid_names: The held-out tables whose loss selects the best epoch.

    Returns:
        The training statistics. "held_out" has each table's perplexity per unit, and a bigram model's.
    """
    config = metadata.config.ulm
    seed = metadata.config.seed
    if config.bpe_merges:
        bpe = fit_bpe(train_table, metadata.num_units, config.bpe_merges)
    else:
        bpe = Bpe(num_units=metadata.num_units)
    train_tokens = _read_token_stream(train_table, bpe).tokens
    held_out_streams = {name: _read_token_stream(table, bpe) for name, table in held_out_tables.items()}
    torch.manual_seed(seed)
    model = UnitLM(config, len(bpe))
    # The default min_steps is not hashed, so that a checkpoint of release 0.4.0 resumes.
    settings = config.model_dump(exclude=None if config.train.min_steps else {"train": {"min_steps"}})
    checkpoint_path = output_dir / f"checkpoint-{hash_values(settings, seed, hash_arrays([train_tokens]))}.safetensors"
    with log_to_file(output_dir / "train.log"):
        train_set = _build_chunk_dataset(train_tokens, config)
        valid_sets = [_build_chunk_dataset(held_out_streams[name].tokens, config) for name in valid_names]
        stats: dict[str, Any] = train_model(
            model,
            train_set,
            valid_sets,
            config.train,
            seed,
            checkpoint_path,
            output_dir / TENSORBOARD_DIR,
            keep_best_epoch=True,
        )
    stats |= {"tokens": len(train_tokens) - 1, "held_out": {}}
    for name, stream in held_out_streams.items():
        model_loss = compute_mean_loss(model, [_build_chunk_dataset(stream.tokens, config)], config.train)
        bigram_loss = compute_bigram_loss(train_tokens, stream.tokens, len(bpe) + 1)
        stats["held_out"][name] = {
            "perplexity": _compute_unit_perplexity(model_loss, stream),
            "bigram_perplexity": _compute_unit_perplexity(bigram_loss, stream),
            "units": stream.unit_count,
        }
    if is_main_process():
        (output_dir / METADATA_FILENAME).unlink(missing_ok=True)
        if bpe.model_proto:
            save_bpe(bpe, output_dir / BPE_FILENAME)
        save_final_model(output_dir, model, metadata)
    return stats


def train_ulm_on_tables(
    train_table: str, valid_table: str | None, output_dir: Path, config: Config, num_units: int | None
) -> dict[str, Any]:
    """Train a unit language model outside an experiment, and return the statistics of `train_ulm`.

    Args:
        train_table: The training units' rspecifier.
        valid_table: The validation units' rspecifier, or None.
        output_dir: The model directory. If it is named ulm and has a sibling s2u, that tokenizer provides the default
            vocabulary size and tokenizer fingerprint.
        config: Its `ulm` section and `seed` are used.
        num_units: The unit vocabulary size, or None to infer it.
    """
    held_out_tables = {"valid": valid_table} if valid_table else {}
    units_from, _ = get_unit_table_origin(train_table)
    s2u_dir = output_dir.resolve().parent / "s2u"
    if output_dir.name == "ulm" and (s2u_dir / METADATA_FILENAME).exists():
        s2u_metadata = ModelMetadata.load(s2u_dir)
        units_from = units_from or s2u_metadata.units_from
        num_units = num_units or s2u_metadata.num_units
    num_units = infer_vocabulary_size([train_table, *held_out_tables.values()], num_units)
    metadata = build_ulm_metadata(config, num_units, units_from or UNKNOWN_TOKENIZER)
    with acquire_file_lock(output_dir / ".model.lock") if is_main_process() else nullcontext():
        # A barrier: no process reads a checkpoint before the main process holds the lock.
        all_reduce_sum(0)
        return train_ulm(train_table, held_out_tables, output_dir, metadata, list(held_out_tables))


def build_ulm_metadata(config: Config, num_units: int, units_from: str, is_synthetic: bool = False) -> ModelMetadata:
    """Return the metadata to store with a unit language model.

    Args:
        config: Its `ulm` section and `seed` are stored.
        num_units: The unit vocabulary size.
        units_from: The fingerprint of the tokenizer that produced the training units.
        is_synthetic: Whether the training speech is synthetic.
    """
    return ModelMetadata(
        kind="ulm",
        config=Config(seed=config.seed, ulm=config.ulm),
        units_from=units_from,
        vocabulary_size=num_units,
        synthetic_speech=is_synthetic,
    )


def _read_token_stream(table: str, bpe: Bpe) -> _TokenStream:
    boundary = np.array([len(bpe)], np.int32)
    sequences = [boundary]
    unit_count = 0
    for key, units in read_units(table):
        if len(units := dedup_units(units)):
            sequences += [bpe.encode(key, units), boundary]
            unit_count += len(units) + 1
    if not unit_count:
        raise TableError(f"{table} contains no units. Pass a table written by istp extract.")
    return _TokenStream(np.concatenate(sequences), unit_count)


def _build_chunk_dataset(tokens: np.ndarray, config: UlmConfig) -> TrainingDataset:
    """Return a next-token dataset of `config.chunk` tokens per example. Each key is a chunk's start offset."""
    offsets = range(0, len(tokens) - 1, config.chunk)

    def load_chunks(keys: Sequence[str]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        chunks = [tokens[int(key) : int(key) + config.chunk + 1] for key in keys]
        return [chunk[:-1] for chunk in chunks], [chunk[1:] for chunk in chunks]

    keys = list(map(str, offsets))
    return TrainingDataset(keys, np.ones(len(keys)), [""] * len(keys), load_chunks, batch_size=config.batch)


def _compute_unit_perplexity(loss_per_token: float, stream: _TokenStream) -> float:
    """Return the perplexity per unit, which is comparable with and without BPE."""
    return math.exp(loss_per_token * (len(stream.tokens) - 1) / stream.unit_count)
