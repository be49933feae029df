"""What stage 6 scores: an experiment's rounds, controls and compared tokenizers, and its corpora."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

from istp_cli.errors import StepError, TableError
from istp_cli.evaluation.dataset import Corpus
from istp_cli.evaluation.system import EvaluationSplit, System, build_split
from istp_cli.evaluation.system_loader import (
    SystemLoader,
    SystemSpec,
    UserTables,
    UtteranceSource,
    check_reference,
    read_user_tables,
)
from istp_cli.kaldi.audio import make_sample_reader
from istp_cli.kaldi.tables import read_table, write_table
from istp_cli.metrics.round_selection import RoundSelection
from istp_cli.metrics.system_names import CONTROLS, format_round_name
from istp_cli.models.metadata import ModelMetadata, find_model
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import Job
from istp_cli.pipeline.step import run_step
from istp_cli.steps.evaluate.baselines import get_baseline_loaders
from istp_cli.steps.evaluate.datasets import (
    get_experiment_cache,
    load_probe_train_corpora,
    load_set_corpora,
    read_step_units,
)
from istp_cli.steps.prepare.augment import AugmentedFeatures, build_robustness_features
from istp_cli.steps.prepare.check_training_data import check_held_out_sets
from istp_cli.steps.prepare.dump_features import FeatureReader
from istp_cli.steps.tokenizer.extract import load_s2u
from istp_cli.steps.tokenizer.select_round import compare_rounds, get_last_round
from istp_cli.utils.hashing import match_encoder_fingerprints


class EvaluationPlan:
    """The systems and corpora of stage 6. The constructor checks all inputs, and expensive work is done on demand.

    Args:
        experiment: The experiment. The unit tables of its rounds must be up to date.
        last_round: The last round to score, or None for the last that the loop trained.
        compared_specs: Other tokenizers to score. Only the utterances that all their tables have are scored.
        reference: The system that the report tests the others against, or None for the best round.
    """

    def __init__(
        self,
        experiment: Experiment,
        last_round: int | None,
        compared_specs: Sequence[SystemSpec],
        reference: str | None,
    ) -> None:
        self.experiment = experiment
        self.last_round = last_round
        self.reference = reference
        self.rounds = range((get_last_round(experiment) if last_round is None else last_round) + 1)
        _check_inputs(experiment, self.rounds)
        corpora = list(load_probe_train_corpora(experiment).values())
        for name in experiment.held_out_sets:
            corpora += load_set_corpora(experiment, name).values()
        self._compared_specs = compared_specs
        self._tables = read_user_tables(compared_specs, {key for corpus in corpora for key in corpus.items})
        if self._tables:
            corpora = _select_common_utterances(corpora, self._tables, experiment.train_set)
        compared_names = [spec.name for spec in compared_specs]
        check_reference(reference, [*map(format_round_name, self.rounds), *CONTROLS, *compared_names])
        self._corpora = corpora
        self.splits = _build_splits(experiment, corpora)
        self.cache = get_experiment_cache(experiment)
        # Robustness and the speaker probe are expensive, so they run only on these sets.
        self.main_sets = experiment.test_sets or experiment.valid_sets

    @cached_property
    def selection(self) -> RoundSelection | None:
        """The comparison of the rounds, or None without a validation set."""
        return compare_rounds(self.experiment, self.rounds[-1]) if self.experiment.valid_sets else None

    @property
    def reference_round(self) -> int:
        """The best round, or the last if there is none."""
        best_round = self.selection.best_round if self.selection else None
        return self.rounds[-1] if best_round is None else best_round

    @cached_property
    def perturbed_features(self) -> dict[str, AugmentedFeatures]:
        """The perturbed sample of each main set that has utterances to score, by set name."""
        set_names = {corpus.name for corpus in self._corpora}
        return {name: build_robustness_features(self.experiment, name) for name in self.main_sets if name in set_names}

    @cached_property
    def decoded_sets(self) -> list[str]:
        """The sets on which round 0's phone decoder is scored. An `init_model` may not accept the dumped features."""
        experiment = self.experiment
        metadata = load_round_metadata(experiment, 0, "s2u")
        features = FeatureReader(experiment, experiment.train_set)
        is_same_encoder = match_encoder_fingerprints(metadata.encoder_fingerprint, features.fingerprint)
        if not (metadata.head.has_phone_decoder and is_same_encoder):
            return []
        return list(dict.fromkeys(corpus.name for split in self.splits for corpus in split.scored_corpora))

    def get_system_loaders(self) -> list[Callable[[], System]]:
        """Return one function per system, in the report's order. It trains and tokenizes whatever is not cached."""
        loader = self._build_system_loader()
        perturbed_keys = {name: source.keys for name, source in loader.perturbed_sources.items()}
        return [
            *(partial(_load_round_system, self.experiment, loader, round_index) for round_index in self.rounds),
            *get_baseline_loaders(self.experiment, loader, lambda: self.reference_round),
            *(
                partial(loader.load_compared_system, spec, self._tables, perturbed_keys)
                for spec in self._compared_specs
            ),
        ]

    def load_recognized_phones(self, set_name: str) -> dict[str, str]:
        """Return the output of round 0's phone decoder by utterance key, for `set_name` of `decoded_sets`."""
        experiment = self.experiment
        step = experiment.graph.get_recognized_phones_step(set_name)

        def write_phones() -> None:
            s2u = load_s2u(experiment.graph.get_round(0))
            keys = list(experiment.load_data_dir(set_name).utt2spk)
            hypotheses = s2u.recognize_phones(FeatureReader(experiment, set_name).read_features(keys))
            write_table(step.outputs[0], dict(zip(keys, map(" ".join, hypotheses), strict=True)))

        run_step(step, write_phones)
        return read_table(step.outputs[0], allow_empty=True)

    def _build_system_loader(self) -> SystemLoader:
        """Return a loader for the utterances to score, after dumping any missing perturbed features."""
        experiment = self.experiment
        sources = {}
        for name in dict.fromkeys(corpus.name for corpus in self._corpora):
            feature_reader = FeatureReader(experiment, name)
            sources[name] = UtteranceSource(
                sorted(key for corpus in self._corpora if corpus.name == name for key in corpus.items),
                experiment.graph.get_features_step(name).load_record()["fingerprint"],
                make_sample_reader(experiment.load_data_dir(name).utterances),
                feature_reader.read_features,
                feature_reader.fingerprint,
            )
        perturbed_sources = {}
        for name, features in self.perturbed_features.items():
            features.dump_features(Job())
            encoder_fingerprint = sources[name].encoder_fingerprint
            perturbed_sources[name] = UtteranceSource(
                list(features.augmented_set.specs),
                [features.step.compute_input_hash(), encoder_fingerprint],
                features.augmented_set.generate_audio,
                features.read_features,
                encoder_fingerprint,
            )
        return SystemLoader(sources, perturbed_sources, self.cache)


def load_round_metadata(experiment: Experiment, round_index: int, component: Literal["s2u", "t2u"]) -> ModelMetadata:
    """Return the metadata of the `component` of round `round_index` of `experiment`."""
    return ModelMetadata.load(find_model(experiment.get_round_dir(round_index), component))


def _check_inputs(experiment: Experiment, rounds: Sequence[int]) -> None:
    for round_index in rounds:
        for name in experiment.tokenized_sets:
            experiment.graph.get_dedup_step(round_index, name).require_up_to_date()
        for name in experiment.held_out_sets:
            experiment.graph.get_pseudo_labels_step(round_index, name).require_up_to_date()
    if not experiment.held_out_sets:
        raise StepError(
            f"{experiment.directory} has no set to score. Give istp configure a --valid-set or a --test-set."
        )
    check_held_out_sets(experiment)


def _select_common_utterances(corpora: Sequence[Corpus], tables: UserTables, train_set: str) -> list[Corpus]:
    """Restrict `corpora` to the keys that all `tables` have, and drop those that become empty."""
    subsets = [corpus.select_keys(set(corpus.items).intersection(*tables.values())) for corpus in corpora]
    subsets = [corpus for corpus in subsets if corpus.items]
    if all(corpus.name == train_set for corpus in subsets):
        raise TableError(
            f"no validation or test utterance is in the tables of all of {', '.join(tables)}. "
            "Tokenize the same held-out sets with every tokenizer."
        )
    first_occurrences: dict[str, tuple[str, tuple]] = {}
    for corpus in subsets:
        for key, item in corpus.items.items():
            segment = item.utterance.source, item.utterance.start, item.utterance.end
            first_set, first_segment = first_occurrences.setdefault(key, (corpus.name, segment))
            if first_segment != segment:
                raise TableError(
                    f"utterance {key} has different audio in {first_set} and in {corpus.name}, so its entry in a "
                    "compared table is ambiguous. Add a prefix to one set's keys, or score one set with istp compare."
                )
    return subsets


def _load_round_system(experiment: Experiment, loader: SystemLoader, round_index: int) -> System:
    tokenizer = experiment.graph.get_round(round_index)
    units = {
        name: read_step_units(tokenizer.get_units_step(name), source.keys) for name, source in loader.sources.items()
    }
    pseudo_labels = {
        name: read_step_units(experiment.graph.get_pseudo_labels_step(round_index, name), source.keys)
        for name, source in loader.sources.items()
        if name != experiment.train_set
    }
    perturbed_units = loader.load_perturbed_units(tokenizer.directory, tokenizer.encoder_overrides)
    metadata = load_round_metadata(experiment, round_index, "s2u")
    description = metadata.head.description
    if round_index == 0 and experiment.config.init_model:
        description += f" on {Path(metadata.config.encoder.name).name}: the model before adaptation"
    return System(format_round_name(round_index), "round", units, perturbed_units, pseudo_labels, description)


def _build_splits(experiment: Experiment, corpora: Sequence[Corpus]) -> list[EvaluationSplit]:
    train_corpora = {corpus.language: corpus for corpus in corpora if corpus.name == experiment.train_set}
    held_out_corpora = [corpus for corpus in corpora if corpus.name != experiment.train_set]
    splits = []
    for language in sorted({corpus.language for corpus in held_out_corpora}):
        scored_corpora = [corpus for corpus in held_out_corpora if corpus.language == language]
        test_corpora = [corpus for corpus in scored_corpora if corpus.name in experiment.test_sets]
        train = train_corpora.get(language, Corpus("", language, {})).exclude_overlap(test_corpora)
        splits.append(build_split(train, scored_corpora, experiment.config.eval))
    return splits
