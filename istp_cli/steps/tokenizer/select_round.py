"""Validation of each round, selection of the best round, and early stopping of the loop."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from istp_cli.errors import ModelError, StepError
from istp_cli.metrics import round_selection
from istp_cli.metrics.round_selection import (
    MIN_TRAINING_HOURS,
    RoundSelection,
    describe_content_violations,
    find_content_violations,
)
from istp_cli.metrics.system_names import format_round_name
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.step import Step, run_json_step
from istp_cli.steps.prepare.dump_features import load_durations
from istp_cli.utils.keys import group_keys_by_value

if TYPE_CHECKING:
    from istp_cli.evaluation.dataset import Corpus
    from istp_cli.evaluation.system import System

# The name of the union of the validation sets. No dataset's name contains a slash.
POOLED_VALID_SET = "/valid"

# One round's validation metrics, by language and metric key.
RoundScores = dict[str, dict[str, Any]]


def load_validation_scores(experiment: Experiment, last_round: int) -> list[RoundScores]:
    """Return the validation scores of rounds 0 to `last_round` of `experiment`, computing any that are stale."""
    return run_validation_steps(experiment, range(last_round + 1))


def compare_rounds(experiment: Experiment, last_round: int) -> RoundSelection:
    """Compare rounds 0 to `last_round` of `experiment` on its validation sets."""
    if not experiment.valid_sets:
        raise StepError(
            f"{experiment.directory} has no validation set to select a round on. "
            "Give --round a number, or run istp configure with --valid-set."
        )
    return round_selection.select_best_round(load_validation_scores(experiment, last_round), experiment.config.guards)


def should_stop_early(experiment: Experiment, round_index: int) -> bool:
    """Return whether `guards.stop_early` ends the loop of `experiment` after round `round_index`."""
    can_stop = experiment.config.guards.stop_early and experiment.valid_sets and round_index > 0
    return bool(can_stop) and not compare_rounds(experiment, round_index).last_round_improved


def get_last_round(experiment: Experiment) -> int:
    """Return the round after which the loop of `experiment` stopped early, or else the config's `rounds`."""
    final_round = experiment.config.rounds
    return next((index for index in range(1, final_round) if should_stop_early(experiment, index)), final_round)


def select_best_round(experiment: Experiment, last_round: int | None = None) -> int:
    """Return the index of the best round.

    Args:
        experiment: The experiment.
        last_round: The last round to consider, by default the last of the loop.

    Raises:
        ModelError: If no round passes the guards.
    """
    if last_round is None:
        last_round = get_last_round(experiment)
    selection = compare_rounds(experiment, last_round)
    if selection.best_round is None:
        reasons = "".join(f"  round {index}: {reason}\n" for index, reason in enumerate(selection.reasons))
        languages = {
            language
            for scores in load_validation_scores(experiment, last_round)
            for language in find_content_violations(scores, experiment.config.guards)
        }
        hint = _build_content_hint(experiment, languages) if languages else "Train longer, or give --round a number."
        raise ModelError(f"no round of {experiment.directory} passed validation:\n{reasons}{hint}")
    return selection.best_round


def get_synthesis_rounds(experiment: Experiment) -> list[int]:
    """Return the rounds of `experiment` that get a de-tokenizer: `generation.rounds`, with `best` resolved."""
    entries = experiment.config.generation.rounds
    return sorted({select_best_round(experiment) if entry == "best" else entry for entry in entries})


def check_content_limit(experiment: Experiment, round_index: int) -> None:
    """Raise ModelError if the validation content PER of a round exceeds `guards.max_content_per`.

    Args:
        experiment: One with no validation set passes, since there is no score to check.
        round_index: The round to check. Its content probe is trained now unless its scores are stored.
    """
    if not experiment.valid_sets:
        return
    guards = experiment.config.guards
    (scores,) = run_validation_steps(experiment, [round_index])
    if reason := describe_content_violations(scores, guards):
        hint = _build_content_hint(experiment, find_content_violations(scores, guards))
        raise ModelError(f"round {round_index} of {experiment.directory} failed validation: {reason}.\n{hint}")


def _build_content_hint(experiment: Experiment, languages: Collection[str]) -> str:
    seconds = load_durations(experiment, experiment.train_set)
    keys_by_language = group_keys_by_value(experiment.get_languages(experiment.train_set))
    hours = {language: sum(seconds[key] for key in keys_by_language[language]) / 3600 for language in sorted(languages)}
    amounts = " and ".join(f"{value:.2f} h of {language}" for language, value in hours.items())
    if min(hours.values()) >= MIN_TRAINING_HOURS:
        action = "Check that the transcripts match the audio, and raise s2u.train.epochs"
    elif experiment.config.init_model:
        action = "Add speech: the content probe trains on the same set, and overestimates the PER on less"
    else:
        action = "Add speech, or adapt a pretrained model with run.sh --init_model"
    command = experiment.graph.format_command("configure")
    return (
        f"The training set {experiment.train_set} has {amounts}; at least {MIN_TRAINING_HOURS:g} h of transcribed "
        f"speech per language is needed. {action}.\n"
        f"To accept the model as it is, raise the limit: {command} guards.max_content_per=N"
    )


def run_validation_steps(experiment: Experiment, round_indices: Iterable[int]) -> list[RoundScores]:
    """Return the scores of `round_indices`. Stale rounds are scored in one call, so their probes run in parallel."""
    steps = {index: experiment.graph.get_validation_step(index) for index in round_indices}
    stale_rounds = [index for index, step in steps.items() if not step.is_done()]
    score_stale_rounds = cache(partial(_score_rounds, experiment, stale_rounds))

    def get_scores(round_index: int) -> RoundScores:
        return score_stale_rounds()[round_index]

    return [run_json_step(step, partial(get_scores, index)) for index, step in steps.items()]


def _score_rounds(experiment: Experiment, round_indices: Sequence[int]) -> dict[int, RoundScores]:
    """Compute each round's T2U agreement, content PER and bitrate on the pooled validation sets."""
    from istp_cli.evaluation.dataset import Corpus
    from istp_cli.evaluation.probes.content import run_content_probes
    from istp_cli.evaluation.system import EvaluationSplit
    from istp_cli.metrics.bitrate import bitrate
    from istp_cli.steps.evaluate.datasets import get_experiment_cache, load_probe_train_corpora

    train_corpora = load_probe_train_corpora(experiment)
    train_keys = [key for corpus in train_corpora.values() for key in corpus.items]
    systems = {index: _load_round_system(experiment, index, train_keys) for index in round_indices}
    scores: dict[int, RoundScores] = {index: {} for index in round_indices}
    for language, corpus in _load_pooled_corpora(experiment).items():
        train_corpus = train_corpora.get(language, Corpus(experiment.train_set, language, {}))
        split = EvaluationSplit.from_train_corpus(train_corpus, [corpus])
        content_scores = run_content_probes(
            list(systems.values()), split, experiment.config.eval, get_experiment_cache(experiment)
        )
        phone_bitrate = bitrate({key: item.phones for key, item in corpus.items.items()}, corpus.seconds)["bitrate"]
        for index, system in systems.items():
            scores[index][language] = {
                "wer": system.compute_agreement(corpus)["wer"],
                "content_per": content_scores[system.name, POOLED_VALID_SET]["content_per"],
                "bitrate": bitrate(system.get_frame_units(corpus), corpus.seconds)["bitrate"],
                "phone_bitrate": phone_bitrate,
            }
    return scores


def _load_round_system(experiment: Experiment, round_index: int, train_keys: Collection[str]) -> "System":
    """Load a round's units for `train_keys`, and its units and pseudo-labels for the pooled validation sets."""
    from istp_cli.evaluation.system import System
    from istp_cli.steps.evaluate.datasets import read_step_units

    def read_pooled_units(get_step: Callable[[int, str], Step]) -> dict[str, np.ndarray]:
        return {
            _make_pooled_key(name, key): units
            for name in experiment.valid_sets
            for key, units in read_step_units(get_step(round_index, name), experiment.get_languages(name)).items()
        }

    graph = experiment.graph
    unit_tables = {
        POOLED_VALID_SET: read_pooled_units(graph.get_dedup_step),
        experiment.train_set: read_step_units(graph.get_dedup_step(round_index, experiment.train_set), train_keys),
    }
    pseudo_labels = {POOLED_VALID_SET: read_pooled_units(graph.get_pseudo_labels_step)}
    return System(format_round_name(round_index), "round", unit_tables, pseudo_labels=pseudo_labels)


def _load_pooled_corpora(experiment: Experiment) -> dict[str, "Corpus"]:
    """Return the union of the validation sets, by language."""
    from istp_cli.evaluation.dataset import Corpus
    from istp_cli.steps.evaluate.datasets import load_set_corpora

    pooled_corpora: dict[str, Corpus] = {}
    for name in experiment.valid_sets:
        for language, corpus in load_set_corpora(experiment, name).items():
            pooled_corpus = pooled_corpora.setdefault(language, Corpus(POOLED_VALID_SET, language, {}))
            pooled_corpus.items.update({_make_pooled_key(name, key): item for key, item in corpus.items.items()})
    return dict(sorted(pooled_corpora.items()))


def _make_pooled_key(dataset_name: str, key: str) -> str:
    """Prefix `key` with `dataset_name`, since two validation sets may use the same key."""
    return f"{dataset_name} {key}"
