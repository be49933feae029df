"""Operations on unit sequences."""

from itertools import groupby

import numpy as np
import pytest

from istp_cli.errors import ModelError
from istp_cli.utils.units import check_vocabulary, count_min_ctc_frames, dedup_units, dedup_with_durations


def test_dedup_matches_groupby_and_durations_invert_it():
    rng = np.random.default_rng(0)
    for length in range(60):
        frames = rng.integers(0, 3, length).tolist()
        units, durations = dedup_with_durations(frames)
        assert dedup_units(frames).tolist() == units.tolist() == [unit for unit, _ in groupby(frames)]
        assert np.repeat(units, durations).tolist() == frames
        assert units.dtype == durations.dtype == np.int32


@pytest.mark.parametrize(("units", "frames"), [([], 0), ([4], 1), ([1, 2, 1], 3), ([1, 1, 1, 2, 2], 8)])
def test_min_ctc_frames_counts_blanks_between_repeats(units, frames):
    assert count_min_ctc_frames(units) == frames


@pytest.mark.parametrize("unit", [-1, 10])
def test_out_of_vocabulary_error_names_utterance(unit):
    check_vocabulary("fine", [0, 9], 10)
    check_vocabulary("empty", [], 10)
    with pytest.raises(ModelError, match=f"utt7 has unit {unit}.*0 to 9"):
        check_vocabulary("utt7", [3, unit], 10)
