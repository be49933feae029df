import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

from istp_cli.report.unit_alignment import align_sequences


@pytest.mark.parametrize("seed", range(20))
def test_alignment_preserves_the_sequences_and_minimizes_edits(seed):
    rng = np.random.default_rng(seed)
    sequences = [rng.integers(0, 4, rng.integers(0, 12)).tolist() for _ in range(3)]
    columns = align_sequences(sequences)
    for index, units in enumerate(sequences):
        assert [column[index] for column in columns if column[index] is not None] == units
        assert sum(column[index] != column[0] for column in columns) == Levenshtein.distance(sequences[0], units)
