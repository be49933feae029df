"""`istp compare`: scores any tokenizers on a data directory, without an experiment."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from istp_cli.config import Config, EvalConfig
from istp_cli.errors import TableError
from istp_cli.evaluation.cache import ArrayCache
from istp_cli.evaluation.dataset import Corpus
from istp_cli.evaluation.result_types import TokenizerResults
from istp_cli.evaluation.results import SetMetadata, build_results
from istp_cli.evaluation.runner import REPORT_TASKS, TASKS_BY_COMMAND, ScoringTask, score_systems
from istp_cli.evaluation.system import EvaluationSplit, ReferenceAlignments, build_split
from istp_cli.evaluation.system_loader import (
    SystemLoader,
    SystemSpec,
    UserTables,
    UtteranceSource,
    check_reference,
    read_user_tables,
)
from istp_cli.kaldi.audio import make_sample_reader
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.sources import compute_audio_fingerprint
from istp_cli.kaldi.table_reader import read_tokens
from istp_cli.steps.evaluate.datasets import load_data_dir_corpora
from istp_cli.steps.prepare.augment import AugmentedSet, sample_robustness_specs
from istp_cli.text.language import resolve_utt2lang
from istp_cli.utils.keys import PERTURBATIONS, get_augmentation_kind


@dataclass(frozen=True)
class _InputSet:
    """A data directory from the command line, and its name in the results."""

    name: str
    path: Path
    data_dir: DataDir

    def load_corpora(self, tables: UserTables, config: Config) -> dict[str, Corpus]:
        """Return the utterances that all `tables` have, by language, phonemized according to `config`."""
        common_keys = set(self.data_dir.utt2spk).intersection(*tables.values())
        if not common_keys:
            raise TableError(
                f"no utterance of {self.path} is in the tables of all of {', '.join(tables)}. "
                "Tokenize this directory with every tokenizer."
            )
        return load_data_dir_corpora(self.name, self.path, self.data_dir, common_keys, config)

    def build_source(self, splits: Sequence[EvaluationSplit]) -> UtteranceSource:
        """Return the audio of this set's utterances that `splits` use."""
        corpora = [corpus for split in splits for corpus in (split.probe_train, *split.scored_corpora)]
        keys = sorted({key for corpus in corpora if corpus.name == self.name for key in corpus.items})
        utterances = self.data_dir.utterances
        return UtteranceSource(keys, compute_audio_fingerprint(utterances), make_sample_reader(utterances))

    def build_perturbed_source(self, corpora: Collection[Corpus], config: EvalConfig) -> UtteranceSource:
        """Return a sample of `corpora` under each of `config.perturbations`."""
        seconds = {key: item.seconds for corpus in corpora for key, item in corpus.items.items()}
        languages = {key: corpus.language for corpus in corpora for key in corpus.items}
        specs = sample_robustness_specs(seconds, languages, config.perturbed_seconds, config.seed, config.perturbations)
        utterances = self.data_dir.utterances
        cache_key = [compute_audio_fingerprint(utterances), config.seed]
        return UtteranceSource(list(specs), cache_key, AugmentedSet(specs, utterances, seconds).generate_audio)


def compare_systems(
    data_path: Path,
    train_path: Path | None,
    specs: Sequence[SystemSpec],
    config: Config,
    cache: ArrayCache,
    commands: Collection[str] = (),
    reference: str | None = None,
    alignments: str | None = None,
) -> TokenizerResults:
    """Score tokenizers on the utterances of a data directory that all of them have.

    Args:
        data_path: The data directory to score on.
        train_path: The probes' training data. By default they train on most speakers of `data_path`.
        specs: The tokenizers.
        config: The evaluation settings.
        cache: Stores trained probes, alignments and the units of models.
        commands: Keys of TASKS_BY_COMMAND, to compute only their metrics. By default all metrics are computed.
        reference: The system that the report tests the others against. The default is the first.
        alignments: A table of one phone label per 10 ms, which replaces the built-in aligner for PNMI.
    """
    check_reference(reference, [spec.name for spec in specs])
    tasks = {task for command in commands for task in TASKS_BY_COMMAND[command]} or REPORT_TASKS
    test_set = _InputSet(data_path.resolve().name, data_path, DataDir.load(data_path, config.audio.channel))
    input_sets = [test_set]
    train_set = None
    if train_path:
        train_name = f"the training data {train_path.resolve().name}"
        train_set = _InputSet(train_name, train_path, DataDir.load(train_path, config.audio.channel))
        input_sets.append(train_set)
    keys = {key for input_set in input_sets for key in input_set.data_dir.utt2spk}
    tables = read_user_tables(specs, keys)
    if tables and train_set and (overlap := test_set.data_dir.utt2spk.keys() & train_set.data_dir.utt2spk.keys()):
        raise TableError(
            f"utterance {min(overlap)} is in both {data_path} and {train_path}. "
            "Give --train-data a directory with other utterances."
        )

    corpora = test_set.load_corpora(tables, config)
    splits = _build_splits(corpora, train_set.load_corpora(tables, config) if train_set else {}, config.eval)
    if alignments:
        reference_alignments = _read_alignments(alignments, corpora.values(), data_path)
        splits = [replace(split, alignments=reference_alignments) for split in splits]

    perturbed_keys = {key for table in tables.values() for key in table} - keys
    config = _add_perturbations(config, perturbed_keys)
    sources = {input_set.name: input_set.build_source(splits) for input_set in input_sets}
    perturbed_sources = {}
    if ScoringTask.ROBUSTNESS in tasks:
        perturbed_sources[test_set.name] = test_set.build_perturbed_source(corpora.values(), config.eval)
    loader = SystemLoader(sources, perturbed_sources, cache)
    systems = [loader.load_compared_system(spec, tables, {test_set.name: perturbed_keys}) for spec in specs]

    dataset_scores = score_systems(systems, splits, config, cache, tasks)
    utt2lang = resolve_utt2lang(test_set.data_dir.utt2spk, test_set.data_dir.utt2lang, test_set.data_dir.text)
    sets = {test_set.name: SetMetadata("test", (data_path / "synthetic").exists(), utt2lang)}
    return build_results(test_set.name, systems, dataset_scores, sets, reference or specs[0].name, config)


def _build_splits(
    test_corpora: Mapping[str, Corpus], train_corpora: Mapping[str, Corpus], config: EvalConfig
) -> list[EvaluationSplit]:
    splits = []
    for language, corpus in test_corpora.items():
        train = train_corpora.get(language, Corpus("", language, {}))
        train = train.select_probe_utterances().exclude_overlap([corpus])
        splits.append(build_split(train.sample_utterances(3600 * config.probe_hours, config.seed), [corpus], config))
    return splits


def _read_alignments(specifier: str, corpora: Collection[Corpus], data_path: Path) -> ReferenceAlignments:
    keys = {key for corpus in corpora for key in corpus.items}
    labels = {key: tokens for key, tokens in read_tokens(specifier).items() if tokens and key in keys}
    if not labels:
        raise TableError(
            f"{specifier} aligns no scored utterance of {data_path}. Use the data's keys, such as {min(keys)}."
        )
    return ReferenceAlignments(specifier, labels)


def _add_perturbations(config: Config, perturbed_keys: Collection[str]) -> Config:
    """Add the kinds in `perturbed_keys` to `eval.perturbations`, so that all output of `istp perturb` is scored."""
    requested_kinds = {*config.eval.perturbations, *map(get_augmentation_kind, perturbed_keys)}
    kinds = tuple(kind for kind in PERTURBATIONS if kind in requested_kinds)
    return config.model_copy(update={"eval": config.eval.model_copy(update={"perturbations": kinds})})
