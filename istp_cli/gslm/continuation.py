"""Speech continuation: a temperature sweep on the validation set, then the test set at the selected temperature."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING

from istp_cli.errors import ConfigError
from istp_cli.evaluation.result_types import ContinuationResults
from istp_cli.evaluation.ulm import score_continuations
from istp_cli.gslm.graph import GROUND_TRUTH, Study
from istp_cli.gslm.resynthesis import get_speech_dir, select_continuation_settings, synthesize_units
from istp_cli.kaldi.audio import make_sample_reader
from istp_cli.kaldi.table_writer import write_units
from istp_cli.metrics.diversity import select_temperature
from istp_cli.pipeline.sharding import Job
from istp_cli.pipeline.step import Step, load_json_output, run_json_step
from istp_cli.steps.prepare.dump_features import load_durations
from istp_cli.text.scoring import get_scoring_language
from istp_cli.utils.keys import shuffle_keys

if TYPE_CHECKING:
    from istp_cli.evaluation.scorers.text_lm import TextLanguageModel
    from istp_cli.inference.continuation import ContinuationGenerator

# Returns the continuation scores of a setting's name, a dataset's name and a temperature.
ScoreFn = Callable[[str, str, float], ContinuationResults]


def continue_prompts(study: Study, job: Job) -> None:
    """Generate and score the continuations of each selected setting of `study` that is assigned to `job`."""

    def run_continuation_step(name: str, dataset_name: str, temperature: float) -> ContinuationResults:
        step = study.get_continuation_step(name, dataset_name, temperature)
        return run_json_step(step, partial(_compute_scores, study, name, dataset_name, temperature))

    for name in job.select_items(list(select_continuation_settings(study))):
        temperature, _ = sweep_temperatures(study, name, run_continuation_step)
        run_continuation_step(name, study.test_set, temperature)
        run_continuation_step(GROUND_TRUTH, study.test_set, 0)


def sweep_temperatures(
    study: Study, name: str, score_fn: ScoreFn | None = None
) -> tuple[float, dict[float, ContinuationResults]]:
    """Return a setting's selected temperature, and its validation scores at each temperature.

    Args:
        study: The study. If it has only one temperature, nothing is scored.
        name: The setting.
        score_fn: Computes the scores. By default they are loaded, and missing or stale ones raise StepError.
    """
    score_fn = score_fn or (lambda *arguments: load_json_output(study.get_continuation_step(*arguments)))
    temperatures = sorted(set(study.config.continuation.temperatures))
    if len(temperatures) == 1:
        return temperatures[0], {}
    scores = {temperature: score_fn(name, study.valid_set, temperature) for temperature in temperatures}
    return select_temperature(scores, score_fn(GROUND_TRUTH, study.valid_set, 0)), scores


def get_test_continuation_steps(study: Study) -> dict[str, Step]:
    """Return the test set's continuation step at the selected temperature, for each selected setting of `study`."""
    return {
        name: study.get_continuation_step(name, study.test_set, sweep_temperatures(study, name)[0])
        for name in select_continuation_settings(study)
    }


def _sample_prompt_keys(study: Study, dataset_name: str) -> list[str]:
    """Sample the prompts. Utterances about as long as a continuation come first, as comparable ground truth."""
    config = study.config.continuation
    seconds = load_durations(study.experiment, dataset_name)
    shuffled_keys = shuffle_keys(seconds, study.experiment.config.generation.seed)
    keys = [key for key in shuffled_keys if seconds[key] > config.prompt_seconds]
    if len(keys) < 2:
        raise ConfigError(
            f"{dataset_name} has fewer than 2 utterances longer than a prompt of {config.prompt_seconds:g} s. "
            "Lower study.continuation.prompt_seconds."
        )
    return sorted(keys, key=lambda key: not 0.7 <= seconds[key] / config.seconds <= 1.3)[: config.prompts]


@cache
def _load_text_model(model_name: str) -> "TextLanguageModel":
    from istp_cli.evaluation.scorers.text_lm import TextLanguageModel

    return TextLanguageModel(model_name, "study.continuation.text_model")


@lru_cache(1)
def _load_generator_and_prompts(study: Study, name: str, dataset_name: str) -> tuple["ContinuationGenerator", dict]:
    """Load a setting's models and tokenize the prompts, once for all temperatures."""
    from istp_cli.inference.continuation import ContinuationGenerator

    setting = study.get_setting(name)
    generator = ContinuationGenerator(setting.directory, setting.encoder_overrides)
    keys = _sample_prompt_keys(study, dataset_name)
    read_samples = make_sample_reader(study.experiment.load_data_dir(dataset_name).utterances)
    prompt_audio = zip(keys, read_samples(keys), strict=True)
    return generator, generator.encode_prompts(prompt_audio, study.config.continuation.prompt_seconds)


def _compute_scores(study: Study, name: str, dataset_name: str, temperature: float) -> ContinuationResults:
    """Score the ASR transcripts of a setting's continuations, or for GROUND_TRUTH the reference transcripts."""
    config = study.config.continuation
    transcripts = study.get_transcripts(dataset_name)
    texts = {key: transcripts[key] for key in _sample_prompt_keys(study, dataset_name)}
    if name != GROUND_TRUTH:
        step = study.get_continuation_step(name, dataset_name, temperature)
        generator, prompts = _load_generator_and_prompts(study, name, dataset_name)
        seed = study.experiment.config.generation.seed
        units = generator.generate_continuations(prompts, config.seconds, temperature, seed)
        utterances = synthesize_units(study, name, units, step)
        write_units(get_speech_dir(step) / "units", sorted(units.items()))
        languages = {key: get_scoring_language(text) for key, text in texts.items()}
        asr_results = study.scorers.score_audio(
            utterances, languages, f"{name} at {temperature:g}", embed_speakers=False, predict_mos=False
        )
        texts = {key: asr_results[key]["heard"] for key in texts}
    return score_continuations(texts, _load_text_model(config.text_model)) | {"temperature": temperature}
