"""Resynthesis of the single-speaker test set, whose scores select the settings that are used for continuation."""

from functools import partial
from pathlib import Path

import numpy as np

from istp_cli.evaluation.result_types import ResynthesisResults
from istp_cli.evaluation.synthesis import score_resynthesis
from istp_cli.gslm.graph import GROUND_TRUTH, Study
from istp_cli.kaldi.utterance import Utterance
from istp_cli.pipeline.audio_writer import list_generated_utterances
from istp_cli.pipeline.sharding import Job
from istp_cli.pipeline.step import Step, load_json_output, run_json_step
from istp_cli.steps.evaluate.datasets import read_step_units
from istp_cli.steps.prepare.dump_features import load_durations
from istp_cli.steps.synthesis.generate import get_synthesis_overrides
from istp_cli.steps.synthesis.single_speaker import SingleSpeakerTTS
from istp_cli.steps.ulm.continuation import write_synthesized_units
from istp_cli.utils.keys import shuffle_keys

MIN_UTTERANCE_SECONDS = 0.5


def resynthesize_test_set(study: Study, job: Job) -> None:
    """Resynthesize and score the test set for the settings of `study`, and the ground truth, assigned to `job`."""
    for name in job.select_items([*study.config.tts_names, GROUND_TRUTH]):
        run_json_step(study.get_resynthesis_step(name), partial(_compute_scores, study, name))


def select_continuation_settings(study: Study) -> dict[str, bool]:
    """Return the settings of `study` that are used for continuation, and whether each passed the WER and MOS gate.

    If fewer than `study.continuation.at_least` pass, the others with the lowest WER are added.
    """
    config = study.config.continuation
    scores = {name: load_json_output(study.get_resynthesis_step(name)) for name in study.config.tts_names}
    passed = {name for name in scores if scores[name]["wer"] < config.max_wer and scores[name]["mos"] > config.min_mos}
    failed = sorted(scores.keys() - passed, key=lambda name: (scores[name]["wer"], name))
    selected = {*passed, *failed[: max(0, config.at_least - len(passed))]}
    return {name: name in passed for name in scores if name in selected}


def synthesize_units(study: Study, name: str, units: dict[str, np.ndarray], step: Step) -> dict[str, Utterance]:
    """Synthesize unit sequences with a setting's unit-to-speech model, and return the written utterances.

    Args:
        study: The study.
        name: The setting.
        units: Deduplicated units, by key.
        step: The step that needs the audio. It is written to `get_speech_dir(step)`.
    """
    setting = study.get_setting(name)
    overrides = get_synthesis_overrides(study.experiment, setting)
    tts = SingleSpeakerTTS(setting.directory, overrides, study.config.voice.vocoder)
    output_dir = get_speech_dir(step)
    seed = study.experiment.config.generation.seed
    write_synthesized_units(
        output_dir,
        units,
        lambda keys: tts.synthesize([units[key] for key in keys], seed),
        tts.sample_rate,
        step.compute_input_hash(),
    )
    return list_generated_utterances(output_dir, units)


def get_speech_dir(step: Step) -> Path:
    """Return the directory of the audio that `step` scores: the path of its JSON output without the suffix."""
    return step.outputs[0].with_suffix("")


def sample_reference_utterances(study: Study) -> dict[str, Utterance]:
    """Return the fixed random sample of the single-speaker test set that `study` resynthesizes, by key."""
    seconds = load_durations(study.experiment, study.voice_test_set)
    utterances = study.experiment.load_data_dir(study.voice_test_set).utterances
    utterance_by_key = {utterance.key: utterance for utterance in utterances}
    keys = shuffle_keys((key for key in utterance_by_key if seconds[key] >= MIN_UTTERANCE_SECONDS), 0)
    return {key: utterance_by_key[key] for key in keys[: study.config.voice.utterances]}


def _compute_scores(study: Study, name: str) -> ResynthesisResults:
    references = sample_reference_utterances(study)
    transcripts = study.get_transcripts(study.voice_test_set)
    if name == GROUND_TRUTH:
        return score_resynthesis(references, None, transcripts, study.scorers, name)
    units = read_step_units(study.get_setting(name).get_dedup_step(study.voice_test_set), references)
    synthesized = synthesize_units(study, name, units, study.get_resynthesis_step(name))
    return score_resynthesis(synthesized, references, transcripts, study.scorers, name)
