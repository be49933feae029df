"""Speaker information in units: the accuracy of a speaker classifier, with a text baseline and a positive control."""

import logging
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.config import Config
from istp_cli.evaluation.cache import ArrayCache
from istp_cli.evaluation.dataset import Corpus, build_phone_set, split_by_chapter
from istp_cli.evaluation.parallel import run_jobs, use_single_thread
from istp_cli.evaluation.probes.network import UNKNOWN_UNIT_ID, build_unit_embedding
from istp_cli.evaluation.probes.train import Arrays, ProbeData, ProbeTrainer, predict_in_batches
from istp_cli.evaluation.result_types import SpeakerProbeStats
from istp_cli.evaluation.system import System
from istp_cli.kaldi.audio import make_sample_reader
from istp_cli.kaldi.sources import compute_audio_fingerprint
from istp_cli.metrics.bootstrap import Scores, assign_bootstrap_clusters, bootstrap_sums, divide_or_nan
from istp_cli.metrics.system_names import SPEAKER_CONTROL, TRANSCRIPT_PHONES
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.models.encoder.encoder import Encoder
from istp_cli.models.nn.batch import LENGTH_MULTIPLE, PaddedBatch
from istp_cli.models.nn.trainable import TrainableModel
from istp_cli.models.s2u.clustering import find_distinct_rows, fit_centroids
from istp_cli.models.s2u.kmeans import find_nearest_centroids
from istp_cli.progress import Progress
from istp_cli.utils.units import dedup_units

logger = logging.getLogger(__name__)

LEARNING_RATE = 1e-2
WINDOW_SECONDS = 2
# The positive control is k-means on an early encoder layer, which is known to encode the speaker.
CONTROL_LAYER = 1
CONTROL_CLUSTERS = 256
CONTROL_ITERATIONS = 10
CONTROL_TRAIN_SECONDS = 900
# The control passes if its accuracy is at least this multiple of chance.
CONTROL_CHANCE_MULTIPLE = 5


class SpeakerProbe(TrainableModel):
    """A two-layer BiLSTM speaker classifier. Its windows have one length: padding would disable the fused kernels.

    Args:
        num_units: The vocabulary size.
        width: The hidden dimension.
        num_speakers: The number of classes.
    """

    def __init__(self, num_units: int, width: int, num_speakers: int) -> None:
        super().__init__()
        self.embedding = build_unit_embedding(num_units, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True, bidirectional=True)
        self.output = nn.Linear(2 * width, num_speakers)

    def forward(self, units: PaddedBatch, speakers: PaddedBatch) -> Tensor:
        """Return the summed cross-entropy of `speakers` `(batch, 1)` given `units` `(batch, window)`."""
        return functional.cross_entropy(self._compute_logits(units), speakers.values[:, 0], reduction="sum")

    def predict_log_probs(self, units: PaddedBatch) -> list[np.ndarray]:
        """Return `(num_speakers,)` log probabilities for each window of `units` `(batch, window)`."""
        return list(self._compute_logits(units).log_softmax(dim=-1).cpu().numpy())

    def _compute_logits(self, units: PaddedBatch) -> Tensor:
        return self.output(self.lstm(self.embedding(units.values))[0].mean(dim=1))


def run_speaker_probes(
    systems: Sequence[System], corpus: Corpus, config: Config, cache: ArrayCache
) -> tuple[dict[str, Scores], SpeakerProbeStats | None]:
    """Train one speaker probe per system, one on the transcripts' phones, and one on the positive control.

    Args:
        systems: The tokenizers.
        corpus: The corpus, which is split by chapter into train and test utterances.
        config: The probes' budget, and the control's encoder.
        cache: Stores the trained probes and the control's units.

    Returns:
        `speaker_accuracy` by system name, and the split's statistics. With under two usable speakers, both are None.
    """
    train, test = split_by_chapter(corpus.select_probe_utterances(), config.eval.speaker_seconds, config.eval.seed)
    speaker_ids = sorted(train.speaker_ids)
    if len(speaker_ids) < 2:
        return {system.name: Scores(speaker_accuracy=None) for system in systems}, None
    corpus = corpus.select_keys([*train.items, *test.items])
    phone_set = build_phone_set([corpus])
    tables = {system.name: system.get_frame_units(corpus) for system in systems}
    tables[TRANSCRIPT_PHONES] = {key: phone_set.encode(item.phones) for key, item in corpus.items.items()}
    tables[SPEAKER_CONTROL] = _load_control_units(corpus, train, config, cache)

    train_labels = np.array([speaker_ids.index(speaker) for speaker in train.speakers.values()])
    test_labels = np.array([speaker_ids.index(speaker) for speaker in test.speakers.values()])
    train_seconds = np.array(list(train.seconds.values()))
    jobs = {}
    for name, table in tables.items():
        units = {key: dedup_units(table[key] if len(table[key]) else [-1]) for key in corpus.items}
        jobs[name] = partial(
            _train_and_predict,
            ProbeTrainer(f"{corpus.name} {corpus.language} {name}", config.eval.speaker, config.eval.seed, cache),
            ProbeData([units[key] for key in train.items], train_seconds, [units[key] for key in test.items]),
            train_labels,
        )
    scores = {
        name: compute_balanced_accuracy(test_labels, predictions, list(test.items))
        for name, predictions in run_jobs(f"speaker probes, {corpus.name}", jobs).items()
    }
    return scores, _describe_split(train, test, scores[SPEAKER_CONTROL]["speaker_accuracy"])


def compute_balanced_accuracy(labels: np.ndarray, predictions: np.ndarray, keys: Sequence[str]) -> Scores:
    """Return `speaker_accuracy`: the mean recall over speakers, so that any constant prediction scores chance.

    Args:
        labels: `(utterances,)`: the true speaker indices.
        predictions: `(utterances,)`: the predicted speaker indices.
        keys: The utterance keys. The bootstrap resamples utterances, not speakers.
    """
    one_hot_labels = np.eye(labels.max() + 1)[labels]
    clusters = assign_bootstrap_clusters(keys)
    correct_counts = bootstrap_sums(one_hot_labels * (labels == predictions)[:, None], clusters)
    total_counts = bootstrap_sums(one_hot_labels, clusters)
    scores = Scores()
    scores.add_estimate("speaker_accuracy", 100 * np.nanmean(divide_or_nan(correct_counts, total_counts), axis=0))
    return scores


def _describe_split(train: Corpus, test: Corpus, control_accuracy: float) -> SpeakerProbeStats:
    speaker_count = len(train.speaker_ids)
    chance = 100 / speaker_count
    train_chapters = {(item.speaker, item.chapter) for item in train.items.values()}
    test_chapters = {(item.speaker, item.chapter) for item in test.items.values()}
    is_control_testable = speaker_count > CONTROL_CHANCE_MULTIPLE
    return {
        "speakers": speaker_count,
        "in_other_chapters": len({speaker for speaker, _ in test_chapters - train_chapters}),
        "test_utterances": len(test.items),
        "chance": chance,
        "control_passed": control_accuracy >= CONTROL_CHANCE_MULTIPLE * chance if is_control_testable else None,
    }


def _train_and_predict(trainer: ProbeTrainer, data: ProbeData, train_labels: np.ndarray) -> np.ndarray:
    """Train a probe on windows of the training utterances, and return a speaker index per test utterance."""
    num_units, train_units, test_units = data.reindex_units()
    num_speakers = int(train_labels.max()) + 1
    units_per_second = sum(map(len, train_units)) / data.train_seconds.sum()
    window_length = math.ceil(WINDOW_SECONDS * units_per_second / LENGTH_MULTIPLE) * LENGTH_MULTIPLE
    train_windows, train_indices = _split_into_windows(train_units, window_length)
    window_labels = train_labels[train_indices]
    probe = trainer.train_probe(
        partial(SpeakerProbe, num_units, trainer.config.width, num_speakers),
        train_windows,
        list(window_labels[:, None]),
        np.full(len(train_windows), WINDOW_SECONDS),
        LEARNING_RATE,
        groups=list(map(str, window_labels)),
    )
    test_windows, test_indices = _split_into_windows(test_units, window_length)
    log_prob_sums = np.zeros((len(test_units), num_speakers))
    np.add.at(log_prob_sums, test_indices, predict_in_batches(probe.predict_log_probs, test_windows))
    return log_prob_sums.argmax(axis=1)


def _split_into_windows(sequences: Arrays, length: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Return windows with 50% overlap, which wrap around at a sequence's end, and each window's sequence index."""
    windows = []
    sequence_indices = []
    hop = length // 2
    for index, units in enumerate(sequences):
        for start in range(0, max(1, len(units) - hop), hop):
            if len(units):
                windows.append(units.take(range(start, start + length), mode="wrap"))
            else:
                windows.append(np.full(length, UNKNOWN_UNIT_ID))
            sequence_indices.append(index)
    return windows, np.array(sequence_indices)


def _load_control_units(corpus: Corpus, train: Corpus, config: Config, cache: ArrayCache) -> dict[str, np.ndarray]:
    """Return the positive control's units for `corpus`. Its k-means is fitted on a sample of `train`."""
    layer = min(CONTROL_LAYER, config.encoder.layer)
    encoder_config = config.encoder.model_copy(update={"layer": layer, "trainable_layers": 0})
    seed = config.eval.seed
    utterances = [item.utterance for item in corpus.items.values()]
    fit_keys = list(train.sample_utterances(CONTROL_TRAIN_SECONDS, seed).items)

    def compute_units() -> dict[str, np.ndarray]:
        logger.info(f"fitting the speaker probe's control for {corpus.name} on layer {layer} of {encoder_config.name}")
        with Progress(f"speaker probe control, {corpus.name}", 0):
            encoder = Encoder(encoder_config)
            read_samples = make_sample_reader(utterances)
            fit_features = list(encoder.encode(read_samples(fit_keys)))
            points = torch.from_numpy(np.concatenate(fit_features))
            cluster_count = min(CONTROL_CLUSTERS, len(find_distinct_rows(points)))

            def assign_clusters(matrices: Sequence[np.ndarray | Tensor]) -> list[np.ndarray]:
                return [
                    find_nearest_centroids(torch.as_tensor(matrix, device="cpu"), centroids).numpy()
                    for matrix in matrices
                ]

            with use_single_thread():
                centroids = fit_centroids(points, cluster_count, CONTROL_ITERATIONS, seed)
                fit_units = assign_clusters(fit_features)
            remaining_keys = sorted(corpus.items.keys() - set(fit_keys))
            remaining_units = encoder.encode(read_samples(remaining_keys), assign_clusters)
            units = [*fit_units, *remaining_units]
            return dict(zip([*fit_keys, *remaining_keys], units, strict=True))

    encoder_fingerprint = EncoderCheckpoint.from_config(encoder_config).fingerprint
    cache_key = [encoder_fingerprint, compute_audio_fingerprint(utterances), fit_keys, seed]
    return cache.load_or_compute("control", cache_key, compute_units)
