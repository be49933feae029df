"""Training of a round's T2U on the units of that round's tokenizer."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from istp_cli.errors import ConfigError
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.table_reader import read_units
from istp_cli.models.metadata import ModelMetadata
from istp_cli.models.nn.warm_start import copy_matching_weights
from istp_cli.models.registry import build_t2u, load_t2u_model, load_tokenizer_model
from istp_cli.models.s2u.fsq import FsqTokenizer
from istp_cli.models.t2u.bart import BartT2U
from istp_cli.pipeline.experiment import Experiment
from istp_cli.steps.data_filter import ExclusionReason
from istp_cli.steps.prepare.g2p import load_lexicon, read_phones
from istp_cli.steps.tokenizer.import_init_model import import_init_model
from istp_cli.steps.train_common import ExampleLoader, TrainingRun, find_active_units
from istp_cli.text.phone_ids import PhoneSet, split_tone_or_stress
from istp_cli.utils.units import dedup_units

# The convolutional T2U accepts any length; this limit only bounds its memory.
CTC_MAX_INPUT_PHONES = 2000

UnitFilter = Callable[[np.ndarray], np.ndarray]


def train_t2u(experiment: Experiment, round_index: int) -> dict[str, Any]:
    """Train and save a T2U, or import that of `init_model`, and return statistics for the step's record.

    Args:
        experiment: The experiment whose phones and units are read.
        round_index: The round whose units the T2U learns.
    """
    config = experiment.config
    if config.init_model:
        return import_init_model(experiment, round_index, "t2u")
    filter_units = _make_unit_filter(experiment, round_index)
    metadata = _build_metadata(experiment, round_index, filter_units)
    torch.manual_seed(config.seed + round_index)
    model = build_t2u(metadata)
    if round_index and config.loop.weights == "previous":
        previous_dir = experiment.get_round_dir(round_index - 1) / "t2u"
        copy_matching_weights(model, load_t2u_model(previous_dir, ModelMetadata.load(previous_dir)))
    phone_set = PhoneSet(metadata.phones)
    is_active = np.isin(np.arange(config.fsq.num_units), metadata.live_units)

    def make_loader(dataset_name: str) -> ExampleLoader:
        phones = read_phones(experiment, dataset_name)
        unit_table = ScpTable(*experiment.graph.get_t2u_targets_step(round_index, dataset_name).outputs)

        def read_target(key: str) -> np.ndarray:
            units = filter_units(unit_table.read_units(key))
            units = units[is_active[units]]
            return dedup_units(units) if config.loop.dedup else units

        def find_exclusion_reason(key: str) -> ExclusionReason | None:
            if not phones[key]:
                return ExclusionReason.NO_PHONES
            if not (target_length := len(read_target(key))):
                return ExclusionReason.RARE_UNITS
            if isinstance(model, BartT2U) and not model.fits_max_length(len(phones[key].split()), target_length):
                return ExclusionReason.T2U_OVERRUN
            return None

        def load_examples(keys: Sequence[str]) -> tuple[list[np.ndarray], list[np.ndarray]]:
            return [phone_set.encode(phones[key].split()) for key in keys], [read_target(key) for key in keys]

        return ExampleLoader(find_exclusion_reason, load_examples)

    run = TrainingRun(experiment, experiment.graph.get_t2u_step(round_index), "t2u")
    stats = run.train_model(model, make_loader)
    run.save_model(model, metadata)
    return stats


def _build_metadata(experiment: Experiment, round_index: int, filter_units: UnitFilter) -> ModelMetadata:
    """Return the metadata of a new T2U, with the phone and unit vocabularies of the training set."""
    config = experiment.config
    phone_lines = read_phones(experiment, experiment.train_set).values()
    phones = {phone for line in phone_lines for phone in line.split()}
    if not config.fsq.tones:
        # The units encode no tone, so all tones of a Mandarin phone share one id. English phones are upper case.
        phones = {phone if phone.isupper() else split_tone_or_stress(phone)[0] for phone in phones}
    is_bart = config.t2u.kind == "bart"
    max_phone_count = max(line.count(" ") + 1 for line in phone_lines)
    unit_entries = ((key, filter_units(units)) for key, units in _read_training_units(experiment, round_index))
    return ModelMetadata(
        kind="t2u-bart" if is_bart else "t2u-ctc",
        config=config,
        units_from=ModelMetadata.load(experiment.get_round_dir(round_index) / "s2u").units_from,
        synthetic_speech=experiment.is_synthetic(experiment.train_set),
        live_units=find_active_units(unit_entries, config.fsq.num_units, config.t2u.max_units),
        phones=tuple(sorted(phones)),
        max_input_phones=min(max_phone_count, config.t2u.bart.max_length // 3) if is_bart else CTC_MAX_INPUT_PHONES,
        lexicon=load_lexicon(config),
        takes_phone_input="phones" in experiment.open_dataset(experiment.train_set).labels,
    )


def _read_training_units(experiment: Experiment, round_index: int) -> Iterator[tuple[str, np.ndarray]]:
    return read_units(f"ark:{experiment.graph.get_t2u_targets_step(round_index, experiment.train_set).outputs[1]}")


def _make_unit_filter(experiment: Experiment, round_index: int) -> UnitFilter:
    """Return the function that maps an utterance's S2U units to those that the T2U learns."""
    config = experiment.config
    if round_index or not config.t2u.drop_blank_units:
        # Prosody marks cannot be predicted from the text, so the T2U learns the units without them.
        return lambda units: units % config.fsq.num_units
    s2u_dir = experiment.get_round_dir(round_index) / "s2u"
    metadata = ModelMetadata.load(s2u_dir)
    if (kernel := metadata.config.fsq.decoder.kernel) != 1:
        raise ConfigError(f"t2u.drop_blank_units needs fsq.decoder.kernel=1, not {kernel}. Change one of the two.")
    tokenizer = load_tokenizer_model(s2u_dir, metadata)
    assert isinstance(tokenizer, FsqTokenizer)
    is_blank = tokenizer.find_blank_units()
    blank_entries = ((key, units[is_blank[units]]) for key, units in _read_training_units(experiment, 0))
    # The most frequent blank unit, if there is one, represents the leading and trailing silence.
    silence = np.array(find_active_units(blank_entries, config.fsq.num_units, limit=1), np.int32)
    return lambda units: np.concatenate([silence, units[~is_blank[units]], silence])
