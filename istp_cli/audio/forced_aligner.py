"""Forced alignment of phones or units with a monophone HMM, trained on the corpus itself from a flat start."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from istp_cli.audio.mfcc import convert_log_mel_to_mfcc
from istp_cli.utils.units import dedup_with_durations

# The state sequence is an optional pause, then two emitting states and an optional pause for each phone.
STATES_PER_PHONE = 3
SILENCE_GAUSSIAN = 0
# Without this penalty, pause states would absorb the closures of stop consonants.
PAUSE_COST = 30
TRAINING_ITERATIONS = 14
VARIANCE_FLOOR = 0.03
# The weight, in frames, with which each Gaussian is smoothed toward the global statistics.
PRIOR_FRAMES = 3
VITERBI_BATCH_SIZE = 32


@dataclass(frozen=True)
class ForcedAligner:
    """An HMM with one diagonal Gaussian for silence and two for each phone.

    Attributes:
        means: `(2 * num_phones + 1, dim)`.
        variances: The same shape.
    """

    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def train(cls, features: Sequence[np.ndarray], phones: Sequence[np.ndarray], num_phones: int) -> "ForcedAligner":
        """Return an aligner fitted by Viterbi training.

        Args:
            features: The MFCCs of each utterance, `(frames, dim)`. Each utterance must satisfy `can_align`.
            phones: The phone ids of each utterance, from 1.
            num_phones: The largest phone id.
        """
        frames = np.concatenate(features).astype(np.float64)
        paths = list(map(_make_flat_start_path, features, phones))
        for _ in range(TRAINING_ITERATIONS):
            labels = np.concatenate([_get_state_gaussians(ids)[path] for ids, path in zip(phones, paths, strict=True)])
            aligner = cls._estimate_gaussians(frames, labels, 2 * num_phones + 1)
            paths = aligner._decode_paths(features, phones)
        return aligner

    @staticmethod
    def can_align(num_frames: int, num_phones: int) -> bool:
        """Return whether an utterance of `num_frames` frames has at least two for each of its `num_phones` phones."""
        return 0 < 2 * num_phones <= num_frames

    def align(self, features: Sequence[np.ndarray], phones: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return, for each frame of each utterance, its phone's index in the transcript, or -1 in a pause.

        Args:
            features: The MFCCs of each utterance, `(frames, dim)`. Each utterance must satisfy `can_align`.
            phones: The phone ids of each utterance, from 1.
        """
        paths = self._decode_paths(features, phones)
        return [np.where(path % STATES_PER_PHONE, path // STATES_PER_PHONE, -1) for path in paths]

    @classmethod
    def _estimate_gaussians(cls, frames: np.ndarray, labels: np.ndarray, num_gaussians: int) -> "ForcedAligner":
        def compute_smoothed_means(values: np.ndarray) -> np.ndarray:
            sums = np.stack([np.bincount(labels, column, num_gaussians) for column in values.T], axis=1)
            counts = np.bincount(labels, minlength=num_gaussians)[:, None]
            return (sums + PRIOR_FRAMES * values.mean(axis=0)) / (counts + PRIOR_FRAMES)

        means = compute_smoothed_means(frames)
        return cls(means, np.maximum(compute_smoothed_means(frames**2) - means**2, VARIANCE_FLOOR))

    def _decode_paths(self, features: Sequence[np.ndarray], phones: Sequence[np.ndarray]) -> list[np.ndarray]:
        precisions = 1 / self.variances
        weights = np.vstack([(self.means * precisions).T, -precisions.T / 2]).astype(np.float32)
        offsets = -(self.means**2 * precisions + np.log(self.variances)).sum(axis=1).astype(np.float32) / 2
        order = np.argsort([len(frames) for frames in features])
        paths: dict[int, np.ndarray] = {}
        for batch in np.array_split(order, -(-len(order) // VITERBI_BATCH_SIZE)):
            scores = [np.hstack([features[index], features[index] ** 2]) @ weights + offsets for index in batch]
            paths.update(
                zip(
                    batch, decode_viterbi(scores, [_get_state_gaussians(phones[index]) for index in batch]), strict=True
                )
            )
        return [paths[index] for index in range(len(order))]


def decode_viterbi(scores: Sequence[np.ndarray], gaussians: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the most likely state sequence of each utterance in a batch, `(frames,)`.

    Args:
        scores: The log likelihoods of each utterance, `(frames, gaussians)`.
        gaussians: The Gaussian index of each of its states, `(3 * phones + 1,)`.
    """
    batch_size = len(scores)
    lengths = np.array(list(map(len, scores)))
    final_states = np.array(list(map(len, gaussians))) - 1
    padded_scores = np.zeros((lengths.max(), batch_size, scores[0].shape[1]), np.float32)
    columns = np.zeros((batch_size, final_states.max() + 1), np.intp)
    for row, (utterance_scores, utterance_gaussians) in enumerate(zip(scores, gaussians, strict=True)):
        padded_scores[: len(utterance_scores), row] = utterance_scores
        columns[row, : len(utterance_gaussians)] = utterance_gaussians + row * padded_scores.shape[2]
    states = np.arange(columns.shape[1])
    step_cost = np.float32(PAUSE_COST) * ((states % STATES_PER_PHONE == 0) & (states != final_states[:, None]))
    skip_cost = np.where(states % STATES_PER_PHONE == 1, 0, np.inf).astype(np.float32)

    # Two unreachable padding states precede the first, so that the shifted views need no boundary case.
    path_scores = np.full((batch_size, len(states) + 2), -np.inf, np.float32)
    path_scores[:, 2:4] = padded_scores[0].take(columns[:, :2])
    is_step, is_skip = np.zeros((2, len(padded_scores), *columns.shape), bool)
    best_final_states = np.zeros(batch_size, np.intp)
    rows = np.arange(batch_size)
    for frame_index in range(1, len(padded_scores)):
        stay_scores = path_scores[:, 2:]
        step_scores = path_scores[:, 1:-1] - step_cost
        skip_scores = path_scores[:, :-2] - skip_cost
        np.greater(step_scores, stay_scores, out=is_step[frame_index])
        np.maximum(step_scores, stay_scores, out=step_scores)
        np.greater(skip_scores, step_scores, out=is_skip[frame_index])
        np.add(
            np.maximum(step_scores, skip_scores, out=step_scores),
            padded_scores[frame_index].take(columns),
            out=stay_scores,
        )
        if len(finished_rows := rows[lengths == frame_index + 1]):
            best_final_states[finished_rows] = final_states[finished_rows] - (
                stay_scores[finished_rows, final_states[finished_rows] - 1]
                > stay_scores[finished_rows, final_states[finished_rows]]
            )

    paths = np.zeros((len(padded_scores), batch_size), np.intp)
    state = best_final_states
    for frame_index in reversed(range(len(padded_scores))):
        paths[frame_index] = state
        state = state - np.where(is_skip[frame_index, rows, state], 2, is_step[frame_index, rows, state]) * (
            frame_index < lengths
        )
    return [path[:length] for path, length in zip(paths.T, lengths, strict=True)]


def _get_state_gaussians(phones: np.ndarray) -> np.ndarray:
    return np.append(
        SILENCE_GAUSSIAN, np.stack([2 * phones - 1, 2 * phones, np.full_like(phones, SILENCE_GAUSSIAN)], axis=1)
    )


def _make_flat_start_path(features: np.ndarray, phones: np.ndarray) -> np.ndarray:
    """Return a state sequence that divides the high-energy frames equally among `phones`."""
    energy = features[:, 0]
    noise_level, speech_level = np.percentile(energy, [2, 90])
    is_speech = energy >= noise_level + 0.25 * (speech_level - noise_level)
    half_phone_indices = (np.cumsum(is_speech) - 1) * 2 * len(phones) // is_speech.sum()
    return np.where(is_speech, half_phone_indices // 2 * STATES_PER_PHONE + half_phone_indices % 2 + 1, 0)


@dataclass(frozen=True)
class UnitAligner:
    """Aligns deduplicated units with mel frames, treating each unit as a phone.

    Attributes:
        units: The sorted unit ids seen in training. All other units share the global statistics.
        aligner: The underlying HMM.
    """

    units: np.ndarray
    aligner: ForcedAligner

    @classmethod
    def train(cls, mels: Sequence[np.ndarray], sequences: Sequence[np.ndarray]) -> "UnitAligner":
        """Return an aligner fitted by Viterbi training.

        Args:
            mels: The log-mel spectrogram of each utterance, `(frames, bins)`.
            sequences: The deduplicated units of each utterance, which must satisfy `ForcedAligner.can_align`.
        """
        units = np.unique(np.concatenate(sequences))
        phone_ids = [_map_to_phone_ids(units, sequence) for sequence in sequences]
        return cls(units, ForcedAligner.train(list(map(convert_log_mel_to_mfcc, mels)), phone_ids, len(units) + 1))

    def compute_durations(self, mels: Sequence[np.ndarray], sequences: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the durations of each utterance in mel frames, `(units + 1, 2)`.

        Row 0 is the start of the utterance, and row i is unit i - 1. Column 0 is the duration of the unit, and column 1
        is that of the pause after it.

        Args:
            mels: The log-mel spectrogram of each utterance, `(frames, bins)`.
            sequences: The deduplicated units of each utterance, which must satisfy `ForcedAligner.can_align`.
        """
        paths = self.aligner.align(
            list(map(convert_log_mel_to_mfcc, mels)),
            [_map_to_phone_ids(self.units, sequence) for sequence in sequences],
        )
        return [
            np.bincount(2 * (np.maximum.accumulate(path) + 1) + (path < 0), minlength=2 * len(units) + 2).reshape(-1, 2)
            for path, units in zip(paths, sequences, strict=True)
        ]


def compute_run_length_durations(frame_units: np.ndarray, frames_per_unit: float, num_frames: int) -> np.ndarray:
    """Return durations in the format of `UnitAligner.compute_durations`, from run lengths and with no pauses.

    Args:
        frame_units: Frame-level units from a tokenizer that is time-aligned and has units for silence.
        frames_per_unit: The number of mel frames in one unit frame.
        num_frames: The number of mel frames, to which the durations sum.
    """
    ends = np.minimum(np.round(np.cumsum(dedup_with_durations(frame_units)[1]) * frames_per_unit), num_frames)
    ends[-1] = num_frames
    return np.pad(np.diff(ends, prepend=0).astype(np.int64)[:, None], ((1, 0), (0, 1)))


def _map_to_phone_ids(known_units: np.ndarray, sequence: np.ndarray) -> np.ndarray:
    return np.where(np.isin(sequence, known_units), np.searchsorted(known_units, sequence), len(known_units)) + 1
