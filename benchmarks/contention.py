"""Training on two cores, idle and while another process keeps one of them busy. It needs Linux's CPU affinity.

Each run trains round 0's S2U or T2U with the experiment's config, for a fixed number of steps on a sample.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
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
from istp_cli.steps.tokenizer.dedup import dedup_sets
from istp_cli.steps.tokenizer.extract import extract_sets
from istp_cli.steps.tokenizer.train_s2u import train_s2u
from istp_cli.steps.tokenizer.train_t2u import train_t2u
from istp_cli.utils.openmp import SPIN_WAIT_DEFAULTS

NUM_UTTERANCES = {"train": 40, "valid": 2}
NUM_STEPS = 30
TRAIN_FNS = {"s2u": train_s2u, "t2u": train_t2u}
# The documented defaults of GNU's and LLVM's runtimes.
OPENMP_DEFAULTS = {"GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200"}


def setup_training(exp_dir: Path, component: str, has_busy_process: bool) -> Workload:
    """Return a workload that trains `component` in `exp_dir` on two cores, and returns its statistics."""
    cores = sorted(os.sched_getaffinity(0))[:2]

    # On a corpus, the normalization batches are a small part of an epoch. On this sample they would be a whole one.
    @patch.object(backbone, "NORMALIZATION_BATCHES", 1)
    def train_component() -> dict[str, Any]:
        with ExitStack() as stack:
            # New threads inherit the affinity. OpenMP starts its threads at the first parallel operation.
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores)
            if has_busy_process:
                stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
            return TRAIN_FNS[component](Experiment(exp_dir), 0)

    return train_component


def prepare_experiment(experiment: Experiment, temp_dir: Path) -> Path:
    """Return the directory of a new experiment on a sample of `experiment`'s speech, with round 0's units."""
    for (split, count), dataset_name in zip(NUM_UTTERANCES.items(), experiment.training_sets, strict=False):
        save_random_subset(experiment.load_data_dir(dataset_name), count, temp_dir / split)
    overrides = [f"data.train={temp_dir}/train", f"data.valid={temp_dir}/valid", "data.test=[]", "augment.hours=0"]
    overrides += [f"data.dump_dir={temp_dir}/dump", "encoder.on_the_fly=false"]
    for component in TRAIN_FNS:
        overrides += [f"{component}.train.{key}={NUM_STEPS}" for key in ("epochs", "max_steps")]
    save_config(load_config([], overrides, experiment.config), temp_dir / "exp/config.yaml")
    sample = Experiment(temp_dir / "exp")
    write_phones(sample, None)
    dump_features(sample, None, Job())
    run_step(sample.graph.get_s2u_step(0), lambda: train_s2u(sample, 0))
    extract_sets(sample, sample.graph.get_round(0), None, Job(), None)
    dedup_sets(sample, sample.graph.get_round(0), None)
    return sample.directory


def build_benchmarks(experiment: Experiment, temp_dir: Path) -> Iterator[Benchmark]:
    """Yield one comparison per model. The first row, which the others are relative to, is the one-thread run."""
    exp_dir = prepare_experiment(experiment, temp_dir)
    environments = {
        "one thread": {"OMP_NUM_THREADS": "1"},
        "two threads, istp's wait policy": {"OMP_NUM_THREADS": "2", **SPIN_WAIT_DEFAULTS},
        "two threads, OpenMP's default": {"OMP_NUM_THREADS": "2", **OPENMP_DEFAULTS},
    }
    # The T2U is first, since its targets depend on the S2U, which the second benchmark overwrites.
    for component in ("t2u", "s2u"):
        implementations = [
            Implementation(
                f"{name}, {'one core busy' if has_busy_process else 'idle'}",
                setup_training,
                {"exp_dir": exp_dir, "component": component, "has_busy_process": has_busy_process},
                environment=environment,
            )
            for has_busy_process in (True, False)
            for name, environment in environments.items()
        ]
        yield Benchmark(
            f"{NUM_STEPS} steps of the {component.upper()}",
            implementations,
            lambda stats, _: {"loss": stats["valid_loss"]},
            "validation loss {loss:.6f}",
        )
