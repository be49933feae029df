"""The bigram baseline for unit language models."""

import numpy as np


def compute_bigram_loss(train_tokens: np.ndarray, test_tokens: np.ndarray, vocabulary_size: int) -> float:
    """Return the mean cross-entropy, in nats, of an interpolated Kneser-Ney bigram model.

    Args:
        train_tokens: `(tokens,)`, the ids from which the model is estimated.
        test_tokens: `(tokens,)`, the ids to score. The first is only a context.
        vocabulary_size: The largest possible id plus one.
    """
    bigrams, counts = np.unique(
        train_tokens[:-1].astype(np.int64) * vocabulary_size + train_tokens[1:], return_counts=True
    )
    singleton_count = (counts == 1).sum()
    doubleton_count = (counts == 2).sum()
    discount = np.clip(singleton_count / max(singleton_count + 2 * doubleton_count, 1), 0.1, 0.95)
    context_counts = np.bincount(bigrams // vocabulary_size, counts, vocabulary_size)
    successor_counts = np.bincount(bigrams // vocabulary_size, minlength=vocabulary_size)
    predecessor_counts = np.bincount(bigrams % vocabulary_size, minlength=vocabulary_size)
    # Additive smoothing gives unseen tokens a nonzero probability.
    backoff_probs = (predecessor_counts + 0.5) / (len(bigrams) + 0.5 * vocabulary_size)

    contexts = test_tokens[:-1].astype(np.int64)
    targets = test_tokens[1:]
    test_bigrams = contexts * vocabulary_size + targets
    indices = np.searchsorted(bigrams, test_bigrams).clip(max=len(bigrams) - 1)
    discounted_counts = np.where(bigrams[indices] == test_bigrams, counts[indices] - discount, 0)
    backoff_counts = discount * successor_counts[contexts] * backoff_probs[targets]
    interpolated_probs = (discounted_counts + backoff_counts) / np.maximum(context_counts[contexts], 1)
    return float(-np.log(np.where(context_counts[contexts] > 0, interpolated_probs, backoff_probs[targets])).mean())
