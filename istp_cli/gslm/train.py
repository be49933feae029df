"""Training of each setting's single-speaker unit-to-speech model and unit language model."""

from functools import partial
from pathlib import Path
from typing import Any

from istp_cli.gslm.graph import Study, StudySetting
from istp_cli.kaldi.audio import make_sample_reader, read_audio
from istp_cli.kaldi.audio_files import get_wav_filename, write_audio
from istp_cli.kaldi.table_reader import read_units
from istp_cli.kaldi.tables import write_table
from istp_cli.models.metadata import ModelMetadata
from istp_cli.pipeline.distributed import run_training_step
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import Job
from istp_cli.pipeline.step import make_file_step, run_json_step, run_step
from istp_cli.steps.evaluate.datasets import read_step_units
from istp_cli.steps.prepare.dump_features import load_durations
from istp_cli.steps.synthesis.single_speaker import REFERENCE_FILE
from istp_cli.steps.synthesis.train_u2s import prepare_and_train_u2s
from istp_cli.utils.hashing import hash_values

REFERENCE_SECONDS = 6


def train_tts_models(study: Study, job: Job) -> None:
    """Train the unit-to-speech model of each setting of `study` that is assigned to `job`."""
    for name in job.select_items(study.config.tts_names):
        setting = study.get_setting(name)
        if study.config.voice.kind == "u2s":
            prepare_and_train_u2s(study.experiment, setting)
        run_json_step(study.get_tts_step(name), partial(_build_tts_model, study, setting))


def train_language_models(study: Study, job: Job) -> None:
    """Train the unit language model of each setting of `study` that is assigned to `job`."""
    for name in job.select_items(study.config.evaluated_names):
        run_training_step(study.get_ulm_step(name), partial(_train_ulm, study.experiment, study.get_setting(name)))


def _build_tts_model(study: Study, setting: StudySetting) -> dict[str, Any]:
    """Write the de-tokenizer's fixed reference or train an ESPnet model, and return the voice's metadata."""
    from istp_cli.steps.train_common import find_active_units

    config = study.config.voice
    s2u_metadata = ModelMetadata.load(setting.directory / "s2u")
    voice_dir = setting.directory / "voice"
    if config.kind == "u2s":
        sample_rate = study.experiment.config.u2s.mel.sample_rate
        _write_reference(study.experiment, voice_dir / REFERENCE_FILE, sample_rate)
    else:
        from istp_cli.steps.synthesis.espnet_tts import SAMPLE_RATE

        sample_rate = SAMPLE_RATE
        _train_espnet_model(study, setting, voice_dir, sample_rate)
    ark_path = setting.get_dedup_step(study.experiment.u2s_sets[0]).outputs[1]
    return {
        "kind": config.kind,
        "units_from": s2u_metadata.units_from,
        "sample_rate": sample_rate,
        "vocoder": config.vocoder,
        "live_units": find_active_units(read_units(f"ark:{ark_path}"), s2u_metadata.num_units),
    }


def _write_reference(experiment: Experiment, path: Path, sample_rate: int) -> None:
    """Write the training utterance whose duration is closest to REFERENCE_SECONDS."""
    train_set = experiment.u2s_sets[0]
    seconds = load_durations(experiment, train_set)
    reference_key = min(seconds, key=lambda key: abs(seconds[key] - REFERENCE_SECONDS))
    read_samples = make_sample_reader(experiment.load_data_dir(train_set).utterances, sample_rate)
    write_audio(path, next(read_samples([reference_key])), sample_rate)


def _train_espnet_model(study: Study, setting: StudySetting, voice_dir: Path, sample_rate: int) -> None:
    from istp_cli.steps.synthesis import espnet_tts

    experiment = study.experiment
    splits = {}
    for split, dataset_name in zip(("train", "valid"), experiment.u2s_sets, strict=True):
        wav_dir = _dump_resampled_audio(experiment, dataset_name, sample_rate)
        table = read_step_units(setting.get_dedup_step(dataset_name), experiment.get_languages(dataset_name))
        splits[split] = {key: (wav_dir / get_wav_filename(key), units) for key, units in table.items() if len(units)}
    espnet_config = espnet_tts.build_espnet_config(study.config.voice.kind, study.config.voice.espnet_config)
    espnet_tts.train_espnet(espnet_config, splits, voice_dir, study.get_tts_step(setting.name).compute_input_hash())


def _dump_resampled_audio(experiment: Experiment, dataset_name: str, sample_rate: int) -> Path:
    """Write a dataset as WAV files, once for all settings, and return their directory."""
    settings = {"rate": sample_rate, **experiment.get_audio_settings(dataset_name)}
    wav_dir = Path(experiment.config.data.dump_dir) / hash_values(settings) / dataset_name
    scp_path = wav_dir / "wav.scp"

    def write_wav_files() -> None:
        for utterance, samples in read_audio(experiment.load_data_dir(dataset_name).utterances, sample_rate):
            write_audio(wav_dir / get_wav_filename(utterance.key), samples, sample_rate)
        write_table(scp_path, {key: wav_dir / get_wav_filename(key) for key in experiment.get_languages(dataset_name)})

    run_step(make_file_step(scp_path, experiment.graph.format_command("study voices"), settings), write_wav_files)
    return wav_dir


def _train_ulm(experiment: Experiment, setting: StudySetting) -> dict[str, Any]:
    from istp_cli.steps.ulm.train_ulm import build_ulm_metadata, train_ulm

    s2u_metadata = ModelMetadata.load(setting.directory / "s2u")
    is_synthetic = experiment.is_synthetic(experiment.train_set)
    metadata = build_ulm_metadata(experiment.config, s2u_metadata.num_units, s2u_metadata.units_from, is_synthetic)
    tables = {
        name: f"ark:{setting.get_dedup_step(name).outputs[1]}"
        for name in (*experiment.training_sets, *experiment.test_sets)
    }
    train_table = tables.pop(experiment.train_set)
    return train_ulm(train_table, tables, setting.directory / "ulm", metadata, experiment.valid_sets)
