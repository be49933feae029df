"""Stage 8: text-to-speech and voice conversion of an experiment's test lists with one round's models."""

import time
from functools import cache, partial
from typing import TYPE_CHECKING

from istp_cli.config.loader import flatten_mapping
from istp_cli.kaldi.tables import write_table
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import Job
from istp_cli.pipeline.step import Step
from istp_cli.pipeline.tokenizer_steps import TokenizerSteps
from istp_cli.steps.synthesis.requests import build_list_requests
from istp_cli.steps.synthesis.synthesize import SynthesisOptions, synthesize_to_directory
from istp_cli.steps.synthesis.test_lists import SynthesisTestList, get_test_lists

if TYPE_CHECKING:
    from istp_cli.inference.synthesis import Synthesizer


def load_synthesizer(experiment: Experiment, tokenizer: TokenizerSteps) -> "Synthesizer":
    """Load a de-tokenizer with the experiment's current settings. Raises StepError if it is missing or stale.

    Args:
        experiment: The experiment.
        tokenizer: The round or study setting that the de-tokenizer belongs to.
    """
    tokenizer.require_u2s()
    from istp_cli.inference.synthesis import Synthesizer

    return Synthesizer(tokenizer.directory, overrides=get_synthesis_overrides(experiment, tokenizer))


def get_synthesis_overrides(experiment: Experiment, tokenizer: TokenizerSteps) -> list[str]:
    """Return the experiment's current inference settings as KEY=VALUE overrides of those stored with a model.

    Args:
        experiment: The experiment.
        tokenizer: The round or study setting.
    """
    settings = experiment.config.model_dump(include={"synthesis": True, "decode": True, "encoder": {"precision"}})
    overrides = [f"{key}={value}" for key, value in flatten_mapping(settings)]
    return [*overrides, *tokenizer.encoder_overrides]


def get_synthesis_step(
    experiment: Experiment, round_index: int, test_list: SynthesisTestList, is_conversion: bool
) -> Step:
    """Return the step that synthesizes one test list. Its outputs are wav.scp and formula_seconds.

    Args:
        experiment: The experiment.
        round_index: The round whose models are used.
        test_list: The list.
        is_conversion: True for voice conversion, False for text-to-speech.
    """
    graph = experiment.graph
    output_dir = test_list.output_dir / f"round{round_index}_{'conversion' if is_conversion else 'tts'}"
    sections = ["synthesis.", "generation.seed"]
    input_steps = [graph.get_u2s_step(round_index)]
    if not is_conversion:
        sections.append("decode.")
        input_steps.append(graph.get_t2u_step(round_index))
    settings, stored_settings = graph.get_section_settings(tuple(sections))
    return Step(
        output_dir / "fingerprint",
        (output_dir / "wav.scp", output_dir / "formula_seconds"),
        graph.format_command("convert" if is_conversion else "synthesize", round_index),
        settings | test_list.settings,
        tuple(input_steps),
        stored_settings | test_list.settings,
    )


def synthesize_test_lists(experiment: Experiment, round_index: int, is_conversion: bool, job: Job) -> None:
    """Synthesize every test list whose output is missing or stale.

    Args:
        experiment: The experiment.
        round_index: The round whose models are used.
        is_conversion: True for voice conversion, False for text-to-speech.
        job: The job whose shards this process synthesizes.
    """
    tokenizer = experiment.graph.get_round(round_index)
    tokenizer.require_u2s()
    get_synthesizer = cache(partial(load_synthesizer, experiment, tokenizer))
    options = SynthesisOptions(seed=experiment.config.generation.seed)
    for test_list in get_test_lists(experiment):
        step = get_synthesis_step(experiment, round_index, test_list, is_conversion)
        requests = build_list_requests(test_list.pairs, is_conversion)
        if not requests or step.is_done():
            continue
        input_hash = step.compute_input_hash()
        start_time = time.monotonic()
        step.fingerprint_path.unlink(missing_ok=True)
        stats_by_key = synthesize_to_directory(get_synthesizer(), requests, step.fingerprint_path.parent, options, job)
        if stats_by_key:
            formula_seconds = {key: f"{stats['formula_seconds']:.3f}" for key, stats in stats_by_key.items()}
            write_table(step.outputs[1], formula_seconds)
            step.write_record(input_hash, time.monotonic() - start_time, {"utterances": len(stats_by_key)})
