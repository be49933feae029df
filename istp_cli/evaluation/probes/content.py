"""The phonetic content of units: the phone error rate of a CTC probe, and PNMI."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.config import EvalConfig
from istp_cli.evaluation.alignments import PhoneAlignment
from istp_cli.evaluation.cache import ArrayCache
from istp_cli.evaluation.dataset import Corpus, build_phone_set
from istp_cli.evaluation.parallel import run_jobs
from istp_cli.evaluation.probes.network import ProbeEncoder
from istp_cli.evaluation.probes.train import Arrays, ProbeData, ProbeTrainer, predict_in_batches
from istp_cli.evaluation.system import EvaluationSplit, ReferenceAlignments, System
from istp_cli.metrics.agreement import bootstrap_error_rate
from istp_cli.metrics.alignments import join_alignments
from istp_cli.metrics.bootstrap import Scores, assign_bootstrap_clusters
from istp_cli.metrics.error_context import add_table_names
from istp_cli.metrics.pnmi import compute_aligned_pnmi, compute_pnmi
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.ctc import build_ctc_output, compute_ctc_loss, decode_ctc_greedy
from istp_cli.models.nn.trainable import TrainableModel
from istp_cli.utils.units import count_min_ctc_frames

LEARNING_RATE = 1.5e-2
CTC_FRAMES_PER_PHONE = 1.5
MAX_UPSAMPLE_FACTOR = 8


class ContentProbe(TrainableModel):
    """A CTC phone recognizer on deduplicated units.

    Args:
        num_units: The vocabulary size.
        width: The hidden dimension.
        num_phone_classes: The number of phones, including the CTC blank.
        upsample_factor: CTC frames per unit, so that one unit can emit several phones.
    """

    def __init__(self, num_units: int, width: int, num_phone_classes: int, upsample_factor: int) -> None:
        super().__init__()
        self.upsample_factor = upsample_factor
        self.encoder = ProbeEncoder(num_units, width)
        self.upsampler = nn.Linear(width, upsample_factor * width)
        self.output = build_ctc_output(width, num_phone_classes)

    def forward(self, units: PaddedBatch, phones: PaddedBatch) -> Tensor:
        """Return the summed CTC loss of `phones` `(batch, phones)` given `units` `(batch, units)`."""
        return compute_ctc_loss(self._compute_logits(units), phones)

    def predict_phones(self, units: PaddedBatch) -> list[np.ndarray]:
        """Return the greedily decoded phone ids of each sequence in `units` `(batch, units)`."""
        return decode_ctc_greedy(self._compute_logits(units))

    def _compute_logits(self, units: PaddedBatch) -> PaddedBatch:
        hidden = functional.gelu(self.upsampler(self.encoder(units).values))
        frames = hidden.unflatten(2, (self.upsample_factor, -1)).flatten(1, 2)
        return PaddedBatch(self.output(frames), units.lengths * self.upsample_factor)


def run_content_probes(
    systems: Sequence[System], split: EvaluationSplit, config: EvalConfig, cache: ArrayCache
) -> dict[tuple[str, str], Scores]:
    """Train one content probe per system, and return `content_per` by system name and set name.

    Args:
        systems: The tokenizers.
        split: The probes' train and test corpora. With no training data, every `content_per` is None.
        config: The probes' size, steps and seed.
        cache: Stores the trained probes.
    """
    train = split.probe_train
    phone_set = build_phone_set([train])
    jobs = {}
    for system in systems:
        train_units = {key: units for key, units in system.get_dedup_units(train).items() if len(units)}
        if not train_units:
            continue
        test_units = [units for corpus in split.probe_tests for units in system.get_dedup_units(corpus).values()]
        train_seconds = np.array([train.items[key].seconds for key in train_units])
        jobs[system.name] = partial(
            _train_and_predict,
            ProbeTrainer(f"{train.language} {system.name}", config.content, config.seed, cache),
            ProbeData(list(train_units.values()), train_seconds, test_units),
            [phone_set.encode(train.items[key].phones) for key in train_units],
        )
    predictions = run_jobs(f"content probes, {train.language}", jobs)

    scores = {}
    for system in systems:
        # One iterator over all test corpora. A system that had no training units has empty hypotheses.
        hypothesis_stream = map(phone_set.decode, predictions.get(system.name, []))
        for corpus in split.probe_tests:
            scores[system.name, corpus.name] = Scores(content_per=None)
            if train.items:
                references = [item.phones for item in corpus.items.values()]
                hypotheses = [next(hypothesis_stream, []) for _ in references]
                clusters = assign_bootstrap_clusters(list(corpus.items), corpus.speakers)
                error_rates = bootstrap_error_rate(references, hypotheses, clusters)
                scores[system.name, corpus.name].add_estimate("content_per", error_rates)
    return scores


def score_pnmi(system: System, corpus: Corpus, alignments: Mapping[str, PhoneAlignment]) -> Scores:
    """Return the `pnmi` of `system` on the utterances of `corpus` that have built-in `alignments`."""
    scores = Scores(pnmi=None)
    corpus = corpus.select_keys(alignments)
    if system.has_frame_units(corpus):
        unit_sequences = [units if len(units) else np.array([-1]) for units in system.get_frame_units(corpus).values()]
        phone_sequences = [alignments[key].frame_phone_ids for key in corpus.items]
        clusters = assign_bootstrap_clusters(list(corpus.items), corpus.speakers)
        scores.add_estimate("pnmi", compute_pnmi(unit_sequences, phone_sequences, clusters), recenter=True)
    return scores


def score_reference_pnmi(system: System, corpus: Corpus, alignments: ReferenceAlignments) -> Scores:
    """Return the `pnmi` of `system` on the utterances of `corpus` that the user's `alignments` contain."""
    scores = Scores(pnmi=None)
    corpus = corpus.select_keys(corpus.items.keys() & alignments.labels.keys())
    if system.has_frame_units(corpus):
        with add_table_names(system.name, alignments.specifier):
            aligned_units = join_alignments(system.get_frame_units(corpus), alignments.labels)
        clusters = assign_bootstrap_clusters(aligned_units.keys, corpus.speakers)
        scores.add_estimate("pnmi", compute_aligned_pnmi(aligned_units, clusters), recenter=True)
    return scores


def _train_and_predict(trainer: ProbeTrainer, data: ProbeData, train_phones: Arrays) -> list[np.ndarray]:
    """Train a probe on `train_phones`, and return the predicted phone ids of each test utterance."""
    num_units, train_units, test_units = data.reindex_units()
    phone_count = sum(map(len, train_phones))
    unit_count = sum(map(len, train_units))
    upsample_factor = min(MAX_UPSAMPLE_FACTOR, math.ceil(CTC_FRAMES_PER_PHONE * phone_count / unit_count))
    alignable_indices = [
        index
        for index, units in enumerate(train_units)
        if count_min_ctc_frames(train_phones[index]) <= upsample_factor * len(units)
    ]
    if not alignable_indices:
        return [np.zeros(0, np.int64) for _ in test_units]
    num_phone_classes = max(phones.max() for phones in train_phones) + 1
    probe = trainer.train_probe(
        partial(ContentProbe, num_units, trainer.config.width, num_phone_classes, upsample_factor),
        [train_units[index] for index in alignable_indices],
        [train_phones[index] for index in alignable_indices],
        data.train_seconds[alignable_indices],
        LEARNING_RATE,
    )
    return predict_in_batches(probe.predict_phones, test_units)
