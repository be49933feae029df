"""Grouping sequences into batches."""

import numpy as np

from istp_cli.models.nn.batch import batch_by_length


def test_batches_cover_each_index_once_within_the_size_limit():
    lengths = np.random.default_rng(0).uniform(0, 50, 500)
    batches = batch_by_length(lengths, 40)
    assert sorted(np.concatenate(batches)) == list(range(500))
    assert all(len(batch) == 1 or lengths[batch].max() * len(batch) <= 40 for batch in batches)
