"""ABX against fastabx, and against a slow reference that also runs where fastabx (Python 3.12+) is missing."""

from collections import defaultdict
from fractions import Fraction
from functools import cache
from itertools import groupby, product
from statistics import fmean

import numpy as np
import pytest

from istp_cli.errors import TableError
from istp_cli.metrics.abx import compute_abx
from istp_cli.metrics.dtw import compute_dtw_distances


def make_tables(seed, frame_rate, speaker_count=3, utterance_count=9):
    """Return units, alignments and utt2spk. The units are the phones, with 40% of the frames replaced at random."""
    rng = np.random.default_rng(seed)
    units = {}
    alignments = {}
    utt2spk = {}
    names = np.array(["SIL", "a", "b", "c", "d"])
    for index in range(utterance_count):
        phones = np.cumsum(rng.integers(1, 5, 30)) % 5
        labels = np.pad(np.repeat(phones, rng.integers(3, 9, len(phones))), 8)
        frames = labels[(np.arange(len(labels) * frame_rate // 100) * 100) // frame_rate]
        key = f"u{index}"
        units[key] = np.where(rng.random(len(frames)) < 0.4, rng.integers(0, 7, len(frames)), frames)
        alignments[key] = names[labels].tolist()
        utt2spk[key] = f"s{index % speaker_count}"
    return units, alignments, utt2spk


def iterate_items(alignments, utt2spk):
    """Yield the rows of a ZeroSpeech item file, with times in hundredths of a second."""
    for key, labels in alignments.items():
        runs = [(label, len(list(run))) for label, run in groupby(labels)]
        for index in range(len(runs) - 2):
            (previous, phone, following), lengths = zip(*runs[index : index + 3], strict=True)
            onset = sum(length for _, length in runs[:index])
            if "SIL" not in (previous, phone, following):
                yield key, onset, onset + sum(lengths), phone, previous, following, utt2spk[key]


@cache
def compute_reference_dtw(first, second):
    cells = {(-1, -1): (0, 0)}
    for row, column in product(range(len(first)), range(len(second))):
        steps = (row - 1, column - 1), (row, column - 1), (row - 1, column)
        cost, length = min((cells[step] for step in steps if step in cells), key=lambda cell: cell[0])
        cells[row, column] = cost + (first[row] != second[column]), length + 1
    return Fraction(*cells[len(first) - 1, len(second) - 1])


def compute_reference_abx(units, alignments, utt2spk, frame_rate, is_within):
    items = defaultdict(list)
    for key, onset, offset, phone, previous, following, speaker in iterate_items(alignments, utt2spk):
        frames = [
            unit
            for index, unit in enumerate(units[key].tolist())
            if onset * frame_rate <= 100 * index + 50 <= offset * frame_rate
        ]
        items[(previous, following), phone, speaker].append(tuple(frames))
    cell_errors = defaultdict(lambda: defaultdict(list))
    for (context, a_phone, speaker), b_phone, x_speaker in product(items, "abcd", set(utt2spk.values())):
        if a_phone == b_phone or (x_speaker == speaker) != is_within:
            continue
        differences = [
            compute_reference_dtw(x, a) - compute_reference_dtw(x, b)
            for x_index, x in enumerate(items.get((context, a_phone, x_speaker), []))
            for a_index, a in enumerate(items[context, a_phone, speaker])
            for b in items.get((context, b_phone, speaker), [])
            if not (is_within and x_index == a_index)
        ]
        if differences:
            cell_errors[a_phone, b_phone][speaker].append(
                fmean((value > 0) + (value == 0) / 2 for value in differences)
            )
    return 100 * fmean(fmean(map(fmean, by_speaker.values())) for by_speaker in cell_errors.values())


@pytest.mark.parametrize("frame_rate", [25, 50, 75])
def test_matches_fastabx(frame_rate, tmp_path):
    fastabx = pytest.importorskip("fastabx", reason="fastabx is not installed; it needs Python 3.12 or newer")
    import torch

    units, alignments, utt2spk = make_tables(frame_rate, frame_rate, utterance_count=18)
    lines = ["#file onset offset #phone prev-phone next-phone speaker"]
    for key, onset, offset, *labels in iterate_items(alignments, utt2spk):
        lines.append(f"{key} {onset / 100:.2f} {offset / 100:.2f} {' '.join(labels)}")
    (tmp_path / "triphones.item").write_text("\n".join(lines) + "\n")
    for key, frames in units.items():
        torch.save(torch.tensor(frames)[:, None], tmp_path / f"{key}.pt")
    scores = compute_abx(units, alignments, utt2spk)
    for mode in ("across", "within"):
        expected = fastabx.zerospeech_abx(
            tmp_path / "triphones.item",
            tmp_path,
            max_size_group=None,
            max_x_across=None,
            speaker=mode,
            distance="identical",
            frequency=frame_rate,
            progress=False,
        )
        assert scores[f"{mode}_speaker"] == pytest.approx(100 * expected, abs=1e-6)


@pytest.mark.parametrize("frame_rate", [25, 50, 75])
def test_matches_the_reference_implementation(frame_rate, monkeypatch):
    monkeypatch.setattr("istp_cli.metrics.abx.PAIRS_PER_BATCH", 300)
    monkeypatch.setattr("istp_cli.metrics.abx.TRIPLETS_PER_BATCH", 20)
    tables = make_tables(frame_rate, frame_rate)
    scores = compute_abx(*tables)
    assert scores["frame_rate"] == frame_rate
    assert scores["across_speaker"] == pytest.approx(compute_reference_abx(*tables, frame_rate, is_within=False))
    assert scores["within_speaker"] == pytest.approx(compute_reference_abx(*tables, frame_rate, is_within=True))


def test_dtw_matches_the_reference_at_every_integer_width():
    rng = np.random.default_rng(0)
    lengths = np.array([1, 1, 2, 3, 6, 7, 8, 30, 62, 63, 64, 130])
    units = rng.integers(0, 3, lengths.sum())
    starts = np.cumsum(lengths) - lengths
    # No match at all gives the largest cost that the bit field must hold.
    units[starts[8] : starts[9]] = 9
    segments = [tuple(segment.tolist()) for segment in np.split(units, starts[1:])]
    first, second = np.array(list(product(range(len(lengths)), repeat=2))).T
    expected = [float(compute_reference_dtw(segments[i], segments[j])) for i, j in zip(first, second, strict=True)]
    np.testing.assert_allclose(compute_dtw_distances(units, starts, lengths, first, second), expected, rtol=1e-6)


def test_phones_score_zero_and_a_constant_scores_chance():
    _, alignments, utt2spk = make_tables(0, 100, speaker_count=8, utterance_count=24)
    perfect = compute_abx(alignments, alignments, utt2spk)
    constant = compute_abx({key: [7] * len(labels) for key, labels in alignments.items()}, alignments, utt2spk)
    assert (perfect["across_speaker"], perfect["within_speaker"]) == (0, 0)
    assert (constant["across_speaker"], constant["within_speaker"]) == (50, 50)
    assert constant.to_dict()["intervals"]["across_speaker"] == [50, 50]


def test_conditions_without_triplets_are_not_measurable():
    units, alignments, utt2spk = make_tables(0, 50, speaker_count=1, utterance_count=3)
    scores = compute_abx(units | {"unaligned": [1]}, alignments, utt2spk)
    assert scores["across_speaker"] is None
    assert 0 < scores["within_speaker"] < 50
    assert scores["without_alignment"] == 1
    scores = compute_abx(units, alignments, utt2spk, silence_labels=["sil", "A", "B", "C", "D"])
    assert (scores["triphones"], scores["within_speaker"]) == (0, None)


def test_rejects_input_above_the_dtw_cell_limit(monkeypatch):
    monkeypatch.setattr("istp_cli.metrics.abx.MAX_DTW_CELLS", 1000)
    with pytest.raises(TableError, match=r"limit of 1e\+03 DTW cells"):
        compute_abx(*make_tables(0, 50))
