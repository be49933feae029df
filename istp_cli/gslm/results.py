"""Collects the stored scores of the study's stages into its results.json document."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from istp_cli.config.study import parse_grid_name
from istp_cli.evaluation.result_types import (
    FORMAT_VERSION,
    AudioClip,
    AudioExample,
    ContinuationResults,
    GroundTruthResults,
    JudgeSummary,
    ResynthesisResults,
    SettingResults,
    StudyResults,
)
from istp_cli.gslm.continuation import get_test_continuation_steps, sweep_temperatures
from istp_cli.gslm.graph import GROUND_TRUTH, Study
from istp_cli.gslm.judge import load_judge_scores
from istp_cli.gslm.resynthesis import get_speech_dir, sample_reference_utterances, select_continuation_settings
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.audio_files import get_wav_filename, write_audio
from istp_cli.models.metadata import ModelMetadata
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.step import Step, load_if_current, load_json_output
from istp_cli.report.model_card import ModelCardScores
from istp_cli.steps.export.model_scores import SYNTHETIC_SUFFIX
from istp_cli.steps.prepare.dump_features import load_durations
from istp_cli.utils.frames import SAMPLE_RATE

EXAMPLE_COUNT = 2
MAX_EXAMPLE_SETTINGS = 8


def collect_study_results(study: Study) -> StudyResults:
    """Return the results of `study`, and write its ground-truth example clips. Skipped or stale stages are omitted."""
    experiment = study.experiment
    settings = {name: _load_setting_results(study, name) for name in study.config.tokenizer_names}
    ground_truth: GroundTruthResults = {"resynthesis": _load_resynthesis_results(study, GROUND_TRUTH)}
    continuation_steps = load_if_current(partial(get_test_continuation_steps, study)) or {}
    judge_results = load_judge_scores(study)
    for name, step in continuation_steps.items():
        if continuation := _load_continuation_results(study, name, step):
            settings[name]["continuation"] = continuation
            settings[name]["judge"] = judge_results["systems"][name] if judge_results else None
    if any("continuation" in setting for setting in settings.values()):
        ground_truth["continuation"] = load_if_current(
            lambda: load_json_output(study.get_continuation_step(GROUND_TRUTH, study.test_set))
        )
    judge_summary = None
    if judge_results:
        judge_summary = JudgeSummary(
            model=judge_results["model"], prompts=judge_results["prompts"], pairs=judge_results["pairs"]
        )
    return {
        "format_version": FORMAT_VERSION,
        "experiment": experiment.directory.name,
        "encoder": experiment.config.encoder.model_dump(),
        "config": study.config.model_dump(include={"voice", "continuation"}),
        "scorers": {"asr": experiment.config.generation.asr, "mos": experiment.config.generation.mos},
        "sets": {
            name: {
                "hours": sum(load_durations(experiment, name).values()) / 3600,
                "synthetic": experiment.is_synthetic(name),
            }
            for name in experiment.tokenized_sets
        },
        "roles": {
            "train": experiment.train_set,
            "test": study.test_set,
            "voice": experiment.voice_sets[0],
            "voice_test": study.voice_test_set,
        },
        "settings": settings,
        "gold": ground_truth,
        "judge": judge_summary,
        "examples": _build_examples(study, settings, continuation_steps),
    }


def load_setting_scores(experiment: Experiment, name: str) -> ModelCardScores | None:
    """Return the unit scores of the setting `name` of `experiment` for a model card, or None if they are stale."""
    scores_by_set = load_if_current(lambda: load_json_output(Study(experiment).get_unit_scores_step(name)))
    if not scores_by_set:
        return None
    rows = {
        set_name + SYNTHETIC_SUFFIX * experiment.is_synthetic(set_name): scores
        for set_name, scores in scores_by_set.items()
    }
    return ModelCardScores("Scored by istp study units on the test sets.", rows, {})


def _load_setting_results(study: Study, name: str) -> SettingResults:
    unit_scores = load_json_output(study.get_unit_scores_step(name))
    grid_point = parse_grid_name(name)
    width_ms, cluster_count = grid_point or (None, ModelMetadata.load(study.get_setting_dir(name) / "s2u").num_units)
    results: SettingResults = {
        "width_ms": width_ms,
        "clusters": cluster_count,
        "in_grid": name in study.config.grid_names,
        "units": unit_scores,
    }
    is_evaluated = name in study.config.evaluated_names
    if is_evaluated and (record := load_if_current(study.get_ulm_step(name).require_up_to_date)):
        stats = record["facts"]["held_out"][study.test_set]
        total_bits = math.log2(stats["perplexity"]) * stats["units"]
        results["ulm"] = stats | {"bits_per_second": total_bits / unit_scores[study.test_set]["seconds"]}
    if name in study.config.tts_names:
        results["resynthesis"] = _load_resynthesis_results(study, name)
    return results


def _load_resynthesis_results(study: Study, name: str) -> ResynthesisResults | None:
    return load_if_current(lambda: load_json_output(study.get_resynthesis_step(name)))


def _load_continuation_results(study: Study, name: str, step: Step) -> ContinuationResults | None:
    results: ContinuationResults | None = load_if_current(partial(load_json_output, step))
    if results:
        _, results_by_temperature = sweep_temperatures(study, name)
        results["passed_gate"] = select_continuation_settings(study)[name]
        results["sweep"] = [sweep_results.copy() for sweep_results in results_by_temperature.values()]
        for sweep_results in results["sweep"]:
            del sweep_results["each"]
    return results


def _build_examples(
    study: Study, settings: Mapping[str, SettingResults], continuation_steps: Mapping[str, Step]
) -> dict[str, list[AudioExample]]:
    """Return clips of the first sampled utterances, from the settings with the lowest resynthesis WER."""
    resyntheses = {name: results for name, setting in settings.items() if (results := setting.get("resynthesis"))}
    ranked_names = sorted(resyntheses, key=lambda name: resyntheses[name]["wer"])
    continued_names = [name for name in ranked_names if "continuation" in settings[name]][:MAX_EXAMPLE_SETTINGS]
    continuations = {name: settings[name]["continuation"] for name in continued_names}
    return {
        "Resynthesis": _build_resynthesis_examples(study, ranked_names[:MAX_EXAMPLE_SETTINGS], resyntheses),
        "Continuation": _build_continuation_examples(study, continuations, continuation_steps),
    }


def _build_resynthesis_examples(
    study: Study, names: Sequence[str], resyntheses: Mapping[str, ResynthesisResults]
) -> list[AudioExample]:
    if not names:
        return []
    examples = []
    for utterance, samples in read_audio(list(sample_reference_utterances(study).values())[:EXAMPLE_COUNT]):
        key = utterance.key
        relative_path = f"{GROUND_TRUTH}/{get_wav_filename(key)}"
        write_audio(study.experiment.directory / relative_path, samples, SAMPLE_RATE)
        clips = [AudioClip(name="true recording", file=relative_path)]
        clips += [
            _build_clip(study, name, study.get_resynthesis_step(name), key, resyntheses[name]["heard"][key])
            for name in names
        ]
        examples.append(AudioExample(text=study.get_transcripts(study.voice_test_set)[key], clips=clips))
    return examples


def _build_continuation_examples(
    study: Study, continuations: Mapping[str, ContinuationResults], steps: Mapping[str, Step]
) -> list[AudioExample]:
    if not continuations:
        return []
    examples = []
    for key in list(next(iter(continuations.values()))["each"])[:EXAMPLE_COUNT]:
        clips = [
            _build_clip(study, name, steps[name], key, results["each"][key]["text"])
            for name, results in continuations.items()
        ]
        examples.append(AudioExample(text=study.get_transcripts(study.test_set)[key], clips=clips))
    return examples


def _build_clip(study: Study, name: str, step: Step, key: str, hypothesis: str) -> AudioClip:
    path = get_speech_dir(step) / get_wav_filename(key)
    return {"name": name, "file": str(path.relative_to(study.experiment.directory)), "heard": hypothesis}
