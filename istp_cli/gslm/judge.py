"""Pairwise comparison of the continuations by an LLM judge, and the pages of their listening test."""

import logging

from istp_cli.evaluation.result_types import JudgeResults
from istp_cli.evaluation.scorers.llm_judge import LLMJudge
from istp_cli.evaluation.ulm import judge_systems
from istp_cli.gslm.continuation import get_test_continuation_steps
from istp_cli.gslm.graph import Study
from istp_cli.gslm.resynthesis import get_speech_dir
from istp_cli.pipeline.audio_writer import list_generated_utterances
from istp_cli.pipeline.step import load_if_current, load_json_output, run_json_step
from istp_cli.steps.evaluate.listening_test import write_listening_test

logger = logging.getLogger(__name__)


def judge_continuations(study: Study) -> None:
    """Have the LLM judge compare the test continuations of every pair of settings of `study`."""
    steps = get_test_continuation_steps(study)
    if len(steps) < 2:
        logger.info("skipping the judge: fewer than two settings have continuations")
        return

    def compute_judge_scores() -> JudgeResults:
        texts = {
            name: {key: scores["text"] for key, scores in load_json_output(step)["each"].items()}
            for name, step in steps.items()
        }
        return judge_systems(texts, LLMJudge(study.config.judge, study.experiment.directory / "judge" / "answers"))

    run_json_step(study.get_judge_step(list(steps.values())), compute_judge_scores)


def load_judge_scores(study: Study) -> JudgeResults | None:
    """Return the judge's results for `study`, or None if they are missing or stale."""
    return load_if_current(
        lambda: load_json_output(study.get_judge_step(list(get_test_continuation_steps(study).values())))
    )


def write_listening_pages(study: Study) -> None:
    """Write the MOS and AB test pages for the test continuations of `study`."""
    judge_results = load_judge_scores(study)
    utterances = {}
    objective_scores = {}
    for name, step in get_test_continuation_steps(study).items():
        utterance_scores = load_json_output(step)["each"]
        judge_scores = judge_results["systems"][name]["each"] if judge_results else {}
        utterances[name] = list_generated_utterances(get_speech_dir(step), utterance_scores)
        objective_scores[name] = {
            key: {"perplexity": scores["perplexity"], "vert": scores["vert"], "judge": judge_scores.get(key)}
            for key, scores in utterance_scores.items()
        }
    if not utterances:
        logger.info("skipping the listening test: no setting has continuations")
        return
    output_dir = study.experiment.directory / "listening"
    write_listening_test(utterances, objective_scores, output_dir, study.config.listening_items)
