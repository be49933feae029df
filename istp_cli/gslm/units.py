"""Builds each study setting's tokenizer, extracts its units, and scores them."""

import shutil
from functools import partial
from pathlib import Path

from istp_cli.config.loader import load_config
from istp_cli.config.study import parse_grid_name
from istp_cli.errors import ConfigError
from istp_cli.evaluation.dataset import Corpus
from istp_cli.evaluation.result_types import MetricValues
from istp_cli.evaluation.runner import ScoringTask, score_systems
from istp_cli.evaluation.system import EvaluationSplit, System
from istp_cli.files import write_atomically
from istp_cli.gslm.graph import Study, StudySetting
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.tables import read_table
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import Job
from istp_cli.pipeline.step import run_json_step, run_step
from istp_cli.steps.evaluate.datasets import (
    get_experiment_cache,
    load_probe_train_corpora,
    load_set_corpora,
    read_step_units,
)
from istp_cli.steps.tokenizer.dedup import dedup_sets
from istp_cli.steps.tokenizer.extract import extract_sets

ALL_LANGUAGES = "all"


def build_tokenizers(study: Study, job: Job) -> None:
    """Fit the k-means model of each grid setting of `study`, and copy each external tokenizer, for the shard `job`."""
    encoder = study.experiment.config.encoder
    if encoder.on_the_fly or encoder.trainable_layers:
        raise ConfigError(
            "the study's grid needs the dumped features of a frozen encoder. "
            "Drop encoder.on_the_fly and encoder.trainable_layers."
        )
    for name in job.select_items(study.config.tokenizer_names):
        setting = study.get_setting(name)
        if grid_point := parse_grid_name(name):
            run_step(setting.s2u_step, partial(_fit_tokenizer, study.experiment, setting, *grid_point))
        else:
            run_step(setting.s2u_step, partial(_copy_tokenizer, setting))


def extract_and_score_units(study: Study, job: Job) -> None:
    """Write the unit tables and the units.json of each setting of `study` in the shard `job`."""
    experiment = study.experiment
    for name in job.select_items(study.config.tokenizer_names):
        setting = study.get_setting(name)
        for set_name in experiment.tokenized_sets if name in study.config.evaluated_names else study.scored_sets:
            extract_sets(experiment, setting, set_name, Job(), None)
            dedup_sets(experiment, setting, set_name)
        run_json_step(study.get_unit_scores_step(name), partial(_score_units, study, name))


def _fit_tokenizer(experiment: Experiment, setting: StudySetting, width_ms: int, cluster_count: int) -> None:
    # Imported lazily: an up-to-date stage needs no torch.
    from istp_cli.steps.tokenizer.train_kmeans import fit_kmeans

    features_step = experiment.graph.get_features_step(experiment.train_set)
    table = ScpTable(*features_step.outputs)
    subset_dir = experiment.config.data.kmeans_train
    keys = list(read_table(Path(subset_dir) / "utt2spk")) if subset_dir else sorted(table)
    # With --train_hours, the training set may lack some keys of the subset.
    keys = [key for key in keys if key in table]
    config = load_config([], [f"kmeans.width_ms={width_ms}", f"kmeans.clusters={cluster_count}"], experiment.config)
    fit_kmeans(table, keys, features_step.load_record()["facts"], setting.directory / "s2u", config)


def _copy_tokenizer(setting: StudySetting) -> None:
    for output_path in setting.s2u_step.outputs:
        with write_atomically(output_path) as temporary_path:
            shutil.copyfile(setting.find_source_dir() / output_path.name, temporary_path)


def _score_units(study: Study, name: str) -> dict[str, MetricValues]:
    """Return, by set name, the bitrate over all languages and the content PER in the largest training language.

    A setting of `study.bitrate_only` gets no content PER.
    """
    experiment = study.experiment
    corpora_by_set = {set_name: load_set_corpora(experiment, set_name) for set_name in study.scored_sets}
    scored_corpora = [_merge_languages(experiment, set_name, corpora) for set_name, corpora in corpora_by_set.items()]
    tasks = [ScoringTask.BITRATE]
    split = EvaluationSplit(Corpus("", ALL_LANGUAGES, {}), scored_corpora, [])
    tokenized_corpora = list(scored_corpora)
    if name in study.config.evaluated_names:
        train = max(load_probe_train_corpora(experiment).values(), key=lambda corpus: corpus.total_seconds)
        test_corpora = [corpora[train.language] for corpora in corpora_by_set.values() if train.language in corpora]
        train = train.exclude_overlap(test_corpora)
        split = EvaluationSplit(train, scored_corpora, [corpus.select_probe_utterances() for corpus in test_corpora])
        tasks.append(ScoringTask.CONTENT_PROBE)
        tokenized_corpora.append(train)

    setting = study.get_setting(name)
    units = {
        corpus.name: read_step_units(setting.get_dedup_step(corpus.name), corpus.items) for corpus in tokenized_corpora
    }
    system = System(name, "compared", units)
    dataset_scores = score_systems([system], [split], experiment.config, get_experiment_cache(experiment), tasks)
    return {set_scores.corpus.name: set_scores.scores[name].to_dict() for set_scores in dataset_scores}


def _merge_languages(experiment: Experiment, set_name: str, corpora: dict[str, Corpus]) -> Corpus:
    items = {key: corpora[language].items[key] for key, language in experiment.get_languages(set_name).items()}
    return Corpus(set_name, ALL_LANGUAGES, items)
