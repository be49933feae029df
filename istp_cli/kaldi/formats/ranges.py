"""Kaldi's range suffix in an scp: `a.ark:12[0:9]` selects rows 0 to 9, and `a.ark:12[0:9,2:3]` also columns."""

import re

import numpy as np

RANGE_SUFFIX = re.compile(r"\[([-\d:, ]*)\]$")

_INDEX_RANGE = re.compile(r"(\d+):(\d+)")
# Kaldi accepts this many rows past the end, since segment times are rounded.
_MAX_EXCESS_ROWS = 3


def parse_range(range_text: str, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Return one slice per axis of a range, clipped to the shape. An invalid range raises `ValueError`.

    Args:
        range_text: The text between the brackets. Both ends are inclusive, and `:` selects a whole axis.
        shape: The shape of the vector or matrix.
    """
    axes = range_text.replace(" ", "").split(",")
    if len(axes) > len(shape):
        raise ValueError(f"the range [{range_text}] has {len(axes)} axes, but the entry has the shape {shape}")
    slices = []
    for axis, (text, size) in enumerate(zip(axes, shape, strict=False)):
        if text in ("", ":"):
            slices.append(slice(0, size))
            continue
        match = _INDEX_RANGE.fullmatch(text)
        if not match:
            raise ValueError(f"the range [{range_text}] is not of the form [first:last] or [first:last,first:last]")
        first, last = int(match[1]), int(match[2])
        if first > last or first >= size or last >= size + (0 if axis else _MAX_EXCESS_ROWS):
            raise ValueError(f"the range [{range_text}] is reversed, or lies outside the entry's shape {shape}")
        slices.append(slice(first, min(last + 1, size)))
    return tuple(slices)


def select_range(array: np.ndarray, range_text: str) -> np.ndarray:
    """Return a copy of a slice of an array, so that the full array can be freed.

    Args:
        array: A vector or matrix.
        range_text: The text between the brackets.
    """
    return array[parse_range(range_text, array.shape)].copy()
