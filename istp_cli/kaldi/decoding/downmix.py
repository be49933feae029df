"""Conversion of multichannel audio to mono at a target sample rate, for files and arrays alike."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import soxr

# The average of n uncorrelated channels keeps 1/n of their power. Below this fraction of that, they cancel.
# For two channels of equal power, it corresponds to a correlation below -0.75.
_CANCELLATION_THRESHOLD = 0.25
# Power is estimated from a subsample. A prime stride does not lock onto the period of a test tone.
_POWER_STRIDE = 61
_MIN_FRAMES_FOR_STRIDE = 4096


def downmix_and_resample(
    read_blocks: Callable[[], Iterable[np.ndarray]], sample_rate: int, target_rate: int, channel: int | None = None
) -> np.ndarray:
    """Return float32 mono samples: the average of the channels, or one channel where opposite phases cancel.

    Args:
        read_blocks: Returns the utterance as float32 (frames, channels) blocks. It is called again if they cancel.
        sample_rate: The sample rate of the blocks in Hz.
        target_rate: The sample rate of the result in Hz.
        channel: The index of the channel to select instead of averaging.
    """
    if channel is None:
        averager = _ChannelAverager()
        samples = _resample_blocks(averager.average_blocks(read_blocks()), sample_rate, target_rate)
        channel = averager.find_fallback_channel()
        if channel is None:
            return samples
        del samples
    return _resample_blocks(
        (np.ascontiguousarray(block[:, channel]) for block in read_blocks()), sample_rate, target_rate
    )


class _ChannelAverager:
    """Averages channels, and accumulates their covariance to detect phase cancellation."""

    def __init__(self) -> None:
        self._covariance: np.ndarray | None = None

    def average_blocks(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the (frames,) channel mean of each of `blocks`, which are (frames, channels)."""
        for block in blocks:
            num_channels = block.shape[1]
            if num_channels == 1:
                yield np.ascontiguousarray(block[:, 0])
                continue
            self._update_covariance(block)
            # Adding columns is many times faster than `mean` along a short axis.
            mixture = block[:, 0] + block[:, 1]
            for index in range(2, num_channels):
                mixture += block[:, index]
            mixture /= num_channels
            yield mixture

    def find_fallback_channel(self) -> int | None:
        """Return the first channel within 3 dB of the strongest if the channels cancel, and None otherwise."""
        if self._covariance is None or self._covariance.sum() >= _CANCELLATION_THRESHOLD * self._covariance.trace():
            return None
        powers = self._covariance.diagonal()
        return int(np.argmax(powers >= powers.max() / 2))

    def _update_covariance(self, block: np.ndarray) -> None:
        stride = _POWER_STRIDE if len(block) >= _MIN_FRAMES_FOR_STRIDE else 1
        channels = np.array(block[::stride].T, np.float64, order="C")
        channels -= channels.mean(axis=1, keepdims=True)
        covariance = stride * (channels @ channels.T)
        self._covariance = covariance if self._covariance is None else self._covariance + covariance


def _resample_blocks(blocks: Iterable[np.ndarray], sample_rate: int, target_rate: int) -> np.ndarray:
    # A bytearray grows in place, where joining a list of blocks would hold the audio twice.
    output = bytearray()
    if sample_rate == target_rate:
        for block in blocks:
            output += block.data
    else:
        resampler = soxr.ResampleStream(sample_rate, target_rate, 1, dtype="float32")
        for block in blocks:
            output += resampler.resample_chunk(block).data
        output += resampler.resample_chunk(np.zeros(0, np.float32), last=True).data
    return np.frombuffer(output, np.float32)
