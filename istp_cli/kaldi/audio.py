"""Reading utterances as mono float32 samples, by default at the models' sample rate of 16 kHz."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack

import numpy as np
from numpy.typing import ArrayLike

from istp_cli.errors import AudioError
from istp_cli.kaldi.decoding.downmix import downmix_and_resample
from istp_cli.kaldi.decoding.headers import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, AudioInfo
from istp_cli.kaldi.decoding.recording import Recording, open_recording, probe_audio
from istp_cli.kaldi.utterance import Utterance
from istp_cli.utils.frames import SAMPLE_RATE

MAX_OPEN_RECORDINGS = 16
MAX_ARRAY_CHANNELS = 32

SampleReader = Callable[[Iterable[str]], Iterator[np.ndarray]]
"""Takes utterance keys, and yields their samples in the same order."""


def read_audio(
    utterances: Iterable[Utterance],
    target_rate: int = SAMPLE_RATE,
    on_error: Callable[[Utterance, AudioError], None] | None = None,
) -> Iterator[tuple[Utterance, np.ndarray]]:
    """Yield each utterance with its float32 (num_samples,) waveform, or raise `AudioError`.

    Args:
        utterances: The utterances, in the order of the output.
        target_rate: The sample rate of the output in Hz.
        on_error: If given, an unreadable utterance is passed to it and skipped, instead of raising.
    """
    utterances = list(utterances)
    # Keys that start with the speaker interleave recordings, so each stays open until its last segment.
    last_indices = {utterance.source: index for index, utterance in enumerate(utterances)}
    recordings: dict[str, Recording] = {}
    exit_stacks: dict[str, ExitStack] = {}

    def close_recording(source: str) -> None:
        recordings.pop(source, None)
        exit_stacks.pop(source).close()

    try:
        for index, utterance in enumerate(utterances):
            source = utterance.source
            try:
                if source not in recordings:
                    if len(recordings) == MAX_OPEN_RECORDINGS:
                        # Under cyclic access, evicting the newest entry keeps more cache hits than LRU does.
                        close_recording(next(reversed(recordings)))
                    exit_stacks[source] = ExitStack()
                    recordings[source] = exit_stacks[source].enter_context(open_recording(source))
                samples = read_utterance(utterance, recordings[source], target_rate)
            except (ValueError, AudioError) as cause:
                error = cause if isinstance(cause, AudioError) else utterance.make_error(cause)
                if on_error is None:
                    raise error from None
                # A decoder may be in an invalid state after an error, so later segments reopen the source.
                close_recording(source)
                on_error(utterance, error)
                continue
            if last_indices[source] == index:
                close_recording(source)
            yield utterance, samples
    finally:
        for exit_stack in exit_stacks.values():
            exit_stack.close()


def read_utterance(utterance: Utterance, recording: Recording, target_rate: int) -> np.ndarray:
    """Return one utterance's float32 (num_samples,) waveform.

    Args:
        utterance: The segment and the channel to read.
        recording: Its open source.
        target_rate: The sample rate of the result in Hz.
    """
    num_samples, sample_rate, num_channels = recording.info
    channel = utterance.select_channel(num_channels)
    start, end = utterance.get_sample_range(num_samples, sample_rate)
    return downmix_and_resample(lambda: recording.read_blocks(start, end), sample_rate, target_rate, channel)


def make_sample_reader(utterances: Iterable[Utterance], target_rate: int = SAMPLE_RATE) -> SampleReader:
    """Return a function that reads waveforms by key.

    Args:
        utterances: The utterances that it can read.
        target_rate: The sample rate of the waveforms in Hz.
    """
    utterances_by_key = {utterance.key: utterance for utterance in utterances}
    return lambda keys: (samples for _, samples in read_audio((utterances_by_key[key] for key in keys), target_rate))


def read_durations(utterances: Iterable[Utterance]) -> dict[str, float]:
    """Return the duration in seconds of each of `utterances`, by key.

    Commands are run, and files are decoded if their header has no length.
    """
    audio_infos: dict[str, AudioInfo] = {}
    durations = {}
    for utterance in utterances:
        if utterance.source not in audio_infos:
            try:
                audio_infos[utterance.source] = probe_audio(utterance.source)
            except ValueError as cause:
                raise utterance.make_error(cause) from None
        num_samples, sample_rate, _ = audio_infos[utterance.source]
        start, end = utterance.get_sample_range(num_samples, sample_rate)
        durations[utterance.key] = (end - start) / sample_rate
    return durations


def convert_samples(samples: ArrayLike, sample_rate: int, target_rate: int = SAMPLE_RATE) -> np.ndarray:
    """Downmix and resample an array to a float32 (num_samples,) waveform.

    Args:
        samples: (samples,), (samples, channels) or (channels, samples), as floats in [-1, 1] or as PCM integers.
        sample_rate: Their sample rate in Hz.
        target_rate: The sample rate of the result in Hz.
    """
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise AudioError(f"the sample rate is {sample_rate}. Give it in Hz, {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE}.")
    array = np.asarray(samples)
    if array.dtype.kind not in "iuf" or array.ndim not in (1, 2):
        raise AudioError(f"the samples are {array.dtype} of shape {array.shape}. Give numbers in a 1-D or 2-D array.")
    if not array.size:
        return np.zeros(0, np.float32)
    if array.ndim == 1:
        array = array[:, None]
    elif array.shape[0] < array.shape[1]:
        array = array.T
    if array.shape[1] > MAX_ARRAY_CHANNELS:
        raise AudioError(f"the samples have {array.shape[1]} channels. Give one utterance, not a batch or features.")
    values = _convert_pcm_to_float(array) if array.dtype.kind in "iu" else array.astype(np.float32, copy=False)
    if not np.isfinite(values).all():
        raise AudioError("the samples contain NaN or infinite values. Check the code that produced them.")
    return downmix_and_resample(lambda: [values], sample_rate, target_rate)


def _convert_pcm_to_float(array: np.ndarray) -> np.ndarray:
    bit_depth = 8 * array.dtype.itemsize
    if bit_depth == 64:
        # A list of Python integers becomes int64. No PCM format has 64 bits, so the dtype does not give the scale.
        if array.min() < -32768 or array.max() > 32767:
            raise AudioError("the samples are 64-bit integers of unknown scale. Give int16, int32 or floats.")
        return array.astype(np.float32) / 32768
    scaled = array.astype(np.float32) / 2 ** (bit_depth - 1)
    return scaled - 1 if array.dtype.kind == "u" else scaled
