"""Operations on one utterance's unit sequence."""

from collections.abc import Sequence

import numpy as np

from istp_cli.errors import ModelError

Units = Sequence[int] | np.ndarray


def dedup_units(units: Units) -> np.ndarray:
    """Return `units` with each run of equal ids collapsed to one."""
    frames = np.asarray(units, dtype=np.int32)
    return frames[_find_run_boundaries(frames)[:-1]]


def dedup_with_durations(units: Units) -> tuple[np.ndarray, np.ndarray]:
    """Return the deduplicated `units` and the length of each run in frames. `np.repeat` inverts it."""
    frames = np.asarray(units, dtype=np.int32)
    (boundaries,) = _find_run_boundaries(frames).nonzero()
    return frames[boundaries[:-1]], (boundaries[1:] - boundaries[:-1]).astype(np.int32)


def count_min_ctc_frames(units: Units) -> int:
    """Return the minimum number of frames in which CTC can emit `units`: equal neighbors need a blank between them."""
    target = np.asarray(units)
    return len(target) + int(np.count_nonzero(target[1:] == target[:-1]))


def check_vocabulary(key: str, units: Units, vocabulary_size: int) -> None:
    """Raise ModelError if a unit is outside a model's vocabulary.

    Args:
        key: The utterance's key, for the error message.
        units: The unit ids.
        vocabulary_size: The number of units that the model has.
    """
    values = np.asarray(units)
    invalid_units = values[(values < 0) | (values >= vocabulary_size)]
    if invalid_units.size:
        raise ModelError(
            f"utterance {key} has unit {invalid_units[0]}, but the model's units are 0 to {vocabulary_size - 1}.\n"
            "Use units from the tokenizer that this model was trained with."
        )


def _find_run_boundaries(frames: np.ndarray) -> np.ndarray:
    """Return a `(frames + 1,)` mask that is true where a run starts, and at the end."""
    boundaries = np.empty(len(frames) + 1, dtype=bool)
    boundaries[0] = boundaries[-1] = True
    np.not_equal(frames[1:], frames[:-1], out=boundaries[1:-1])
    return boundaries
