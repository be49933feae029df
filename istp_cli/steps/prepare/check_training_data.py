"""Checks of an experiment's data before training: leakage and the amount of speech."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain

from istp_cli.metrics.round_selection import MIN_TRAINING_HOURS
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.leakage import check_leakage
from istp_cli.pipeline.step import make_file_step, run_json_step
from istp_cli.steps.prepare.dump_features import load_durations

logger = logging.getLogger(__name__)


def check_training_data(experiment: Experiment, round_index: int = 0) -> None:
    """Raise if `experiment` has held-out audio in its training data. If `round_index` is 0, also check the hours."""
    check_held_out_sets(experiment)
    name = experiment.train_set
    if round_index == 0 and not experiment.config.init_model and not experiment.is_synthetic(name):
        warn_of_insufficient_speech(load_durations(experiment, name), experiment.get_languages(name))


def check_held_out_sets(experiment: Experiment) -> None:
    """Raise an error if a validation or test set of `experiment` shares audio with training. A pass is cached."""
    # A set that stage 1 has not written yet is checked once it exists.
    train_sets, held_out_sets = (
        [name for name in dict.fromkeys(names) if (experiment.data_dirs[name] / "wav.scp").exists()]
        for names in (
            [experiment.train_set, *([] if experiment.voice_sets else experiment.u2s_sets[:1])],
            [*experiment.valid_sets, *experiment.test_sets],
        )
    )
    settings = {
        role: {name: experiment.get_audio_settings(name) for name in names}
        for role, names in [("train", train_sets), ("held_out", held_out_sets)]
    }

    def check_sets() -> list[str]:
        check_leakage(
            chain.from_iterable(experiment.open_dataset(name).utterances.values() for name in train_sets),
            [utterance for name in held_out_sets for utterance in experiment.open_dataset(name).utterances.values()],
        )
        return held_out_sets

    path = experiment.directory / "leakage_check.json"
    run_json_step(make_file_step(path, experiment.graph.format_command("train-s2u-fsq"), settings), check_sets)


def warn_of_insufficient_speech(seconds: Mapping[str, float], languages: Mapping[str, str]) -> None:
    """Warn of each language with under MIN_TRAINING_HOURS. `seconds` and `languages` are by utterance key."""
    hours: dict[str, float] = defaultdict(float)
    for key, duration in seconds.items():
        hours[languages[key]] += duration / 3600
    for language in sorted(hours):
        if hours[language] < MIN_TRAINING_HOURS:
            logger.warning(
                f"warning: the training set has {60 * hours[language]:.0f} minutes of language {language}, and "
                f"training from scratch needs at least {60 * MIN_TRAINING_HOURS:.0f}. Add speech, or adapt a "
                "pretrained model with run.sh --init_model mini-en-zh."
            )
