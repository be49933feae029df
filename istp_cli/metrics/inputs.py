"""The input of a registered metric's `compute` function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class MetricInputs:
    """One tokenizer's output on one language of one set. All mappings have the same utterance keys, in one order."""

    units: Mapping[str, np.ndarray]
    """Deduplicated units."""
    frame_units: Mapping[str, np.ndarray]
    """Units as the tokenizer wrote them, usually one per frame."""
    texts: Mapping[str, str]
    phones: Mapping[str, Sequence[str]]
    speakers: Mapping[str, str]
    seconds: Mapping[str, float]
