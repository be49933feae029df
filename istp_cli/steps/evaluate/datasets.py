"""Builds evaluation corpora from the outputs of the preparation steps, or from any data directory."""

from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from istp_cli.config import Config
from istp_cli.errors import TableError
from istp_cli.evaluation.cache import ArrayCache
from istp_cli.evaluation.dataset import MAX_PROBE_SECONDS, Corpus, build_corpora
from istp_cli.kaldi.audio import read_durations
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.scp import ScpTable
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.step import Step
from istp_cli.steps.prepare.dump_features import load_durations
from istp_cli.steps.prepare.g2p import build_frontend, phonemize_corpus, read_phones, to_decoder_phones
from istp_cli.text.language import resolve_utt2lang
from istp_cli.utils.keys import group_keys_by_value, sample_keys


def get_experiment_cache(experiment: Experiment) -> ArrayCache:
    """Return the cache of the trained probes, alignments and controls' units of `experiment`."""
    return ArrayCache(experiment.directory / "cache")


def read_step_units(step: Step, keys: Iterable[str]) -> dict[str, np.ndarray]:
    """Read the entries `keys` of the unit table that `step` wrote. A key that the table lacks is skipped."""
    table = ScpTable(*step.outputs)
    return {key: table.read_units(key) for key in keys if key in table}


def load_set_corpora(experiment: Experiment, set_name: str, keys: Iterable[str] | None = None) -> dict[str, Corpus]:
    """Return one corpus per language of the set `set_name` of `experiment`, limited to `keys` if they are given."""
    phone_lines = read_phones(experiment, set_name)
    phones = {
        key: to_decoder_phones(phone_lines[key], experiment.config.fsq)
        for key in (phone_lines if keys is None else keys)
    }
    data_dir = experiment.load_data_dir(set_name)
    languages = experiment.get_languages(set_name)
    return build_corpora(set_name, data_dir, languages, load_durations(experiment, set_name), phones)


def load_probe_train_corpora(experiment: Experiment) -> dict[str, Corpus]:
    """Return the probes' training data: a sample of `eval.probe_hours` per language of `experiment`'s training set."""
    set_name = experiment.train_set
    config = experiment.config.eval
    seconds = load_durations(experiment, set_name)
    phone_lines = read_phones(experiment, set_name)
    sampled_keys = []
    for keys in group_keys_by_value(experiment.get_languages(set_name)).values():
        usable_seconds = {key: seconds[key] for key in keys if phone_lines[key] and seconds[key] <= MAX_PROBE_SECONDS}
        sampled_keys += sample_keys(usable_seconds, 3600 * config.probe_hours, config.seed)
    return load_set_corpora(experiment, set_name, sampled_keys)


def load_data_dir_corpora(
    set_name: str, path: Path, data_dir: DataDir, keys: Collection[str], config: Config
) -> dict[str, Corpus]:
    """Return one corpus per language of a data directory that belongs to no experiment.

    Args:
        set_name: The name of each corpus.
        path: The directory's path, for error messages.
        data_dir: Its contents.
        keys: The utterances to include.
        config: The settings of the text front end.
    """
    if data_dir.text is None and data_dir.phones is None:
        raise TableError(f"{path} has no transcripts. Add a text table or a phones table.")
    data_dir = data_dir.subset(keys)
    phone_lines = data_dir.phones
    if not phone_lines:
        phone_lines, _ = phonemize_corpus(data_dir.text or {}, str(path / "text"), build_frontend(config))
    phones = {key: to_decoder_phones(line, config.fsq) for key, line in phone_lines.items()}
    languages = resolve_utt2lang(data_dir.utt2spk, data_dir.utt2lang, data_dir.text)
    return build_corpora(set_name, data_dir, languages, read_durations(data_dir.utterances), phones)
