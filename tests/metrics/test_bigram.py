from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from istp_cli.metrics.bigram import compute_bigram_loss


@pytest.mark.parametrize("context", [0, 3, 6])
def test_probabilities_are_normalized_and_close_to_relative_frequencies(context):
    train_tokens = np.random.default_rng(0).integers(0, 6, 3000) ** 2 % 5 + np.tile([0, 1], 1500)
    probabilities = np.exp([-compute_bigram_loss(train_tokens, np.array([context, token]), 7) for token in range(7)])
    assert probabilities.sum() == pytest.approx(1)
    assert probabilities.min() > 0
    if counts := Counter(token for previous, token in pairwise(train_tokens) if previous == context):
        np.testing.assert_allclose(probabilities, [counts[token] / counts.total() for token in range(7)], atol=0.01)
