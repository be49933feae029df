"""The prosodic content of units: how much duration and F0 variance they explain beyond the phone identity."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from istp_cli.config import EvalConfig
from istp_cli.evaluation.alignments import PhoneAlignment
from istp_cli.evaluation.cache import ArrayCache
from istp_cli.evaluation.parallel import run_jobs
from istp_cli.evaluation.probes.network import ProbeEncoder
from istp_cli.evaluation.probes.train import Arrays, ProbeData, ProbeTrainer, predict_in_batches
from istp_cli.evaluation.system import EvaluationSplit, System
from istp_cli.metrics.bootstrap import Scores, assign_bootstrap_clusters, bootstrap_sums, divide_or_nan
from istp_cli.metrics.pnmi import get_frame_indices
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.trainable import TrainableModel
from istp_cli.utils.units import dedup_with_durations

METRIC_KEYS = ("duration_r2", "pitch_r2")
LEARNING_RATE = 5e-3
# The targets are mostly noise to the probe, so longer training overfits through rare units.
EPOCHS = 2


class ProsodyProbe(TrainableModel):
    """Predicts each phone's duration and F0 from its identity and the deduplicated units around it.

    Args:
        num_units: The vocabulary size.
        width: The hidden dimension.
        num_phone_classes: The number of phone ids.
    """

    def __init__(self, num_units: int, width: int, num_phone_classes: int) -> None:
        super().__init__()
        self.encoder = ProbeEncoder(num_units, width)
        self.phone_embedding = nn.Embedding(num_phone_classes, width)
        self.output = nn.Sequential(nn.Linear(2 * width, 2 * width), nn.GELU(), nn.Linear(2 * width, 2))

    def forward(self, units: PaddedBatch, phones: PaddedBatch) -> Tensor:
        """Return the summed loss. The arguments are those of `compute_squared_errors`."""
        return self.compute_squared_errors(units, phones).sum()

    def compute_squared_errors(self, units: PaddedBatch, phones: PaddedBatch) -> Tensor:
        """Return `(batch, 2)`: the squared errors of duration and F0, summed over each utterance.

        Args:
            units: `(batch, units)`.
            phones: `(batch, phones, 4)`: the index of the unit at the phone's center, the phone id, and the duration
                and F0 targets. A NaN target is ignored.
        """
        unit_indices, phone_ids = phones.values[..., :2].long().unbind(dim=-1)
        targets = phones.values[..., 2:]
        hidden = self.encoder(units).values.take_along_dim(unit_indices[..., None], dim=1)
        predictions = self.output(torch.cat([hidden, self.phone_embedding(phone_ids)], dim=-1))
        mask = phones.mask[..., None] & ~targets.isnan()
        return ((predictions - targets.nan_to_num()).square() * mask).sum(dim=1)


def run_prosody_probes(
    systems: Sequence[System],
    split: EvaluationSplit,
    alignments: Sequence[Mapping[str, PhoneAlignment]],
    config: EvalConfig,
    cache: ArrayCache,
) -> dict[tuple[str, str], Scores]:
    """Train one prosody probe per system, and return the METRIC_KEYS by system name and set name.

    Args:
        systems: The tokenizers. One without frame-level units gets None.
        split: The probes' train and test corpora.
        alignments: Those of the train corpus, followed by those of each test corpus.
        config: The probes' size, steps and seed.
        cache: Stores the trained probes.
    """
    scores = {
        (system.name, corpus.name): Scores(**dict.fromkeys(METRIC_KEYS))
        for system in systems
        for corpus in split.probe_tests
    }
    if not (alignments[0] and any(alignments[1:])):
        return scores
    corpora = [
        corpus.select_keys(table)
        for corpus, table in zip([split.probe_train, *split.probe_tests], alignments, strict=True)
    ]
    train, *test_corpora = corpora
    train_count = len(train.items)
    train_seconds = np.array(list(train.seconds.values()))
    # The training utterances come first in this list and in those that are derived from it.
    all_alignments = [table[key] for corpus, table in zip(corpora, alignments, strict=True) for key in corpus.items]
    targets = _build_targets(all_alignments, train_count)

    jobs = {}
    for system in systems:
        if not all(system.has_frame_units(corpus) for corpus in corpora if corpus.items):
            continue
        frame_units = (units for corpus in corpora for units in system.get_frame_units(corpus).values())
        units, phone_rows = zip(*map(_map_phones_to_units, frame_units, all_alignments, targets), strict=True)
        jobs[system.name] = partial(
            _train_and_compute_errors,
            ProbeTrainer(f"{train.language} {system.name}", config.prosody, config.seed, cache),
            ProbeData(units[:train_count], train_seconds, units[train_count:]),
            phone_rows[:train_count],
            phone_rows[train_count:],
        )

    # The targets are residuals, so these are the errors of predicting each phone's training mean.
    baseline_errors = np.array([np.nansum(rows[:, 2:] ** 2, axis=0) for rows in targets[train_count:]])
    corpus_offsets = np.cumsum([len(corpus.items) for corpus in test_corpora[:-1]])
    for name, probe_errors in run_jobs(f"prosody probes, {train.language}", jobs).items():
        errors_by_corpus = np.split(np.hstack([probe_errors, baseline_errors]), corpus_offsets)
        for corpus, errors in zip(test_corpora, errors_by_corpus, strict=True):
            sums = bootstrap_sums(errors, assign_bootstrap_clusters(list(corpus.items), corpus.speakers))
            for key, residual_sum, total_sum in zip(METRIC_KEYS, sums[:2], sums[2:], strict=True):
                scores[name, corpus.name].add_estimate(key, 100 * (1 - divide_or_nan(residual_sum, total_sum)))
    return scores


def _build_targets(alignments: Sequence[PhoneAlignment], train_count: int) -> list[np.ndarray]:
    """Return `(phones, 4)` per utterance: center frame, phone id, and the duration and F0 residuals.

    A residual is the deviation from that phone's mean over the first `train_count` utterances, at unit variance.
    """
    utterance_rows = []
    for alignment in alignments:
        center_frames, log_durations, mean_f0 = alignment.compute_phone_prosody()
        utterance_rows.append(np.column_stack([center_frames, alignment.phone_ids, log_durations, mean_f0]))
    rows = np.concatenate(utterance_rows)
    train_row_count = sum(map(len, utterance_rows[:train_count]))
    phone_ids = rows[:, 1].astype(np.intp)
    num_phone_classes = phone_ids.max() + 1
    for column in rows[:, 2:].T:
        (train_indices,) = np.isfinite(column[:train_row_count]).nonzero()
        sums = np.bincount(phone_ids[train_indices], column[train_indices], num_phone_classes)
        counts = np.bincount(phone_ids[train_indices], minlength=num_phone_classes)
        column -= divide_or_nan(sums, counts)[phone_ids]
        column /= np.sqrt(np.sum(column[train_indices] ** 2) / max(1, len(train_indices))) or 1
    # A phone that is absent from training has NaN targets, so it is not scored and needs no embedding.
    rows[~np.isin(phone_ids, phone_ids[:train_row_count]), 1] = 0
    return np.split(rows.astype(np.float32), np.cumsum(list(map(len, utterance_rows)))[:-1])


def _map_phones_to_units(
    frame_units: np.ndarray, alignment: PhoneAlignment, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the deduplicated units, and `targets` with each center frame replaced by an index into those units."""
    units, durations = dedup_with_durations(frame_units if len(frame_units) else [-1])
    center_frames = get_frame_indices(targets[:, 0], len(alignment.phone_indices), durations.sum())
    unit_indices = np.searchsorted(np.cumsum(durations), center_frames, "right")
    return units, np.column_stack([unit_indices, targets[:, 1:]]).astype(np.float32)


def _train_and_compute_errors(
    trainer: ProbeTrainer, data: ProbeData, train_phones: Arrays, test_phones: Arrays
) -> np.ndarray:
    """Train a probe, and return its squared errors as `(test utterances, 2)`."""
    num_units, train_units, test_units = data.reindex_units()
    num_phone_classes = int(max(rows[:, 1].max() for rows in train_phones)) + 1
    build_fn = partial(ProsodyProbe, num_units, trainer.config.width, num_phone_classes)
    probe = trainer.train_probe(build_fn, train_units, train_phones, data.train_seconds, LEARNING_RATE, EPOCHS)

    def compute_batch_errors(units: PaddedBatch, phones: PaddedBatch) -> list[np.ndarray]:
        return list(probe.compute_squared_errors(units, phones).cpu().numpy())

    return np.array(predict_in_batches(compute_batch_errors, test_units, test_phones))
