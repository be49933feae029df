"""Round 0 with the experiment's models and epochs on a sample of its speech, with and without stored features.

Without them, istp's encoder runs in every epoch. Storing the features is timed separately, since all rounds reuse them.
"""

import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from extract import save_random_subset
from harness import Benchmark, Implementation, Workload
from istp_cli.config.loader import load_config, save_config
from istp_cli.models.s2u import backbone
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import Job
from istp_cli.pipeline.step import run_step
from istp_cli.steps.prepare.dump_features import dump_features
from istp_cli.steps.prepare.g2p import write_phones
from istp_cli.steps.tokenizer.decode_t2u import decode_pseudo_labels
from istp_cli.steps.tokenizer.dedup import dedup_sets
from istp_cli.steps.tokenizer.extract import extract_sets
from istp_cli.steps.tokenizer.train_s2u import train_s2u
from istp_cli.steps.tokenizer.train_t2u import train_t2u

NUM_UTTERANCES = {"train": 40, "valid": 2}


def setup_round(exp_dir: Path) -> Workload:
    """Return a workload that runs round 0 in `exp_dir`, and returns its validation losses."""
    write_phones(Experiment(exp_dir), None)
    dump_features(Experiment(exp_dir), None, Job())

    # On a corpus, the normalization batches are a small part of an epoch. On this sample they would be a whole one.
    @patch.object(backbone, "NORMALIZATION_BATCHES", 1)
    def run_round() -> dict[str, float]:
        shutil.rmtree(exp_dir / "round0", ignore_errors=True)
        experiment = Experiment(exp_dir)
        tokenizer = experiment.graph.get_round(0)
        s2u_step = experiment.graph.get_s2u_step(0)
        t2u_step = experiment.graph.get_t2u_step(0)
        run_step(s2u_step, lambda: train_s2u(experiment, 0))
        extract_sets(experiment, tokenizer, None, Job(), None)
        dedup_sets(experiment, tokenizer, None)
        run_step(t2u_step, lambda: train_t2u(experiment, 0))
        decode_pseudo_labels(experiment, 0, None, Job())
        return {
            "s2u_loss": s2u_step.load_record()["facts"]["valid_loss"],
            "t2u_loss": t2u_step.load_record()["facts"]["valid_loss"],
        }

    return run_round


def setup_feature_dump(exp_dir: Path) -> Workload:
    """Return a workload that stores the features of `exp_dir` in a new directory. It has no losses."""
    run_indices = itertools.count()

    def dump_to_new_directory() -> dict[str, float]:
        dump_features(Experiment(exp_dir, [], [f"data.dump_dir={exp_dir}/dump{next(run_indices)}"]), None, Job())
        return {}

    return dump_to_new_directory


def build_benchmarks(experiment: Experiment, temp_dir: Path) -> Iterator[Benchmark]:
    """Yield the comparison."""
    for (split, count), dataset_name in zip(NUM_UTTERANCES.items(), experiment.training_sets, strict=False):
        save_random_subset(experiment.load_data_dir(dataset_name), count, temp_dir / split)
    overrides = [f"data.train={temp_dir}/train", f"data.valid={temp_dir}/valid", "data.test=[]", "augment.hours=0"]
    overrides.append(f"data.dump_dir={temp_dir}/dump")
    stored_dir = temp_dir / "stored"
    on_the_fly_dir = temp_dir / "on_the_fly"
    for exp_dir, on_the_fly in ((stored_dir, False), (on_the_fly_dir, True)):
        config = load_config([], [*overrides, f"encoder.on_the_fly={on_the_fly}"], experiment.config)
        save_config(config, exp_dir / "config.yaml")
    implementations = [
        Implementation("stored features", setup_round, {"exp_dir": stored_dir}),
        Implementation("encoder.on_the_fly", setup_round, {"exp_dir": on_the_fly_dir}),
        Implementation("storing the features, once for all rounds", setup_feature_dump, {"exp_dir": stored_dir}),
    ]
    yield Benchmark(
        f"One round on {NUM_UTTERANCES['train']} utterances",
        implementations,
        lambda losses, _: losses,
        "validation loss: S2U {s2u_loss:.2f}, T2U {t2u_loss:.2f}",
        repeats=1,
    )
