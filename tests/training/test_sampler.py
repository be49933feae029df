from collections import Counter

import numpy as np
import pytest

from istp_cli.config import TrainConfig
from istp_cli.steps.train_common import ExampleLoader, _build_dataset
from istp_cli.training.sampler import TrainingDataset, adjust_for_min_steps, sample_epoch_batches


@pytest.mark.parametrize(("language_balance", "expected_count"), [(0, 25), (0.5, 50), (1, 100)])
def test_oversamples_the_smaller_language(language_balance, expected_count):
    dataset = TrainingDataset([""] * 125, np.ones(125), ["en"] * 100 + ["zh"] * 25, None)
    indices = np.concatenate(sample_epoch_batches(dataset, TrainConfig(language_balance=language_balance), 0, 0))
    assert Counter(dataset.languages[index] for index in indices) == {"en": 100, "zh": expected_count}


@pytest.mark.parametrize(("min_steps", "batch_seconds", "epochs"), [(12, 4.5, 3), (24, 2.25, 3), (160, 0.9, 10)])
def test_min_steps_reduces_the_batch_size_and_then_adds_epochs(min_steps, batch_seconds, epochs):
    dataset = TrainingDataset([""] * 16, np.ones(16), ["en"] * 16, None)
    config = adjust_for_min_steps(dataset, TrainConfig(epochs=3, batch_seconds=4.5, min_steps=min_steps))
    assert (config.batch_seconds, config.epochs) == (pytest.approx(batch_seconds), epochs)


def test_augmented_examples_are_sampled_with_their_configured_weight():
    seconds = dict.fromkeys(map(str, range(3000)), 1.0)
    augmented_keys = {f"{key}*": (key, 1.0) for key in list(seconds)[:2000]}
    loader = ExampleLoader(None, None, augmented_keys, augmented_weight=0.3)
    dataset = _build_dataset(loader, seconds, dict.fromkeys(seconds, "en"))
    sampled_keys = [dataset.keys[index] for index in np.concatenate(sample_epoch_batches(dataset, TrainConfig(), 0, 0))]
    assert len(sampled_keys) == pytest.approx(3000, rel=0.03)
    assert sum(key in augmented_keys for key in sampled_keys) == pytest.approx(600, rel=0.1)
