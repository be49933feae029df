"""Dumping of the mel frames and F0 that a de-tokenizer learns. The de-tokenizers of all rounds share one dump."""

from collections.abc import Sequence
from functools import partial

from istp_cli.config import MelConfig
from istp_cli.kaldi.audio import SampleReader
from istp_cli.kaldi.table_writer import write_features
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import SHARD_SECONDS, Job, make_step_shards, run_sharded, split_by_source
from istp_cli.steps.prepare.dump_features import load_durations


def dump_mels(experiment: Experiment, job: Job) -> None:
    """Write the shards of `job` of the mel tables of the de-tokenizer's datasets in `experiment`."""
    config = experiment.config.u2s.mel
    for dataset_name in experiment.u2s_sets:
        seconds = load_durations(experiment, dataset_name)
        step = experiment.graph.get_mels_step(dataset_name)
        if not step.is_done():
            dataset = experiment.open_dataset(dataset_name)
            shards = make_step_shards(step, split_by_source(dataset.utterances.values(), seconds, SHARD_SECONDS))
            read_samples = dataset.make_sample_reader(config.sample_rate)
            run_sharded(step, shards, partial(_write_shard, config, read_samples), job)


def _write_shard(config: MelConfig, read_samples: SampleReader, keys: Sequence[str], specifier: str) -> dict[str, int]:
    import torch

    from istp_cli.models.nn.workers import map_in_parallel
    from istp_cli.models.u2s.mel import MelExtractor

    mels = map_in_parallel(MelExtractor(config).extract_with_f0, read_samples(keys), torch.device("cpu"))
    return {"utterances": write_features(specifier, zip(keys, mels, strict=True))}
