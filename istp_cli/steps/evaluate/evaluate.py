"""Stage 6: scores an experiment's rounds, its controls and any compared tokenizers, by set and by language."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import cast

from istp_cli.evaluation.result_types import ModelStats, ResourceUsage, RoundResults, SetStats, TokenizerResults
from istp_cli.evaluation.results import SetMetadata, build_results
from istp_cli.evaluation.runner import DatasetScores, score_systems
from istp_cli.metrics.agreement import bootstrap_error_rate
from istp_cli.metrics.bootstrap import assign_bootstrap_clusters
from istp_cli.metrics.system_names import format_round_name
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.step import Step
from istp_cli.steps.evaluate.plan import EvaluationPlan, load_round_metadata
from istp_cli.steps.prepare.augment import build_training_augmentation
from istp_cli.steps.prepare.dump_features import load_durations
from istp_cli.steps.tokenizer.select_round import load_validation_scores
from istp_cli.utils.keys import group_keys_by_value


def evaluate_experiment(plan: EvaluationPlan) -> TokenizerResults:
    """Score the systems of `plan`, and return the results document. Whatever is not cached is computed."""
    experiment = plan.experiment
    config = experiment.config
    rounds = plan.rounds
    selection = plan.selection
    systems = [load_system() for load_system in plan.get_system_loaders()]
    dataset_scores = score_systems(systems, plan.splits, config, plan.cache, speaker_probe_sets=plan.main_sets)
    if plan.decoded_sets:
        _add_decoder_error_rates(plan, dataset_scores)

    sets = {name: _get_set_metadata(experiment, name) for name in experiment.held_out_sets}
    reference = plan.reference or format_round_name(plan.reference_round)
    results = build_results(experiment.directory.name, systems, dataset_scores, sets, reference, config)
    _add_training_stats(experiment, results, dataset_scores)
    results["rounds"] = [_describe_round(experiment, round_index, results) for round_index in rounds]
    results["best_round"] = selection.best_round if selection else None
    results["stopped_early"] = plan.last_round is None and rounds[-1] < config.rounds
    if selection:
        validation_scores = load_validation_scores(experiment, rounds[-1])
        for round_results, scores, reason in zip(results["rounds"], validation_scores, selection.reasons, strict=True):
            round_results["validation"] = {language: dict(values) for language, values in scores.items()}
            round_results["verdict"] = reason
    return results


def _add_decoder_error_rates(plan: EvaluationPlan, dataset_scores: Sequence[DatasetScores]) -> None:
    """Add `per`, the phone error rate of round 0's built-in decoder, to that round's scores."""
    for corpus_scores in dataset_scores:
        corpus = corpus_scores.corpus
        hypothesis_table = plan.load_recognized_phones(corpus.name)
        error_rates = bootstrap_error_rate(
            (item.phones for item in corpus.items.values()),
            (hypothesis_table[key].split() for key in corpus.items),
            assign_bootstrap_clusters(list(corpus.items), corpus.speakers),
        )
        corpus_scores.scores[format_round_name(0)].add_estimate("per", error_rates)


def _get_set_metadata(experiment: Experiment, set_name: str) -> SetMetadata:
    return SetMetadata(
        "valid" if set_name in experiment.valid_sets else "test",
        experiment.is_synthetic(set_name),
        experiment.get_languages(set_name),
    )


def _add_training_stats(
    experiment: Experiment, results: TokenizerResults, dataset_scores: Sequence[DatasetScores]
) -> None:
    """Add the training set, its speaker overlap with the scored sets, and the training settings to `results`."""
    set_name = experiment.train_set
    utt2spk = experiment.load_data_dir(set_name).utt2spk
    train_speakers = set(utt2spk.values())
    for corpus in (scores.corpus for scores in dataset_scores):
        corpus_stats = results["sets"][corpus.name]["languages"][corpus.language]
        corpus_stats["speakers_in_training"] = len(train_speakers & corpus.speaker_ids)
    results["sets"][set_name] = _describe_train_set(experiment, utt2spk)

    graph = experiment.graph
    config = experiment.config
    preparation_steps = [
        step
        for name in experiment.tokenized_sets
        for step in (graph.get_phones_step(name), graph.get_features_step(name))
    ]
    results["init_model"] = config.init_model and Path(config.init_model).name
    results["max_content_per"] = config.guards.max_content_per
    results["preparation"] = _sum_resource_usage([*preparation_steps, *graph.augmentation_steps])
    results["augmented_hours"] = build_training_augmentation(experiment).total_seconds / 3600


def _describe_train_set(experiment: Experiment, utt2spk: Mapping[str, str]) -> SetStats:
    set_name = experiment.train_set
    seconds = load_durations(experiment, set_name)
    stats: SetStats = {"role": "train", "synthetic": experiment.is_synthetic(set_name), "languages": {}}
    for language, keys in group_keys_by_value(experiment.get_languages(set_name)).items():
        speaker_count = len({utt2spk[key] for key in keys})
        stats["languages"][language] = {
            "utterances": len(keys),
            "hours": sum(seconds[key] for key in keys) / 3600,
            "speakers": speaker_count,
            "speakers_in_training": speaker_count,
        }
    return stats


def _describe_round(experiment: Experiment, round_index: int, results: TokenizerResults) -> RoundResults:
    graph = experiment.graph
    s2u_step = graph.get_s2u_step(round_index)
    t2u_step = graph.get_t2u_step(round_index)
    table_steps = [
        get_step(round_index, name)
        for name in experiment.tokenized_sets
        for get_step in (graph.get_units_step, graph.get_dedup_step, graph.get_pseudo_labels_step)
    ]
    t2u_stats = _describe_model(t2u_step)
    t2u_stats["kind"] = load_round_metadata(experiment, round_index, "t2u").kind.removeprefix("t2u-")
    system_results = results["tokenizers"][format_round_name(round_index)]
    return {
        "round": round_index,
        "live_units": system_results["live_units"],
        "scores": system_results["scores"],
        "s2u": _describe_model(s2u_step),
        "t2u": t2u_stats,
        **_sum_resource_usage([s2u_step, t2u_step, *table_steps]),
    }


def _describe_model(step: Step) -> ModelStats:
    record = step.load_record()
    return cast(ModelStats, {**record["facts"], **_sum_resource_usage([step]), "fingerprint": record["fingerprint"]})


def _sum_resource_usage(steps: Iterable[Step]) -> ResourceUsage:
    records = [record for step in steps if (record := step.load_record())]
    return {
        "seconds": sum(record["seconds"] for record in records),
        "memory_gib": max((record["memory_gib"] for record in records), default=0),
    }
