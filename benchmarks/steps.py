"""The training step time of each model at `full`'s size, on random data in memory, and whether training is repeatable.

    python benchmarks/steps.py [--steps 30] [KEY=VALUE]...

Nearly every batch has a new shape, as at the start of real training. It is meant for a GPU.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch

from istp_cli.config import Config, TrainConfig, UlmConfig
from istp_cli.config.loader import load_config
from istp_cli.models.metadata import ModelMetadata
from istp_cli.models.nn.trainable import TrainableModel
from istp_cli.models.registry import build_s2u, build_t2u, build_u2s
from istp_cli.models.t2u import monotonic_alignment
from istp_cli.models.u2s.unit_inputs import build_unit_inputs
from istp_cli.models.ulm.opt import UnitLM
from istp_cli.training.sampler import TrainingDataset
from istp_cli.training.trainer import train_model

CONF_DIR = Path(__file__).parents[1] / "conf"
NUM_UNITS = 2000
NUM_PHONES = 200
NUM_UTTERANCES = 3000
NUM_WARMUP_STEPS = 3
FEATURE_DIM = 768
RANDOM_FRAMES = np.random.default_rng(0).standard_normal((2000, FEATURE_DIM), np.float32)


class TrainingCase(NamedTuple):
    """One model to time.

    Attributes:
        build_fn: Builds the untrained model.
        config: Its training config.
        example_fn: Maps a duration in seconds to the input and target of an example.
        batch_size: A fixed batch size that replaces `batch_seconds`.
    """

    build_fn: Callable[[], torch.nn.Module]
    config: TrainConfig
    example_fn: Callable[[float], tuple[np.ndarray, np.ndarray]]
    batch_size: int | None = None


def sample_ids(length: float, vocabulary_size: int) -> np.ndarray:
    """Return `length` random ids from 1 to below `vocabulary_size`, seeded by the length."""
    return np.random.default_rng(int(length)).integers(1, vocabulary_size, int(length))


def build_cases(config: Config, ulm_config: UlmConfig) -> dict[str, TrainingCase]:
    """Return the cases by name: the unit LM of `ulm_config`, and the other models of `config`."""

    def build_metadata(kind: str) -> ModelMetadata:
        return ModelMetadata(
            kind=kind,
            config=config,
            units_from="",
            phones=tuple(map(str, range(NUM_PHONES))),
            feature_dim=FEATURE_DIM,
            live_units=tuple(range(NUM_UNITS)),
            vocabulary_size=NUM_UNITS,
        )

    def get_features(seconds: float) -> np.ndarray:
        return RANDOM_FRAMES[: int(50 * seconds)]

    def get_mel_frames(seconds: float) -> np.ndarray:
        return RANDOM_FRAMES[: int(config.u2s.mel.frame_rate * seconds), : config.u2s.mel.bins + 1]

    ulm_tokens = sample_ids(ulm_config.chunk, NUM_UNITS)
    return {
        "FSQ tokenizer": TrainingCase(
            lambda: build_s2u(build_metadata("s2u-fsq")),
            config.s2u.train,
            lambda seconds: (get_features(seconds), sample_ids(10 * seconds, NUM_PHONES)),
        ),
        "CTC tokenizer": TrainingCase(
            lambda: build_s2u(build_metadata("s2u-ctc")),
            config.s2u.train,
            lambda seconds: (get_features(seconds), sample_ids(14 * seconds, NUM_UNITS)),
        ),
        "BART": TrainingCase(
            lambda: build_t2u(build_metadata("t2u-bart")),
            config.t2u.train,
            lambda seconds: (sample_ids(10 * seconds, NUM_PHONES), sample_ids(18 * seconds, NUM_UNITS)),
        ),
        "De-tokenizer": TrainingCase(
            lambda: build_u2s(build_metadata("u2s")),
            config.u2s.train,
            lambda seconds: (build_unit_inputs(sample_ids(14 * seconds, NUM_UNITS), False), get_mel_frames(seconds)),
        ),
        "Unit LM": TrainingCase(
            lambda: UnitLM(ulm_config, NUM_UNITS),
            ulm_config.train,
            lambda _: (ulm_tokens, ulm_tokens),
            ulm_config.batch,
        ),
    }


def measure_step_seconds(model: TrainableModel, case: TrainingCase, num_steps: int) -> float:
    """Train `model` for `num_steps` on the examples of `case`, and return the mean interval between batch loads."""
    durations = np.random.default_rng(0).uniform(2, 17, NUM_UTTERANCES)
    load_times = []

    def load_examples(keys: Sequence[str]) -> tuple[Sequence[np.ndarray], Sequence[np.ndarray]]:
        load_times.append(time.perf_counter())
        inputs, targets = zip(*(case.example_fn(durations[int(key)]) for key in keys), strict=True)
        return inputs, targets

    keys = list(map(str, range(NUM_UTTERANCES)))
    dataset = TrainingDataset(keys, durations, [""] * len(keys), load_examples, batch_size=case.batch_size)
    config = case.config.model_copy(update={"max_steps": num_steps})
    # BART's aligner is fitted before the first step and is not timed, so one batch suffices.
    with tempfile.TemporaryDirectory() as temp_dir, patch.object(monotonic_alignment, "FIT_SAMPLE_UNITS", 1):
        train_model(model, dataset, [], config, 0, Path(temp_dir) / "checkpoint")
    return float(np.diff(load_times[NUM_WARMUP_STEPS - num_steps :]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    config = load_config([CONF_DIR / "full.yaml"], arguments.overrides)
    ulm_config = load_config([CONF_DIR / "gslm_full.yaml"], arguments.overrides).ulm
    print("| Model | Million parameters | ms per step | Weights of a second run |\n|---|---:|---:|---|")
    for name, case in build_cases(config, ulm_config).items():
        model = case.build_fn()
        assert isinstance(model, TrainableModel)
        second_model = copy.deepcopy(model)
        step_seconds = measure_step_seconds(model, case, arguments.steps)
        measure_step_seconds(second_model, case, arguments.steps)
        million_parameters = sum(parameter.numel() for parameter in model.parameters()) / 1e6
        is_identical = all(map(torch.equal, model.state_dict().values(), second_model.state_dict().values()))
        comparison = "identical" if is_identical else "different"
        print(f"| {name} | {million_parameters:.0f} | {1000 * step_seconds:.0f} | {comparison} |", flush=True)


if __name__ == "__main__":
    main()
