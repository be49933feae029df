"""Training a round's tokenizer: on phones in round 0, and later on the previous round's pseudo-labels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from istp_cli.audio.f0 import compute_relative_f0
from istp_cli.errors import ConfigError, ModelError
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.models.metadata import ModelMetadata
from istp_cli.models.nn.trainable import TrainableModel
from istp_cli.models.nn.warm_start import copy_matching_weights
from istp_cli.models.registry import build_s2u, load_tokenizer_model
from istp_cli.models.s2u.prosody import ProsodyTokenizer
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.step import Step
from istp_cli.steps.data_filter import ExclusionReason, find_invalid_targets
from istp_cli.steps.prepare.augment import build_training_augmentation
from istp_cli.steps.prepare.check_training_data import check_training_data
from istp_cli.steps.prepare.dump_features import FeatureReader, check_encoder_unchanged, load_durations
from istp_cli.steps.prepare.g2p import read_phones, to_decoder_phones
from istp_cli.steps.tokenizer.decode_t2u import make_target_reader
from istp_cli.steps.tokenizer.import_init_model import adapt_metadata, import_init_model, load_initial_weights
from istp_cli.steps.train_common import ExampleLoader, TrainingRun, find_active_units
from istp_cli.text.phone_ids import PhoneSet
from istp_cli.utils.frames import count_unit_frames
from istp_cli.utils.units import count_min_ctc_frames

TargetReader = Callable[[str], np.ndarray]
"""Maps an utterance id to its target sequence."""


def train_s2u(experiment: Experiment, round_index: int) -> dict[str, Any]:
    """Train and save the tokenizer of round `round_index` of `experiment`, and return the training statistics."""
    check_training_data(experiment, round_index)
    if round_index:
        return _train_on_units(experiment, round_index)
    if experiment.config.init_model:
        return import_init_model(experiment, round_index, "s2u")
    return _train_on_phones(experiment, experiment.graph.get_s2u_step(0), "s2u-fsq", use_augmentation=False)


def train_phone_recognizer(experiment: Experiment) -> dict[str, Any]:
    """Train the baseline of `experiment` that has the later rounds' network and training, with phones as its units."""
    step = experiment.graph.get_phone_recognizer_step()
    return _train_on_phones(experiment, step, "s2u-phones", use_augmentation=True)


def _train_on_phones(experiment: Experiment, step: Step, kind: str, use_augmentation: bool) -> dict[str, Any]:
    fsq_config = experiment.config.fsq
    phone_tables = {dataset_name: read_phones(experiment, dataset_name) for dataset_name in experiment.training_sets}
    training_lines = phone_tables[experiment.train_set].values()
    phones = sorted({phone for line in training_lines for phone in to_decoder_phones(line, fsq_config)})
    metadata = _build_metadata(experiment, step, kind=kind, phones=tuple(phones))
    phone_set = PhoneSet(phones)

    def build_loader(dataset_name: str) -> ExampleLoader:
        def read_target(key: str) -> np.ndarray:
            return phone_set.encode(to_decoder_phones(phone_tables[dataset_name][key], fsq_config))

        reason = ExclusionReason.PHONES_OVERRUN
        return _build_ctc_loader(experiment, dataset_name, read_target, reason, {}, use_augmentation)

    torch.manual_seed(experiment.config.seed)
    training_run = TrainingRun(experiment, step, "s2u")
    model = build_s2u(metadata)
    stats = training_run.train_model(_require_trainable(model), build_loader)
    training_run.save_model(model, metadata)
    return stats


def _train_on_units(experiment: Experiment, round_index: int) -> dict[str, Any]:
    config = experiment.config
    step = experiment.graph.get_s2u_step(round_index)
    read_training_target = make_target_reader(experiment, round_index, experiment.train_set)
    training_keys = experiment.open_dataset(experiment.train_set).utterances
    live_units = find_active_units(((key, read_training_target(key)) for key in training_keys), config.fsq.num_units)
    metadata = _build_metadata(experiment, step, kind="s2u-ctc", live_units=live_units)
    previous_dir = experiment.get_round_dir(round_index - 1) / "s2u"
    if config.init_model:
        metadata = adapt_metadata(metadata, ModelMetadata.load(previous_dir))

    def build_loader(dataset_name: str) -> ExampleLoader:
        read_target = make_target_reader(experiment, round_index, dataset_name)
        invalid_targets = find_invalid_targets(experiment, round_index, dataset_name)
        reason = ExclusionReason.UNITS_OVERRUN
        return _build_ctc_loader(experiment, dataset_name, read_target, reason, invalid_targets, use_augmentation=True)

    torch.manual_seed(config.seed + round_index)
    training_run = TrainingRun(experiment, step, "s2u")
    model = build_s2u(metadata)
    if config.init_model:
        load_initial_weights(model, metadata, previous_dir)
    elif config.loop.weights == "previous":
        previous_model = load_tokenizer_model(previous_dir, ModelMetadata.load(previous_dir))
        copy_matching_weights(model, previous_model.get_base_model())
    stats = training_run.train_model(_require_trainable(model), build_loader)
    if metadata.has_prosody_marks:
        model = ProsodyTokenizer(model, metadata)
        _train_pitch_predictor(experiment, step, model.pitch_predictor)
    training_run.save_model(model, metadata)
    return stats


def _require_trainable(model: torch.nn.Module) -> TrainableModel:
    if not isinstance(model, TrainableModel):
        raise ModelError(f"{type(model).__name__} defines no training loss. Derive it from TrainableModel.")
    return model


def _train_pitch_predictor(experiment: Experiment, step: Step, model: TrainableModel) -> None:
    def build_loader(dataset_name: str) -> ExampleLoader:
        feature_reader = FeatureReader(experiment, dataset_name)
        read_waveforms = experiment.open_dataset(dataset_name).make_sample_reader()

        def load_batch(keys: Sequence[str]) -> tuple[list[np.ndarray], list[np.ndarray]]:
            return list(feature_reader.read_features(keys)), list(map(compute_relative_f0, read_waveforms(keys)))

        return ExampleLoader(lambda key: None, load_batch)

    TrainingRun(experiment, step, "prosody").train_model(model, build_loader)


def _build_metadata(experiment: Experiment, step: Step, **fields: Any) -> ModelMetadata:
    checkpoint = EncoderCheckpoint.from_config(experiment.config.encoder)
    for dataset_name in experiment.training_sets:
        check_encoder_unchanged(experiment.graph.get_features_step(dataset_name), experiment.config.encoder)
    if experiment.config.s2u.spectral_augment.enabled and not checkpoint.family.has_log_mel_output(checkpoint.layer):
        raise ConfigError(
            "s2u.spectral_augment.enabled needs log-mel features: a Whisper encoder with encoder.trainable_layers "
            "equal to encoder.layer. Set those, or set s2u.spectral_augment.enabled=false."
        )
    return ModelMetadata(
        config=experiment.config,
        units_from=step.compute_input_hash(),
        synthetic_speech=experiment.is_synthetic(experiment.train_set),
        encoder_fingerprint=checkpoint.fingerprint,
        feature_dim=checkpoint.feature_dim,
        **fields,
    )


def _build_ctc_loader(
    experiment: Experiment,
    dataset_name: str,
    read_target: TargetReader,
    overrun_reason: ExclusionReason,
    invalid_targets: Mapping[str, ExclusionReason],
    use_augmentation: bool,
) -> ExampleLoader:
    """Pair features with CTC targets. An utterance with too few frames for its target gets `overrun_reason`."""
    feature_reader = FeatureReader(experiment, dataset_name)
    phone_table = read_phones(experiment, dataset_name)
    durations = load_durations(experiment, dataset_name)

    def get_exclusion_reason(key: str) -> ExclusionReason | None:
        if not phone_table[key]:
            return ExclusionReason.NO_PHONES
        if not len(target := read_target(key)):
            return ExclusionReason.NO_TARGET
        if key in invalid_targets:
            return invalid_targets[key]
        return overrun_reason if count_min_ctc_frames(target) > count_unit_frames(durations[key]) else None

    if not (use_augmentation and experiment.config.augment.hours and dataset_name == experiment.train_set):
        return ExampleLoader(
            get_exclusion_reason, lambda keys: (list(feature_reader.read_features(keys)), list(map(read_target, keys)))
        )

    augmentation = build_training_augmentation(experiment)
    # Augmented utterances get a leading space, which no real utterance id contains.
    source_keys = {f" {key}": spec.source_key for key, spec in augmentation.augmented_set.specs.items()}

    def load_batch(keys: Sequence[str]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        original_keys = [key for key in keys if key not in source_keys]
        augmented_keys = [key for key in keys if key in source_keys]
        features = [
            *feature_reader.read_features(original_keys),
            *augmentation.read_features([key[1:] for key in augmented_keys]),
        ]
        return features, [read_target(source_keys.get(key, key)) for key in (*original_keys, *augmented_keys)]

    augmented_examples = {}
    for key, source_key in source_keys.items():
        seconds = augmentation.augmented_set.seconds[key[1:]]
        # A sped-up utterance may be too short for its target. Its duration was rounded twice, so one frame is spare.
        if count_min_ctc_frames(read_target(source_key)) < count_unit_frames(seconds):
            augmented_examples[key] = (source_key, seconds)
    return ExampleLoader(get_exclusion_reason, load_batch, augmented_examples)
