"""Selects one round's scores from results.json for its model card, if they belong to the current models."""

import json
import logging
import re
from pathlib import Path

from istp_cli.evaluation.result_types import GenerationResults, MetricValues, TokenizerResults, TrainingStats
from istp_cli.metrics.system_names import format_round_name, format_synthesis_name
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.step import Step
from istp_cli.report.model_card import ModelCardScores

logger = logging.getLogger(__name__)

# A set's name is a user's directory name. A model card shows it only if it consists of these words of the recipes.
RECIPE_SET_WORDS = {
    *("test", "valid", "dev", "clean", "other", "noise", "voice", "en", "zh", "seed", "tts", "hard"),
    *("librispeech", "aishell", "aishell2", "commonvoice", "voicebank", "vctk", "arctic", "ljspeech"),
}
SYNTHETIC_SUFFIX = " (synthetic)"
# A row's label is `NAME[, LANGUAGE[, SYSTEM, round K]][ (synthetic)]`, and NAME may contain commas.
_LABEL_SUFFIX = re.compile(rf"(, [\w-]+(, \w+, round \d+)?)?({re.escape(SYNTHETIC_SUFFIX)})?$")


def load_round_scores(experiment: Experiment, round_index: int) -> ModelCardScores | None:
    """Return the scores of one round, or None unless results.json has the fingerprints of its S2U and T2U.

    The scores of generated speech are included only if the fingerprint of the U2S matches too.

    Args:
        experiment: The experiment whose results.json is read.
        round_index: The round that is being packed.
    """
    path = experiment.directory / "results.json"
    if not path.exists():
        return None
    results: TokenizerResults = json.loads(path.read_bytes())
    if round_index >= len(results["rounds"]):
        return None
    graph = experiment.graph
    round_results = results["rounds"][round_index]
    if not (
        _check_fingerprint(experiment, round_results["s2u"], graph.get_s2u_step(round_index))
        and _check_fingerprint(experiment, round_results["t2u"], graph.get_t2u_step(round_index))
    ):
        return None

    sets = results["sets"]
    role = "test" if any(stats["role"] == "test" for stats in sets.values()) else "valid"
    unit_rows = {
        f"{name}, {language}{SYNTHETIC_SUFFIX * sets[name]['synthetic']}": scores
        for name, scores_by_language in results["tokenizers"][format_round_name(round_index)]["scores"].items()
        if sets[name]["role"] == role
        for language, scores in scores_by_language.items()
    }
    note = f"Scored by istp eval on the {'test' if role == 'test' else 'validation'} sets."
    # With `init_model`, round 0 is a copy that this experiment did not train.
    if round_index or not experiment.config.init_model:
        train_stats = next(stats for stats in sets.values() if stats["role"] == "train")
        hours = ", ".join(
            f"{stats['hours']:.2f} h of {language}" for language, stats in train_stats["languages"].items()
        )
        note = f"{'Adapted' if experiment.config.init_model else 'Trained'} on {hours}. {note}"

    generation = results.get("generation")
    if generation and any(
        model["round"] == round_index and _check_fingerprint(experiment, model, graph.get_u2s_step(round_index))
        for model in generation["models"]
    ):
        speech_rows = _select_speech_rows(generation, round_index)
        return ModelCardScores(f"{note} {_describe_scorers(generation)}", unit_rows, speech_rows)
    return ModelCardScores(note, unit_rows, {})


def anonymize_scores(scores: ModelCardScores) -> ModelCardScores:
    """Return `scores` with a number in place of each set or list name that a user chose."""
    return scores._replace(units=_anonymize_rows(scores.units, "set"), speech=_anonymize_rows(scores.speech, "list"))


def _check_fingerprint(experiment: Experiment, model_stats: TrainingStats, step: Step) -> bool:
    """Return whether `model_stats` describes the model that `step` wrote. If not, log why its scores are omitted."""
    fingerprint = step.load_record().get("fingerprint")
    if fingerprint is None:
        return False
    if model_stats.get("fingerprint") == fingerprint:
        return True
    if "fingerprint" in model_stats:
        reason = f"has scores of model {model_stats['fingerprint']}, but {step.outputs[0]} is model {fingerprint}"
    else:
        reason = f"was written by an earlier istp, and has no fingerprint that ties its scores to {step.outputs[0]}"
    logger.warning(
        f"{experiment.directory / 'results.json'} {reason}. The model card omits those scores.\n"
        f"To include them, pack again after: {experiment.graph.format_command('eval')}"
    )
    return False


def _select_speech_rows(generation: GenerationResults, round_index: int) -> dict[str, MetricValues]:
    system_names = [format_synthesis_name(round_index, is_conversion) for is_conversion in (False, True)]
    return {
        f"{list_results['name']}, {list_results['language']}, {name}": list_results["systems"][name]
        for list_results in generation["lists"]
        for name in system_names
        if name in list_results["systems"]
    }


def _describe_scorers(generation: GenerationResults) -> str:
    asr_models = dict.fromkeys(list_results["asr"] for list_results in generation["lists"])
    scorers = map(_redact_local_path, [*asr_models, generation["speaker_scorer"], generation["mos_scorer"]])
    vocoder = _redact_local_path(generation["synthesis"]["vocoder"])
    return f"Its speech was vocoded with {vocoder}, and scored by {', '.join(scorers)}."


def _redact_local_path(model_name: str) -> str:
    return "a local model" if Path(model_name).is_absolute() else model_name


def _anonymize_rows(rows: dict[str, MetricValues], alias_prefix: str) -> dict[str, MetricValues]:
    name_by_label = {label: _LABEL_SUFFIX.sub("", label, count=1) for label in rows}
    private_names = [
        name for name in dict.fromkeys(name_by_label.values()) if set(re.split("[_-]", name)) - RECIPE_SET_WORDS
    ]
    aliases = {name: f"{alias_prefix} {index}" for index, name in enumerate(private_names, 1)}
    return {aliases.get(name, name) + label.removeprefix(name): rows[label] for label, name in name_by_label.items()}
