import numpy as np
import pytest

from istp_cli.errors import TableError
from istp_cli.metrics.alignments import join_alignments
from istp_cli.metrics.pnmi import compute_aligned_pnmi

LABEL_COUNTS = np.random.default_rng(0).integers(80, 2000, 30)
ALIGNMENTS = {f"u{index:02d}": np.zeros(count, int) for index, count in enumerate(LABEL_COUNTS)}


@pytest.mark.parametrize("edge_frames", [-1, 0, 1])
@pytest.mark.parametrize("frame_rate", [12.5, 25, 50, 75, 100])
def test_infers_the_exact_frame_rate_despite_edge_frames(frame_rate, edge_frames):
    units = {key: np.zeros(int(len(labels) * frame_rate / 100) + edge_frames) for key, labels in ALIGNMENTS.items()}
    assert join_alignments(units, ALIGNMENTS).frame_rate == frame_rate


def test_infers_a_fractional_frame_rate():
    units = {key: np.zeros(round(len(labels) * 0.215332)) for key, labels in ALIGNMENTS.items()}
    assert join_alignments(units, ALIGNMENTS).frame_rate == pytest.approx(21.5332, abs=0.02)


def test_rejects_units_whose_length_does_not_match_the_alignment():
    units = {key: labels[::2] for key, labels in ALIGNMENTS.items()}
    with pytest.raises(TableError, match=r"utterance u07 has 5 units.*without deduplication"):
        join_alignments(units | {"u07": np.zeros(5)}, ALIGNMENTS)
    with pytest.raises(TableError, match="every aligned utterance has zero units"):
        join_alignments({"short": []}, {"short": [0]})
    with pytest.raises(TableError, match="no utterance in common"):
        join_alignments({"other": [1]}, ALIGNMENTS)


def test_pnmi_is_unchanged_by_a_missing_last_frame():
    units = np.append(np.random.default_rng(0).integers(0, 5, 100), [0, 1])
    aligned = join_alignments({"a": units[:-1]}, {"a": np.repeat(units, 4)})
    assert compute_aligned_pnmi(aligned, np.zeros(1, int))[0] == pytest.approx(100)
