"""Trains the controls: the baseline tokenizers that the rounds are compared with, on the experiment's features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from istp_cli.config import FRAME_MS, Config, EncoderConfig, KMeansConfig
from istp_cli.evaluation.parallel import use_single_thread
from istp_cli.evaluation.system import System, UnitTables
from istp_cli.evaluation.system_loader import SystemLoader
from istp_cli.kaldi.audio import make_sample_reader
from istp_cli.metrics.bitrate import bitrate
from istp_cli.metrics.system_names import KMEANS, MATCHED_KMEANS, PHONE_RECOGNIZER, TRIPHONES
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.models.metadata import METADATA_FILENAME, WEIGHTS_FILENAME, ModelMetadata
from istp_cli.models.nn.cuda import enable_determinism
from istp_cli.models.nn.device import get_default_device
from istp_cli.models.s2u.clustering import find_distinct_rows, fit_centroids
from istp_cli.models.s2u.kmeans import find_nearest_centroids, pool_frames
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.hashed_settings import get_encoder_settings
from istp_cli.pipeline.step import Step, run_step
from istp_cli.progress import Progress
from istp_cli.steps.evaluate.datasets import read_step_units
from istp_cli.steps.prepare.dump_features import FeatureReader, load_durations, load_encoder
from istp_cli.steps.tokenizer.train_kmeans import save_kmeans
from istp_cli.steps.tokenizer.train_s2u import train_phone_recognizer
from istp_cli.utils.keys import group_keys_by_value, sample_keys
from istp_cli.utils.units import dedup_with_durations

KMEANS_ITERATIONS = 20
# The search for the cluster count that matches a round's bitrate.
MAX_SEARCH_TRIALS = 4
INITIAL_CLUSTERS = 64
MAX_CLUSTERS = 4096
MAX_DOUBLINGS_PER_TRIAL = 4


def run_phone_recognizer_step(experiment: Experiment) -> Path:
    """Train the phone recognizer of `experiment` if it is missing or stale, and return its directory."""
    step = experiment.graph.get_phone_recognizer_step()
    run_step(step, partial(train_phone_recognizer, experiment))
    return step.fingerprint_path.parent


def get_baseline_loaders(
    experiment: Experiment, loader: SystemLoader, get_round_index: Callable[[], int]
) -> list[Callable[[], System]]:
    """Return a function for each of the four controls, which trains it if necessary and returns it with its units.

    Args:
        experiment: The experiment whose features they are trained on.
        loader: Tokenizes the utterances to score.
        get_round_index: Returns the round whose bitrate one k-means control matches.
    """

    def load_control(name: str, model_dir: Path, description: str) -> System:
        # The encoder's directory may have moved since the control was trained.
        overrides = [f"encoder.name={experiment.config.encoder.name}"]
        return replace(loader.load_model_system(name, "control", model_dir, overrides), description=description)

    @cache
    def load_recognizer() -> System:
        description = "the rounds' network and training, with phones as its targets"
        return load_control(PHONE_RECOGNIZER, run_phone_recognizer_step(experiment), description)

    def load_triphones() -> System:
        recognizer = load_recognizer()
        num_phones = ModelMetadata.load(run_phone_recognizer_step(experiment)).num_units
        return replace(
            recognizer,
            name=TRIPHONES,
            units=_to_triphone_tables(recognizer.units, num_phones),
            perturbed_units=_to_triphone_tables(recognizer.perturbed_units, num_phones),
            description="the recognized phones, relabeled as triphones: more ids, no more information",
        )

    def load_matched_kmeans() -> System:
        round_index = get_round_index()
        target_step = experiment.graph.get_dedup_step(round_index, experiment.train_set)
        fit_fn = partial(_fit_matched_kmeans, experiment, target_step)
        model_dir = _run_kmeans_step(experiment, "kmeans_matched", {}, [target_step], fit_fn)
        description = f"{_describe_kmeans(model_dir)}, for round {round_index}'s bitrate"
        return load_control(MATCHED_KMEANS, model_dir, description)

    def load_frame_kmeans() -> System:
        settings = {"clusters": experiment.config.eval.kmeans}
        model_dir = _run_kmeans_step(experiment, "kmeans", settings, [], partial(_fit_frame_kmeans, experiment))
        return load_control(KMEANS, model_dir, _describe_kmeans(model_dir))

    return [load_recognizer, load_triphones, load_matched_kmeans, load_frame_kmeans]


def _to_triphone_tables(tables: UnitTables, num_phones: int) -> UnitTables:
    return {
        set_name: {key: _to_triphones(phones, num_phones) for key, phones in table.items()}
        for set_name, table in tables.items()
    }


def _to_triphones(frame_phones: np.ndarray, num_phones: int) -> np.ndarray:
    """Give each run of equal frames an id that encodes its phone and both neighbors."""
    phones, durations = dedup_with_durations(frame_phones)
    padded = np.pad(phones, 1)
    return np.repeat((padded[:-2] * num_phones + phones) * num_phones + padded[2:], durations)


def _describe_kmeans(model_dir: Path) -> str:
    config = ModelMetadata.load(model_dir).config
    return (
        f"{config.kmeans.clusters} clusters of the pretrained encoder's layer {config.encoder.layer}, "
        f"averaged over {config.kmeans.width_ms} ms"
    )


def _run_kmeans_step(
    experiment: Experiment,
    name: str,
    extra_settings: Mapping[str, int],
    extra_inputs: Sequence[Step],
    fit_fn: Callable[[dict[str, torch.Tensor]], tuple[torch.Tensor, int]],
) -> Path:
    """Return the directory of the control `name`. If it is stale, `fit_fn` maps features to centroids and a width."""
    model_dir = experiment.get_control_dir(name)
    config = experiment.config.eval
    settings = {**extra_settings, "frames": config.kmeans_frames, "seed": config.seed}
    if encoder := _get_undumped_encoder(experiment):
        settings |= get_encoder_settings(encoder)
    inputs = (experiment.graph.get_features_step(experiment.train_set), *extra_inputs)
    outputs = (model_dir / WEIGHTS_FILENAME, model_dir / METADATA_FILENAME)

    def train_control() -> None:
        with Progress(f"fitting the control {name}", 0):
            features = _sample_features(experiment)
            with use_single_thread():
                centroids, width_ms = fit_fn(features)
        _save_control(experiment, model_dir, centroids, width_ms)

    run_step(Step(model_dir / "fingerprint", outputs, "istp eval", settings, inputs), train_control)
    return model_dir


def _fit_frame_kmeans(experiment: Experiment, features: dict[str, torch.Tensor]) -> tuple[torch.Tensor, int]:
    points = torch.cat(list(features.values()))
    return _fit_centroids(experiment, points, experiment.config.eval.kmeans), FRAME_MS


def _fit_matched_kmeans(
    experiment: Experiment, target_step: Step, features: dict[str, torch.Tensor]
) -> tuple[torch.Tensor, int]:
    """Match the unit rate of `target_step`'s table by the pooling width, and its bitrate by the cluster count.

    Both are measured on the largest language of the training sample.
    """
    seconds = load_durations(experiment, experiment.train_set)
    languages = experiment.get_languages(experiment.train_set)
    keys_by_language = group_keys_by_value({key: languages[key] for key in features})
    keys = max(keys_by_language.values(), key=lambda language_keys: sum(seconds[key] for key in language_keys))
    target_scores = bitrate(read_step_units(target_step, keys), seconds)
    width_frames = max(1, int(1000 / FRAME_MS / target_scores["units_per_second"]))
    pooled_features = {key: pool_frames(frames, width_frames) for key, frames in features.items()}
    points = torch.cat(list(pooled_features.values()))

    cluster_count = INITIAL_CLUSTERS
    trials: dict[int, tuple[float, torch.Tensor]] = {}
    while cluster_count not in trials and len(trials) < MAX_SEARCH_TRIALS:
        centroids = _fit_centroids(experiment, points, cluster_count)
        units = {key: find_nearest_centroids(pooled_features[key], centroids).numpy() for key in keys}
        scores = bitrate(units, seconds)
        bitrate_error = target_scores["bitrate"] - scores["bitrate"]
        trials[cluster_count] = abs(bitrate_error), centroids
        # Doubling the cluster count adds about one bit per unit.
        doublings = bitrate_error / scores["units_per_second"]
        doublings = np.clip(doublings, -MAX_DOUBLINGS_PER_TRIAL, MAX_DOUBLINGS_PER_TRIAL)
        cluster_count = int(np.clip(round(cluster_count * 2**doublings), 2, MAX_CLUSTERS))
    _, best_centroids = min(trials.values(), key=lambda trial: trial[0])
    return best_centroids, width_frames * FRAME_MS


def _get_undumped_encoder(experiment: Experiment) -> EncoderConfig | None:
    """Return the encoder whose output k-means clusters, or None if it clusters the dumped features.

    If every layer is trainable, the dump holds only the encoder's input, which would be an unfairly weak baseline.
    """
    encoder = experiment.config.encoder
    if encoder.frozen_layers or not encoder.trainable_layers:
        return None
    return encoder.model_copy(update={"trainable_layers": 0, "lora_rank": 0})


def _sample_features(experiment: Experiment) -> dict[str, torch.Tensor]:
    """Return the features of about `eval.kmeans_frames` frames of the training set, by utterance key."""
    set_name = experiment.train_set
    config = experiment.config.eval
    keys = sample_keys(load_durations(experiment, set_name), config.kmeans_frames * FRAME_MS / 1000, config.seed)
    if encoder := _get_undumped_encoder(experiment):
        read_samples = make_sample_reader(experiment.load_data_dir(set_name).utterances)
        matrices = load_encoder(encoder).encode(read_samples(keys))
    else:
        matrices = FeatureReader(experiment, set_name).read_features(keys)
    return {key: torch.tensor(matrix) for key, matrix in zip(keys, matrices, strict=True) if len(matrix)}


def _fit_centroids(experiment: Experiment, points: torch.Tensor, cluster_count: int) -> torch.Tensor:
    cluster_count = min(cluster_count, len(find_distinct_rows(points)))
    device = get_default_device()
    with enable_determinism(device):
        return fit_centroids(points.to(device), cluster_count, KMEANS_ITERATIONS, experiment.config.eval.seed).cpu()


def _save_control(experiment: Experiment, model_dir: Path, centroids: torch.Tensor, width_ms: int) -> None:
    kmeans = KMeansConfig(clusters=len(centroids), width_ms=width_ms, iterations=KMEANS_ITERATIONS)
    if encoder := _get_undumped_encoder(experiment):
        fingerprint = EncoderCheckpoint.from_config(encoder).fingerprint
    else:
        encoder = experiment.config.encoder.frozen_config
        fingerprint = FeatureReader(experiment, experiment.train_set).fingerprint
    config = Config(seed=experiment.config.eval.seed, kmeans=kmeans, encoder=encoder)
    save_kmeans(model_dir, centroids, config, fingerprint)
